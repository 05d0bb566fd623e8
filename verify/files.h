#ifndef KILN_VERIFY_FILES_H
#define KILN_VERIFY_FILES_H

#include "common/sha256.h"

/* The size of a model with its external data, and the hash that a report gives it: its file's, or
 * with external data the hash of all its files' hashes. */
kiln_status kiln_model_measure_files(const char *path, kiln_digest *digest, uint64_t *size_bytes,
                                     kiln_error *err);

#endif
