cmake_minimum_required(VERSION 3.25)
project(kiln VERSION 0.1.0 LANGUAGES C CXX)

set(KILN_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/folders.cmake)

# Each folder may use only those before it.
foreach(folder common store protocol report kernels passes verify calibration broker workers clients)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

include(cmake/install.cmake)

add_subdirectory(tools)

enable_testing()
add_subdirectory(tests)
