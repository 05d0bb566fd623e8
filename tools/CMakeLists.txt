# The programs behind the benchmarks and the GPU bundle. They are built beside the tests' programs.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# The stack kernels, for ctypes.
add_library(stack_library MODULE EXCLUDE_FROM_ALL bench/stack_library.c)
target_link_libraries(stack_library PRIVATE kiln_kernels)

add_executable(gemm_bench EXCLUDE_FROM_ALL bench/gemm.c)
target_link_libraries(gemm_bench PRIVATE kiln_cpu_kernels)

add_executable(bundle_timer EXCLUDE_FROM_ALL gpu_bundle/timer.c)
target_link_libraries(bundle_timer PRIVATE kiln_verify)
