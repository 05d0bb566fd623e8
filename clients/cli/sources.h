/* Where a model can come from: an ONNX file, hf://OWNER/REPO/PATH, or a Paddle inference model. */
#ifndef KILN_CLIENTS_CLI_SOURCES_H
#define KILN_CLIENTS_CLI_SOURCES_H

#include <stdbool.h>

#include "workers/scratch.h"

/* Gives the path of the model as a local ONNX file, to be freed. If that has to be fetched or
 * translated, it creates `scratch` and puts it there. */
kiln_status kiln_source_resolve(const char *source, kiln_scratch *scratch, char **path,
                                kiln_error *err);

#endif
