/* The integer convolutions. Tensors are laid out as for ONNX's Conv and ConvTranspose.
 *
 * IntConv takes and gives fp32, and quantises inside. QuantConv takes and gives uint8, so that a
 * chain of them never leaves it. */
#ifndef KILN_KERNELS_OPS_CONV_H
#define KILN_KERNELS_OPS_CONV_H

#include "common/precision.h"
#include "common/tensor.h"

enum { KILN_CONV_MAX_RANK = 3 };

typedef struct {
    kiln_precision mode; /* int8, int16, int31 or int_with_ll. */
    int rank;            /* Spatial axes. */
    int groups;
    int strides[KILN_CONV_MAX_RANK], dilations[KILN_CONV_MAX_RANK];
    int pads_before[KILN_CONV_MAX_RANK], pads_after[KILN_CONV_MAX_RANK];
    bool transposed, has_bias;
} kiln_conv_spec;

#endif
