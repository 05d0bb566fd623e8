/* What the parts of kiln_lower_convs share. They leave dead nodes behind. */
#ifndef KILN_PASSES_CONV_LOWER_H
#define KILN_PASSES_CONV_LOWER_H

#include "passes/conv/conv.h"
#include "passes/qdq/trained.h"

#define KILN_CONV_PASS "lower-convs"

/* A tensor held as uint8. */
typedef struct {
    kiln_value *value; /* NULL until it is computed. */
    kiln_value *scale, *zero;
    kiln_grid grid;
    const float *gains; /* Or NULL. Channel c stands for (quantised − zero) · scale · gains[c]. */
} kiln_quantised;

/* Makes the constants of `grid` in `graph`. */
kiln_quantised kiln_quantised_on_grid(kiln_graph *graph, kiln_grid grid);

/* What a chainable Q gives or DQ takes, with its constants made in `graph`. */
kiln_quantised kiln_quantised_of_trained(kiln_node *node, kiln_graph *graph);

/* Clips `q->value` before `before`, unless the ends of the grid already keep to `bounds`. */
void kiln_quantised_clip(kiln_quantised *q, kiln_range bounds, kiln_node *before);

/* Turns the layer's node into a QuantConv, and sets `y->value` to its new output. The bias, which
 * is real, must fit int32 in steps of the products. `constants` is as for kiln_constant_share. */
void kiln_become_quant_conv(kiln_node *node, const kiln_conv_layer *layer,
                            const kiln_int8_weight *weights, const kiln_quantised *x,
                            kiln_quantised *y, kiln_map *constants);

/* Lowers the convolutions whose choice is static int8, in chains that stay in uint8. */
void kiln_lower_conv_chains(const kiln_lowering *lowering);

/* Stores a pretrained layer's weight as uint8, and makes the layer a QuantConv if its trained
 * scales describe one. `constants` is as for kiln_constant_share. */
void kiln_lower_pretrained_conv(kiln_node *node, const kiln_conv_layer *layer, kiln_map *constants);

/* Does `choice` make the layer an int8 PatchConv? Then `spec` is that. */
bool kiln_patch_is_chosen(const kiln_conv_layer *layer, const kiln_choice *choice,
                          kiln_patch_conv_spec *spec);

/* Lowers those layers. If there is one, the fp32 convolutions become PatchConv too, so that tensors
 * need not change their layout between them. */
void kiln_lower_patch_convs(const kiln_lowering *lowering);

#endif
