cmake_minimum_required(VERSION 3.18)
include("${PICO_SDK_PATH}/pico_sdk_init.cmake")
project(sensor C CXX ASM)
pico_sdk_init()

add_executable(sensor main.c)
find_package(yanagi 0.1 REQUIRED)
target_link_libraries(sensor pico_stdlib yanagi::yanagi)
yanagi_embed_policy(sensor sensor_config policy.json)
