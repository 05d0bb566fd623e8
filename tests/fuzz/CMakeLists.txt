# Each NAME_fuzz.c is the test fuzz_NAME, which replays seeds and corpus/NAME. In the build that
# `make fuzz` configures, it is also the libFuzzer program NAME_fuzz.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(seeds ${PROJECT_BINARY_DIR}/fuzz/seeds)

add_library(kiln_fuzz_support STATIC EXCLUDE_FROM_ALL mutate_json.c mutate_onnx.c script.c)
target_link_libraries(kiln_fuzz_support PUBLIC kiln_test_support kiln_commands)
target_compile_definitions(kiln_fuzz_support PUBLIC FUZZ_SEEDS="${seeds}")
add_library(kiln_fuzz_replay OBJECT EXCLUDE_FROM_ALL replay.c)
target_link_libraries(kiln_fuzz_replay PRIVATE kiln_fuzz_support)

add_test(NAME fuzz_seeds COMMAND ${KILN_PYTHON} -m fuzz.seeds ${seeds}
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
set_tests_properties(fuzz_seeds PROPERTIES FIXTURES_SETUP fuzz_seeds ENVIRONMENT "${test_environment}")

add_custom_target(fuzzers)
file(GLOB targets CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_fuzz.c)
foreach(source ${targets})
  string(REPLACE _fuzz.c "" name ${source})
  add_executable(${name}_replay EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name}_replay PRIVATE kiln_fuzz_replay kiln_fuzz_support)
  add_dependencies(tests ${name}_replay)
  file(GLOB corpus CONFIGURE_DEPENDS corpus/${name})
  add_test(NAME fuzz_${name} COMMAND ${name}_replay ${seeds}/${name} ${corpus})
  set_tests_properties(fuzz_${name} PROPERTIES
    LABELS fuzz TIMEOUT 300 FIXTURES_REQUIRED fuzz_seeds ENVIRONMENT "${test_environment}")

  if(KILN_SANITIZE MATCHES fuzzer)
    add_executable(${name}_fuzz EXCLUDE_FROM_ALL ${source} libfuzzer.c)
    target_link_libraries(${name}_fuzz PRIVATE kiln_fuzz_support)
    target_link_options(${name}_fuzz PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers ${name}_fuzz)
  endif()
endforeach()
