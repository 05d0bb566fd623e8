# Finds the libraries of environment.yml, each as a target named dep::NAME.

function(kiln_dependency name library header)
  find_library(${name}_LIBRARY ${library} REQUIRED)
  find_path(${name}_INCLUDE_DIR ${header} PATH_SUFFIXES ${ARGN} REQUIRED)
  add_library(dep::${name} SHARED IMPORTED GLOBAL)
  set_target_properties(dep::${name} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()

kiln_dependency(cmocka cmocka cmocka.h)
kiln_dependency(crypto crypto openssl/evp.h)
kiln_dependency(jansson jansson jansson.h)
kiln_dependency(lmdb lmdb lmdb.h)
kiln_dependency(microhttpd microhttpd microhttpd.h)
kiln_dependency(msgpack msgpack-c msgpack.h)
kiln_dependency(onnx onnx onnx/checker.h)
kiln_dependency(onnx_proto onnx_proto onnx/onnx_pb.h)
kiln_dependency(onnxruntime onnxruntime onnxruntime_c_api.h onnxruntime onnxruntime/core/session)
kiln_dependency(protobuf protobuf google/protobuf/message.h)
kiln_dependency(protobuf_c protobuf-c protobuf-c/protobuf-c.h)
kiln_dependency(zip zip zip.h)
kiln_dependency(zmq zmq zmq.h)

# It has no SONAME, so linking it by its path would write that path into the program.
set_target_properties(dep::lmdb PROPERTIES IMPORTED_NO_SONAME ON)

# Providers take the runtime's headers and must not link it: they serve whichever one loads them.
add_library(dep::onnxruntime_headers INTERFACE IMPORTED GLOBAL)
target_include_directories(dep::onnxruntime_headers INTERFACE ${onnxruntime_INCLUDE_DIR})

find_package(Threads REQUIRED)
find_program(KILN_PYTHON python REQUIRED)

# The environment's libstdc++ can be newer than the system's, and its libraries need that one.
cmake_path(GET onnxruntime_LIBRARY PARENT_PATH KILN_DEPENDENCY_LIB_DIR)
link_directories(${KILN_DEPENDENCY_LIB_DIR})
