file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(kiln_provider OBJECT ${sources})
target_link_libraries(kiln_provider PUBLIC kiln_kernels dep::onnxruntime_headers Threads::Threads)
