kiln_folder(verify SOURCES *.c */*.c USES common report kernels passes
  LIBRARIES dep::onnxruntime dep::jansson dep::zip dep::crypto Threads::Threads ${CMAKE_DL_LIBS})
