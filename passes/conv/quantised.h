/* A tensor held as uint8, and the QuantConv between two of them. */
#ifndef KILN_PASSES_CONV_QUANTISED_H
#define KILN_PASSES_CONV_QUANTISED_H

#include "passes/conv/layer.h"

#define KILN_CONV_PASS "lower-convs"

typedef struct {
    kiln_value *value; /* NULL until it is computed. */
    kiln_value *scale, *zero;
    kiln_grid grid;
    const float *gains; /* Or NULL. Channel c stands for (quantised − zero) · scale · gains[c]. */
} kiln_quantised;

/* Makes the constants of `grid` in `graph`. */
kiln_quantised kiln_quantised_on_grid(kiln_graph *graph, kiln_grid grid);

/* The quantised values that a chainable Q gives or DQ takes, with their constants made in `graph`.
 */
kiln_quantised kiln_quantised_of_trained(kiln_node *node, kiln_graph *graph);

/* These add their node before `before`, or at the end of `graph`, and return its output. */
kiln_value *kiln_emit_quantise(const kiln_quantised *q, kiln_value *real, kiln_graph *graph,
                               kiln_node *before);
kiln_value *kiln_emit_dequantise(const kiln_quantised *q, kiln_node *before);

/* Clips `q->value` before `before`, unless the ends of the grid already keep to `bounds`. */
void kiln_quantised_clip(kiln_quantised *q, kiln_range bounds, kiln_node *before);

/* Turns the layer's node into a QuantConv, and sets `y->value` to its new output. The bias, which
 * is real, must fit int32 in steps of the products. `constants` is as for kiln_constant_share. */
void kiln_become_quant_conv(kiln_node *node, const kiln_conv_layer *layer,
                            const kiln_int8_weight *weights, const kiln_quantised *x,
                            kiln_quantised *y, kiln_map *constants);

#endif
