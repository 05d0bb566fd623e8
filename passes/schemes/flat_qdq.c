/* Flat Q/DQ in int8: symmetric throughout, or with activations in uint8. */
#include "passes/linear/linear.h"
#include "passes/qdq/flat.h"
#include "passes/schemes/int8.h"

/* Of the time that int8 saves, the share left if smoothing takes a pass of its own. */
static const double own_pass_time_saved = 0.7;

static void lower_symmetric(const kiln_lowering *lowering)
{
    kiln_flat_lower(lowering, KILN_INT8);
}

static void lower_unsigned(const kiln_lowering *lowering)
{
    kiln_flat_lower(lowering, KILN_UINT8);
}

/* The rare peaks of a linear layer's input are those of the tokens that all others attend to, and
 * its estimate cannot tell what clipping them costs. So its range is whole unless the user or a
 * measurement says otherwise. */
static void add_candidates(const kiln_query *query, bool may_smooth, kiln_candidates *found)
{
    kiln_query q = *query;
    q.forbidden |= may_smooth ? 0 : KILN_METHOD_SMOOTH & ~q.forced;
    if (q.layer.kind == KILN_LAYER_LINEAR)
        q.forced |= KILN_METHOD_CALIBRATION;
    if (q.layer.kind == KILN_LAYER_LINEAR && kiln_linear_shares_weight(q.layer.node))
        q.forbidden |= KILN_METHOD_SMOOTH | KILN_METHOD_GPTQ;
    kiln_int8_candidates(&q, KILN_SCALING_STATIC, found);
}

/* Smoothing that is not free comes second, and so only ahead of giving up int8. */
static void add_both(const kiln_query *q, bool is_free, kiln_candidates *found)
{
    add_candidates(q, is_free, found);
    size_t first = found->count;
    if (!is_free && !((q->forced | q->forbidden) & KILN_METHOD_SMOOTH))
        add_candidates(q, true, found);
    for (size_t i = first; i < found->count; i++)
        found->items[i].time_saved = own_pass_time_saved;
}

/* What smoothing costs on a runtime that is not timed is unknown. */
static void symmetric_candidates(const kiln_query *q, kiln_candidates *found)
{
    add_both(q, false, found);
}

/* The factors of a convolution's smoothing join the Q in the kernel before it, unless that kernel's
 * output must also be rounded without them. So convolutions of one input are all smoothed. */
static void unsigned_candidates(const kiln_query *query, kiln_candidates *found)
{
    kiln_query q = *query;
    const kiln_value *x = kiln_node_input(q.layer.node, 0);
    bool only_convolved = true;
    KILN_EACH (use, x->uses)
        only_convolved &= kiln_node_is(use->node, "Conv");
    if (only_convolved && x->uses.count > 1)
        q.forced |= KILN_METHOD_SMOOTH & ~q.forbidden;
    add_both(&q, q.layer.kind == KILN_LAYER_LINEAR || only_convolved, found);
}

/* A smoothed linear layer has no histogram to calibrate by, so other strengths are measured. */
static size_t unsigned_alternatives(const kiln_query *q, const kiln_choice *choice,
                                    kiln_choice *others)
{
    static const float alphas[KILN_MAX_ALTERNATIVES] = {0.8F, 0.9F, 0.65F, 0};
    if (q->layer.kind != KILN_LAYER_LINEAR || (q->forced | q->forbidden) & KILN_METHOD_SMOOTH ||
        kiln_linear_shares_weight(q->layer.node))
        return kiln_int8_alternatives(q, choice, others);
    size_t count = 0;
    for (size_t i = 0; i < KILN_COUNT(alphas); i++) {
        others[count] = *choice;
        others[count].smoothing = alphas[i];
        count += alphas[i] != choice->smoothing;
    }
    return count;
}

#define FLAT_INT8                                                                                  \
    .name = "Q/DQ", .precisions = KILN_BIT(KILN_PRECISION_INT8),                                   \
    .layer_kinds = KILN_BIT(KILN_LAYER_LINEAR) | KILN_BIT(KILN_LAYER_CONV),                        \
    .methods = KILN_INT8_METHODS | KILN_METHOD_STATIC | KILN_METHOD_CALIBRATION,                   \
    .max_effort = KILN_EFFORT_FITTED, .estimate = kiln_integer_estimate,                           \
    .request_stats = kiln_flat_request_stats

const kiln_scheme kiln_scheme_flat_symmetric = {FLAT_INT8, .candidates = symmetric_candidates,
                                                .lower = lower_symmetric,
                                                .alternatives = kiln_int8_alternatives};
const kiln_scheme kiln_scheme_flat_unsigned = {FLAT_INT8, .candidates = unsigned_candidates,
                                               .lower = lower_unsigned,
                                               .alternatives = unsigned_alternatives};
