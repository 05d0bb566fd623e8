/* int4 in blocks, with int8 for the layers that need more. Both quantise their input by blocks. */
#include <math.h>

#include "passes/blocked/blocked.h"
#include "passes/targets/target.h"

enum { METHODS = KILN_METHOD_GPTQ | KILN_METHOD_ROTATE };

/* About what GPTQ leaves of the noise power that searched scales alone give. */
static const double gptq_share = 0.55;

/* Most of what rotation gains shows only under GPTQ, and so in no estimate. A layer goes without
 * it if it does this much better so, as where its weights lie on the grid already. */
static const double unrotated_share = 0.4;

/* Of a weight's time in fp32, when each is read once from memory. */
static const double int4_time_saved = 1, int8_time_saved = 0.87;

static const double int4_bits = 4 + 16.0 / KILN_BLOCK_SIZE;

static double estimate(const kiln_layer *layer, const kiln_choice *choice, const kiln_stats *stats)
{
    kiln_blocked_setup setup;
    if (layer->kind == KILN_LAYER_TABLE
            ? !kiln_block_table_prepare(layer, &setup)
            : kiln_block_linear_prepare(layer->node, choice, stats, &setup) != NULL)
        return INFINITY;
    if (!isfinite(kiln_absmax(setup.data, setup.depth * setup.width)))
        return INFINITY;
    kiln_blocked_error error = kiln_blocked_estimate(&setup);
    const kiln_tensor_stats *output =
        kiln_stats_find(stats, kiln_node_output(layer->node, 0)->name);
    if (error.output > 0 && output)
        return sqrt(error.output * (choice->gptq ? gptq_share : 1)) /
               fmax(output->rms, KILN_LEAST_RANGE);
    return error.power > 0 ? sqrt(error.noise / error.power) : 0;
}

static void add_linear(const kiln_query *q, kiln_precision precision, kiln_candidates *found)
{
    /* Static scales are forbidden for generated inputs, which would mislead GPTQ as well. */
    bool is_real = !(q->policy->overrides.forbidden & KILN_METHOD_STATIC);
    kiln_choice choice = {precision, .scaling = KILN_SCALING_BLOCK};
    choice.gptq =
        kiln_query_wants(q, KILN_METHOD_GPTQ, is_real ? KILN_EFFORT_PLAIN : KILN_EFFORT_COUNT);
    double noise = kiln_query_noise(q, &choice);

    /* It is free in Kiln's kernel, and three more nodes on any other. */
    bool is_free = kiln_targets[q->policy->target].has_provider;
    if (kiln_query_wants(q, KILN_METHOD_ROTATE, is_free ? KILN_EFFORT_PLAIN : KILN_EFFORT_COUNT) &&
        kiln_block_linear_can_rotate(q->layer.node)) {
        kiln_choice rotated = choice;
        rotated.rotation = KILN_BLOCK_SIZE;
        double rotated_noise = kiln_query_noise(q, &rotated);
        if (q->forced & KILN_METHOD_ROTATE || noise > unrotated_share * rotated_noise)
            choice = rotated, noise = rotated_noise;
    }
    bool is_int4 = precision == KILN_PRECISION_INT4;
    kiln_candidates_add(
        found, q,
        (kiln_candidate){choice, noise, is_int4 ? int4_bits : 8,
                         .time_saved = is_int4 ? int4_time_saved : int8_time_saved});
}

static void int4_candidates(const kiln_query *q, kiln_candidates *found)
{
    if (q->layer.kind == KILN_LAYER_LINEAR) {
        if (!kiln_block_linear_is_tied(q->layer.node) ||
            (kiln_dialect_of(q->policy->target)->ties_int4 &&
             kiln_block_linear_table(q->layer.node)))
            add_linear(q, KILN_PRECISION_INT4, found);
        add_linear(q, KILN_PRECISION_INT8, found);
    } else if (q->layer.node->graph->model->opset >= KILN_OP_MIN_OPSET) {
        kiln_choice choice = {KILN_PRECISION_INT4, .weight_only = true};
        kiln_candidates_add(
            found, q,
            (kiln_candidate){choice, kiln_query_noise(q, &choice), .weight_bits = int4_bits});
    }
}

static void int8_candidates(const kiln_query *q, kiln_candidates *found)
{
    add_linear(q, KILN_PRECISION_INT8, found);
}

/* A language model's activations have outliers that no one scale for a row can serve. */
static bool is_for_language(const kiln_policy *policy)
{
    return policy->generates_text && policy->device == KILN_DEVICE_CPU &&
           !(policy->overrides.forced & ~(unsigned)METHODS);
}

static bool reserves(const kiln_layer *layer)
{
    return layer->kind == KILN_LAYER_LINEAR;
}

static void lower(const kiln_lowering *lowering)
{
    kiln_lower_block_tables(lowering);
    kiln_lower_block_linears(lowering);
}

static void request_stats(const kiln_model *model, kiln_stats *stats)
{
    KILN_EACH_NODE (node, model)
        if (kiln_node_is_fused(node, KILN_FAMILY_LINEAR))
            kiln_stats_request(stats, kiln_node_input(node, KILN_LINEAR_X)->name,
                               KILN_OBSERVE_CHANNELS | KILN_OBSERVE_HESSIAN, -1);
}

const kiln_scheme kiln_scheme_int4 = {
    .name = "BlockLinear",
    .precisions = KILN_BIT(KILN_PRECISION_INT4),
    .layer_kinds = KILN_BIT(KILN_LAYER_LINEAR) | KILN_BIT(KILN_LAYER_TABLE),
    .methods = KILN_METHOD_BLOCK | METHODS,
    .max_effort = KILN_EFFORT_PLAIN,
    .estimate = estimate,
    .candidates = int4_candidates,
    .lower = lower,
    .request_stats = request_stats,
};

const kiln_scheme kiln_scheme_block_int8 = {
    .name = "BlockLinear",
    .precisions = KILN_BIT(KILN_PRECISION_INT8),
    .layer_kinds = KILN_BIT(KILN_LAYER_LINEAR),
    .methods = METHODS,
    .max_effort = KILN_EFFORT_PLAIN,
    .estimate = estimate,
    .candidates = int8_candidates,
    .lower = lower,
    .request_stats = request_stats,
    .is_for = is_for_language,
    .reserves = reserves,
};
