/* A Linear in int8 with one scale for all of its input, found at run time, as ONNX Runtime's own
 * ops have it. Scales by row lose less, and cost that runtime more passes over the input. */
#include "passes/linear/linear.h"
#include "passes/schemes/int8.h"

extern const kiln_scheme kiln_scheme_int8_linear;

enum { OUTLIERS = 8, LEAST_DEPTH_FOR_OUTLIERS = 32 * OUTLIERS };

/* Of the time that int8 saves, the shares left with scales by row, and with the outliers of a
 * layer whose output is no narrower than its input. */
static const double row_time_saved = 0.7, outliers_time_saved = 0.9;

/* Outliers in fp32 must cut the squared error to this share to be taken. */
static const double outliers_share = 0.8;

static bool narrows(const kiln_layer *layer)
{
    return kiln_value_dim(kiln_layer_weight(layer), 1) <
           kiln_value_dim(kiln_layer_weight(layer), 0);
}

/* The runtime's attention does the projection itself, and so has no place for a second product. */
static bool may_have_outliers(const kiln_layer *layer)
{
    bool is_projection = false;
    KILN_EACH (use, kiln_node_output(layer->node, 0)->uses)
        if (kiln_node_is_fused(use->node, KILN_FAMILY_ATTENTION) ||
            kiln_node_is(use->node, "Reshape"))
            is_projection = true;
    return (narrows(layer) || !is_projection) &&
           kiln_value_dim(kiln_layer_weight(layer), 0) >= LEAST_DEPTH_FOR_OUTLIERS &&
           !kiln_linear_shares_weight(layer->node);
}

/* A narrowing layer reads an activation that is mostly zero, where a few channels with large
 * weights fire on rare tokens. Smoothing such an input does harm that the samples do not show. */
static void add_tensor_candidates(const kiln_query *query, kiln_candidates *found)
{
    kiln_query q = *query;
    bool has_outliers = may_have_outliers(&q.layer), is_first = has_outliers && narrows(&q.layer);
    q.forbidden |= KILN_METHOD_ROTATE | (is_first ? KILN_METHOD_SMOOTH & ~q.forced : 0);
    if (kiln_linear_shares_weight(q.layer.node))
        q.forbidden |= KILN_METHOD_SMOOTH | KILN_METHOD_GPTQ;
    kiln_int8_candidates(&q, KILN_SCALING_TENSOR, found);
    if (!has_outliers || !found->count)
        return;

    kiln_candidate *plain = &found->items[found->count - 1], apart = *plain;
    apart.choice.outliers = OUTLIERS;
    if (!(q.forced & KILN_METHOD_SMOOTH))
        apart.choice.smoothing = 0;
    apart.noise = kiln_query_noise(&q, &apart.choice);
    if (!(apart.noise < outliers_share * plain->noise))
        return;
    if (is_first) {
        *plain = apart;
    } else {
        apart.time_saved = outliers_time_saved;
        kiln_candidates_add(found, &q, apart);
    }
}

static void candidates(const kiln_query *query, kiln_candidates *found)
{
    unsigned others = (KILN_METHOD_SCALINGS | KILN_METHOD_ROTATE) & ~KILN_METHOD_TENSOR;
    if (!(query->forced & others))
        add_tensor_candidates(query, found);
    if (query->forced & KILN_METHOD_TENSOR)
        return;
    size_t first = found->count;
    kiln_query by_row = *query;
    by_row.scheme = &kiln_scheme_int8_linear;
    by_row.scheme->candidates(&by_row, found);
    for (size_t i = first; i < found->count; i++)
        found->items[i].time_saved *= row_time_saved;
}

static size_t alternatives(const kiln_query *q, const kiln_choice *choice, kiln_choice *others)
{
    return choice->outliers ? 0 : kiln_int8_alternatives(q, choice, others);
}

const kiln_scheme kiln_scheme_dynamic_linear = {
    .name = "DynamicQuantizeMatMul",
    .precisions = KILN_BIT(KILN_PRECISION_INT8),
    .layer_kinds = KILN_BIT(KILN_LAYER_LINEAR),
    .methods = KILN_INT8_METHODS | KILN_METHOD_TENSOR | KILN_METHOD_ROW | KILN_METHOD_ROW_AFFINE |
               KILN_METHOD_STATIC | KILN_METHODS_OF_STATIC | KILN_METHOD_ROTATE,
    .max_effort = KILN_EFFORT_FITTED,
    .estimate = kiln_integer_estimate,
    .candidates = candidates,
    .lower = kiln_lower_int8_linears,
    .request_stats = kiln_linear_request_stats,
    .alternatives = alternatives,
};
