/* A Linear becomes a QuantLinear in e4m3. */
#include "kernels/quantise/qparams.h"
#include "kernels/quantise/stack_quant.h"
#include "passes/emit.h"
#include "passes/linear/linear.h"
#include "passes/schemes/scheme.h"

/* What three bits of mantissa cost a smoothly distributed tensor, in relative L2. */
#define E4M3_ROUNDING_ERROR 0.0265

typedef struct {
    const kiln_value *weight;
    kiln_granularity granularity;
    kiln_value *values, *scales;
} fp8_weight;

typedef struct {
    const kiln_lowering *lowering;
    KILN_VECTOR(fp8_weight) made;
} fp8_pass;

/* Block scales go with each other. Anything that e4m3 does not have means a scale for each row. */
static kiln_choice applied_of(const kiln_choice *choice)
{
    kiln_choice own = {KILN_PRECISION_FP8, .scaling = choice->scaling, choice->granularity,
                       choice->calibration};
    if (own.scaling == KILN_SCALING_BLOCK || own.granularity == KILN_GRANULARITY_BLOCK)
        own.scaling = KILN_SCALING_BLOCK, own.granularity = KILN_GRANULARITY_BLOCK;
    else if (own.scaling != KILN_SCALING_STATIC && own.scaling != KILN_SCALING_TENSOR)
        own.scaling = KILN_SCALING_ROW;
    return own;
}

static kiln_value *weight_of(const kiln_node *node)
{
    return kiln_node_input(node, KILN_LINEAR_WEIGHT);
}

/* For block scales, this only vets the weight. */
static bool choose_qparams(const kiln_node *node, kiln_granularity granularity,
                           kiln_qparams *qparams)
{
    const kiln_value *weight = weight_of(node);
    return kiln_is_float_constant(weight) &&
           kiln_qparams_choose(weight->constant, KILN_FLOAT8_E4M3,
                               granularity == KILN_GRANULARITY_CHANNEL ? 1 : KILN_WHOLE_TENSOR,
                               qparams);
}

static float static_scale(const kiln_tensor_stats *x, const kiln_choice *choice)
{
    return kiln_symmetric_scale(x->ranges[choice->calibration], KILN_E4M3_MAX);
}

/* NULL unless `node` is a Linear that the plan sends to fp8. */
static const kiln_choice *fp8_choice(const kiln_lowering *lowering, const kiln_node *node)
{
    bool is_free = kiln_node_is_fused(node, KILN_FAMILY_LINEAR) &&
                   !kiln_plan_keeps(lowering->plan, node->name);
    return is_free ? kiln_lowering_choice(lowering, node, KILN_PRECISION_FP8) : NULL;
}

static const fp8_weight *find_weight(fp8_pass *pass, const kiln_node *node,
                                     kiln_granularity granularity)
{
    KILN_EACH (made, pass->made)
        if (made->weight == weight_of(node) && made->granularity == granularity)
            return made;
    return NULL;
}

/* Adds the two constants for `node`'s weight, zeroed. */
static fp8_weight add_weight(fp8_pass *pass, const kiln_node *node, kiln_granularity granularity)
{
    const kiln_value *weight = weight_of(node);
    const int64_t *dims = weight->constant->dims;
    kiln_tensor scales = kiln_vector_of(KILN_FLOAT32, (size_t)dims[1], NULL);
    scales.rank =
        granularity == KILN_GRANULARITY_BLOCK ? 2 : granularity == KILN_GRANULARITY_CHANNEL;
    for (int axis = 0; scales.rank == 2 && axis < 2; axis++)
        scales.dims[axis] = KILN_CEIL_DIV(dims[axis], KILN_SCALE_BLOCK);
    fp8_weight made = {.weight = weight, .granularity = granularity};
    made.values = kiln_constant_derive(weight, "e4m3",
                                       kiln_tensor_like(weight->constant, KILN_FLOAT8_E4M3, NULL));
    made.scales = kiln_constant_derive(weight, "scale", scales);
    KILN_PUSH(pass->made, made);
    return made;
}

static bool is_fellow_expert(fp8_pass *pass, const kiln_node *first, const kiln_node *other)
{
    const kiln_choice *choice = fp8_choice(pass->lowering, other);
    kiln_qparams qparams = {0};
    bool is_fellow =
        choice && applied_of(choice).granularity == KILN_GRANULARITY_BLOCK &&
        kiln_is_float_constant(weight_of(other)) &&
        kiln_tensor_same_shape(weight_of(first)->constant, weight_of(other)->constant) &&
        !find_weight(pass, other, KILN_GRANULARITY_BLOCK) &&
        choose_qparams(other, KILN_GRANULARITY_BLOCK, &qparams);
    if (is_fellow)
        free(qparams.scales);
    return is_fellow;
}

/* Quantises `node`'s weight in one stack with those of the equal-shaped layers that read the same
 * input. Each keeps a constant of its own, which is what a kernel packs. */
static void quantise_experts(fp8_pass *pass, const kiln_node *node)
{
    size_t first = pass->made.count;
    KILN_VECTOR(const void *) matrices = {0};
    KILN_EACH (use, kiln_node_input(node, KILN_LINEAR_X)->uses)
        if (use->slot == KILN_LINEAR_X && is_fellow_expert(pass, node, use->node))
            KILN_PUSH(matrices,
                      add_weight(pass, use->node, KILN_GRANULARITY_BLOCK).weight->constant->data);
    if (!matrices.count)
        return;

    const int64_t *dims = weight_of(node)->constant->dims;
    kiln_stack stack = {.matrices = matrices.items,
                        .count = matrices.count,
                        .rows = (size_t)dims[0],
                        .columns = (size_t)dims[1],
                        .dtype = KILN_FLOAT32};
    size_t value_count = stack.rows * stack.columns;
    size_t scale_count = kiln_stack_scale_count(&stack) / stack.count;
    uint8_t *values = kiln_alloc(stack.count, value_count);
    float *scales = kiln_alloc(stack.count * scale_count, sizeof *scales);
    kiln_stack_quant(&stack, values, scales);
    for (size_t i = 0; i < stack.count; i++) {
        const fp8_weight *made = &pass->made.items[first + i];
        memcpy(made->values->constant->data, values + i * value_count, value_count);
        memcpy(made->scales->constant->data, scales + i * scale_count,
               scale_count * sizeof *scales);
    }
    free(scales);
    free(values);
    free(matrices.items);
}

static void quantise_alone(fp8_pass *pass, const kiln_node *node, kiln_granularity granularity)
{
    kiln_qparams qparams;
    if (!choose_qparams(node, granularity, &qparams))
        return;
    fp8_weight made = add_weight(pass, node, granularity);
    kiln_qparams_apply(&qparams, made.weight->constant, made.values->constant->data);
    memcpy(made.scales->constant->data, qparams.scales, qparams.channel_count * sizeof(float));
    free(qparams.scales);
}

/* Returns why the layer is left as it was, or NULL. */
static const char *lower_layer(fp8_pass *pass, kiln_node *node, kiln_choice choice)
{
    kiln_value *inputs[KILN_LINEAR_INPUT_COUNT];
    memcpy((void *)inputs, (void *)node->inputs.items, sizeof inputs);
    if (!kiln_is_float_constant(weight_of(node)))
        return "its weight is no fp32 constant";
    if (choice.scaling == KILN_SCALING_STATIC) {
        const kiln_tensor_stats *x =
            kiln_stats_find(pass->lowering->stats, inputs[KILN_LINEAR_X]->name);
        if (!x)
            return "a static scale needs a sample that reaches it";
        inputs[KILN_LINEAR_X_SCALE] =
            kiln_constant_float(node->graph, "x_scale", static_scale(x, &choice));
    }
    if (choice.granularity == KILN_GRANULARITY_BLOCK &&
        !find_weight(pass, node, choice.granularity))
        quantise_experts(pass, node);
    else if (!find_weight(pass, node, choice.granularity))
        quantise_alone(pass, node, choice.granularity);
    const fp8_weight *made = find_weight(pass, node, choice.granularity);
    if (!made)
        return "its weight is empty or holds values that fp8 would clamp";

    kiln_op_spec spec = {KILN_FAMILY_QUANT_LINEAR, .linear = node->fused->linear};
    spec.linear.weight_dtype = KILN_FLOAT8_E4M3;
    spec.linear.scaling = choice.scaling;
    spec.linear.weight_granularity = choice.granularity;
    inputs[KILN_LINEAR_WEIGHT] = made->values;
    inputs[KILN_LINEAR_WEIGHT_SCALE] = made->scales;
    kiln_node_become_fused(node, &spec, inputs);
    kiln_lowering_record(pass->lowering, node, choice);
    return NULL;
}

static void lower(const kiln_lowering *lowering)
{
    fp8_pass pass = {.lowering = lowering};
    KILN_EACH_NODE (node, lowering->model) {
        const kiln_choice *choice = fp8_choice(lowering, node);
        const char *reason = choice ? lower_layer(&pass, node, applied_of(choice)) : NULL;
        if (reason)
            kiln_model_note(lowering->model, "linear-fp8", node, "%s", reason);
    }
    free(pass.made.items);
}

/* Rounds one observed row as `scaling` would, into `miss`. `step` serves the fixed scalings. */
static void find_row_misses(const float *row, size_t width, kiln_scaling scaling, float step,
                            float *miss)
{
    size_t span = scaling == KILN_SCALING_BLOCK ? KILN_SCALE_BLOCK : width;
    for (size_t start = 0; start < width; start += span) {
        size_t end = KILN_MIN(start + span, width);
        if (scaling == KILN_SCALING_ROW || scaling == KILN_SCALING_BLOCK) {
            float absmax = KILN_LEAST_RANGE;
            for (size_t k = start; k < end; k++)
                absmax = fmaxf(absmax, fabsf(row[k]));
            step = absmax / KILN_E4M3_MAX;
        }
        for (size_t k = start; k < end; k++)
            miss[k] = kiln_e4m3_to_float(kiln_e4m3_from_float(row[k] / step)) * step - row[k];
    }
}

/* Pushes a few observed rows through a few columns. Independent roundings add in squares, while
 * the GEMM itself may cancel or pile up, which is what sets one layer apart from another. */
static double error_on_rows(const kiln_tensor *weight, const kiln_tensor_stats *x,
                            const kiln_choice *choice, double weight_error)
{
    enum { MAX_ROWS = 32, MAX_COLUMNS = 64 };
    size_t width = x->row_width, n = (size_t)weight->dims[1];
    size_t row_stride = KILN_CEIL_DIV(x->row_count, MAX_ROWS);
    size_t column_stride = KILN_CEIL_DIV(n, MAX_COLUMNS);
    const float *w = weight->data;
    float *miss = kiln_alloc(width, sizeof *miss);
    double noise = 0, signal = 0;
    for (size_t i = 0; i < x->row_count; i += row_stride) {
        const float *row = x->rows + i * width;
        find_row_misses(row, width, choice->scaling, static_scale(x, choice), miss);
        double sums[MAX_COLUMNS] = {0};
        for (size_t k = 0; k < width; k++) {
            double doubt = pow(miss[k], 2) + pow(row[k] * weight_error, 2);
            for (size_t j = 0; j * column_stride < n; j++) {
                double factor = w[k * n + j * column_stride];
                sums[j] += row[k] * factor;
                noise += doubt * factor * factor;
            }
        }
        for (size_t j = 0; j < MAX_COLUMNS; j++)
            signal += sums[j] * sums[j];
    }
    free(miss);
    return sqrt(noise / signal);
}

/* It needs no statistics, but is closer if the input's rows were observed. */
static double estimate(const kiln_layer *layer, const kiln_choice *asked, const kiln_stats *stats)
{
    const kiln_node *node = layer->node;
    const kiln_choice choice = applied_of(asked);
    const kiln_tensor_stats *x =
        stats ? kiln_stats_find(stats, kiln_node_input(node, KILN_LINEAR_X)->name) : NULL;
    kiln_qparams qparams;
    if ((choice.scaling == KILN_SCALING_STATIC && !x) ||
        !choose_qparams(node, choice.granularity, &qparams))
        return INFINITY;
    const kiln_tensor *weight = weight_of(node)->constant;
    double weight_error = kiln_qparams_error(&qparams, weight);
    free(qparams.scales);

    if (x && x->row_count && x->row_width == (size_t)weight->dims[0]) {
        double error = error_on_rows(weight, x, &choice, weight_error);
        if (isfinite(error))
            return error;
    }
    return hypot(weight_error, E4M3_ROUNDING_ERROR);
}

/* Block scales cost time in every run, and must cut the error to this share to be taken. */
static const double block_share = 0.9;

static kiln_candidate scaled(const kiln_query *q, kiln_scaling scaling)
{
    kiln_choice choice = {KILN_PRECISION_FP8, .scaling = scaling,
                          .calibration = q->policy->overrides.calibration};
    choice.granularity = scaling == KILN_SCALING_ROW     ? KILN_GRANULARITY_CHANNEL
                         : scaling == KILN_SCALING_BLOCK ? KILN_GRANULARITY_BLOCK
                                                         : KILN_GRANULARITY_TENSOR;
    return (kiln_candidate){choice, kiln_query_noise(q, &choice), .weight_bits = 8,
                            .time_saved = 1};
}

static void candidates(const kiln_query *q, kiln_candidates *found)
{
    kiln_candidate best = scaled(q, kiln_query_scaling(q, KILN_SCALING_ROW));
    if (!(q->forced & KILN_METHOD_SCALINGS)) {
        kiln_candidate blocks = scaled(q, KILN_SCALING_BLOCK);
        if (blocks.noise < best.noise * block_share * block_share)
            best = blocks;
    }
    kiln_candidates_add(found, q, best);
}

const kiln_scheme kiln_scheme_fp8_linear = {
    .name = "QuantLinear",
    .precisions = KILN_BIT(KILN_PRECISION_FP8),
    .layer_kinds = KILN_BIT(KILN_LAYER_LINEAR),
    .methods = KILN_METHOD_ROW | KILN_METHOD_TENSOR | KILN_METHOD_BLOCK | KILN_METHOD_STATIC |
               KILN_METHOD_CALIBRATION | KILN_METHOD_FP16_ACTIVATIONS,
    .estimate = estimate,
    .candidates = candidates,
    .lower = lower,
    .request_stats = kiln_linear_request_stats,
};
