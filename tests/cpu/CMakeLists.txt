set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# The op table and the references, for ctypes.
add_library(ops_library MODULE EXCLUDE_FROM_ALL ops_library.c)
target_link_libraries(ops_library PRIVATE kiln_kernels)
add_dependencies(tests ops_library)

# The instruction sets that this machine may lack, under emulation.
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" OR KILN_SANITIZE)
  return()
endif()

function(kiln_emulated_test name available missing)
  if(${available})
    add_test(NAME cpu_emulated_${name} COMMAND ${ARGN})
  else()
    add_test(NAME cpu_emulated_${name} COMMAND sh -c "echo 'skipped: install ${missing}'; exit 77")
  endif()
  set_tests_properties(cpu_emulated_${name} PROPERTIES
    LABELS cpu-emulated SKIP_RETURN_CODE 77 TIMEOUT 300)
endfunction()

set(cpu ${PROJECT_SOURCE_DIR}/kernels/cpu)
find_path(SIMDE_INCLUDE_DIR simde/x86/avx512/dpbusd.h)
if(SIMDE_INCLUDE_DIR)
  # These objects come first, so the linker leaves the library's own of the same names.
  set(emulated ${cpu}/isa/avx512.c ${cpu}/isa/avx512_vnni.c ${cpu}/isa/avx_vnni.c
      ${cpu}/isa/net_avx512.c ${cpu}/isa/net_avx512_vnni.c ${cpu}/isa/net_avx_vnni.c)
  add_executable(check_isa EXCLUDE_FROM_ALL check_isa.c ${emulated})
  set_source_files_properties(${emulated} PROPERTIES COMPILE_OPTIONS
    "-mavx2;-mfma;-Og;-g0;-Wno-psabi;-include;${CMAKE_CURRENT_SOURCE_DIR}/emulated_x86.h")
  target_include_directories(check_isa SYSTEM PRIVATE ${SIMDE_INCLUDE_DIR})
  set_target_properties(check_isa PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_link_libraries(check_isa PRIVATE kiln_cpu_kernels)
  add_dependencies(tests check_isa)
endif()
foreach(isa avx512 avx512-vnni avx-vnni)
  kiln_emulated_test(${isa} SIMDE_INCLUDE_DIR libsimde-dev check_isa ${isa})
endforeach()

find_program(ARM_COMPILER aarch64-linux-gnu-gcc)
find_program(ARM_EMULATOR NAMES qemu-aarch64 qemu-aarch64-static)
set(has_arm_tools OFF)
set(arm_check ${PROJECT_BINARY_DIR}/tests/check_isa_arm)
if(ARM_COMPILER AND ARM_EMULATOR)
  set(has_arm_tools ON)
  set(root ${PROJECT_SOURCE_DIR})
  file(GLOB sources CONFIGURE_DEPENDS ${cpu}/*.c ${cpu}/net/*.c ${cpu}/isa/*portable.c
       ${root}/kernels/ops/*.c
       ${root}/kernels/reference/*.c ${root}/kernels/quantise/hadamard.c)
  list(FILTER sources EXCLUDE REGEX "/provider\\.c$")
  file(GLOB headers CONFIGURE_DEPENDS ${cpu}/*.h ${cpu}/*/*.h ${root}/kernels/ops/*.h)
  foreach(name arena buffer error memory precision tensor)
    list(APPEND sources ${root}/common/${name}.c)
  endforeach()
  set(compile ${ARM_COMPILER} -std=gnu17 -D_GNU_SOURCE -I${root} -O1 -Wall -Wextra -Werror
      -ffp-contract=off -ffunction-sections)
  add_custom_command(OUTPUT ${arm_check}
    COMMAND ${compile} -march=armv8.2-a+dotprod -c ${cpu}/isa/neon_dot.c ${cpu}/isa/net_neon_dot.c
    COMMAND ${compile} ${CMAKE_CURRENT_SOURCE_DIR}/check_isa.c ${sources} neon_dot.o net_neon_dot.o
            -static -Wl,--gc-sections -lm -o ${arm_check}
    DEPENDS check_isa.c ${cpu}/isa/neon_dot.c ${cpu}/isa/net_neon_dot.c ${sources} ${headers})
  add_custom_target(arm_check DEPENDS ${arm_check})
  add_dependencies(tests arm_check)
endif()
set(arm_tools "gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user")
kiln_emulated_test(neon-dot has_arm_tools ${arm_tools}
  ${ARM_EMULATOR} -cpu cortex-a76 ${arm_check} best=neon-dot)
kiln_emulated_test(older-arm has_arm_tools ${arm_tools}
  ${ARM_EMULATOR} -cpu cortex-a53 ${arm_check} best=portable)
