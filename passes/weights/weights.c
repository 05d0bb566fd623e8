/* Which weights are stored narrow, in which type, and along which axis they are scaled. */
#include "passes/weights/weights.h"

#include "passes/match.h"
#include "passes/targets/target.h"
#include "passes/weights/stored.h"

enum {
    LEAST_CHANNEL_SIZE = 4, /* Below this, a channel's scale outweighs its quantised values. */
    LEAST_SECOND_WEIGHT = 1024,
};

typedef struct {
    kiln_precision precision;
    kiln_dtype dtype;
    int64_t since_opset;
} storage_format;

/* From the least exact to the most. Before opset 7, Mul does not broadcast. */
static const storage_format formats[] = {
    {KILN_PRECISION_FP8, KILN_FLOAT8_E4M3, 19}, {KILN_PRECISION_INT8, KILN_INT8, 7},
    {KILN_PRECISION_BF16, KILN_BFLOAT16, 13},   {KILN_PRECISION_FP16, KILN_FLOAT16, 7},
    {KILN_PRECISION_INT16, KILN_INT16, 7},
};

typedef struct {
    const kiln_lowering *lowering;
    kiln_model *model;
    kiln_node *front;
    kiln_stored_list known;
} storing;

static const storage_format *format_of(kiln_precision precision)
{
    for (size_t i = 0; i < KILN_COUNT(formats); i++)
        if (formats[i].precision == precision)
            return &formats[i];
    return NULL;
}

kiln_dtype kiln_storage_dtype(kiln_precision precision)
{
    const storage_format *format = format_of(precision);
    return format ? format->dtype : KILN_DTYPE_UNKNOWN;
}

/* The axis whose slices each feed one output channel, or are read one at a time. */
static int natural_axis(const kiln_node *node, size_t slot, int rank)
{
    if (kiln_node_is_fused(node, KILN_FAMILY_LINEAR) || kiln_node_is(node, "ConvTranspose"))
        return 1;
    if (kiln_node_is_among(node, "Conv DeformConv"))
        return 0;
    if (kiln_node_is(node, "Gather"))
        return (int)((kiln_node_int(node, "axis", 0) + rank) % rank);
    if (kiln_node_is(node, "Gemm") && slot < 2)
        return (int)slot != (kiln_node_int(node, slot ? "transB" : "transA", 0) != 0);
    return kiln_node_is(node, "MatMul") && slot == 1 ? rank - 1 : rank - 2;
}

static int scale_axis(const kiln_node *node, size_t slot)
{
    const kiln_tensor *weight = kiln_node_input(node, slot)->constant;
    int axis = weight->rank < 2 ? KILN_WHOLE_TENSOR : natural_axis(node, slot, weight->rank);
    if (axis < 0 || axis >= weight->rank ||
        kiln_tensor_count(weight) < (size_t)weight->dims[axis] * LEAST_CHANNEL_SIZE)
        return KILN_WHOLE_TENSOR;
    return axis;
}

bool kiln_weight_choose_qparams(const kiln_layer *layer, kiln_dtype dtype, kiln_qparams *qparams)
{
    const kiln_value *weight = kiln_layer_weight(layer);
    return kiln_is_float_constant(weight) &&
           kiln_qparams_choose(weight->constant, dtype, scale_axis(layer->node, layer->weight_slot),
                               qparams);
}

/* The format in which the plan wants the node's weights, if they are still fp32; or NULL. */
static const storage_format *planned_format(const kiln_plan *plan, const kiln_node *node)
{
    const kiln_choice *choice = kiln_plan_choice(plan, node->name);
    bool is_stored = choice && (choice->weight_only || kiln_precision_is_half(choice->precision));
    return is_stored && !kiln_plan_keeps(plan, node->name) ? format_of(choice->precision) : NULL;
}

/* The format that suits every reader of `weight`, or NULL if one needs it in fp32: a narrow copy
 * would then only make the file larger. */
static const storage_format *agreed_format(storing *s, const kiln_node *node,
                                           const kiln_value *weight)
{
    const storage_format *agreed = NULL;
    KILN_EACH (use, weight->uses) {
        const storage_format *format = planned_format(s->lowering->plan, use->node);
        if (!format) {
            kiln_model_note(s->model, KILN_WEIGHTS_PASS, node,
                            "'%s' is shared with '%s', which stays fp32", weight->name,
                            use->node->name);
            return NULL;
        }
        agreed = agreed ? KILN_MAX(agreed, format) : format;
    }
    return agreed;
}

void kiln_record_rounded(const kiln_lowering *lowering, const kiln_node *node,
                         kiln_precision precision, bool weight_only)
{
    const kiln_choice *earlier =
        lowering->applied ? kiln_plan_choice(lowering->applied, node->name) : NULL;
    kiln_lowering_record(
        lowering, node,
        (kiln_choice){precision, weight_only, .correct_bias = earlier && earlier->correct_bias});
}

static bool replace(storing *s, kiln_value *weight, kiln_dtype dtype, int axis)
{
    if (kiln_dtype_size(dtype) == 1 &&
        kiln_dialect_of(s->lowering->plan->target)->dequantises_weights)
        return kiln_stored_dequantise(weight, dtype, axis, s->front);
    return kiln_stored_replace(weight, dtype, axis, s->front, &s->known);
}

static void store_input(storing *s, const kiln_node *node, size_t slot)
{
    kiln_value *weight = kiln_node_input(node, slot);
    if (!kiln_is_float_constant(weight))
        return;
    if (weight->is_graph_output || weight->is_graph_input) {
        kiln_model_note(s->model, KILN_WEIGHTS_PASS, node, "'%s' is a graph input or output",
                        weight->name);
        return;
    }
    const storage_format *format = agreed_format(s, node, weight);
    if (!format)
        return;
    size_t count = weight->uses.count;
    const kiln_use *readers =
        kiln_arena_copy(s->model->arena, weight->uses.items, count, sizeof *readers);
    if (s->model->opset < format->since_opset)
        kiln_model_note(s->model, KILN_WEIGHTS_PASS, node, "%s needs opset %d",
                        kiln_dtype_name(format->dtype), (int)format->since_opset);
    else if (!replace(s, weight, format->dtype, scale_axis(node, slot)))
        kiln_model_note(s->model, KILN_WEIGHTS_PASS, node, "'%s' holds values that %s would clamp",
                        weight->name, kiln_dtype_name(format->dtype));
    else
        for (size_t i = 0; i < count; i++)
            kiln_record_rounded(s->lowering, readers[i].node, format->precision, true);
}

/* A recurrent cell, for one, has more weights than the one that made it a layer. */
static bool is_second_weight(const kiln_layer *layer, size_t slot)
{
    const kiln_value *value = kiln_node_input(layer->node, slot);
    return layer->kind >= KILN_LAYER_TABLE && kiln_is_float_constant(value) &&
           value->constant->rank > 2 && kiln_tensor_count(value->constant) >= LEAST_SECOND_WEIGHT;
}

void kiln_weights_store(const kiln_lowering *lowering, bool weight_only)
{
    kiln_model *model = lowering->model;
    const kiln_plan *plan = lowering->plan;
    kiln_model_prune(model);
    if (!model->graph->first)
        return;
    storing s = {lowering, .model = model};
    kiln_layers layers = kiln_layers_find(model);
    kiln_stored_find(model, &s.known);

    /* A marker that stays ahead of all the model's own nodes, however they are moved. */
    s.front = kiln_node_create(model->graph, model->graph->first, "Identity", "front", 0, NULL);
    KILN_EACH (layer, layers) {
        if (!planned_format(plan, layer->node) ||
            kiln_plan_choice(plan, layer->node->name)->weight_only != weight_only)
            continue;
        for (size_t slot = 0; slot < layer->node->inputs.count; slot++)
            if (slot == layer->weight_slot || is_second_weight(layer, slot))
                store_input(&s, layer->node, slot);
    }
    kiln_node_remove(s.front);
    kiln_model_prune(model);
    free(s.known.items);
}
