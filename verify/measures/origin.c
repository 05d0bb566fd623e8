#include "verify/measures/origin.h"

#include <string.h>

static const char *const layers[] = {"MatMul", "Gemm", "Conv", "ConvTranspose", NULL};

static bool is_one_of(const kiln_node *node, const char *const *ops)
{
    return node && !*node->domain && kiln_node_input(node, 0) &&
           kiln_name_index(ops, node->op_type) >= 0;
}

static const kiln_node *source_of(const kiln_node *node, size_t slot)
{
    const kiln_value *input = kiln_node_input(node, slot);
    return input ? input->producer : NULL;
}

static const kiln_node *skip(const kiln_node *node, const char *const *ops)
{
    while (is_one_of(node, ops))
        node = source_of(node, 0);
    return node;
}

static bool is_layer(const kiln_node *node)
{
    static const char *const passers[] = {"Identity",          "Reshape",    "Squeeze", "Flatten",
                                          "Transpose",         "Cast",       "Dropout", "Resize",
                                          "GlobalAveragePool", "ReduceMean", NULL};
    node = skip(node, passers);
    if (kiln_node_is(node, "Add")) {
        const kiln_node *first = source_of(node, 0), *second = source_of(node, 1);
        node = !first || kiln_node_is(first, "Constant")     ? second
               : !second || kiln_node_is(second, "Constant") ? first
                                                             : NULL;
    }
    return is_one_of(node, layers);
}

static kiln_ending ending_of(const kiln_value *output)
{
    static const char *const movers[] = {"Identity", "Reshape",   "Squeeze", "Unsqueeze",
                                         "Flatten",  "Transpose", NULL};
    static const char *const casts[] = {"Cast", NULL};
    static const char *const pickers[] = {"Loop", "Scan", "NonZero", "Unique", "If", NULL};
    const kiln_node *node = skip(output->producer, movers);
    const kiln_node *uncast = skip(skip(node, casts), movers);
    if (!kiln_dtype_is_float(output->type.dtype))
        return kiln_node_is(node, "Cast") && !is_one_of(uncast, pickers) ? KILN_ENDS_IN_CAST
                                                                         : KILN_ENDS_OTHERWISE;
    if (kiln_node_is(uncast, "Sigmoid"))
        return KILN_ENDS_IN_SIGMOID;
    if (kiln_node_is(uncast, "LogSoftmax") ||
        (kiln_node_is(uncast, "Log") && kiln_node_is(source_of(uncast, 0), "Softmax")))
        return KILN_ENDS_IN_LOG_SOFTMAX;
    if (kiln_node_is(uncast, "Split") && uncast->outputs.count == 2 &&
        kiln_value_dim(output, 2) < 0 && output->producer != uncast &&
        is_layer(source_of(uncast, 0)))
        return KILN_ENDS_IN_SPLIT_LAYER;
    return is_layer(uncast) ? KILN_ENDS_IN_LAYER : KILN_ENDS_OTHERWISE;
}

/* What has reached a value on its way from the inputs. */
typedef struct {
    bool floats;
    const kiln_node *nms;
} history;

static bool is_weight(const kiln_tensor *tensor)
{
    return tensor && kiln_dtype_is_float(tensor->dtype) && kiln_tensor_count(tensor) > 1;
}

static history history_of(const kiln_map *known, const kiln_value *value)
{
    const history *found = kiln_map_get(known, value->name);
    if (found)
        return *found;
    kiln_dtype dtype = value->type.dtype;
    return (history){.floats = value->constant
                                   ? is_weight(value->constant)
                                   : kiln_dtype_is_float(dtype) || dtype == KILN_DTYPE_UNKNOWN};
}

static history follow(const kiln_map *known, const kiln_node *node)
{
    static const char *const measurers[] = {"Shape", "Size", NULL};
    history made = {.floats = *node->domain != '\0'};
    KILN_EACH (input, node->inputs) {
        history each = *input ? history_of(known, *input) : (history){0};
        made.floats |= each.floats;
        made.nms = each.nms ? each.nms : made.nms;
    }
    KILN_EACH (attribute, node->attributes) {
        made.floats |= attribute->graph || is_weight(attribute->tensor);
        for (size_t i = 0; attribute->graph && i < attribute->graph->outputs.count; i++) {
            const kiln_node *nms = history_of(known, attribute->graph->outputs.items[i]).nms;
            made.nms = nms ? nms : made.nms;
        }
    }
    made.floats &= made.nms || !is_one_of(node, measurers);
    if (is_one_of(node, layers))
        made.nms = NULL;
    if (kiln_node_is(node, "NonMaxSuppression"))
        made.nms = node;
    return made;
}

static void follow_graph(const kiln_graph *graph, kiln_map *known, kiln_arena *arena)
{
    for (const kiln_node *node = graph->first; node; node = node->next) {
        KILN_EACH (attribute, node->attributes)
            if (attribute->graph)
                follow_graph(attribute->graph, known, arena);
        history *made = kiln_arena_alloc(arena, 1, sizeof *made);
        *made = follow(known, node);
        KILN_EACH (output, node->outputs)
            if (*output)
                kiln_map_put(known, (*output)->name, made);
    }
}

void kiln_output_origins_find(const kiln_model *model, kiln_output_origin *origins)
{
    kiln_arena *arena = kiln_arena_create();
    kiln_map known = {0};
    follow_graph(model->graph, &known, arena);
    KILN_EACH (output, model->graph->outputs) {
        history past = history_of(&known, *output);
        *origins = (kiln_output_origin){
            .ending = ending_of(*output),
            .is_exact = !past.floats,
            .follows_nms = past.nms != NULL,
            .nms_has_corners = past.nms && !kiln_node_int(past.nms, "center_point_box", 0),
        };
        const kiln_graph *graph = model->graph;
        origins->input_width =
            graph->inputs.count ? kiln_value_dim(graph->inputs.items[0], -1) : -1;
        origins++;
    }
    kiln_map_free(&known);
    kiln_arena_destroy(arena);
}
