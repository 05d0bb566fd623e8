/* Reading a convolution, and the nodes around it that can work on uint8 with it. */
#include <string.h>

#include "passes/conv/conv.h"
#include "passes/qdq/trained.h"

/* Reads `count` integers from `first` on, of an attribute that has `total` of them. */
static bool read_axes(const kiln_node *node, const char *name, int total, int first, int count,
                      int fallback, int *values)
{
    const kiln_attribute *attribute = kiln_node_attribute(node, name);
    if (attribute && (attribute->kind != KILN_ATTRIBUTE_INTS || attribute->count != (size_t)total))
        return false;
    for (int i = 0; i < count; i++) {
        int64_t value = attribute ? attribute->ints[first + i] : fallback;
        if (value < 0 || value > INT32_MAX)
            return false;
        values[i] = (int)value;
    }
    return true;
}

static bool read_padding(const kiln_node *node, kiln_conv_spec *s)
{
    int rank = s->rank;
    /* Some exporters give an output shape its batch and channel axes too. */
    if (s->transposed &&
        !(read_axes(node, "output_padding", rank, 0, rank, 0, s->output_padding) &&
          (read_axes(node, "output_shape", rank, 0, rank, 0, s->output_shape) ||
           read_axes(node, "output_shape", rank + 2, 2, rank, 0, s->output_shape))))
        return false;

    const char *automatic = kiln_node_string(node, "auto_pad", "");
    if (strcmp(automatic, "SAME_UPPER") == 0)
        s->padding = KILN_PADDING_SAME_UPPER;
    else if (strcmp(automatic, "SAME_LOWER") == 0)
        s->padding = KILN_PADDING_SAME_LOWER;
    else if (strcmp(automatic, "VALID") != 0 && !s->output_shape[0])
        return read_axes(node, "pads", 2 * rank, 0, rank, 0, s->pads_before) &&
               read_axes(node, "pads", 2 * rank, rank, rank, 0, s->pads_after);
    return true;
}

static bool read_spec(const kiln_node *node, const kiln_tensor *weight, kiln_op_spec *op)
{
    int rank = weight->rank - 2;
    int64_t groups = kiln_node_int(node, "group", 1);
    if (rank < 1 || rank > KILN_CONV_MAX_RANK || !kiln_tensor_count(weight) || groups < 1 ||
        groups > INT32_MAX || weight->dims[0] % groups != 0)
        return false;
    op->family = KILN_FAMILY_INT_CONV;
    kiln_conv_spec *s = &op->conv;
    *s = (kiln_conv_spec){
        .mode = KILN_PRECISION_INT8,
        .rank = rank,
        .groups = (int)groups,
        .has_bias = kiln_node_input(node, 2) != NULL,
        .transposed = kiln_node_is(node, "ConvTranspose"),
    };
    return read_axes(node, "strides", rank, 0, rank, 1, s->strides) &&
           read_axes(node, "dilations", rank, 0, rank, 1, s->dilations) && read_padding(node, s) &&
           kiln_op_family_of(op->family)->is_valid(op);
}

static kiln_matrix filter_of(const kiln_conv_spec *s, const kiln_tensor *weight)
{
    size_t groups = (size_t)s->groups;
    size_t first = (size_t)weight->dims[0], second = (size_t)weight->dims[1];
    return (kiln_matrix){
        .groups = groups,
        .outputs = s->transposed ? second * groups : first,
        .inputs = s->transposed ? first / groups : second,
        .taps = kiln_tensor_count(weight) / first / second,
        .spatial_rank = s->rank,
        .by_input = s->transposed,
    };
}

/* The constant behind a weight or a bias. Only a pretrained layer may have one behind Q/DQ. */
static const kiln_tensor *parameter_of(const kiln_value *value, bool is_pretrained)
{
    if (kiln_is_float_constant(value))
        return value->constant;
    return is_pretrained ? kiln_trained_constant(value) : NULL;
}

bool kiln_conv_layer_read(const kiln_node *node, kiln_conv_layer *layer)
{
    if (!kiln_node_is_among(node, "Conv ConvTranspose"))
        return false;
    *layer = (kiln_conv_layer){
        .x = kiln_node_input(node, 0),
        .weight = kiln_node_input(node, 1),
        .bias = kiln_node_input(node, 2),
    };
    layer->is_pretrained = !kiln_is_float_constant(layer->weight);
    layer->shape = parameter_of(layer->weight, layer->is_pretrained);
    if (!layer->x || !kiln_node_output(node, 0) || !layer->shape ||
        layer->shape->dtype == KILN_INT32 || !read_spec(node, layer->shape, &layer->op))
        return false;

    layer->filter = filter_of(&layer->op.conv, layer->shape);
    const kiln_tensor *bias = parameter_of(layer->bias, layer->is_pretrained);
    if (layer->bias && (!bias || bias->rank != 1 || (size_t)bias->dims[0] != layer->filter.outputs))
        return false;
    if (!layer->is_pretrained) {
        layer->filter.data = layer->shape->data;
        layer->filter.bias = bias ? bias->data : NULL;
    }
    return true;
}

bool kiln_conv_is_pretrained_int8(const kiln_node *node)
{
    kiln_conv_layer layer;
    return kiln_conv_layer_read(node, &layer) && layer.is_pretrained;
}

bool kiln_layer_matrix(const kiln_node *node, kiln_matrix *w)
{
    kiln_conv_layer layer;
    if (kiln_conv_layer_read(node, &layer))
        *w = layer.filter;
    else if (kiln_node_is_fused(node, KILN_FAMILY_LINEAR) &&
             kiln_is_float_constant(kiln_node_input(node, KILN_LINEAR_WEIGHT)) &&
             (!node->fused->linear.has_bias ||
              kiln_is_float_constant(kiln_node_input(node, KILN_LINEAR_BIAS))))
        *w = kiln_matrix_of_linear(node);
    else
        return false;
    return w->data != NULL;
}

const char *kiln_conv_static_obstacle(const kiln_node *node, const kiln_conv_layer *layer,
                                      const kiln_stats *stats)
{
    const kiln_tensor_stats *x = kiln_stats_find(stats, layer->x->name);
    const kiln_tensor_stats *y = kiln_stats_find(stats, kiln_activated_output(node).value->name);
    if (!x || !y)
        return "no sample reaches it";
    if (x->has_non_finite || y->has_non_finite)
        return "its input or output is not always finite";
    return kiln_matrix_is_finite(&layer->filter) ? NULL : "its weights are not all finite";
}

bool kiln_conv_is_dynamic(const kiln_conv_layer *layer, const kiln_choice *choice)
{
    return choice->precision != KILN_PRECISION_INT8 || choice->scaling == KILN_SCALING_TENSOR ||
           layer->op.conv.transposed;
}

kiln_activated kiln_activated_output(const kiln_node *node)
{
    kiln_activated result = {kiln_node_output(node, 0), {-INFINITY, INFINITY}};
    for (const kiln_node *user; (user = kiln_read_only_by(result.value, "Clip Relu"));) {
        double low = kiln_node_is(user, "Relu") ? 0 : -INFINITY, high = INFINITY;
        if (!kiln_clip_bounds(user, &low, &high) || !(low <= 0 && high >= 0))
            break;
        result.value = kiln_node_output(user, 0);
        result.bounds.min = fmaxf(result.bounds.min, (float)low);
        result.bounds.max = fminf(result.bounds.max, (float)high);
    }
    return result;
}

void kiln_activated_remove(const kiln_node *node, const kiln_activated *result)
{
    for (kiln_node *last = result->value->producer; last != node;) {
        kiln_node *earlier = kiln_node_input(last, 0)->producer;
        kiln_node_remove(last);
        last = earlier;
    }
}

static bool string_is(const kiln_node *node, const char *name, const char *fallback,
                      const char *wanted)
{
    return strcmp(kiln_node_string(node, name, fallback), wanted) == 0;
}

kiln_link kiln_link_of(const kiln_node *node)
{
    if (!kiln_node_input(node, 0) || !kiln_node_output(node, 0) || kiln_node_output(node, 1))
        return KILN_LINK_NONE;
    if (kiln_node_is(node, "MaxPool"))
        return KILN_LINK_SELECTS;
    if (kiln_node_is(node, "Resize"))
        return string_is(node, "mode", "nearest", "nearest") &&
                       !string_is(node, "coordinate_transformation_mode", "", "tf_crop_and_resize")
                   ? KILN_LINK_SELECTS
                   : KILN_LINK_NONE;
    bool computes = kiln_node_is_among(node, "Add Concat GlobalAveragePool") ||
                    (kiln_node_is(node, "AveragePool") && !kiln_pool_is_fused_wrongly(node));
    KILN_EACH (input, node->inputs)
        computes = computes && *input && !(*input)->constant;
    return computes ? KILN_LINK_COMPUTES : KILN_LINK_NONE;
}
