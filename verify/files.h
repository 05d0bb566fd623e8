/* A model with the files that it came from. */
#ifndef KILN_VERIFY_FILES_H
#define KILN_VERIFY_FILES_H

#include "common/sha256.h"
#include "passes/graph.h"

typedef struct {
    const char *path;
    char *scratch; /* A folder of its own. */
    kiln_model *model;
    kiln_digest digest;  /* Its file's, or with external data the hash of all its files' hashes. */
    uint64_t size_bytes; /* With its external data. */
    kiln_dtype widened_from; /* The 16-bit type that the file computes in and the model does not. */
} kiln_model_file;

/* Reads the model into a new folder under `scratch`. Close the file, even after a failure. */
kiln_status kiln_model_file_open(const char *path, const char *scratch, kiln_model_file *file,
                                 kiln_error *err);

/* Fills in the hash and the size. */
kiln_status kiln_model_file_measure(kiln_model_file *file, kiln_error *err);

/* After measuring: makes `path` a sketch that the runtime can run, if the file is of a later opset
 * or IR version, or computes in bf16. */
kiln_status kiln_model_file_make_runnable(kiln_model_file *file, kiln_error *err);

/* Makes a model that computes in fp16 one that can be lowered. `path` stays as it is. */
kiln_status kiln_model_file_widen(kiln_model_file *file, kiln_error *err);

void kiln_model_file_close(kiln_model_file *file);

#endif
