# A consumer project. SOURCE is empty to use find_package, or holds the arguments for FetchContent.
cmake_minimum_required(VERSION 3.24)
project(user C CXX)
set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 17)
add_compile_options(-Wall -Wextra -Wpedantic -Werror)

if(SOURCE)
  include(FetchContent)
  FetchContent_Declare(yanagi ${SOURCE})
  FetchContent_MakeAvailable(yanagi)
else()
  find_package(yanagi ${REQUESTED_VERSION} REQUIRED)
endif()

add_executable(call call.c)
target_link_libraries(call PRIVATE yanagi::yanagi)

add_executable(embedded embedded.cpp)
yanagi_embed_policy(embedded embedded_config policy.json)
target_link_libraries(embedded PRIVATE yanagi::shared)
