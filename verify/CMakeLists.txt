set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/containers.pb-c.c ${generated}/containers.pb-c.h
  COMMAND ${KILN_PROTOC} --plugin=${KILN_PROTOC_C} --c_out=${generated}
          --proto_path=${CMAKE_CURRENT_SOURCE_DIR} containers.proto
  DEPENDS containers.proto)
add_library(kiln_containers_schema STATIC ${generated}/containers.pb-c.c)
target_link_libraries(kiln_containers_schema PUBLIC dep::protobuf_c)
add_dependencies(generated kiln_containers_schema)

kiln_folder(verify SOURCES *.c */*.c USES common report kernels passes
  LIBRARIES kiln_containers_schema dep::onnxruntime dep::jansson dep::zip dep::crypto
            Threads::Threads ${CMAKE_DL_LIBS})
