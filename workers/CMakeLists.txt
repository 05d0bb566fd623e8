kiln_folder(workers SOURCES *.c */*.c USES protocol passes verify calibration LIBRARIES dep::onnxruntime)
