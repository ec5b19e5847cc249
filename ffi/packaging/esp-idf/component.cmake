# Links the component to the archive for its chip. For Xtensa it builds one, with Espressif's Rust toolchain.
get_filename_component(prefix "${CMAKE_CURRENT_LIST_DIR}/.." ABSOLUTE)
include("${prefix}/lib/cmake/yanagi/yanagi-embed.cmake")

if(CONFIG_IDF_TARGET_ARCH_XTENSA)
  set(target "xtensa-${CONFIG_IDF_TARGET}-none-elf")
  set(workspace "${CMAKE_CURRENT_BINARY_DIR}/source")
  set(archive "${workspace}/target/${target}/small/libyanagi_ffi.a")
  # Cargo updates the lock file, and a managed component must stay unchanged.
  file(COPY "${prefix}/source" DESTINATION "${CMAKE_CURRENT_BINARY_DIR}")
  execute_process(
    COMMAND cargo +esp rustc -Zbuild-std=core --package yanagi-ffi --crate-type staticlib --profile small
      --target "${target}" --target-dir "${workspace}/target"
    WORKING_DIRECTORY "${workspace}" RESULT_VARIABLE result)
  if(NOT result EQUAL 0)
    message(FATAL_ERROR "cargo +esp failed to build yanagi for ${target} (${result}). Install the toolchain with espup.")
  endif()
elseif(CONFIG_SOC_CPU_HAS_FPU)
  set(archive "${prefix}/lib/riscv32imafc-unknown-none-elf/libyanagi.a")
elseif(CONFIG_IDF_TARGET_ARCH_RISCV)
  # The library uses no atomics, so this one also serves the chips that have them.
  set(archive "${prefix}/lib/riscv32imc-unknown-none-elf/libyanagi.a")
else()
  message(FATAL_ERROR "yanagi has no archive for IDF_TARGET \"${CONFIG_IDF_TARGET}\"")
endif()

add_prebuilt_library(yanagi_archive "${archive}")
target_link_libraries(${COMPONENT_LIB} INTERFACE yanagi_archive)
