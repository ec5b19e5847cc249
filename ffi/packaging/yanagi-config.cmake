# find_package(yanagi) defines:
#   yanagi::yanagi          the static library: for the target named by YANAGI_TARGET, or else the one that fits the compiler
#   yanagi::shared          the host's shared library
#   yanagi_embed_policy()   a policy file as a C constant
get_filename_component(yanagi_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
include("${CMAKE_CURRENT_LIST_DIR}/yanagi-detect.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/yanagi-embed.cmake")

set(yanagi_TARGET "${YANAGI_TARGET}")
if(NOT yanagi_TARGET)
  yanagi_detect_target(yanagi_TARGET)
endif()
if(NOT EXISTS "${yanagi_PREFIX}/lib/${yanagi_TARGET}/libyanagi.a")
  file(GLOB yanagi_TARGETS RELATIVE "${yanagi_PREFIX}/lib" "${yanagi_PREFIX}/lib/*-none-*")
  string(REPLACE ";" ", " yanagi_TARGETS "${yanagi_TARGETS}")
  set(yanagi_NOT_FOUND_MESSAGE "there is no archive for target \"${yanagi_TARGET}\" (${CMAKE_SYSTEM_NAME}, ${CMAKE_SYSTEM_PROCESSOR}); for firmware, set YANAGI_TARGET to one of: ${yanagi_TARGETS}")
  set(yanagi_FOUND FALSE)
  return()
endif()

if(NOT TARGET yanagi::yanagi)
  add_library(yanagi::yanagi STATIC IMPORTED GLOBAL)
  set_target_properties(yanagi::yanagi PROPERTIES
    IMPORTED_LOCATION "${yanagi_PREFIX}/lib/${yanagi_TARGET}/libyanagi.a"
    INTERFACE_INCLUDE_DIRECTORIES "${yanagi_PREFIX}/include")
  add_executable(yanagi::embed IMPORTED GLOBAL)
  set_target_properties(yanagi::embed PROPERTIES IMPORTED_LOCATION "${yanagi_PREFIX}/bin/yanagi-embed")

  if(yanagi_TARGET)
    # The archive has a single object file, so without --gc-sections firmware would link all of it.
    target_link_options(yanagi::yanagi INTERFACE "LINKER:--gc-sections")
  else()
    target_link_libraries(yanagi::yanagi INTERFACE @SYSTEM_LIBS@)
    add_library(yanagi::shared SHARED IMPORTED GLOBAL)
    set_target_properties(yanagi::shared PROPERTIES
      IMPORTED_LOCATION "${yanagi_PREFIX}/lib/@SONAME@"
      IMPORTED_SONAME "@SONAME@"
      INTERFACE_INCLUDE_DIRECTORIES "${yanagi_PREFIX}/include")
  endif()
endif()
