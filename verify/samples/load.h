/* From the user's files to feeds that fit the model. */
#ifndef KILN_VERIFY_SAMPLES_LOAD_H
#define KILN_VERIFY_SAMPLES_LOAD_H

#include "verify/samples/array.h"
#include "verify/samples/inputs.h"

typedef struct {
    const kiln_inputs *inputs;
    const char *scratch;

    /* Gets each sample in turn: the inputs in the model's order, then any extra arrays. */
    kiln_status (*take)(void *context, const kiln_feed *feed, kiln_error *err);
    void *context;
} kiln_loader;

/* Loads a file or a folder. */
kiln_status kiln_load_samples(const kiln_loader *loader, const char *path, kiln_error *err);

/* Cuts arrays into samples. If `whole`, arrays that fit the inputs as they are make one sample. */
kiln_status kiln_cut_samples(const kiln_loader *loader, const kiln_arrays *arrays, bool whole,
                             kiln_error *err);

#endif
