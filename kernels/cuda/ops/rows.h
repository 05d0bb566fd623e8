/* Joins the row-by-row stages of neighbouring ops: one layer's epilogue, a Norm, and the next
 * layer's quantisation become one kernel.
 *
 * While a work has a queue, a stage waits there for one that reads its result. An op must flush the
 * queue before it reads a tensor in any other way. Without a queue, each stage runs at once. */
#ifndef KILN_KERNELS_CUDA_OPS_ROWS_H
#define KILN_KERNELS_CUDA_OPS_ROWS_H

#include "kernels/cuda/device/kernels.h"

/* Starts zeroed. */
struct kiln_row_queue {
    kiln_row_stages waiting;

    /* The data of tensors that only one input of one op reads. The queue's owner frees the list. */
    KILN_VECTOR(const void *) read_once;
};

void kiln_rows_epilogue(kiln_work *work, const kiln_epilogue_params *params);
void kiln_rows_norm(kiln_work *work, const kiln_norm_params *params);
void kiln_rows_quantise(kiln_work *work, const kiln_quantise_params *params);

/* Starts what waits. */
void kiln_rows_flush(kiln_work *work);

#endif
