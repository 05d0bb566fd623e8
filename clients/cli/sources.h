/* Models that are not yet ONNX files on this machine, and samples that are not yet tensors. What is
 * made of them goes into a folder of the caller's. */
#ifndef KILN_CLIENTS_CLI_SOURCES_H
#define KILN_CLIENTS_CLI_SOURCES_H

#include "clients/cli/command.h"
#include "clients/jobs.h"

/* hf://OWNER/REPO[@REVISION][/PATH] */
bool kiln_hub_names(const char *source);

/* A whole repository, or a folder with config.json. Its result is a folder. */
bool kiln_checkpoint_names(const char *source);

/* Gets either, and preprocesses raw samples. `*prepared` has the fields of kiln_hf's Prepared, with
 * a file's path as "about". */
kiln_status kiln_front_end_prepare(const kiln_arguments *arguments, const char *source,
                                   const char *folder, json_t **prepared, kiln_error *err);

/* Tokenizes a prompt for the language model in the folder `source`. `*prepared` has the fields of
 * kiln_hf's Prompt. */
kiln_status kiln_front_end_tokenize(const kiln_arguments *arguments, const char *source,
                                    const char *prompt, const char *folder, json_t **prepared,
                                    kiln_error *err);

/* A .pdmodel or .json with a .pdiparams beside it, or a folder that holds such a pair. Free
 * `*path`. */
bool kiln_paddle_names(const char *source);
void kiln_paddle_spare_files(const char *source, kiln_parcel *parcel);
kiln_status kiln_paddle_translate(const char *source, const char *folder, char **path,
                                  kiln_error *err);

#endif
