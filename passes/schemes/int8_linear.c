/* A Linear becomes a QuantLinear in int8, whose input is scaled by row or statically. */
#include <string.h>

#include "passes/emit.h"
#include "passes/linear/linear.h"
#include "passes/qdq/trained.h"
#include "passes/schemes/int8.h"
#include "passes/targets/target.h"

extern const kiln_scheme kiln_scheme_dynamic_linear;
#include "passes/weights/shared.h"

enum { SAMPLED_ROWS = 128 };

/* A second copy of a tied weight must halve the error. */
static const double untied_noise_share = 0.25;

const char *kiln_linear_prepare(kiln_arena *arena, const kiln_node *node, kiln_choice choice,
                                const kiln_stats *stats, bool is_estimate, kiln_int8 *q)
{
    if (kiln_weight_has_concurrent_readers(kiln_node_input(node, KILN_LINEAR_WEIGHT)))
        choice.smoothing = 0, choice.rotation = choice.outliers = 0, choice.gptq = false;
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
    if (choice.scaling == KILN_SCALING_NONE || choice.scaling > KILN_SCALING_TENSOR)
        return "int8 has no such scaling";

    *q = kiln_int8_prepare(arena, setup);
    bool is_finite = isfinite(kiln_absmax(q->weight.data, q->weight.inputs * q->weight.outputs));
    return is_finite ? NULL : "its weight holds NaN or infinity";
}

/* The grid for KILN_SCALING_STATIC, with its zero point in int8's terms. */
static kiln_grid static_grid(const kiln_int8 *q)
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
        grid = static_grid(q);
    }

    spec->scaling = applied->scaling, spec->rotation = applied->rotation;
    if (spec->scaling == KILN_SCALING_TENSOR)
        spec->scaling = KILN_SCALING_ROW_AFFINE;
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
    if (q->transform.outlier_count)
        kiln_linear_add_outliers(node, inputs[KILN_LINEAR_X], weight, q->transform.outlier_count,
                                 q->transform.outliers);
    kiln_lowering_record(lowering, node, q->applied);
}

void kiln_lower_int8_linears(const kiln_lowering *lowering)
{
    kiln_map first_readers = {0}; /* By the fp32 weight's name. */
    KILN_EACH_NODE (node, lowering->model) {
        const kiln_choice *planned = kiln_lowering_choice(lowering, node, KILN_PRECISION_INT8);
        if (!planned || !kiln_node_is_fused(node, KILN_FAMILY_LINEAR))
            continue;
        /* A shared weight's last reader looks like its only one, but must round as the first. */
        const char *weight = kiln_node_input(node, KILN_LINEAR_WEIGHT)->name;
        const kiln_node *first = kiln_map_get(&first_readers, weight);
        kiln_choice choice = *planned;
        if (first) {
            choice.smoothing = 0, choice.rotation = choice.outliers = 0, choice.gptq = false;
            choice.full_range = kiln_plan_choice(lowering->plan, first->name)->full_range;
        }

        kiln_arena *arena = kiln_arena_create();
        kiln_int8 q;
        const char *obstacle = kiln_linear_prepare(arena, node, choice, lowering->stats, false, &q);
        if (choice.scaling == KILN_SCALING_TENSOR &&
            (choice.rotation || !kiln_dialect_allows(kiln_dialect_of(lowering->plan->target),
                                                     &kiln_scheme_dynamic_linear)))
            obstacle = "int8 has such a scaling only for --target onnxruntime, without rotation";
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
}

/* The input's step, averaged so that rows of large magnitude count for more: in a transformer those
 * are the tokens that all others attend to. */
static double input_step(const kiln_int8 *q)
{
    const kiln_transform *t = &q->transform;
    if (q->applied.scaling == KILN_SCALING_STATIC)
        return static_grid(q).scale;
    if (q->applied.scaling == KILN_SCALING_TENSOR)
        return kiln_grid_unsigned(kiln_transform_extremes(t)).scale;
    kiln_range spans[SAMPLED_ROWS];
    size_t count = kiln_transform_spans(t, SAMPLED_ROWS, spans);
    if (!count) /* Nothing then says what a rotation does, which is taken to be the worst. */
        return kiln_symmetric_scale(t->input->ranges[0], INT8_MAX) *
               (double)KILN_MAX(t->rotation, 1);
    double sum = 0;
    for (const kiln_range *span = spans; span < spans + count; span++)
        sum += pow(q->applied.scaling == KILN_SCALING_ROW ? fmaxf(-span->min, span->max) / 127.0
                                                          : (span->max - span->min) / 255.0,
                   4);
    return pow(sum / (double)count, 0.25);
}

double kiln_linear_estimate_error(const kiln_node *node, const kiln_choice *choice,
                                  const kiln_stats *stats)
{
    const kiln_tensor_stats *output = kiln_stats_find(stats, kiln_node_output(node, 0)->name);
    kiln_arena *arena = kiln_arena_create();
    kiln_int8 q;
    double error = INFINITY;
    if (!kiln_linear_prepare(arena, node, *choice, stats, true, &q) && q.transform.input &&
        output) {
        bool is_exact = kiln_match_trained_input(kiln_node_input(node, KILN_LINEAR_X),
                                                 &(kiln_trained_input){0});
        error = sqrt(kiln_int8_noise(&q, is_exact ? 0 : pow(input_step(&q), 2) / 12)) /
                fmax(output->rms, KILN_LEAST_RANGE);
    }
    kiln_arena_destroy(arena);
    return error;
}

static void candidates(const kiln_query *query, kiln_candidates *found)
{
    kiln_query q = *query;
    if (kiln_linear_shares_weight(q.layer.node)) /* These would suit it to one reader's input. */
        q.forbidden |= KILN_METHOD_SMOOTH | KILN_METHOD_ROTATE | KILN_METHOD_GPTQ;
    size_t first = found->count;
    kiln_int8_candidates(&q, kiln_query_scaling(&q, KILN_SCALING_ROW), found);
    if (q.forbidden == query->forbidden || !q.policy->for_speed || q.effort < KILN_EFFORT_COSTLY ||
        kiln_weight_has_concurrent_readers(kiln_layer_weight(&q.layer)))
        return;

    /* A tied layer may have a copy of its own, where the alternative is likely to be fp32. */
    kiln_candidates untied = {0};
    kiln_int8_candidates(query, kiln_query_scaling(query, KILN_SCALING_ROW), &untied);
    if (untied.count && untied.items->noise < untied_noise_share * found->items[first].noise)
        memcpy(found->items + first, untied.items, untied.count * sizeof *untied.items);
}

const kiln_scheme kiln_scheme_int8_linear = {
    .name = "QuantLinear",
    .precisions = KILN_BIT(KILN_PRECISION_INT8),
    .layer_kinds = KILN_BIT(KILN_LAYER_LINEAR),
    .methods = KILN_INT8_METHODS | KILN_METHOD_ROW | KILN_METHOD_ROW_AFFINE | KILN_METHOD_STATIC |
               KILN_METHODS_OF_STATIC | KILN_METHOD_ROTATE | KILN_METHOD_FP16_ACTIVATIONS,
    .max_effort = KILN_EFFORT_FITTED,
    .estimate = kiln_integer_estimate,
    .candidates = candidates,
    .lower = kiln_lower_int8_linears,
    .request_stats = kiln_linear_request_stats,
    .alternatives = kiln_int8_alternatives,
    .make_safer = kiln_int8_use_full_range,
};
