/* PatchConv's shapes and its scalar reference. See kernels/reference/shapes.h. */
#ifndef KILN_KERNELS_REFERENCE_PATCH_CONV_H
#define KILN_KERNELS_REFERENCE_PATCH_CONV_H

#include "kernels/reference/conv.h"

typedef struct {
    kiln_conv_geometry g;
    int64_t padded[KILN_CONV_MAX_RANK]; /* The sizes of x with its pads. */
    kiln_tensor sums;                   /* y's shape, unless the residual stretches it. */
} kiln_patch_shape;

kiln_status kiln_patch_shape_find(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                  kiln_patch_shape *shape, kiln_error *err);

kiln_status kiln_patch_conv_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                    kiln_tensor *outputs, kiln_error *err);
void kiln_patch_conv_reference(const kiln_op_spec *spec, const kiln_tensor *inputs,
                               kiln_tensor *outputs);

#endif
