/* Changes of basis that leave x·W as it is, and make both of its operands easier to quantise.
 *
 * SmoothQuant scales each channel of x, and the matching row of W the other way. That only moves
 * outliers from one to the other. Rotation then mixes each block of channels by a Hadamard matrix,
 * so that an outlier spreads over its whole block. x becomes v, as in kernels/ops/linear.h. */
#ifndef KILN_PASSES_QUANT_TRANSFORM_H
#define KILN_PASSES_QUANT_TRANSFORM_H

#include "passes/quant/matrix.h"
#include "passes/quant/range.h"

typedef struct {
    size_t depth;
    const kiln_tensor_stats *input; /* Of x. NULL unless its channels were observed. */
    float *smooth;                  /* What multiplies each channel of x. NULL if v is x. */
    const float *gains;             /* What multiplies each row of W. */
    size_t rotation;

    /* Channels that are left out of v, with 0 for `smooth` and `gains`, to be multiplied apart. */
    size_t outlier_count;
    int64_t *outliers;
} kiln_transform;

/* Sets the members after `input` as `choice` asks, as far as the layer allows. */
void kiln_transform_choose(kiln_arena *arena, const kiln_matrix *w, const kiln_choice *choice,
                           kiln_transform *t);

/* SmoothQuant for a grid that is fixed already. Channel c is put on it as x / gains[c], with gains
 * in (0, 1], so that a small channel uses more of it. `reader` takes the gains into its weights;
 * without one they cost nothing. NULL if `alpha` is 0 or the channels were not observed. */
const float *kiln_transform_equalise(kiln_arena *arena, const kiln_tensor_stats *seen,
                                     kiln_range range, const kiln_matrix *reader, float alpha);

/* `w` must be by input. */
void kiln_transform_weight(kiln_arena *arena, const kiln_transform *t, kiln_matrix *w);
void kiln_transform_row(const kiln_transform *t, const float *x, float *v);

/* The functions from here on need `t->input`. */

/* The variance or mean square of channel `c` of v, taking those of x to be independent. */
float kiln_transform_power(const kiln_transform *t, size_t c, bool centred);

/* The range of v in each of up to `max_count` observed rows. Returns their number. */
size_t kiln_transform_spans(const kiln_transform *t, size_t max_count, kiln_range *spans);

/* The range of v over the two rows that hold the extremes of x's channels. */
kiln_range kiln_transform_extremes(const kiln_transform *t);

#endif
