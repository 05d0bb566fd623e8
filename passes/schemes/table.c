#include <assert.h>
#include <math.h>

#include "passes/linear/linear.h"
#include "passes/quant/lapack.h"
#include "passes/sensitive/sensitive.h"
#include "passes/targets/target.h"
#include "passes/weights/merge.h"
#include "passes/weights/shared.h"
#include "passes/weights/weights.h"
#include "passes/work.h"

extern const kiln_scheme kiln_scheme_int4, kiln_scheme_block_int8, kiln_scheme_flat_fp8,
    kiln_scheme_flat_symmetric, kiln_scheme_flat_unsigned, kiln_scheme_int8_linear,
    kiln_scheme_dynamic_linear, kiln_scheme_fp8_linear, kiln_scheme_int_conv,
    kiln_scheme_conv_chain, kiln_scheme_patch_conv, kiln_scheme_int8_recurrent,
    kiln_scheme_int8_lstm, kiln_scheme_weight_only, kiln_scheme_fp16, kiln_scheme_bf16;

/* In the order of lowering. The 16-bit ones are last, since they also narrow what lies between. */
static const kiln_scheme *const schemes[] = {
    &kiln_scheme_int4,           &kiln_scheme_block_int8,    &kiln_scheme_flat_fp8,
    &kiln_scheme_flat_symmetric, &kiln_scheme_flat_unsigned, &kiln_scheme_int8_linear,
    &kiln_scheme_dynamic_linear, &kiln_scheme_fp8_linear,    &kiln_scheme_int_conv,
    &kiln_scheme_conv_chain,     &kiln_scheme_patch_conv,    &kiln_scheme_int8_recurrent,
    &kiln_scheme_int8_lstm,      &kiln_scheme_weight_only,   &kiln_scheme_fp16,
    &kiln_scheme_bf16,
};

/* A guess at the share of the time saved by 8 bits that 16 save. It only orders promotions. */
static const double fallback_time_saved = 0.7;

static bool serves(const kiln_scheme *scheme, const kiln_policy *policy, kiln_precision precision)
{
    const kiln_dialect *dialect = kiln_dialect_of(policy->target);
    return scheme->precisions & ~dialect->refused_precisions & KILN_BIT(precision) &&
           kiln_dialect_allows(dialect, scheme) && (!scheme->is_for || scheme->is_for(policy));
}

static void request_for(const kiln_policy *policy, kiln_precision precision,
                        const kiln_model *model, kiln_stats *stats)
{
    for (size_t i = 0; i < KILN_COUNT(schemes); i++)
        if (serves(schemes[i], policy, precision) && schemes[i]->request_stats)
            schemes[i]->request_stats(model, stats);
}

void kiln_schemes_request_stats(const kiln_policy *policy, const kiln_model *model,
                                kiln_stats *stats)
{
    kiln_work_request_stats(model, stats);
    kiln_sensitive_request_stats(model, stats);
    for (kiln_precision p = 0; p < KILN_PRECISION_AUTO; p++) {
        if (!kiln_policy_considers(policy, p))
            continue;
        request_for(policy, p, model, stats);
        request_for(policy, kiln_policy_between_layers(policy, p, false), model, stats);
    }
    if (policy->device == KILN_DEVICE_CUDA)
        kiln_scheme_fp16.request_stats(model, stats);
}

unsigned kiln_schemes_methods(const kiln_policy *policy, kiln_precision precision)
{
    unsigned methods = 0;
    for (size_t i = 0; i < KILN_COUNT(schemes); i++)
        methods |= serves(schemes[i], policy, precision) ? schemes[i]->methods : 0;
    return methods;
}

kiln_scheme_set kiln_schemes_select(const kiln_policy *policy, kiln_precision precision,
                                    const kiln_model *model, kiln_scheme_use least)
{
    kiln_scheme_set selected = 0;
    for (size_t i = 0; i < KILN_COUNT(schemes); i++)
        if (serves(schemes[i], policy, precision) &&
            (!schemes[i]->use || schemes[i]->use(policy, model) >= least))
            selected |= KILN_BIT(i);
    return selected;
}

const char *kiln_schemes_name(kiln_scheme_set set)
{
    return schemes[__builtin_ctz(set)]->name;
}

static kiln_query query_for(const kiln_scheme *scheme, const kiln_query *query)
{
    kiln_query own = *query;
    own.scheme = scheme;
    own.forced = query->policy->overrides.forced & scheme->methods;
    own.forbidden |= query->policy->overrides.forbidden | ~scheme->methods;
    return own;
}

static void add_candidates(kiln_scheme_set set, const kiln_query *query,
                           kiln_candidates *candidates)
{
    for (size_t i = 0; i < KILN_COUNT(schemes); i++) {
        if (!(schemes[i]->layer_kinds & KILN_BIT(query->layer.kind)))
            set &= ~KILN_BIT(i);
        if (set & KILN_BIT(i) && schemes[i]->reserves && schemes[i]->reserves(&query->layer))
            set = KILN_BIT(i);
    }
    for (size_t i = 0; i < KILN_COUNT(schemes); i++) {
        kiln_query own = query_for(schemes[i], query);
        if (set & KILN_BIT(i))
            schemes[i]->candidates(&own, candidates);
    }
}

void kiln_schemes_candidates(kiln_scheme_set set, const kiln_query *query,
                             kiln_candidates *candidates)
{
    candidates->count = 0;
    if (kiln_dialect_of(query->policy->target)->refused_layer_kinds & KILN_BIT(query->layer.kind))
        return;
    add_candidates(set, query, candidates);
    size_t own_count = candidates->count;
    kiln_query other = *query;
    other.precision = kiln_policy_fallback(query->policy, query->precision);
    add_candidates(kiln_schemes_select(query->policy, other.precision,
                                       query->layer.node->graph->model, KILN_USE_ALWAYS),
                   &other, candidates);
    for (size_t i = own_count; i < candidates->count; i++) {
        candidates->items[i].is_fallback = true;
        candidates->items[i].time_saved *= fallback_time_saved;
    }
}

size_t kiln_candidate_alternatives(const kiln_candidate *candidate, const kiln_query *query,
                                   kiln_choice *others)
{
    const kiln_scheme *scheme = candidate->scheme;
    kiln_query own = query_for(scheme, query);
    return scheme->alternatives ? scheme->alternatives(&own, &candidate->choice, others) : 0;
}

unsigned kiln_candidate_methods(const kiln_candidate *candidate)
{
    const kiln_choice *choice = &candidate->choice;
    unsigned absent = (choice->smoothing > 0 ? 0 : KILN_METHOD_SMOOTH) |
                      (choice->rotation ? 0 : KILN_METHOD_ROTATE) |
                      (choice->correct_bias ? 0 : KILN_METHOD_CORRECT_BIAS) |
                      (choice->gptq ? 0 : KILN_METHOD_GPTQ);
    if (choice->scaling != KILN_SCALING_TENSOR)
        absent |= KILN_METHOD_TENSOR;
    return candidate->scheme->methods & ~absent;
}

bool kiln_query_wants(const kiln_query *query, unsigned method, kiln_effort from)
{
    return !(query->forbidden & method) && (query->forced & method || query->effort >= from);
}

kiln_scaling kiln_query_scaling(const kiln_query *query, kiln_scaling unless_forced)
{
    unsigned forced = query->forced & KILN_METHOD_SCALINGS;
    return forced ? (kiln_scaling)__builtin_ctz(forced) : unless_forced;
}

double kiln_query_noise(const kiln_query *query, const kiln_choice *choice)
{
    return pow(query->scheme->estimate(&query->layer, choice, query->stats), 2);
}

void kiln_candidates_add(kiln_candidates *candidates, const kiln_query *query,
                         kiln_candidate candidate)
{
    /* Older opsets cannot hold the ops that lowered arithmetic needs. */
    if (candidate.time_saved > 0 && query->layer.node->graph->model->opset < KILN_OP_MIN_OPSET)
        return;
    assert(candidates->count + 1 < KILN_MAX_CANDIDATES);
    candidate.scheme = query->scheme;
    candidates->items[candidates->count++] = candidate;
}

static kiln_status run_schemes(const kiln_lowering *lowering, kiln_error *err)
{
    const kiln_dialect *dialect = kiln_dialect_of(lowering->plan->target);
    void (*last)(const kiln_lowering *) = NULL;
    kiln_lower_correct_drift(lowering);
    for (size_t i = 0; i < KILN_COUNT(schemes); i++) {
        if (schemes[i]->lower == last || !kiln_dialect_allows(dialect, schemes[i]))
            continue;
        last = schemes[i]->lower;
        last(lowering);
        kiln_model_prune(lowering->model);
        KILN_TRY(kiln_model_check(lowering->model, err));
    }
    for (const kiln_rule *const *rule = dialect->rewrites; *rule; rule++)
        KILN_TRY(kiln_rule_apply(*rule, lowering->model, lowering, NULL, err));
    if (dialect->fuse_lowered)
        KILN_TRY(dialect->fuse_lowered(lowering->model, err));
    if (dialect->spell)
        dialect->spell(lowering);
    kiln_retie_weights(lowering->model);
    kiln_merge_weights(lowering->model);
    kiln_model_release_pages(lowering->model);
    return kiln_model_check(lowering->model, err);
}

kiln_status kiln_lower(const kiln_lowering *lowering, kiln_error *err)
{
    KILN_EACH (entry, lowering->plan->entries)
        if (entry->choice.gptq)
            KILN_TRY(kiln_lapack_load(err));
    kiln_agreed_lowering agreed;
    kiln_lowering_agree(lowering, &agreed);
    kiln_status status = run_schemes(&agreed.lowering, err);
    kiln_agreed_lowering_free(&agreed);
    return status;
}
