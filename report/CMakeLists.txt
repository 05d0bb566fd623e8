kiln_folder(report USES common LIBRARIES dep::jansson)
