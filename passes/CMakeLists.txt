# ONNX's schema comes from the onnx package, and its C binding is generated here.
find_program(KILN_PROTOC protoc REQUIRED)
find_program(KILN_PROTOC_C protoc-gen-c REQUIRED)
file(GLOB schema_folders ${KILN_DEPENDENCY_LIB_DIR}/python3*/site-packages/onnx)
find_path(KILN_ONNX_SCHEMA_DIR onnx-ml.proto HINTS ${schema_folders} PATH_SUFFIXES onnx REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/onnx-ml.pb-c.c ${generated}/onnx-ml.pb-c.h
  COMMAND ${KILN_PROTOC} --plugin=${KILN_PROTOC_C} --c_out=${generated}
          --proto_path=${KILN_ONNX_SCHEMA_DIR} onnx-ml.proto
  DEPENDS ${KILN_ONNX_SCHEMA_DIR}/onnx-ml.proto)
add_library(kiln_onnx_schema STATIC ${generated}/onnx-ml.pb-c.c)
target_include_directories(kiln_onnx_schema SYSTEM PUBLIC ${generated})
target_link_libraries(kiln_onnx_schema PUBLIC dep::protobuf_c)
add_dependencies(generated kiln_onnx_schema)

kiln_folder(passes SOURCES *.c */*.c targets/*/*.c */*.cc USES common kernels
            LIBRARIES kiln_onnx_schema dep::onnx dep::onnx_proto dep::protobuf dep::jansson
                      ${CMAKE_DL_LIBS})
# quant/lapack.c opens OpenBLAS by name. Under a sanitizer, that searches an RPATH but no RUNPATH.
target_link_options(kiln_passes INTERFACE $<HOST_LINK:LINKER:--disable-new-dtags>)
set_source_files_properties(io/libonnx.cc PROPERTIES
  COMPILE_DEFINITIONS "ONNX_NAMESPACE=onnx;ONNX_ML=1;NDEBUG")
if(KILN_SANITIZE MATCHES thread) # With it, protobuf's headers disagree with its library on layout.
  set_source_files_properties(io/libonnx.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)
endif()

# These loop over every weight, and need the vectoriser.
file(GLOB quant_sources quant/*.c)
set_source_files_properties(${quant_sources} PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-trapping-math")
