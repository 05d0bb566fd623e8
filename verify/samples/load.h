/* From the user's files to feeds that fit the model. */
#ifndef KILN_VERIFY_SAMPLES_LOAD_H
#define KILN_VERIFY_SAMPLES_LOAD_H

#include "verify/samples/array.h"
#include "verify/samples/inputs.h"

enum { KILN_MAX_SAMPLES = 1000000 };

typedef struct {
    const kiln_inputs *inputs;
    const char *scratch;

    /* Gets each sample in turn: the inputs in the model's order, then any extra arrays. */
    kiln_status (*take)(void *context, const kiln_feed *feed, kiln_error *err);
    void *context;

    kiln_inputs optional; /* Those with a default. A sample has them among its extra arrays. */
} kiln_loader;

/* Fails if this many samples or bytes are past the limits. */
kiln_status kiln_check_sample_limits(size_t count, double size_bytes, kiln_error *err);

/* Loads a file or a folder. */
kiln_status kiln_load_samples(const kiln_loader *loader, const char *path, kiln_error *err);

/* Cuts arrays into samples. If `whole`, arrays that fit the inputs as they are make one sample. */
kiln_status kiln_cut_samples(const kiln_loader *loader, const kiln_arrays *arrays, bool whole,
                             kiln_error *err);

#endif
