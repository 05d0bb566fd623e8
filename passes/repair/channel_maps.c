/* Folding y = x · gain + shift, with constants for each channel, into the layer that makes x. */
#include <math.h>

#include "passes/repair/steps.h"

/* A Conv, ConvTranspose or Gemm. Its channels are axis 1 of its output. */
typedef struct {
    kiln_node *node;
    kiln_value *weight, *bias;
    int rank;
    size_t channels;

    /* Weight i feeds channel i / group_size * group_channels + i / run % group_channels. */
    size_t group_size, group_channels, run;
} layer;

static bool is_channel_vector(const layer *l, const kiln_value *value)
{
    return kiln_is_float_constant(value) && value->constant->rank == 1 &&
           kiln_tensor_count(value->constant) == l->channels;
}

static double at_channel(const kiln_value *value, size_t channel)
{
    return kiln_tensor_get(value->constant, channel % kiln_tensor_count(value->constant));
}

static bool read_layer(kiln_node *node, layer *l)
{
    if (!kiln_node_is_among(node, "Conv ConvTranspose Gemm"))
        return false;
    *l =
        (layer){.node = node, .weight = kiln_node_input(node, 1), .bias = kiln_node_input(node, 2)};
    const kiln_tensor *w = kiln_is_float_constant(l->weight) ? l->weight->constant : NULL;
    if (!w || w->rank < 2 || !kiln_tensor_count(w))
        return false;
    int64_t groups = kiln_node_is(node, "ConvTranspose") ? kiln_node_int(node, "group", 1) : 1;
    if (groups < 1 || w->dims[0] % groups)
        return false;
    bool leads = kiln_node_is(node, "Conv") || kiln_node_int(node, "transB", 0);
    l->rank = w->rank;
    l->group_size = kiln_tensor_count(w) / groups;
    l->group_channels = w->dims[!leads];
    l->channels = l->group_channels * groups;
    l->run = kiln_tensor_count(w) / w->dims[0] / (leads ? 1 : w->dims[1]);
    return !l->bias ||
           (kiln_node_is(node, "Gemm") ? kiln_is_channel_constant(l->bias, l->rank, l->channels)
                                       : is_channel_vector(l, l->bias));
}

static bool is_channel_map(const layer *l, const kiln_node *node, size_t slot)
{
    if (!kiln_node_is(node, "BatchNormalization"))
        return kiln_is_channel_constant(kiln_node_input(node, !slot), l->rank, l->channels) &&
               (slot == 0 || !kiln_node_is(node, "Div"));
    for (size_t i = 1; i <= 4; i++)
        if (!is_channel_vector(l, kiln_node_input(node, i)) || kiln_node_output(node, i))
            return false;
    return !kiln_node_int(node, "training_mode", 0);
}

/* These two give NULL where a number would leave fp32's range. */

static kiln_value *map_weight(const layer *l, const kiln_line *maps)
{
    const kiln_tensor *old = l->weight->constant;
    kiln_value *weight = kiln_constant_create(l->node->graph, l->weight->name, KILN_FLOAT32,
                                              old->rank, old->dims, NULL);
    const float *from = old->data;
    float *to = weight->constant->data;
    bool is_finite = true;
    for (size_t i = 0, count = kiln_tensor_count(old); i < count; i++) {
        size_t channel = i / l->group_size * l->group_channels + i / l->run % l->group_channels;
        to[i] = (float)(from[i] * maps[channel].slope);
        is_finite &= isfinite(to[i]) != 0;
    }
    return is_finite ? weight : NULL;
}

static kiln_value *map_bias(const layer *l, const kiln_line *maps)
{
    kiln_value *bias = kiln_constant_create(l->node->graph, l->bias ? l->bias->name : "bias",
                                            KILN_FLOAT32, 1, &(int64_t){l->channels}, NULL);
    float *to = bias->constant->data;
    double beta = kiln_node_float(l->node, "beta", 1);
    for (size_t c = 0; c < l->channels; c++) {
        double old = l->bias ? beta * at_channel(l->bias, c) : 0;
        to[c] = (float)(old * maps[c].slope + maps[c].offset);
        if (!isfinite(to[c]))
            return NULL;
    }
    return bias;
}

static bool fold_into(const layer *l, kiln_node *node, size_t slot)
{
    kiln_line *maps = kiln_alloc(l->channels, sizeof *maps);
    bool scales = false;
    for (size_t c = 0; c < l->channels; c++) {
        maps[c] = kiln_line_of(node, slot, c);
        scales |= maps[c].slope != 1;
    }
    /* A shared weight stays shared. */
    kiln_value *weight = !scales                      ? l->weight
                         : l->weight->uses.count == 1 ? map_weight(l, maps)
                                                      : NULL;
    kiln_value *bias = weight ? map_bias(l, maps) : NULL;
    free(maps);
    if (!bias)
        return false;

    kiln_value *y = kiln_node_output(node, 0);
    kiln_node_remove(node);
    kiln_node_set_input(l->node, 1, weight);
    kiln_node_set_input(l->node, 2, bias);
    kiln_node_remove_attribute(l->node, "beta");
    kiln_node_set_output(l->node, 0, y);
    return true;
}

static bool fold_channel_map(kiln_match *m, kiln_node *node)
{
    (void)m;
    if (!kiln_node_is_among(node, "Add BatchNormalization Div Mul Sub"))
        return false;
    for (size_t slot = 0; slot < 2; slot++) {
        kiln_value *x = kiln_node_input(node, slot);
        layer l;
        if (x && x->graph == node->graph && kiln_value_only_user(x) &&
            read_layer(x->producer, &l) && is_channel_map(&l, node, slot))
            return fold_into(&l, node, slot);
    }
    return false;
}

const kiln_rule kiln_fold_channel_maps = {"repair", NULL, fold_channel_map};
