kiln_folder(store USES common LIBRARIES dep::lmdb)
