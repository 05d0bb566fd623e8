/* A layer's weight as a matrix from input channels to output channels, with a run of taps in each
 * cell. A linear layer has one tap and one group. */
#ifndef KILN_PASSES_QUANT_MATRIX_H
#define KILN_PASSES_QUANT_MATRIX_H

#include "passes/graph.h"
#include "passes/stats.h"

typedef struct {
    const float *data;
    const float *bias; /* Or NULL. */
    size_t groups, outputs;
    size_t inputs, taps; /* Of one output channel. */
    int spatial_rank;    /* 0 for a linear layer. */

    /* The data has a row for each input channel, as Linear's and ConvTranspose's have, and not for
     * each output channel. */
    bool by_input;
} kiln_matrix;

kiln_matrix kiln_matrix_of_linear(const kiln_node *node);

/* The input's channels, and the length of a row for one of them. */
static inline size_t kiln_matrix_depth(const kiln_matrix *w)
{
    return w->groups * w->inputs;
}

static inline size_t kiln_matrix_width(const kiln_matrix *w)
{
    return w->outputs / w->groups * w->taps;
}

static inline int kiln_matrix_channel_axis(const kiln_matrix *w)
{
    return w->spatial_rank ? 1 : -1;
}

/* Which channel input `i` of output `m` is, and where its taps start. */
size_t kiln_matrix_channel(const kiln_matrix *w, size_t m, size_t i);
size_t kiln_matrix_offset(const kiln_matrix *w, size_t m, size_t i);

/* `seen`, if it has statistics for each of the input's channels, and otherwise NULL. */
const kiln_tensor_stats *kiln_matrix_input(const kiln_matrix *w, const kiln_tensor_stats *seen);

/* The largest magnitude, or NaN if there is one. */
float kiln_absmax(const float *values, size_t count);
float kiln_matrix_absmax(const kiln_matrix *w, size_t m);
bool kiln_matrix_is_finite(const kiln_matrix *w);

/* The matrix by input, copied if need be. With `sampled`, a few outputs may stand for all. */
kiln_matrix kiln_matrix_by_input(kiln_arena *arena, const kiln_matrix *w, bool sampled);

#endif
