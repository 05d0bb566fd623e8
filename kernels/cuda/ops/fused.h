/* The fused ops on a GPU. Tensors are by slot and on the device, as kernels/reference/shapes.h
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

/* Every constant must be offered before the first run. Returns whether it is no longer needed. */
bool kiln_cuda_pack(kiln_work *work, kiln_cuda_constants *constants, const kiln_op_spec *spec,
                    size_t slot, const kiln_tensor *constant);
void kiln_cuda_constants_release(kiln_work *work, kiln_cuda_constants *constants);

/* The `resolve` function of the spec's family. */
kiln_status kiln_cuda_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                              kiln_tensor *outputs, kiln_error *err);

/* Runs any family. The first output must not be empty. */
void kiln_cuda_run(kiln_work *work, kiln_cuda_constants *constants, const kiln_op_spec *spec,
                   const kiln_tensor *inputs, kiln_tensor *outputs);

/* Its part for Linear and QuantLinear. */
void kiln_cuda_linear(kiln_work *work, kiln_cuda_constants *constants, const kiln_op_spec *spec,
                      const kiln_tensor *inputs, const kiln_tensor *y);

#endif
