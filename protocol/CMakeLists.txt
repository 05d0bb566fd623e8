kiln_folder(protocol USES common LIBRARIES dep::jansson dep::msgpack dep::zmq)
