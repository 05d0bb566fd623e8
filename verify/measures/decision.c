#include "verify/measures/decision.h"

#include <string.h>

#include "verify/measures/elements.h"
#include "verify/quantile.h"

static bool is_one_of(const kiln_node *node, const char *const *ops)
{
    return node && !*node->domain && kiln_node_input(node, 0) &&
           kiln_name_index(ops, node->op_type) >= 0;
}

/* Does it pick single entries of a constant list? */
static bool looks_up_labels(const kiln_node *node)
{
    bool picks = kiln_node_is(node, "Gather") ||
                 (node && strcmp(node->op_type, "ArrayFeatureExtractor") == 0);
    const kiln_value *list = picks ? kiln_node_input(node, 0) : NULL;
    return list && !list->producer && list->type.rank == 1 && kiln_node_input(node, 1);
}

kiln_decision kiln_decision_find(const kiln_value *output, kiln_arena *arena)
{
    static const char *const carriers[] = {"Cast",      "Identity", "Reshape", "Squeeze",
                                           "Unsqueeze", "Flatten",  NULL};
    static const char *const pickers[] = {"ArgMax", "ArgMin", "TopK", NULL};
    static const char *const comparisons[] = {"Greater", "GreaterOrEqual", "Less", "LessOrEqual",
                                              NULL};
    kiln_decision decision = {.threshold = NAN};
    if (kiln_dtype_is_float(output->type.dtype))
        return decision;
    for (bool is_list;
         (is_list = looks_up_labels(output->producer)) || is_one_of(output->producer, carriers);) {
        decision.is_looked_up |= is_list;
        output = kiln_node_input(output->producer, is_list);
    }

    const kiln_node *node = output->producer;
    bool is_top_k = kiln_node_is(node, "TopK");
    if (is_one_of(node, pickers) && output == kiln_node_output(node, is_top_k)) {
        decision.axis = (int)kiln_node_int(node, "axis", is_top_k ? -1 : 0);
        decision.least_wins = kiln_node_is(node, "ArgMin") || !kiln_node_int(node, "largest", 1);
    } else if (is_one_of(node, comparisons) && kiln_node_input(node, 1)) {
        const kiln_value *other = kiln_node_input(node, 1);
        const kiln_attribute *literal = kiln_node_is(other->producer, "Constant")
                                            ? kiln_node_attribute(other->producer, "value")
                                            : NULL;
        const kiln_tensor *threshold = literal ? literal->tensor : other->constant;
        if (!threshold || kiln_tensor_count(threshold) != 1)
            return decision;
        decision.threshold = kiln_tensor_get(threshold, 0);
    } else {
        return decision;
    }
    const kiln_node *source = kiln_node_input(node, 0)->producer;
    bool is_softmax = kiln_node_is(source, "Softmax");
    if (isnan(decision.threshold))
        decision.link = is_softmax ? KILN_LINK_LOG : KILN_LINK_NONE;
    else if (decision.threshold > 0 && decision.threshold < 1)
        decision.link =
            is_softmax || kiln_node_is(source, "Sigmoid") ? KILN_LINK_LOGIT : KILN_LINK_NONE;
    decision.scores = kiln_arena_strdup(arena, kiln_node_input(node, 0)->name);
    return decision;
}

static kiln_rows decision_rows(const kiln_decision *decision, const kiln_tensor *scores)
{
    return kiln_rows_along(scores, decision->axis);
}

static double lead_of_least(const kiln_tensor *scores, kiln_rows rows)
{
    kiln_tensor negated = *scores;
    size_t count = kiln_tensor_count(scores);
    negated.data = kiln_alloc(count, kiln_dtype_size(scores->dtype));
    for (size_t i = 0; i < count; i++)
        kiln_tensor_set(&negated, i, -kiln_tensor_get(scores, i));
    double lead = kiln_rows_typical_lead(&negated, rows);
    free(negated.data);
    return lead;
}

double kiln_decision_typical_lead(const kiln_decision *decision, const kiln_tensor *scores)
{
    if (decision->least_wins)
        return lead_of_least(scores, decision_rows(decision, scores));
    if (isnan(decision->threshold))
        return kiln_rows_typical_lead(scores, decision_rows(decision, scores));

    double *distances = kiln_alloc(kiln_tensor_count(scores), sizeof *distances);
    size_t count = 0;
    for (size_t i = 0, total = kiln_tensor_count(scores); i < total; i++) {
        distances[count] = fabs(kiln_tensor_get(scores, i) - decision->threshold);
        count += isfinite(distances[count]) != 0;
    }
    /* A low quantile, since most scores of a mask can be far from the threshold. */
    double lead = count ? kiln_quantile(distances, count, 0.25) : 0;
    free(distances);
    return lead;
}

double kiln_decision_distance(const kiln_decision *decision, const kiln_tensor *scores,
                              size_t index, size_t count, int64_t wanted, int64_t chosen)
{
    if (decision->is_looked_up)
        return INFINITY;
    if (!isnan(decision->threshold))
        return count == kiln_tensor_count(scores) && (chosen == 0 || chosen == 1)
                   ? fabs(kiln_tensor_get(scores, index) - decision->threshold)
                   : INFINITY;

    kiln_rows rows = decision_rows(decision, scores);
    if (!rows.count || count % rows.count || (uint64_t)wanted >= rows.width ||
        (uint64_t)chosen >= rows.width)
        return INFINITY;
    size_t picks = count / rows.count;
    size_t start =
        kiln_row_start(rows, index / (picks * rows.stride) * rows.stride + index % rows.stride);
    return fabs(kiln_tensor_get(scores, start + (size_t)wanted * rows.stride) -
                kiln_tensor_get(scores, start + (size_t)chosen * rows.stride));
}

void kiln_decision_margins(const kiln_decision *decision, const kiln_tensor *want,
                           const kiln_tensor *got, size_t count, double weight,
                           const kiln_margin_sink *sink)
{
    if (!want || !got)
        return;
    if (!isnan(decision->threshold)) {
        for (size_t i = 0; count == kiln_tensor_count(want) && i < count; i++)
            kiln_margin_add_threshold(sink, decision->link, decision->threshold,
                                      kiln_element(want, i), kiln_element(got, i), weight);
        return;
    }
    kiln_rows rows = decision_rows(decision, want);
    if (!rows.count || count % rows.count || count / rows.count >= KILN_MAX_RANKED)
        return;
    /* Two neighbours among the picks that change places make two of them wrong. */
    size_t picks = count / rows.count, ranked = KILN_MIN(picks + 1, rows.width);
    size_t *ranks = kiln_alloc(ranked, sizeof *ranks);
    for (size_t row = 0; row < rows.count; row++) {
        kiln_row_rank(want, rows, row, decision->least_wins, ranks, ranked);
        for (size_t i = 0; i + 1 < ranked; i++) {
            double wanted[2], given[2];
            for (size_t j = 0; j < 2; j++) {
                wanted[j] = kiln_row_element(want, rows, row, ranks[i + j]);
                given[j] = kiln_row_element(got, rows, row, ranks[i + j]);
            }
            kiln_margin_add_lead(sink, decision->link, wanted, given,
                                 i + 1 < picks ? 2 * weight : weight);
        }
    }
    free(ranks);
}
