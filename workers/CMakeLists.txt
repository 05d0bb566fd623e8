kiln_folder(workers SOURCES *.c */*.c USES protocol passes verify LIBRARIES dep::onnxruntime)
