/* An LSTM, GRU or RNN becomes a QuantRecurrent. */
#include <math.h>
#include <string.h>
#include <strings.h>

#include "kernels/quantise/qparams.h"
#include "passes/emit.h"
#include "passes/match.h"
#include "passes/schemes/int8.h"

enum { X, WEIGHT, RECURRENCE, BIAS, LENGTHS, INITIAL_H, INITIAL_C, PEEPHOLES };
enum { Y, Y_H, Y_C };

static bool has_shape(const kiln_value *value, int rank, const int64_t *dims)
{
    return kiln_is_float_constant(value) && value->constant->rank == rank &&
           memcmp(value->constant->dims, dims, (size_t)rank * sizeof *dims) == 0 &&
           isfinite(kiln_absmax(value->constant->data, kiln_tensor_count(value->constant)));
}

static bool has_default_activations(const kiln_node *node, kiln_cell cell)
{
    static const char *const defaults[][3] = {
        {"Sigmoid", "Tanh", "Tanh"}, {"Sigmoid", "Tanh"}, {"Tanh"}};
    const char *name;
    for (size_t i = 0; (name = kiln_node_list_item(node, "activations", i)); i++)
        if (strcasecmp(name, defaults[cell][i % (3 - cell)]) != 0)
            return false;
    return true;
}

static bool is_absent_or_zero(const kiln_value *value)
{
    return !value || (kiln_is_float_constant(value) &&
                      kiln_absmax(value->constant->data, kiln_tensor_count(value->constant)) == 0);
}

/* Returns NULL, or why the layer must compute in fp32. */
static const char *read_layer(const kiln_node *node, kiln_recurrent_spec *spec)
{
    const kiln_value *weight = kiln_node_input(node, WEIGHT), *bias = kiln_node_input(node, BIAS);
    int64_t units = kiln_value_dim(kiln_node_input(node, RECURRENCE), 2);
    int64_t depth = kiln_value_dim(weight, 2);
    int direction =
        kiln_name_index(kiln_direction_names, kiln_node_string(node, "direction", "forward"));
    if (direction < 0 || KILN_MIN(units, depth) < 1 || KILN_MAX(units, depth) > UINT16_MAX)
        return "its sums could overflow 32 bits, or its sizes are not known";
    *spec =
        (kiln_recurrent_spec){.cell = (kiln_cell)kiln_name_index(kiln_cell_names, node->op_type),
                              .direction = (kiln_direction)direction,
                              .hidden_size = (int)units,
                              .linear_before_reset = kiln_node_int(node, "linear_before_reset", 0),
                              .has_lengths = kiln_node_input(node, LENGTHS),
                              .has_initial_h = kiln_node_input(node, INITIAL_H),
                              .has_initial_c = kiln_node_input(node, INITIAL_C)};
    int64_t directions = direction == KILN_BIDIRECTIONAL ? 2 : 1;
    int64_t columns = (int64_t)kiln_cell_gates(spec->cell) * units;
    if (!has_shape(weight, 3, (int64_t[]){directions, columns, depth}) ||
        !has_shape(kiln_node_input(node, RECURRENCE), 3, (int64_t[]){directions, columns, units}) ||
        (bias && !has_shape(bias, 2, (int64_t[]){directions, 2 * columns})))
        return "its weights are not finite fp32 constants";
    if (!is_absent_or_zero(kiln_node_input(node, PEEPHOLES)) || kiln_node_attribute(node, "clip") ||
        kiln_node_int(node, "input_forget", 0) || kiln_node_int(node, "layout", 0) ||
        !has_default_activations(node, spec->cell))
        return "it has peepholes, clipping, coupled gates or activations of its own";
    return NULL;
}

/* Gives the int8 weight by input, and its scales in their half of each direction's `scales`. */
static kiln_value *quantise(const kiln_node *node, size_t slot, const kiln_choice *choice,
                            float *scales)
{
    const kiln_value *weight = kiln_node_input(node, slot);
    const int64_t *dims = weight->constant->dims;
    size_t columns = (size_t)dims[1], depth = (size_t)dims[2];
    kiln_value *values = kiln_constant_derive(
        weight, "int8", (kiln_tensor){KILN_INT8, 3, {dims[0], dims[2], dims[1]}, NULL});
    for (size_t d = 0; d < (size_t)dims[0]; d++) {
        kiln_arena *arena = kiln_arena_create();
        const float *rows = (const float *)weight->constant->data + d * columns * depth;
        kiln_matrix matrix = {rows, .groups = 1, .outputs = columns, .inputs = depth, .taps = 1};
        kiln_int8 q = kiln_int8_prepare(arena, (kiln_int8_setup){matrix, .choice = *choice});
        float widest = kiln_absmax(q.scales, columns);
        for (size_t j = 0; j < columns && choice->granularity == KILN_GRANULARITY_TENSOR; j++)
            q.scales[j] = q.column_scales[j] = widest;
        memcpy((int8_t *)values->constant->data + d * columns * depth, kiln_int8_round(&q),
               columns * depth);
        memcpy(scales + (2 * d + (slot == RECURRENCE)) * columns, q.scales,
               columns * sizeof *scales);
        kiln_arena_destroy(arena);
    }
    return values;
}

static void rewrite(kiln_node *node, const kiln_op_spec *spec, const kiln_choice *choice)
{
    const kiln_value *weight = kiln_node_input(node, WEIGHT);
    kiln_tensor by_column = {
        KILN_FLOAT32, 2, {kiln_value_dim(weight, 0), 2 * kiln_value_dim(weight, 1)}, NULL};
    kiln_value *scales = kiln_constant_derive(weight, "scales", by_column);
    kiln_value *inputs[KILN_RECURRENT_INPUT_COUNT] = {
        [KILN_RECURRENT_X] = kiln_node_input(node, X),
        [KILN_RECURRENT_SCALES] = scales,
        [KILN_RECURRENT_BIAS] = kiln_node_input(node, BIAS),
        [KILN_RECURRENT_LENGTHS] = kiln_node_input(node, LENGTHS),
        [KILN_RECURRENT_INITIAL_H] = kiln_node_input(node, INITIAL_H),
        [KILN_RECURRENT_INITIAL_C] = kiln_node_input(node, INITIAL_C)};
    inputs[KILN_RECURRENT_WEIGHT] = quantise(node, WEIGHT, choice, scales->constant->data);
    inputs[KILN_RECURRENT_RECURRENCE] = quantise(node, RECURRENCE, choice, scales->constant->data);
    if (!inputs[KILN_RECURRENT_BIAS])
        inputs[KILN_RECURRENT_BIAS] = kiln_constant_derive(weight, "bias", by_column);

    kiln_value *outputs[] = {[KILN_RECURRENT_Y] = kiln_node_output(node, Y),
                             [KILN_RECURRENT_Y_H] = kiln_node_output(node, Y_H),
                             [KILN_RECURRENT_Y_C] = kiln_node_output(node, Y_C)};
    kiln_node_become_fused(node, spec, inputs);
    const kiln_op_family *family = kiln_op_family_of(spec->family);
    for (size_t slot = 0; slot < family->output_count(spec); slot++) {
        if (!outputs[slot]) {
            outputs[slot] = kiln_value_create(node->graph, family->outputs[slot]);
            outputs[slot]->type.dtype = KILN_FLOAT32;
        }
        kiln_node_set_output(node, slot, outputs[slot]);
    }
}

static void lower(const kiln_lowering *lowering)
{
    kiln_layers layers = kiln_layers_find(lowering->model);
    KILN_EACH (layer, layers) {
        const kiln_choice *choice =
            kiln_lowering_choice(lowering, layer->node, KILN_PRECISION_INT8);
        if (!choice || layer->kind != KILN_LAYER_RECURRENT)
            continue;
        kiln_op_spec spec = {.family = KILN_FAMILY_QUANT_RECURRENT};
        const char *obstacle = read_layer(layer->node, &spec.recurrent);
        spec.recurrent.scaling = choice->scaling;
        if (obstacle || !kiln_op_family_of(spec.family)->is_valid(&spec)) {
            kiln_model_note(lowering->model, "lower-int8", layer->node, "%s",
                            obstacle ? obstacle : "a recurrent layer has no such scaling");
            continue;
        }
        kiln_choice applied = {KILN_PRECISION_INT8, .scaling = choice->scaling,
                               .full_range = choice->full_range};
        if (choice->granularity == KILN_GRANULARITY_TENSOR)
            applied.granularity = KILN_GRANULARITY_TENSOR;
        rewrite(layer->node, &spec, &applied);
        kiln_lowering_record(lowering, layer->node, applied);
        kiln_model_release_pages(lowering->model);
    }
}

/* The weight's rounding, and that of an input whose rows are as wide as any that was seen. */
static double estimate(const kiln_layer *layer, const kiln_choice *choice, const kiln_stats *stats)
{
    const kiln_tensor_stats *x = kiln_stats_find(stats, kiln_node_input(layer->node, X)->name);
    const kiln_tensor *weight = kiln_layer_weight(layer)->constant;
    int axis = choice->granularity == KILN_GRANULARITY_TENSOR ? KILN_WHOLE_TENSOR : 1;
    kiln_qparams qparams;
    if (!x || x->has_non_finite || read_layer(layer->node, &(kiln_recurrent_spec){0}) ||
        !kiln_qparams_choose(weight, KILN_INT8, axis, &qparams))
        return INFINITY;
    double own = kiln_qparams_error(&qparams, weight);
    free(qparams.scales);
    kiln_range range = x->ranges[KILN_CALIBRATION_MINMAX];
    return hypot(own * INT8_MAX / (choice->full_range ? INT8_MAX : KILN_REDUCED_RANGE_MAX),
                 (range.max - range.min) / 255 / sqrt(12) / fmax(x->rms, KILN_LEAST_RANGE));
}

static void candidates(const kiln_query *q, kiln_candidates *found)
{
    kiln_choice choice = {KILN_PRECISION_INT8,
                          .scaling = kiln_query_scaling(q, KILN_SCALING_ROW_AFFINE)};
    kiln_int8_add_both_ranges(
        q,
        (kiln_candidate){choice, kiln_query_noise(q, &choice), .weight_bits = 8, .time_saved = 1},
        found);
}

/* Only the CPU has a kernel, and elsewhere a stored weight does as well. */
static kiln_scheme_use use(const kiln_policy *policy, const kiln_model *model)
{
    (void)model;
    bool has_kernel = policy->device == KILN_DEVICE_CPU &&
                      !(policy->declined_families & KILN_BIT(KILN_FAMILY_QUANT_RECURRENT));
    return has_kernel ? KILN_USE_ALWAYS : KILN_USE_NEVER;
}

/* ONNX Runtime has an integer kernel for this cell alone. It multiplies its scales out at every
 * step, so a single one is faster. */
static void lstm_candidates(const kiln_query *q, kiln_candidates *found)
{
    static const double time_saved_by_column = 0.9;
    if (!kiln_node_is(q->layer.node, "LSTM"))
        return;
    size_t first = found->count;
    candidates(q, found);
    if (!q->policy->for_speed || first == found->count)
        return;
    kiln_candidate whole = found->items[first];
    for (size_t i = first; i < found->count; i++)
        found->items[i].time_saved *= time_saved_by_column;
    whole.choice.granularity = KILN_GRANULARITY_TENSOR;
    whole.noise = kiln_query_noise(q, &whole.choice);
    kiln_candidates_add(found, q, whole);
}

const kiln_scheme kiln_scheme_int8_recurrent = {
    .name = "QuantRecurrent",
    .precisions = KILN_BIT(KILN_PRECISION_INT8),
    .layer_kinds = KILN_BIT(KILN_LAYER_RECURRENT),
    .methods = KILN_METHOD_ROW | KILN_METHOD_ROW_AFFINE,
    .estimate = estimate,
    .candidates = candidates,
    .lower = lower,
    .use = use,
    .make_safer = kiln_int8_use_full_range,
};

const kiln_scheme kiln_scheme_int8_lstm = {
    .name = "DynamicQuantizeLSTM",
    .precisions = KILN_BIT(KILN_PRECISION_INT8),
    .layer_kinds = KILN_BIT(KILN_LAYER_RECURRENT),
    .estimate = estimate,
    .candidates = lstm_candidates,
    .lower = lower,
    .make_safer = kiln_int8_use_full_range,
};
