set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# The op table and the references, for ctypes.
add_library(ops_library MODULE EXCLUDE_FROM_ALL ops_library.c)
target_link_libraries(ops_library PRIVATE kiln_kernels)
add_dependencies(tests ops_library)
