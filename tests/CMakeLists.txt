# `cmake --build . --target tests` builds what the tests need, beyond the product.
add_custom_target(tests)

get_property(folders GLOBAL PROPERTY KILN_FOLDERS)
file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(kiln_test_support STATIC EXCLUDE_FROM_ALL ${support})
target_include_directories(kiln_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(kiln_test_support PUBLIC ${folders} dep::cmocka)

set(test_environment
  KILN_BUILD_DIR=${PROJECT_BINARY_DIR}
  KILN_CPU_DECLINE=never # Or what the tests cover would depend on the processor.
  LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/support/leaks.supp:print_suppressions=0
  TSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/support/races.supp:log_path=${PROJECT_BINARY_DIR}/race
  UBSAN_OPTIONS=print_stacktrace=1)

# Each unit/FOLDER/NAME_test.c is the CMocka program FOLDER_NAME_test.
file(GLOB unit_tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} unit/*/*_test.c)
foreach(source ${unit_tests})
  string(REGEX REPLACE "^unit/(.*)/(.*)\\.c$" "\\1_\\2" name ${source})
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PRIVATE kiln_test_support)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(tests ${name})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS unit TIMEOUT 300 ENVIRONMENT "${test_environment}")
endforeach()

target_compile_definitions(broker_write_faults_test PRIVATE
  KILN_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

# Python cannot load a sanitized library, so a sanitized build runs only the service tests, which
# drive the kiln command.
set(python_patterns service/test_*.py)
if(NOT KILN_SANITIZE)
  list(APPEND python_patterns e2e/test_*.py)
endif()
file(GLOB python_tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${python_patterns})
foreach(source ${python_tests})
  string(REGEX REPLACE "^(.*)/test_(.*)\\.py$" "\\1_\\2" name ${source})
  add_test(NAME ${name} COMMAND ${KILN_PYTHON} -m pytest tests/${source}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  # pytest exits with 5 when a whole file is skipped for want of a package.
  set_tests_properties(${name} PROPERTIES LABELS python TIMEOUT 600 SKIP_RETURN_CODE 5
                       ENVIRONMENT "${test_environment}")
endforeach()

# Some tests drive the tools, and the rest must keep building.
add_dependencies(tests stack_library gemm_bench bundle_timer)

add_subdirectory(cpu)

add_executable(fuse_driver EXCLUDE_FROM_ALL drivers/fuse_driver.c)
target_link_libraries(fuse_driver PRIVATE ${folders})
set_target_properties(fuse_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(tests fuse_driver)
add_subdirectory(verify)
add_subdirectory(fuzz)


# The convolution's gradient kernels, for ctypes.
add_library(conv_library MODULE EXCLUDE_FROM_ALL e2e/conv_library.c)
target_link_libraries(conv_library PRIVATE kiln_cpu_kernels)
set_target_properties(conv_library PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(tests conv_library)

# A user's own op, for --custom-ops.
add_library(custom_ops MODULE EXCLUDE_FROM_ALL e2e/custom_ops.c)
target_link_libraries(custom_ops PRIVATE dep::onnxruntime_headers)
set_target_properties(custom_ops PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(tests custom_ops)

if(KILN_CUDA)
  add_subdirectory(cuda)
endif()
