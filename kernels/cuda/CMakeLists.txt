find_program(KILN_NVCC nvcc HINTS ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
if(KILN_NVCC)
  find_package(CUDAToolkit 13 QUIET GLOBAL)
endif()
set(cuda_by_default ${CUDAToolkit_FOUND})
if(DEFINED ENV{KILN_CUDA})
  set(cuda_by_default $ENV{KILN_CUDA})
endif()
option(KILN_CUDA "Build the CUDA provider, which needs CUDA 13" ${cuda_by_default})
if(NOT KILN_CUDA)
  message(STATUS "KILN_CUDA is off: no CUDA provider, and its tests are not run")
  return()
elseif(NOT CUDAToolkit_FOUND)
  message(FATAL_ERROR "KILN_CUDA is on, and no CUDA toolkit of version 13 or later was found")
endif()

# The host code is the same for a card and for the tests' emulator, so it links no CUDA library.
file(GLOB sources CONFIGURE_DEPENDS runtime/*.c ops/*.c standard/*.c check/*.c)
add_library(kiln_cuda_host OBJECT ${sources})
target_include_directories(kiln_cuda_host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(kiln_cuda_host PUBLIC kiln_kernels dep::jansson Threads::Threads m)

file(GLOB sources CONFIGURE_DEPENDS provider/*.c)
add_library(kiln_cuda_provider OBJECT ${sources})
target_link_libraries(kiln_cuda_provider PUBLIC kiln_cuda_host dep::onnxruntime_headers)

# nvcc's code cannot be sanitized. The emulator's build of the same sources can.
if(KILN_SANITIZE)
  return()
endif()

# One unit, since each costs seconds of headers for each card. The flags:
# - without fused multiply-adds, integer convolution gives the CPU's bits;
# - sm_89 has its own PTX, since compute_80's converts to fp8 in software;
# - a kernel that spills registers fails the build.
file(GLOB sources CONFIGURE_DEPENDS device/*.cu)
list(TRANSFORM sources REPLACE ".+" "#include \"\\0\"\n")
list(JOIN sources "" unit)
file(CONFIGURE OUTPUT kernels.cu CONTENT "${unit}")
set(object ${CMAKE_CURRENT_BINARY_DIR}/kernels.o)
add_custom_command(
  OUTPUT ${object}
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -c kernels.cu -o ${object} -MD -MF kernels.d
          -std=c++17 -O2 -I${PROJECT_SOURCE_DIR} -fmad=false --threads 2
          -gencode arch=compute_80,code=sm_80 -gencode arch=compute_89,code=sm_89
          -gencode arch=compute_90,code=[sm_90,compute_90]
          -ccbin ${CMAKE_CXX_COMPILER} -Xcompiler=-fPIC,-fvisibility=hidden,-fno-exceptions,-fno-threadsafe-statics
          -Xptxas=--warn-on-spills,--warning-as-error
  DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/kernels.cu
  DEPFILE kernels.d
  COMMENT "Building the CUDA kernels for sm_80, sm_89 and sm_90"
  VERBATIM)
add_library(kiln_cuda_device STATIC ${object})
set_target_properties(kiln_cuda_device PROPERTIES LINKER_LANGUAGE C)
target_link_libraries(kiln_cuda_device INTERFACE CUDA::cudart CUDA::cublasLt)

add_library(kiln_cuda SHARED)
target_link_libraries(kiln_cuda PRIVATE kiln_provider kiln_cuda_provider kiln_cuda_host kiln_cuda_device)
target_link_options(kiln_cuda PRIVATE LINKER:--no-undefined)
