# The emulator lives here alone: nothing in bin/ or lib/ links it.
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/device/*.cu)
list(TRANSFORM kernels REPLACE ".+" "#include \"\\0\"\n")
list(JOIN kernels "" unit)
file(CONFIGURE OUTPUT emulated_kernels.cc CONTENT "#include \"cuda/emulator/hardware.h\"\n${unit}")
set(unit ${CMAKE_CURRENT_BINARY_DIR}/emulated_kernels.cc)

# A card faults on a misaligned vector access, so the emulated kernels must too.
set(unit_flags -O1 -fno-strict-aliasing -fno-exceptions -Wno-unknown-pragmas -Wno-maybe-uninitialized)
if(NOT KILN_SANITIZE)
  list(APPEND unit_flags -fsanitize=alignment -fsanitize-undefined-trap-on-error)
endif()
set_source_files_properties(${unit} PROPERTIES COMPILE_OPTIONS "${unit_flags}")

file(GLOB sources CONFIGURE_DEPENDS emulator/*.c)
add_library(kiln_cuda_emulator OBJECT EXCLUDE_FROM_ALL ${sources} ${unit})
target_include_directories(kiln_cuda_emulator PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(kiln_cuda_emulator PUBLIC kiln_cuda_host CUDA::cublasLt)

function(kiln_cuda_program name source device)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PRIVATE kiln_cuda_host ${device} ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(tests ${name})
endfunction()

function(kiln_cuda_test name label)
  add_test(NAME ${name} COMMAND ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES
    LABELS ${label} TIMEOUT 600 SKIP_RETURN_CODE 77 ENVIRONMENT "${test_environment}")
endfunction()

kiln_cuda_program(cuda_emulated_test emulated_test.c kiln_cuda_emulator kiln_test_support)
kiln_cuda_test(cuda_emulated_test cuda-emulated cuda_emulated_test)
if(KILN_SANITIZE)
  return()
endif()

add_library(kiln_cuda_emulated MODULE EXCLUDE_FROM_ALL)
target_link_libraries(kiln_cuda_emulated PRIVATE
  kiln_provider kiln_cuda_provider kiln_cuda_host kiln_cuda_emulator)
# Kiln loads no provider without this symbol, so the emulator can yield no verdict and no timing.
file(CONFIGURE OUTPUT emulated.map CONTENT "{ local: kiln_provider_abi; };")
target_link_options(kiln_cuda_emulated PRIVATE
  LINKER:--no-undefined,--version-script=${CMAKE_CURRENT_BINARY_DIR}/emulated.map)
set_target_properties(kiln_cuda_emulated PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(tests kiln_cuda_emulated)

# One that Kiln does load, to meet a faulty card. It can finish no run, so it yields nothing either.
add_library(kiln_cuda_faulty MODULE EXCLUDE_FROM_ALL faulty.c)
target_link_libraries(kiln_cuda_faulty PRIVATE
  kiln_provider kiln_cuda_provider kiln_cuda_host kiln_cuda_emulator)
target_link_options(kiln_cuda_faulty PRIVATE LINKER:--no-undefined,--wrap=kiln_cuda_check)
set_target_properties(kiln_cuda_faulty PROPERTIES
  OUTPUT_NAME kiln_cuda LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/faulty)
add_dependencies(tests kiln_cuda_faulty)

# The command and the bundle's programs, for whole jobs on the emulator.
function(kiln_untimed_program name source)
  add_executable(emulated_${name} EXCLUDE_FROM_ALL ${source} untimed.c)
  target_link_libraries(emulated_${name} PRIVATE ${ARGN})
  target_link_options(emulated_${name} PRIVATE
    LINKER:--wrap=dlsym,--wrap=access,--wrap=kiln_time_run,--wrap=kiln_time_contest)
  set_target_properties(emulated_${name} PROPERTIES
    OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/emulated)
  add_dependencies(tests emulated_${name})
endfunction()
kiln_untimed_program(kiln ${PROJECT_SOURCE_DIR}/clients/cli/main.c kiln_commands)
kiln_untimed_program(bundle_timer ${PROJECT_SOURCE_DIR}/tools/gpu_bundle/timer.c kiln_verify)

file(GLOB python_tests CONFIGURE_DEPENDS test_*.py)
foreach(source ${python_tests})
  string(REGEX REPLACE ".*/test_(.*)\\.py$" "cuda_emulated_\\1" name ${source})
  kiln_cuda_test(${name} cuda-emulated ${KILN_PYTHON} -m pytest ${source})
endforeach()

# For a real card. Without one, it is skipped.
kiln_cuda_program(cuda_hardware hardware.c kiln_cuda_device)
kiln_cuda_test(cuda_hardware cuda cuda_hardware check)
kiln_cuda_program(cuda_hardware_emulated hardware.c kiln_cuda_emulator)
