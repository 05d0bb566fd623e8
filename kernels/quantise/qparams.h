/* Symmetric, round-to-nearest quantisation of an fp32 weight: weight ≈ q · scale. */
#ifndef KILN_KERNELS_QUANTISE_QPARAMS_H
#define KILN_KERNELS_QUANTISE_QPARAMS_H

#include "common/tensor.h"

enum { KILN_WHOLE_TENSOR = -1 };

typedef struct {
    kiln_dtype dtype;     /* int8, int16, e4m3, fp16 or bf16. */
    int axis;             /* That has a scale for each index, or KILN_WHOLE_TENSOR. */
    size_t channel_count; /* Of that axis; 1 for the whole tensor. */
    size_t run;           /* Consecutive elements that share a scale. */
    float *scales;        /* Release with free. */

    /* If not, all scales are 1. fp16 has scales, powers of two, only if it would otherwise clamp or
     * flush a channel, and bf16 never has. */
    bool is_scaled;
} kiln_qparams;

/* False, with nothing to release, if the weight is empty, or holds a value that is not finite or
 * is so near fp32's limit that rounding could overflow. */
bool kiln_qparams_choose(const kiln_tensor *weight, kiln_dtype dtype, int axis,
                         kiln_qparams *qparams);

void kiln_qparams_apply(const kiln_qparams *qparams, const kiln_tensor *weight, void *quants);

/* The two values on the grid that a weight lies between. */
typedef struct {
    float nearest;
    float other; /* The nearest again if it is exact, or at the grid's end, which sets the scale. */
} kiln_neighbours;

kiln_neighbours kiln_qparams_neighbours(kiln_dtype dtype, float scale, float weight);

/* The relative L2 error of the quantised values, from a bounded sample of the elements. */
double kiln_qparams_error(const kiln_qparams *qparams, const kiln_tensor *weight);

#endif
