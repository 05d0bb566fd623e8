/* The operands of an int8 PatchConv after smoothing and rotation, and before they are rounded. */
#ifndef KILN_PASSES_CONV_OPERANDS_H
#define KILN_PASSES_CONV_OPERANDS_H

#include "passes/conv/rounding.h"
#include "passes/linear/int8.h"

typedef struct {
    kiln_int8_layer basis;  /* What takes a pixel of x to one of v. It always has `smooth`. */
    kiln_tensor_stats seen; /* The channels of v, if those of x were observed. */
    kiln_rounding rounding; /* Of the weights that multiply v. */
    float *owned;
} kiln_patch_operands;

/* With `max_outputs`, only so many output channels are taken, which serves for estimates. */
kiln_patch_operands kiln_patch_operands_find(const kiln_filter *filter, const kiln_choice *choice,
                                             const kiln_tensor_stats *x, size_t max_outputs);
void kiln_patch_operands_free(kiln_patch_operands *operands);

#endif
