kiln_folder(broker USES store protocol LIBRARIES dep::microhttpd)
