kiln_folder(passes SOURCES *.c *.cc */*.c USES common kernels)
