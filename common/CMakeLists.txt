kiln_folder(common LIBRARIES dep::crypto m Threads::Threads)
