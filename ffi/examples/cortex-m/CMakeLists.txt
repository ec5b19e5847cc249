cmake_minimum_required(VERSION 3.21)
project(telemetry C)

find_package(yanagi 0.1 REQUIRED)

set(board "${CMAKE_CURRENT_SOURCE_DIR}/../board")
add_executable(telemetry main.c clock.c link.c "${board}/board.c" "${board}/string.c")
yanagi_embed_policy(telemetry telemetry_config policy.json)
target_include_directories(telemetry PRIVATE "${board}")
target_link_libraries(telemetry PRIVATE yanagi::yanagi gcc)
target_link_options(telemetry PRIVATE -nostdlib
  "LINKER:--fatal-warnings,--defsym=flash_origin=0,--defsym=ram_origin=0x20000000"
  "-T${board}/board.ld")
