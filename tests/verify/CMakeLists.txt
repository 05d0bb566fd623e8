# CPU providers with a fault each, in folders that KILN_PROVIDER_DIR can name.
foreach(fault wrong absent choosy)
  add_library(${fault}_provider MODULE EXCLUDE_FROM_ALL faulty_provider.c)
  target_link_libraries(${fault}_provider PRIVATE kiln_provider kiln_cpu_kernels)
  set_target_properties(${fault}_provider PROPERTIES
    OUTPUT_NAME kiln_cpu LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/${fault}_provider)
  add_dependencies(tests ${fault}_provider)
endforeach()
target_compile_definitions(absent_provider PRIVATE KERNEL_IS_ABSENT)
target_compile_definitions(choosy_provider PRIVATE DECLINES_BY_SHAPE)

# It has the driver's name, so that the test finds it loaded. It is linked to nothing.
add_library(fake_driver MODULE EXCLUDE_FROM_ALL fake_driver.c)
target_link_options(fake_driver PRIVATE LINKER:-soname,libcuda.so.1)
set_target_properties(fake_driver PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(verify_timing_lock_test fake_driver)
target_compile_definitions(verify_timing_lock_test PRIVATE FAKE_DRIVER="$<TARGET_FILE:fake_driver>")
