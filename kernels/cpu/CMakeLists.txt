# Each file of isa/ is compiled for its own instruction set, and entered only after a check.
set(isa_sources isa/portable.c)
function(kiln_cpu_isa name)
  set(isa_sources ${isa_sources} isa/${name}.c PARENT_SCOPE)
  set_source_files_properties(isa/${name}.c PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  kiln_cpu_isa(avx2 ${avx2})
  kiln_cpu_isa(conv_avx2 ${avx2})
  kiln_cpu_isa(avx_vnni ${avx2} -mavxvnni)
  kiln_cpu_isa(avx512 ${avx512})
  kiln_cpu_isa(avx512_vnni ${avx512} -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  kiln_cpu_isa(neon_dot -march=armv8.2-a+dotprod)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/provider\\.c$")
add_library(kiln_cpu_kernels STATIC ${sources} ${isa_sources})
target_link_libraries(kiln_cpu_kernels PUBLIC kiln_kernels Threads::Threads m)
# Unrolling is a hint, but clang warns where it declines, as it does under sanitizers.
target_compile_options(kiln_cpu_kernels PRIVATE $<$<C_COMPILER_ID:Clang>:-Wno-pass-failed>)
set_property(GLOBAL APPEND PROPERTY KILN_FOLDERS kiln_cpu_kernels)

# It needs the C library alone, so that it loads beside any runtime.
add_library(kiln_cpu SHARED provider.c)
target_link_libraries(kiln_cpu PRIVATE kiln_provider kiln_cpu_kernels)
set_target_properties(kiln_cpu PROPERTIES SKIP_BUILD_RPATH ON)
if(NOT KILN_SANITIZE)
  target_link_options(kiln_cpu PRIVATE LINKER:--no-undefined)
endif()
