/* Mixed precision: a layer takes, multiplies and gives fp16 or bf16.
 *
 * The plan's fp16, bf16 and quantised linear layers go first. Any other node follows only if it
 * reads something that is narrow already, so index arithmetic, masks and preprocessing stay fp32,
 * and no cast is added just to be undone. */
#include "common/numbers.h"
#include "passes/emit.h"
#include "passes/float/float.h"
#include "passes/schemes/scheme.h"
#include "passes/sensitive/sensitive.h"
#include "passes/weights/weights.h"

#define NOTE(node, ...) kiln_model_note((node)->graph->model, "mixed-precision", node, __VA_ARGS__)

/* Real inputs may be this much larger than the largest sample. */
#define HEADROOM 4

#define FP16_LEAST_NORMAL 0x1p-14
#define BF16_MAX 0x1.FEp127

typedef struct {
    const kiln_lowering *lowering;
    const kiln_plan *plan;
    kiln_map sensitive;
    kiln_map decided;     /* The layers whose own choice sets their type. */
    kiln_map narrowed[2]; /* From an fp32 value's name to its fp16 and its bf16 form. */
} mixed_pass;

/* Asks for the range of every fp32 tensor: none that was not seen is narrowed. */
static void request_stats(const kiln_model *model, kiln_stats *stats)
{
    KILN_EACH_NODE (node, model) {
        if (!kiln_mixed_supports(node, KILN_FLOAT16))
            continue;
        for (size_t i = 0; i < node->inputs.count; i++)
            if (kiln_mixed_narrows_input(node, i) && !node->inputs.items[i]->constant)
                kiln_stats_request(stats, node->inputs.items[i]->name, 0, -1);
        for (size_t i = 0; i < node->outputs.count; i++)
            if (kiln_mixed_narrows_output(node, i) &&
                node->outputs.items[i]->type.dtype == KILN_FLOAT32)
                kiln_stats_request(stats, node->outputs.items[i]->name, 0, -1);
    }
}

/* What `value` was widened from, if that has the type `dtype`. */
static kiln_value *narrow_source(const kiln_value *value, kiln_dtype dtype)
{
    const kiln_node *cast = kiln_produced_by(value, "Cast");
    kiln_value *source = cast ? kiln_node_input(cast, 0) : NULL;
    return source && source->type.dtype == dtype ? source : NULL;
}

static float round_to(float value, kiln_dtype dtype)
{
    return dtype == KILN_FLOAT16 ? kiln_fp16_to_float(kiln_fp16_from_float(value))
                                 : kiln_bf16_to_float(kiln_bf16_from_float(value));
}

/* Is that input only ever a term, or a factor of a term, in a long sum? A few of its elements may
 * then vanish beside the rest, as in any rounding. */
static bool is_summed(const kiln_node *node, size_t slot)
{
    if (node->fused)
        return kiln_node_is_fused(node, KILN_FAMILY_LINEAR) && slot == KILN_LINEAR_WEIGHT;
    return kiln_node_is_among(node, "Conv Gemm MatMul");
}

static bool constant_fits(const kiln_node *node, size_t slot, kiln_dtype dtype)
{
    const kiln_value *value = kiln_node_input(node, slot);
    const float *data = value->constant->data;
    /* Twice what rounding alone can cost, so that only underflow exceeds it. */
    double tolerance = dtype == KILN_FLOAT16 ? 0x1p-10 : 0x1p-7;
    double noise = 0, signal = 0;
    size_t flushed = 0;
    for (size_t i = 0, count = kiln_tensor_count(value->constant); i < count; i++) {
        if (!isfinite(data[i]))
            continue;
        double exact = data[i], rounded = round_to(data[i], dtype);
        if (isinf(rounded))
            return NOTE(node, "'%s' holds %g, beyond %s", value->name, exact,
                        kiln_dtype_name(dtype));
        flushed += rounded == 0 && exact != 0;
        noise += (rounded - exact) * (rounded - exact);
        signal += exact * exact;
    }
    if (noise > tolerance * tolerance * signal || (flushed && !is_summed(node, slot)))
        return NOTE(node, "'%s' holds values too small for %s", value->name,
                    kiln_dtype_name(dtype));
    if (flushed)
        NOTE(node, "'%s' loses %zu of its values, negligible beside the rest, to zero in %s",
             value->name, flushed, kiln_dtype_name(dtype));
    return true;
}

static bool range_fits(mixed_pass *pass, const kiln_node *node, const kiln_value *value,
                       kiln_dtype dtype)
{
    const kiln_tensor_stats *seen = kiln_stats_find(pass->lowering->stats, value->name);
    if (!seen)
        return NOTE(node, "no sample showed the range of '%s'", value->name);
    kiln_range range = seen->ranges[KILN_CALIBRATION_MINMAX];
    double absmax = fmaxf(-range.min, range.max);
    if (seen->has_non_finite)
        return NOTE(node, "'%s' is not always finite", value->name);
    if (absmax * HEADROOM > (dtype == KILN_FLOAT16 ? KILN_FP16_MAX : BF16_MAX))
        return NOTE(node, "'%s' reaches %g, too much for %s with headroom", value->name, absmax,
                    kiln_dtype_name(dtype));
    if (dtype == KILN_FLOAT16 && seen->rms > 0 && seen->rms < FP16_LEAST_NORMAL)
        return NOTE(node, "'%s' is about %g, too small for %s", value->name, seen->rms,
                    kiln_dtype_name(dtype));
    return true;
}

/* Notes the reason if not. */
static bool can_narrow(mixed_pass *pass, const kiln_node *node, kiln_dtype dtype)
{
    for (size_t slot = 0; slot < node->outputs.count; slot++)
        if (kiln_mixed_narrows_output(node, slot) &&
            !range_fits(pass, node, node->outputs.items[slot], dtype))
            return false;
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const kiln_value *input = node->inputs.items[slot];
        if (!kiln_mixed_narrows_input(node, slot) || narrow_source(input, dtype))
            continue;
        if (!(input->constant ? constant_fits(node, slot, dtype)
                              : range_fits(pass, node, input, dtype)))
            return false;
    }
    const kiln_sensitivity *why = kiln_map_get(&pass->sensitive, node->name);
    return !why || why->need < KILN_NEEDS_FP32_TENSORS || NOTE(node, "%s", why->reason);
}

static kiln_value *narrow_constant(const kiln_value *value, kiln_dtype dtype)
{
    kiln_value *narrow = kiln_constant_derive(value, kiln_dtype_name(dtype),
                                              kiln_tensor_like(value->constant, dtype, NULL));
    const kiln_qparams unscaled = {
        .dtype = dtype, .channel_count = 1, kiln_tensor_count(value->constant), &(float){1}};
    kiln_qparams_apply(&unscaled, value->constant, narrow->constant->data);
    return narrow;
}

/* A cast sits where its value is made, so that all readers, in any subgraph, share it. */
static kiln_value *narrow_value(mixed_pass *pass, kiln_value *value, kiln_dtype dtype)
{
    kiln_map *narrowed = &pass->narrowed[dtype == KILN_BFLOAT16];
    kiln_value *narrow = narrow_source(value, dtype);
    if (narrow || (narrow = kiln_map_get(narrowed, value->name)))
        return narrow;
    kiln_node *before = value->producer ? value->producer->next : value->graph->first;
    narrow = value->constant ? narrow_constant(value, dtype)
                             : kiln_cast_value(value->graph, before, value, dtype);
    kiln_map_put(narrowed, value->name, narrow);
    return narrow;
}

/* The bias stays fp32, but takes values that `dtype` holds: only then can a GPU's library add it
 * inside the GEMM. That costs no more than the rounding of the result does. */
static void round_bias(kiln_node *node, kiln_dtype dtype)
{
    const kiln_value *bias = kiln_node_input(node, KILN_LINEAR_BIAS);
    if (!kiln_is_float_constant(bias) || node->fused->linear.weight_dtype == KILN_INT8)
        return;
    const float *exact = bias->constant->data;
    size_t count = kiln_tensor_count(bias->constant);
    bool changes = false;
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(round_to(exact[i], dtype)))
            return;
        changes |= round_to(exact[i], dtype) != exact[i];
    }
    if (!changes)
        return;
    kiln_value *rounded =
        kiln_constant_derive(bias, "rounded", kiln_vector_of(KILN_FLOAT32, count, NULL));
    for (size_t i = 0; i < count; i++)
        ((float *)rounded->constant->data)[i] = round_to(exact[i], dtype);
    kiln_node_set_input(node, KILN_LINEAR_BIAS, rounded);
}

static bool try_narrowing(mixed_pass *pass, kiln_node *node, kiln_dtype dtype)
{
    if ((node->fused && *kiln_op_dtype(node->fused) != KILN_FLOAT32) ||
        !can_narrow(pass, node, dtype))
        return false;
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (kiln_mixed_narrows_input(node, slot))
            kiln_node_set_input(node, slot, narrow_value(pass, node->inputs.items[slot], dtype));
    for (size_t slot = 0; slot < node->outputs.count; slot++)
        if (kiln_mixed_narrows_output(node, slot))
            kiln_cast_output(node, slot, dtype);
    if (node->fused)
        *kiln_op_dtype(node->fused) = dtype;
    if (kiln_node_is_fused(node, KILN_FAMILY_LINEAR))
        node->fused->linear.weight_dtype = kiln_node_input(node, KILN_LINEAR_WEIGHT)->type.dtype;
    if (kiln_node_is_fused(node, KILN_FAMILY_LINEAR) ||
        kiln_node_is_fused(node, KILN_FAMILY_QUANT_LINEAR))
        round_bias(node, dtype);
    return true;
}

static void narrow_layer(mixed_pass *pass, const kiln_layer *layer)
{
    kiln_node *node = layer->node;
    const kiln_choice *choice = kiln_plan_choice(pass->plan, node->name);
    kiln_dtype dtype = choice ? kiln_storage_dtype(choice->precision) : KILN_DTYPE_UNKNOWN;
    if (!kiln_dtype_is_half(dtype) || choice->weight_only ||
        kiln_plan_keeps(pass->plan, node->name))
        return;
    const kiln_value *weight = kiln_layer_weight(layer);
    if (kiln_mixed_is_blocked(node))
        NOTE(node, "%s is on the block list", node->op_type);
    else if (!kiln_mixed_supports(node, dtype))
        NOTE(node, "the stock runtime has no %s in %s", node->op_type, kiln_dtype_name(dtype));
    else if (!weight->constant && !narrow_source(weight, dtype))
        NOTE(node, "its weight is no constant");
    else if (try_narrowing(pass, node, dtype))
        kiln_record_rounded(pass->lowering, node, choice->precision, false);
}

/* Does the node read a computed tensor that is narrow already? */
static bool reads_narrow(const kiln_node *node, kiln_dtype dtype, bool is_supported)
{
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const kiln_value *source = narrow_source(node->inputs.items[slot], dtype);
        if (source && !source->constant && (!is_supported || kiln_mixed_narrows_input(node, slot)))
            return true;
    }
    return false;
}

/* A layer's own choice decides for it, except that a table's reader is an ordinary op, and that a
 * quantised GEMM can take and give any float type. */
static bool may_follow(const mixed_pass *pass, const kiln_node *node)
{
    const kiln_choice *choice = kiln_plan_choice(pass->plan, node->name);
    if (kiln_plan_keeps(pass->plan, node->name) || kiln_map_get(&pass->decided, node->name) ||
        kiln_node_is_fused(node, KILN_FAMILY_LINEAR))
        return false;
    return !choice || kiln_node_is_fused(node, KILN_FAMILY_QUANT_LINEAR) ||
           choice->precision == pass->plan->precision;
}

static void narrow_followers(mixed_pass *pass, kiln_dtype dtype)
{
    KILN_EACH_NODE (node, pass->lowering->model) {
        bool is_supported = kiln_mixed_supports(node, dtype);
        bool leads = kiln_node_is_fused(node, KILN_FAMILY_QUANT_LINEAR);
        if (!(leads || reads_narrow(node, dtype, is_supported)) || !may_follow(pass, node))
            continue;
        if (kiln_mixed_is_blocked(node))
            NOTE(node, "%s is on the block list", node->op_type);
        else if (is_supported)
            try_narrowing(pass, node, dtype);
    }
}

static void lower(const kiln_lowering *lowering)
{
    mixed_pass pass = {lowering, .plan = lowering->plan};
    kiln_sensitive_find(lowering->model, lowering->stats, &pass.sensitive);
    kiln_layers layers = kiln_layers_find(lowering->model);
    KILN_EACH (layer, layers) {
        if (layer->kind >= KILN_LAYER_TABLE)
            continue;
        narrow_layer(&pass, layer);
        kiln_map_put(&pass.decided, layer->node->name, layer->node);
    }
    bool has_narrowed = pass.narrowed[0].count || pass.narrowed[1].count;

    /* Tables, and the weights of layers that must compute in fp32, still halve in the file. */
    kiln_weights_store(lowering, false);

    kiln_dtype between = kiln_storage_dtype(pass.plan->precision);
    if (kiln_dtype_is_half(between))
        narrow_followers(&pass, between);
    if (has_narrowed || kiln_dtype_is_half(between))
        kiln_casts_merge(lowering->model);

    kiln_map_free(&pass.narrowed[0]);
    kiln_map_free(&pass.narrowed[1]);
    kiln_map_free(&pass.sensitive);
    kiln_map_free(&pass.decided);
}

/* Input, weight and output are each rounded once. */
static double estimate(const kiln_layer *layer, const kiln_choice *choice, const kiln_stats *stats)
{
    (void)layer, (void)stats;
    return choice->precision == KILN_PRECISION_FP16 ? 0x1.8p-12 : 0x1.8p-9;
}

static void candidates(const kiln_query *q, kiln_candidates *found)
{
    kiln_choice choice = {.precision = q->precision};
    choice.correct_bias = kiln_query_wants(q, KILN_METHOD_CORRECT_BIAS, KILN_EFFORT_COSTLY) &&
                          kiln_drift_can_correct(&q->layer);
    kiln_candidates_add(
        found, q,
        (kiln_candidate){choice, kiln_query_noise(q, &choice), .weight_bits = 16, .time_saved = 1});
}

#define HALF_SCHEME(label, precision, own_methods)                                                 \
    {                                                                                              \
        .name = (label),                                                                           \
        .precisions = KILN_BIT(precision),                                                         \
        .layer_kinds = KILN_BIT(KILN_LAYER_LINEAR) | KILN_BIT(KILN_LAYER_CONV),                    \
        .methods = KILN_METHOD_CORRECT_BIAS | (own_methods),                                       \
        .max_effort = KILN_EFFORT_COSTLY,                                                          \
        .estimate = estimate,                                                                      \
        .candidates = candidates,                                                                  \
        .lower = lower,                                                                            \
        .request_stats = request_stats,                                                            \
    }

const kiln_scheme kiln_scheme_fp16 =
    HALF_SCHEME("fp16", KILN_PRECISION_FP16, KILN_METHOD_FP16_ACTIVATIONS);
const kiln_scheme kiln_scheme_bf16 = HALF_SCHEME("bf16", KILN_PRECISION_BF16, 0);

kiln_plan *kiln_plan_of_half_baseline(const kiln_model *model, const kiln_plan *blank)
{
    kiln_plan *plan = kiln_plan_create(KILN_PRECISION_FP16);
    KILN_EACH (node, blank->kept_nodes)
        kiln_plan_keep(plan, *node);
    kiln_layers layers = kiln_layers_find(model);
    KILN_EACH (layer, layers)
        if (!kiln_plan_keeps(plan, layer->node->name))
            kiln_plan_set(
                plan, layer->node->name,
                (kiln_choice){KILN_PRECISION_FP16, .weight_only = layer->kind >= KILN_LAYER_TABLE});
    return plan;
}

bool kiln_plan_needs_rounded_run(const kiln_plan *plan, kiln_device device)
{
    KILN_EACH (entry, plan->entries)
        if (kiln_precision_is_half(entry->choice.precision) && !entry->choice.weight_only)
            return true;
    return kiln_precision_is_half(plan->precision) && device == KILN_DEVICE_CPU;
}
