/* Convolution and its gradients, on cuBLASLt GEMMs. Pointers are to device memory.
 *
 * With the mode KILN_PRECISION_FP32, tensors are floats of the type `dtype` and sums are fp32. The
 * integer modes take fp32, and give the bits of kernels/reference/conv.h. */
#ifndef KILN_KERNELS_CUDA_OPS_CONV_H
#define KILN_KERNELS_CUDA_OPS_CONV_H

#include "kernels/cuda/device/kernels.h"

/* `bias` may be NULL. */
void kiln_cuda_conv(kiln_work *work, const kiln_conv_geometry *g, kiln_dtype dtype, const void *x,
                    const void *weight, const void *bias, void *y);

/* IntConv and QuantConv, with their inputs by slot. */
void kiln_cuda_int_conv(kiln_work *work, const kiln_conv_geometry *g, const kiln_tensor *inputs,
                        float *y);
void kiln_cuda_quant_conv(kiln_work *work, const kiln_conv_geometry *g, const kiln_tensor *inputs,
                          uint8_t *y);

void kiln_cuda_conv_input_gradient(kiln_work *work, const kiln_conv_geometry *g, kiln_dtype dtype,
                                   const void *y_gradient, const void *weight, void *x_gradient);
void kiln_cuda_conv_weight_gradient(kiln_work *work, const kiln_conv_geometry *g, kiln_dtype dtype,
                                    const void *x, const void *y_gradient, void *weight_gradient);

#endif
