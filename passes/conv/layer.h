/* Reading a convolution, and the nodes around it that can work on uint8 with it. */
#ifndef KILN_PASSES_CONV_LAYER_H
#define KILN_PASSES_CONV_LAYER_H

#include "passes/emit.h"
#include "passes/quant/int8.h"

typedef struct {
    kiln_op_spec op; /* An int8 IntConv. */
    kiln_value *x, *weight, *bias;
    const kiln_tensor *shape; /* The weight's. */
    bool is_pretrained;
    kiln_matrix filter; /* Without data if the layer is pretrained. */
} kiln_conv_layer;

/* False if kiln_conv_is_layer is. */
bool kiln_conv_layer_read(const kiln_node *node, kiln_conv_layer *layer);

/* False unless the node is a convolution or a Linear, with fp32 constants for weight and bias. */
bool kiln_layer_matrix(const kiln_node *node, kiln_matrix *w);

static inline size_t kiln_bias_slot(const kiln_node *node)
{
    return node->fused ? KILN_LINEAR_BIAS : 2;
}

/* Why the layer cannot have static scales, or NULL if it can. */
const char *kiln_conv_static_obstacle(const kiln_node *node, const kiln_conv_layer *layer,
                                      const kiln_stats *stats);

/* Does `choice` make the layer an IntConv? */
bool kiln_conv_is_dynamic(const kiln_conv_layer *layer, const kiln_choice *choice);

/* A node's result after the Relu or Clip that alone reads it, with the bounds that these set. */
typedef struct {
    kiln_value *value;
    kiln_range bounds;
} kiln_activated;

kiln_activated kiln_activated_output(const kiln_node *node);

/* Removes those activations. Nothing computes `result->value` afterwards. */
void kiln_activated_remove(const kiln_node *node, const kiln_activated *result);

typedef enum {
    KILN_LINK_NONE,
    KILN_LINK_SELECTS,  /* Picks among the quantised values of its first input: MaxPool, nearest
                           Resize. */
    KILN_LINK_COMPUTES, /* Needs a grid of its own: Add, Concat, average pooling. */
} kiln_link;

/* How a node that is no convolution can continue a uint8 chain. */
kiln_link kiln_link_of(const kiln_node *node);

#endif
