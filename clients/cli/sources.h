/* Models that are not yet ONNX files on this machine. Both kinds end up in a folder of the
 * caller's, and `*path`, to be freed, is then the model's. */
#ifndef KILN_CLIENTS_CLI_SOURCES_H
#define KILN_CLIENTS_CLI_SOURCES_H

#include <stdbool.h>

#include "clients/jobs.h"

/* hf://OWNER/REPO[@REVISION]/PATH */
bool kiln_hub_names(const char *source);
kiln_status kiln_hub_fetch(const char *source, const char *folder, char **path, kiln_error *err);

/* A .pdmodel or .json with a .pdiparams beside it, or a folder that holds such a pair. */
bool kiln_paddle_names(const char *source);
void kiln_paddle_spare_files(const char *source, kiln_parcel *parcel);
kiln_status kiln_paddle_translate(const char *source, const char *folder, char **path,
                                  kiln_error *err);

#endif
