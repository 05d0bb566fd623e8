/* The mapped scratch file that holds a model's large constants. ONNX Runtime maps the same file, so
 * a weight is in memory once however many models and sessions read it. */
#ifndef KILN_PASSES_WEIGHT_FILE_H
#define KILN_PASSES_WEIGHT_FILE_H

#include "passes/graph.h"

/* Smaller constants stay in the protobuf, where shape inference can read them. */
enum { KILN_LARGE_CONSTANT_BYTES = 16 * 1024 };

/* Look-ups also search `parent`, which may be NULL and must outlast the result. */
kiln_weights *kiln_weights_create(const char *folder, const kiln_weights *parent);
void kiln_weights_destroy(kiln_weights *weights);
const char *kiln_weights_folder(const kiln_weights *weights);

/* Where `data` lies, as a file name within the folder and an offset. False if it is not ours. */
bool kiln_weights_locate(const kiln_weights *weights, const void *data, const char **file,
                         size_t *offset);

/* The inverse. NULL if there is no such range. */
void *kiln_weights_at(const kiln_weights *weights, const char *file, size_t offset,
                      size_t size_bytes);

void kiln_weights_release_pages(const kiln_weights *weights);

/* Room for a constant: in the weight file if it is large and the disk allows, else in the arena. */
void *kiln_model_store(kiln_model *model, const void *data, size_t size_bytes);

#endif
