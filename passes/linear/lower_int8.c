/* Linear -> int8 QuantLinear. */
#include <string.h>

#include "passes/emit.h"
#include "passes/linear/int8.h"
#include "passes/linear/linear.h"
#include "passes/linear/operand.h"
#include "passes/lower.h"

const char *kiln_linear_prepare(kiln_arena *arena, const kiln_node *node, kiln_choice choice,
                                const kiln_stats *stats, bool is_estimate, kiln_int8 *q)
{
    if (kiln_linear_shares_weight(node))
        choice.smoothing = 0, choice.rotation = 0, choice.compensate = false;
    kiln_int8_setup setup = {
        .weight = kiln_matrix_of_linear(node),
        .seen = kiln_stats_find(stats, kiln_node_input(node, KILN_LINEAR_X)->name),
        .choice = choice,
        .is_estimate = is_estimate,
        .trained_scales = kiln_node_input(node, KILN_LINEAR_WEIGHT)->trained_scales};
    if (setup.weight.inputs > KILN_INT8_MAX_DEPTH)
        return "its sums could overflow 32 bits";
    if (setup.seen && setup.seen->has_non_finite)
        return "its input holds NaN or infinity";
    if (choice.scaling == KILN_SCALING_STATIC && !kiln_matrix_input(&setup.weight, setup.seen))
        return "its input was not observed";
    if (choice.scaling == KILN_SCALING_NONE || choice.scaling > KILN_SCALING_STATIC)
        return "int8 has no such scaling";

    *q = kiln_int8_prepare(arena, setup);
    bool is_finite = isfinite(kiln_absmax(q->weight.data, q->weight.inputs * q->weight.outputs));
    return is_finite ? NULL : "its weight holds NaN or infinity";
}

kiln_grid kiln_linear_static_grid(const kiln_int8 *q)
{
    /* The histogram is of the tensor as a whole, so it says nothing once that is smoothed. */
    kiln_range range = q->transform.smooth ? kiln_transform_extremes(&q->transform)
                                           : q->setup.seen->ranges[q->applied.calibration];
    if (q->applied.bound_max)
        return (kiln_grid){kiln_symmetric_scale(range, (float)q->applied.bound_max), 0};
    kiln_grid grid = kiln_grid_unsigned(range);
    return (kiln_grid){grid.scale, grid.zero + INT8_MIN};
}

static void choose_input(kiln_int8 *q, kiln_linear_spec *spec, kiln_value *inputs[])
{
    const kiln_value *weight = inputs[KILN_LINEAR_WEIGHT];
    const float *smooth = q->transform.smooth;
    kiln_choice *applied = &q->applied;
    kiln_trained_input trained = {0};
    kiln_grid grid = {0};
    bool is_trained = !smooth && kiln_match_trained_input(inputs[KILN_LINEAR_X], &trained);
    if (is_trained || smooth)
        applied->calibration = KILN_CALIBRATION_MINMAX;
    if (is_trained) {
        applied->scaling = KILN_SCALING_STATIC;
        applied->ties_away = false, applied->bound_min = applied->bound_max = 0;
        inputs[KILN_LINEAR_X] = trained.input;
        grid = (kiln_grid){trained.scale, trained.zero};
    } else if (applied->scaling == KILN_SCALING_STATIC) {
        grid = kiln_linear_static_grid(q);
    }

    spec->scaling = applied->scaling, spec->rotation = applied->rotation;
    if (spec->scaling == KILN_SCALING_STATIC) {
        spec->zero = grid.zero, spec->ties_away = applied->ties_away;
        spec->min = applied->bound_max ? applied->bound_min : is_trained ? trained.min : INT8_MIN;
        spec->max = applied->bound_max ? applied->bound_max : is_trained ? trained.max : INT8_MAX;
        inputs[KILN_LINEAR_X_SCALE] = kiln_constant_derive(
            weight, "input_scale", (kiln_tensor){.dtype = KILN_FLOAT32, .data = &grid.scale});
    }
    if ((spec->has_smooth = smooth != NULL))
        inputs[KILN_LINEAR_SMOOTH] = kiln_constant_derive(
            weight, "smooth", kiln_vector_of(KILN_FLOAT32, q->weight.inputs, smooth));
}

/* `first` is the layer that has quantised the same weight, or NULL. */
static void rewrite(const kiln_lowering *lowering, kiln_node *node, const kiln_node *first,
                    kiln_int8 *q)
{
    kiln_op_spec spec = {KILN_FAMILY_QUANT_LINEAR, .linear = node->fused->linear};
    kiln_value *inputs[KILN_LINEAR_INPUT_COUNT], *values, *scales;
    memcpy((void *)inputs, (void *)node->inputs.items, sizeof inputs);
    const kiln_value *weight = inputs[KILN_LINEAR_WEIGHT];
    size_t width = q->weight.outputs;

    kiln_int8_weight result = kiln_int8_quantise(q, lowering->cache, node->name);
    if (first) {
        values = kiln_node_input(first, KILN_LINEAR_WEIGHT);
        scales = kiln_node_input(first, KILN_LINEAR_WEIGHT_SCALE);
    } else {
        values = kiln_constant_derive(weight, "int8",
                                      kiln_tensor_like(weight->constant, KILN_INT8, result.values));
        scales =
            kiln_constant_derive(weight, "scale", kiln_vector_of(KILN_FLOAT32, width, q->scales));
    }
    choose_input(q, &spec.linear, inputs);
    spec.linear.keeps_nan = spec.linear.scaling != KILN_SCALING_STATIC;
    if (q->applied.correct_bias) {
        spec.linear.has_bias = true;
        inputs[KILN_LINEAR_BIAS] =
            kiln_constant_derive(weight, "bias", kiln_vector_of(KILN_FLOAT32, width, result.bias));
    }
    spec.linear.weight_dtype = KILN_INT8;
    spec.linear.full_range = kiln_int8_uses_full_range(result.values, q->weight.inputs * width);
    inputs[KILN_LINEAR_WEIGHT] = values, inputs[KILN_LINEAR_WEIGHT_SCALE] = scales;
    kiln_node_become_fused(node, &spec, inputs);
    kiln_lowering_record(lowering, node, q->applied);
}

kiln_status kiln_lower_linear_int8(const kiln_lowering *lowering, kiln_error *err)
{
    kiln_map first_readers = {0}; /* By the fp32 weight's name. */
    KILN_EACH_NODE (node, lowering->model) {
        const kiln_choice *planned = kiln_plan_choice(lowering->plan, node->name);
        if (!kiln_node_is_fused(node, KILN_FAMILY_LINEAR) || !planned || planned->weight_only ||
            planned->precision != KILN_PRECISION_INT8)
            continue;
        /* The last reader of a shared weight looks like its only one, but must round as the first.
         */
        const char *weight = kiln_node_input(node, KILN_LINEAR_WEIGHT)->name;
        const kiln_node *first = kiln_map_get(&first_readers, weight);
        kiln_choice choice = *planned;
        if (first) {
            choice.smoothing = 0, choice.rotation = 0, choice.compensate = false;
            choice.full_range = kiln_plan_choice(lowering->plan, first->name)->full_range;
        }

        kiln_arena *arena = kiln_arena_create();
        kiln_int8 q;
        const char *obstacle = kiln_linear_prepare(arena, node, choice, lowering->stats, false, &q);
        if (obstacle)
            kiln_model_note(lowering->model, "lower-int8", node, "%s", obstacle);
        else
            rewrite(lowering, node, first, &q);
        if (!obstacle && !first)
            kiln_map_put(&first_readers, weight, node);
        kiln_arena_destroy(arena);
        kiln_model_release_pages(lowering->model);
    }
    kiln_map_free(&first_readers);
    kiln_model_prune(lowering->model);
    return kiln_model_check(lowering->model, err);
}
