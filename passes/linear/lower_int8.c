/* Linear -> int8 QuantLinear. */
#include <string.h>

#include "passes/linear/int8.h"
#include "passes/linear/linear.h"
#include "passes/linear/operand.h"
#include "passes/lower.h"

/* A weight as codes. Layers that share the weight share these. */
typedef struct {
    kiln_value *codes, *scales;
    bool full_range;
} coded_weight;

typedef struct {
    const kiln_lowering *lowering;
    kiln_map coded; /* By the fp32 weight's name. */
} int8_pass;

static kiln_value *derive(const kiln_value *weight, const char *suffix, kiln_dtype dtype, int rank,
                          const int64_t *dims, const void *data)
{
    const char *name =
        kiln_arena_format(weight->graph->model->arena, "%s_%s", weight->name, suffix);
    return kiln_constant_create(weight->graph->model->graph, name, dtype, rank, dims, data);
}

static void round_compensating(kiln_weight_cache *cache, const kiln_node *node,
                               const kiln_choice *choice, const kiln_int8_layer *layer,
                               int8_t *codes)
{
    size_t count = layer->depth * layer->width;
    char *key = kiln_format("%d %d %d %a %s", choice->full_range, choice->rotation,
                            choice->correct_bias, choice->smoothing, node->name);
    if (!kiln_weight_cache_get(cache, key, count, codes)) {
        kiln_int8_round_compensating(layer, choice->correct_bias, codes);
        kiln_weight_cache_put(cache, key, count, codes);
    }
    free(key);
}

static bool exceeds_narrow(const int8_t *codes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (abs(codes[i]) > KILN_REDUCED_RANGE_MAX)
            return true;
    return false;
}

static coded_weight *code_weight(const int8_pass *pass, const kiln_node *node,
                                 const kiln_choice *choice, const kiln_int8_layer *layer)
{
    const kiln_value *weight = kiln_node_input(node, KILN_LINEAR_WEIGHT);
    const int64_t *dims = weight->constant->dims;
    coded_weight *coded = kiln_arena_alloc(pass->lowering->model->arena, 1, sizeof *coded);
    size_t count = layer->depth * layer->width;
    int8_t *codes = kiln_alloc(count, 1);
    if (choice->compensate && kiln_int8_can_compensate(layer) && !kiln_linear_shares_weight(node))
        round_compensating(pass->lowering->cache, node, choice, layer, codes);
    else
        kiln_int8_round_nearest(layer, codes);
    coded->full_range =
        layer->greatest_code > KILN_REDUCED_RANGE_MAX && exceeds_narrow(codes, count);
    coded->codes = derive(weight, "int8", KILN_INT8, 2, dims, codes);
    coded->scales = derive(weight, "scale", KILN_FLOAT32, 1, &dims[1], layer->scales);
    free(codes);
    return coded;
}

static void choose_input(const kiln_choice *choice, const kiln_int8_layer *layer,
                         kiln_linear_spec *spec, kiln_value *inputs[])
{
    const kiln_value *weight = inputs[KILN_LINEAR_WEIGHT];
    kiln_trained_input trained;
    float scale = 0;
    spec->scaling = choice->scaling;
    if (!layer->smooth && kiln_match_trained_input(inputs[KILN_LINEAR_X], &trained)) {
        spec->scaling = KILN_SCALING_STATIC;
        spec->zero = trained.zero, spec->min = INT8_MIN, spec->max = INT8_MAX;
        inputs[KILN_LINEAR_X] = trained.input;
        scale = trained.scale;
    } else if (spec->scaling == KILN_SCALING_STATIC) {
        scale = kiln_int8_static_scale(layer, choice, spec);
    }
    if (spec->scaling == KILN_SCALING_STATIC)
        inputs[KILN_LINEAR_X_SCALE] = derive(weight, "input_scale", KILN_FLOAT32, 0, NULL, &scale);
    spec->rotation = (int)layer->rotation;
    spec->has_smooth = layer->smooth != NULL;
    if (spec->has_smooth)
        inputs[KILN_LINEAR_SMOOTH] =
            derive(weight, "smooth", KILN_FLOAT32, 1, weight->constant->dims, layer->smooth);
}

static void rewrite(int8_pass *pass, kiln_node *node, const kiln_choice *choice,
                    kiln_int8_layer *layer)
{
    kiln_op_spec spec = {KILN_FAMILY_QUANT_LINEAR, .linear = node->fused->linear};
    kiln_value *inputs[KILN_LINEAR_INPUT_COUNT];
    memcpy((void *)inputs, (void *)node->inputs.items, sizeof inputs);
    const kiln_value *weight = inputs[KILN_LINEAR_WEIGHT], *bias = inputs[KILN_LINEAR_BIAS];

    coded_weight *coded = kiln_map_get(&pass->coded, weight->name);
    if (coded)
        memcpy(layer->scales, coded->scales->constant->data, layer->width * sizeof(float));
    else
        kiln_map_put(&pass->coded, weight->name, coded = code_weight(pass, node, choice, layer));

    choose_input(choice, layer, &spec.linear, inputs);
    if (choice->correct_bias && layer->input && !layer->is_trained) {
        spec.linear.has_bias = true;
        /* Made empty: given a large bias's data, the new constant would share it. */
        inputs[KILN_LINEAR_BIAS] =
            derive(weight, "bias", KILN_FLOAT32, 1, &weight->constant->dims[1], NULL);
        float *corrected = inputs[KILN_LINEAR_BIAS]->constant->data;
        if (bias)
            memcpy(corrected, bias->constant->data, layer->width * sizeof *corrected);
        kiln_int8_correct_bias(layer, coded->codes->constant->data, corrected);
    }
    spec.linear.weight_dtype = KILN_INT8;
    spec.linear.full_range = coded->full_range;
    inputs[KILN_LINEAR_WEIGHT] = coded->codes;
    inputs[KILN_LINEAR_WEIGHT_SCALE] = coded->scales;
    kiln_node_become_fused(node, &spec, inputs);
}

kiln_status kiln_lower_linear_int8(const kiln_lowering *lowering, kiln_error *err)
{
    int8_pass pass = {.lowering = lowering};
    KILN_EACH_NODE (node, lowering->model) {
        const kiln_choice *planned = kiln_plan_choice(lowering->plan, node->name);
        if (!kiln_node_is_fused(node, KILN_FAMILY_LINEAR) || !planned || planned->weight_only ||
            planned->precision != KILN_PRECISION_INT8)
            continue;
        /* The last reader of a shared weight looks like its only one, but must take its codes. */
        kiln_choice choice = *planned;
        if (kiln_map_get(&pass.coded, kiln_node_input(node, KILN_LINEAR_WEIGHT)->name))
            choice.smoothing = 0, choice.rotation = 0;

        kiln_int8_layer layer;
        const char *obstacle = kiln_int8_layer_prepare(node, &choice, lowering->stats, 0, &layer);
        if (obstacle)
            kiln_model_note(lowering->model, "lower-int8", node, "%s", obstacle);
        else
            rewrite(&pass, node, &choice, &layer);
        kiln_int8_layer_free(&layer);
        kiln_model_release_pages(lowering->model);
    }
    kiln_map_free(&pass.coded);
    kiln_model_prune(lowering->model);
    return kiln_model_check(lowering->model, err);
}
