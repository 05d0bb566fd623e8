/* BlockLinear's inner loops, and the order in which they read a weight.
 *
 * A panel is KILN_BLOCK_STRIPS strips of `lanes` columns, stored block by block. For one block, a
 * strip is a few vectors, with a column in each 32-bit lane and four consecutive rows in its bytes.
 * int8 takes eight vectors. int4 takes four, with the block's first 16 rows in the low nibbles, and
 * the strips' fp16 scales follow them. Weights are unsigned here: 8 or 128 stands for zero. */
#ifndef KILN_KERNELS_CPU_BLOCK_LOOPS_H
#define KILN_KERNELS_CPU_BLOCK_LOOPS_H

#include "kernels/ops/linear.h"

enum { KILN_BLOCK_STRIPS = 2 };

/* One block of a row of x. */
typedef struct {
    int8_t q[KILN_BLOCK_SIZE];
    float step;
    int32_t excess; /* What the weights' being unsigned adds to a sum, negated. */
} kiln_x_block;

typedef struct {
    const kiln_linear_spec *spec;
    size_t blocks, columns;
    const uint8_t *panels;
    const kiln_x_block *x;
    const float *column_scales;   /* Of int8 weights. */
    const float *bias, *residual; /* May be NULL. */
    float *y;
} kiln_block_gemm;

typedef struct {
    size_t lanes, tile_rows;
    void (*quantise)(const float *row, size_t depth, const kiln_linear_spec *spec,
                     kiln_x_block *blocks);

    /* Rows [first_row, end_row) of one panel's columns. */
    void (*multiply)(const kiln_block_gemm *gemm, size_t first_row, size_t end_row, size_t panel);
} kiln_block_loops;

/* Of one block of a panel. */
static inline size_t kiln_block_bytes(kiln_dtype weight_dtype, size_t lanes)
{
    size_t column_bytes =
        weight_dtype == KILN_INT4 ? KILN_BLOCK_SIZE / 2 + sizeof(uint16_t) : KILN_BLOCK_SIZE;
    return KILN_BLOCK_STRIPS * lanes * column_bytes;
}

#endif
