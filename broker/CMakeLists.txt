kiln_folder(broker USES store protocol report LIBRARIES dep::microhttpd)
