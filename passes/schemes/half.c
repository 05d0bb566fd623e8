/* A layer takes, multiplies and gives fp16 or bf16. */
#include "passes/float/float.h"
#include "passes/schemes/scheme.h"
#include "passes/weights/weights.h"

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
        .targets = KILN_TARGET_FUSED,                                                              \
        .methods = KILN_METHOD_CORRECT_BIAS | (own_methods),                                       \
        .max_effort = KILN_EFFORT_COSTLY,                                                          \
        .estimate = estimate,                                                                      \
        .candidates = candidates,                                                                  \
        .lower = kiln_lower_mixed_precision,                                                       \
        .request_stats = kiln_mixed_request_stats,                                                 \
    }

const kiln_scheme kiln_scheme_fp16 =
    HALF_SCHEME("fp16", KILN_PRECISION_FP16, KILN_METHOD_FP16_ACTIVATIONS);
const kiln_scheme kiln_scheme_bf16 = HALF_SCHEME("bf16", KILN_PRECISION_BF16, 0);

kiln_plan *kiln_plan_of_half_baseline(const kiln_model *model, const kiln_plan *blank)
{
    kiln_plan *plan = kiln_plan_create(KILN_PRECISION_FP16);
    KILN_EACH (node, blank->kept_nodes)
        kiln_plan_keep(plan, *node);
    kiln_layers layers = {0};
    kiln_layers_find(model, &layers);
    KILN_EACH (layer, layers)
        if (!kiln_plan_keeps(plan, layer->node->name))
            kiln_plan_set(
                plan, layer->node->name,
                (kiln_choice){KILN_PRECISION_FP16, .weight_only = layer->kind == KILN_LAYER_TABLE});
    free(layers.items);
    return plan;
}

static bool is_half(kiln_precision precision)
{
    return precision == KILN_PRECISION_FP16 || precision == KILN_PRECISION_BF16;
}

bool kiln_plan_needs_rounded_run(const kiln_plan *plan, kiln_device device)
{
    KILN_EACH (entry, plan->entries)
        if (is_half(entry->choice.precision) && !entry->choice.weight_only)
            return true;
    return is_half(plan->precision) && device == KILN_DEVICE_CPU;
}
