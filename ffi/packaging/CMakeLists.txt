# The root of the release archive: an ESP-IDF component, or a project for FetchContent and add_subdirectory.
if(ESP_PLATFORM)
  idf_component_register(INCLUDE_DIRS include)
  include("${CMAKE_CURRENT_LIST_DIR}/esp-idf/component.cmake")
  return()
endif()

cmake_minimum_required(VERSION 3.18)
find_package(yanagi REQUIRED CONFIG PATHS "${CMAKE_CURRENT_LIST_DIR}/lib/cmake/yanagi"
  NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
