/* One block of a stack: the part that each instruction set implements. */
#ifndef KILN_KERNELS_QUANTISE_STACK_BLOCK_H
#define KILN_KERNELS_QUANTISE_STACK_BLOCK_H

#include "kernels/quantise/stack_quant.h"

typedef struct {
    const void *data;
    kiln_dtype dtype;
    size_t rows, columns; /* From 1 to KILN_STACK_BLOCK. */
    size_t stride;        /* Elements from one row to the next. */
    uint8_t *quants;
    size_t quant_stride;
    bool transpose, power_of_two;
} kiln_stack_block;

/* Each fills the block's quantised values and returns its gain. */
float kiln_stack_block_scalar(const kiln_stack_block *block);
float kiln_stack_block_avx2(const kiln_stack_block *block);

#endif
