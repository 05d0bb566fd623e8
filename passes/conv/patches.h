/* Convolutions as PatchConv. */
#ifndef KILN_PASSES_CONV_PATCHES_H
#define KILN_PASSES_CONV_PATCHES_H

#include "passes/conv/layer.h"
#include "passes/lower.h"

/* The layer as an fp32 PatchConv with no epilogue. False if it cannot be one. */
bool kiln_patch_spec_of(const kiln_conv_layer *layer, kiln_patch_conv_spec *spec);

/* Does `choice` make the layer an int8 PatchConv? Then `spec` is that. */
bool kiln_patch_is_chosen(const kiln_conv_layer *layer, const kiln_choice *choice,
                          kiln_patch_conv_spec *spec);

/* Lowers those layers. If there is one, the fp32 convolutions become PatchConv too, so that tensors
 * need not change their layout between them. It leaves dead nodes behind. */
void kiln_lower_patch_convs(const kiln_lowering *lowering);

#endif
