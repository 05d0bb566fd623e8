/* Quantising a matrix for BlockLinear: to int4 with searched scales for each block of a column, or
 * to int8 with one for each column. */
#ifndef KILN_PASSES_QUANT_BLOCKED_H
#define KILN_PASSES_QUANT_BLOCKED_H

#include "common/arena.h"
#include "passes/stats.h"

typedef struct {
    const float *data; /* Finite. Element (k, n) is at k · row_stride + n · column_stride. */
    size_t depth, width, row_stride, column_stride;
    kiln_dtype dtype; /* KILN_INT4 or KILN_INT8. */

    /* What the rows are multiplied by, or NULL. Scales favour the rows that matter to it. */
    const kiln_tensor_stats *input;
    bool gptq;
    bool is_rotated; /* The input is, block by block. KILN_BLOCK_SIZE must divide the depth. */
    bool stays_near; /* The values are also read as they are, as a tied embedding's. */
} kiln_blocked_setup;

typedef struct {
    kiln_tensor values, scales; /* As BlockLinear takes them. */
    bool used_gptq, is_rotated;
} kiln_blocked_weight;

/* The data is in `arena`. */
kiln_blocked_weight kiln_blocked_quantise(const kiln_blocked_setup *setup, kiln_arena *arena);

typedef struct {
    double power;  /* The mean square of a weight. */
    double noise;  /* The same of its error, when rounded to nearest. */
    double output; /* The mean squared error that this gives an output; 0 without an input. */
} kiln_blocked_error;

/* From a sample of the columns. */
kiln_blocked_error kiln_blocked_estimate(const kiln_blocked_setup *setup);

#endif
