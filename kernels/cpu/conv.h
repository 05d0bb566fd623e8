/* Integer convolution and its gradients on the CPU.
 *
 * Each function gives the bits of its namesake in kernels/reference/conv.h, whatever the threads
 * and the instruction set, because every sum is an exact integer. Of `call` they use only
 * `parallel_for` and `session`, a kiln_cpu_session. They fail if memory runs out. */
#ifndef KILN_KERNELS_CPU_CONV_H
#define KILN_KERNELS_CPU_CONV_H

#include "kernels/cpu/conv_tile.h"
#include "kernels/cpu/session.h"
#include "kernels/reference/conv.h"

/* Packs a weight of type kiln_conv_quant_dtype, for any geometry of its spec. Free `*packed`. */
kiln_status kiln_int_conv_pack(const kiln_conv_spec *spec, const kiln_tensor *weight,
                               kiln_conv_pair **packed, kiln_error *err);

kiln_status kiln_int_conv(const kiln_call *call, const kiln_conv_geometry *g, const float *x,
                          const kiln_conv_pair *packed, const float *weight_max, const float *bias,
                          float *y, kiln_error *err);

kiln_status kiln_int_conv_input_gradient(const kiln_call *call, const kiln_conv_geometry *g,
                                         const float *y_gradient, const float *weight,
                                         float *x_gradient, kiln_error *err);

kiln_status kiln_int_conv_weight_gradient(const kiln_call *call, const kiln_conv_geometry *g,
                                          const float *x, const float *y_gradient,
                                          float *weight_gradient, kiln_error *err);

#endif
