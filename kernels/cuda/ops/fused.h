/* The fused ops on a GPU. Tensors are by slot and on the device, as kernels/ops/op.h
 * describes them. */
#ifndef KILN_KERNELS_CUDA_OPS_FUSED_H
#define KILN_KERNELS_CUDA_OPS_FUSED_H

#include "kernels/cuda/runtime/work.h"
#include "kernels/reference/shapes.h"

/* What a linear layer keeps on the device, in the forms that cuBLASLt wants. Starts zeroed. */
typedef struct {
    void *weight;         /* Quantised: transposed and padded. Of another type than x: fp32. */
    int32_t *column_sums; /* int8 only. */
    float *scales;        /* One for each padded column, or as KILN_GEMM_SCALE_BLOCK says. */
    void *bias;           /* In the type of the library's epilogue, if that holds it exactly. */
    bool is_prepared;
} kiln_cuda_constants;

void kiln_cuda_constants_release(kiln_work *work, kiln_cuda_constants *constants);

typedef struct {
    /* The first output must not be empty. */
    void (*run)(kiln_work *work, kiln_cuda_constants *constants, const kiln_op_spec *spec,
                const kiln_tensor *inputs, const kiln_tensor *outputs);

    /* Optional. Sees every constant before the first run, and returns whether it is no longer
     * needed. */
    bool (*pack)(kiln_work *work, kiln_cuda_constants *constants, const kiln_op_spec *spec,
                 size_t slot, const kiln_tensor *constant);

    /* It heeds the work's row queue, so neighbours of this kind gain from running as one group. */
    bool shares_kernels;
} kiln_cuda_op;

/* Has a row for each family whose own row names KILN_DEVICE_CUDA. */
extern const kiln_cuda_op kiln_cuda_ops[KILN_FAMILY_COUNT];

/* The row of Linear and QuantLinear. */
void kiln_cuda_linear(kiln_work *work, kiln_cuda_constants *constants, const kiln_op_spec *spec,
                      const kiln_tensor *inputs, const kiln_tensor *y);
bool kiln_cuda_linear_pack(kiln_work *work, kiln_cuda_constants *constants,
                           const kiln_op_spec *spec, size_t slot, const kiln_tensor *constant);

#endif
