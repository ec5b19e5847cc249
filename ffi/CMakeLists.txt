# For FetchContent or add_subdirectory on a checkout. Builds the library with cargo at configure time, and defines the
# same targets as find_package(yanagi).
cmake_minimum_required(VERSION 3.19)

set(targets host ${YANAGI_TARGET})
if(CMAKE_CROSSCOMPILING AND NOT YANAGI_TARGET)
  include("${CMAKE_CURRENT_LIST_DIR}/packaging/yanagi-detect.cmake")
  yanagi_detect_target(detected_target)
  list(APPEND targets ${detected_target})
  list(REMOVE_ITEM targets unknown)
endif()
foreach(target IN LISTS targets)
  execute_process(COMMAND "${CMAKE_CURRENT_LIST_DIR}/scripts/build" "${target}" "${CMAKE_CURRENT_BINARY_DIR}/prefix"
    COMMAND_ERROR_IS_FATAL ANY)
endforeach()
find_package(yanagi REQUIRED CONFIG PATHS "${CMAKE_CURRENT_BINARY_DIR}/prefix/lib/cmake/yanagi"
  NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
