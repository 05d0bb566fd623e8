/* The weight is stored narrow, and the arithmetic stays fp32. */
#include "passes/targets/target.h"
#include "passes/weights/weights.h"

/* The error left in the weight is also what to expect at the layer's output. */
static double estimate(const kiln_layer *layer, const kiln_choice *choice, const kiln_stats *stats)
{
    (void)stats;
    kiln_dtype dtype = kiln_storage_dtype(choice->precision);
    kiln_qparams qparams;
    if (!dtype || !kiln_weight_choose_qparams(layer, dtype, &qparams))
        return INFINITY;
    double error = kiln_qparams_error(&qparams, kiln_layer_weight(layer)->constant);
    free(qparams.scales);
    return error;
}

static void lower(const kiln_lowering *lowering)
{
    kiln_weights_store(lowering, true);
}

static double bits_of(kiln_precision precision)
{
    return 8 * (double)kiln_dtype_size(kiln_storage_dtype(precision));
}

static void add(const kiln_query *q, kiln_precision precision, kiln_candidates *found)
{
    kiln_choice choice = {precision, .weight_only = true};
    kiln_effort from = kiln_dialect_of(q->policy->target)->has_static_scales ? KILN_EFFORT_COUNT
                                                                             : KILN_EFFORT_COSTLY;
    choice.correct_bias =
        kiln_query_wants(q, KILN_METHOD_CORRECT_BIAS, from) && kiln_drift_can_correct(&q->layer);
    kiln_candidates_add(
        found, q,
        (kiln_candidate){choice, kiln_query_noise(q, &choice), .weight_bits = bits_of(precision)});
}

static void candidates(const kiln_query *q, kiln_candidates *found)
{
    kiln_precision least = q->precision == KILN_PRECISION_INT4 ? KILN_PRECISION_INT8 : q->precision;
    add(q, least, found);
    if (bits_of(least) < 16 && !q->policy->for_speed)
        add(q, KILN_PRECISION_FP16, found);
}

const kiln_scheme kiln_scheme_weight_only = {
    .name = "weight only",
    .precisions = KILN_BIT(KILN_PRECISION_INT8) | KILN_BIT(KILN_PRECISION_FP8) |
                  KILN_BIT(KILN_PRECISION_FP16) | KILN_BIT(KILN_PRECISION_BF16) |
                  KILN_BIT(KILN_PRECISION_INT16) | KILN_BIT(KILN_PRECISION_INT4),
    .layer_kinds = KILN_BIT(KILN_LAYER_LINEAR) | KILN_BIT(KILN_LAYER_CONV) |
                   KILN_BIT(KILN_LAYER_TABLE) | KILN_BIT(KILN_LAYER_RECURRENT),
    .methods = KILN_METHOD_CORRECT_BIAS,
    .max_effort = KILN_EFFORT_COSTLY,
    .estimate = estimate,
    .candidates = candidates,
    .lower = lower,
    .request_stats = kiln_drift_request_stats,
};
