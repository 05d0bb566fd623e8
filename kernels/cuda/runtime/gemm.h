/* GEMMs on cuBLASLt, in row-major terms:
 *
 *     y[rows, columns] = activation(x[rows, depth] · w[depth, columns] + addend + bias)
 *
 * Sums are int32 for int8, fp64 for fp64, and otherwise fp32, never TF32. int8 and e4m3 need `w`
 * transposed and `x` not, and depth and columns padded to KILN_GEMM_PADDING. */
#ifndef KILN_KERNELS_CUDA_RUNTIME_GEMM_H
#define KILN_KERNELS_CUDA_RUNTIME_GEMM_H

#include "common/tensor.h"
#include "kernels/cuda/runtime/work.h"
#include "kernels/ops/linear.h"

enum { KILN_GEMM_PADDING = 16 };

/* How e4m3 operands are scaled. With L blocks of 128 in the depth: */
typedef enum {
    KILN_GEMM_SCALE_TENSOR, /* One float each, or none. */
    KILN_GEMM_SCALE_VECTOR, /* x: [rows]; w: [columns]. */
    KILN_GEMM_SCALE_BLOCK,  /* x: [L, rows]; w: [⌈columns/128⌉, L rounded up to 4]. */
} kiln_gemm_scaling;

/* Strides are in elements. */
typedef struct {
    const void *data;
    bool transposed;
    int64_t stride; /* Between stored rows; 0 if they are dense. */
    int64_t batch_stride;
    const float *scale;
} kiln_gemm_matrix;

typedef struct {
    kiln_dtype dtype, y_dtype;
    int64_t rows, columns, depth;
    int64_t batch; /* 0 means 1. */
    kiln_gemm_matrix x, w;
    kiln_gemm_scaling scaling;
    void *y;
    int64_t y_stride, y_batch_stride;

    const void *addend;         /* Laid out as y, and not y itself. */
    const void *bias;           /* [columns], of kiln_gemm_bias_dtype. */
    kiln_activation activation; /* None, ReLU or the tanh GELU. */
} kiln_gemm;

static inline kiln_dtype kiln_gemm_bias_dtype(kiln_dtype dtype, kiln_dtype y_dtype)
{
    return dtype == KILN_FLOAT8_E4M3 && y_dtype == KILN_FLOAT32 ? KILN_BFLOAT16 : y_dtype;
}

/* False if this card has no algorithm for it, in which case nothing was written. */
bool kiln_gemm_try(kiln_work *work, const kiln_gemm *gemm);

/* For no e4m3, addend, bias or activation. What the library refuses takes a slow path. */
void kiln_gemm_run(kiln_work *work, const kiln_gemm *gemm);

#endif
