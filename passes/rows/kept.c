/* A token matters if some query of some layer can see it, or if the stack's reader takes it. This
 * is worked out from the masks that the attentions get, so it holds however a model makes them. */
#include "passes/rows/kept.h"

#include <math.h>

#include "passes/emit.h"

/* For scores that the weights do not bound. The lowest float and −infinity still clear it. */
static const double assumed_score_bound = 1e30;

kiln_value *kiln_emit_integer(kiln_node *before, int64_t value)
{
    return kiln_constant_create(before->graph, "integer", KILN_INT64, 0, NULL, &value);
}

kiln_value *kiln_emit_dims(kiln_node *before, kiln_value *value, int64_t start, int64_t end)
{
    kiln_value *dims = KILN_EMIT(before, "Shape", KILN_INT64, value);
    kiln_node_set_int(dims->producer, "start", start);
    kiln_node_set_int(dims->producer, "end", end);
    return dims;
}

kiln_value *kiln_emit_reshape(kiln_node *before, kiln_value *x, kiln_value *shape)
{
    kiln_value *y = KILN_EMIT(before, "Reshape", x->type.dtype, x, shape);
    kiln_node_set_int(y->producer, "allowzero", 1);
    return y;
}

kiln_value *kiln_emit_unnamed(kiln_node *before, kiln_value *value)
{
    kiln_value *shape = KILN_EMIT(before, "Shape", KILN_INT64, value);
    return kiln_emit_reshape(before, value, KILN_EMIT(before, "Abs", KILN_INT64, shape));
}

static kiln_value *number(kiln_node *before, double value)
{
    return kiln_constant_float(before->graph, "number", (float)value);
}

static kiln_value *reduce(kiln_node *before, const char *op_type, kiln_value *x, kiln_value *axes)
{
    kiln_value *y = KILN_EMIT(before, op_type, x->type.dtype, x, axes);
    kiln_node_set_int(y->producer, "keepdims", 0);
    return y;
}

/* Not every runtime reduces booleans. */
static kiln_value *reduce_flags(kiln_node *before, const char *op_type, kiln_value *flags,
                                kiln_value *axes)
{
    return kiln_emit_cast(before,
                          reduce(before, op_type, kiln_emit_cast(before, flags, KILN_INT32), axes),
                          KILN_BOOL);
}

/* A NaN or an infinity spreads from a hidden token too, since its weight of 0 multiplies it. */
static kiln_value *emit_non_finite(kiln_node *before, kiln_value *entry)
{
    kiln_value *sums = reduce(before, "ReduceSum", entry, KILN_INTS(before, 2));
    return KILN_EMIT(before, "IsNaN", KILN_BOOL,
                     KILN_EMIT(before, "Sub", KILN_FLOAT32, sums, sums));
}

/* What the scores would be if q·kᵀ were 0. */
static kiln_value *emit_bias(kiln_node *before, const kiln_node *attention)
{
    kiln_value *keep = kiln_node_input(attention, KILN_ATTENTION_KEEP);
    kiln_value *mask = kiln_node_input(attention, KILN_ATTENTION_MASK);
    if (!keep)
        return mask;
    kiln_value *filled = KILN_EMIT(before, "Where", KILN_FLOAT32, keep, number(before, 0),
                                   number(before, attention->fused->attention.fill));
    return mask ? KILN_EMIT(before, "Add", KILN_FLOAT32, filled, mask) : filled;
}

/* A key is hidden from a query if its bias is so far below the row's highest that no score makes up
 * for it. So a row that is masked entirely hides nothing. */
static kiln_value *emit_visible(kiln_node *before, const kiln_node *attention, double score_bound)
{
    double gap = KILN_ATTENTION_VANISHING_GAP + 2 * (1 + KILN_ATTENTION_ROUNDING) * score_bound;
    kiln_value *bias = emit_bias(before, attention);
    kiln_value *top = KILN_EMIT(before, "ReduceMax", KILN_FLOAT32, bias, KILN_INTS(before, 3));
    kiln_value *rounding =
        KILN_EMIT(before, "Mul", KILN_FLOAT32, KILN_EMIT(before, "Abs", KILN_FLOAT32, top),
                  number(before, KILN_ATTENTION_ROUNDING));
    kiln_value *limit =
        KILN_EMIT(before, "Sub", KILN_FLOAT32, top,
                  KILN_EMIT(before, "Add", KILN_FLOAT32, rounding, number(before, gap)));
    kiln_value *hidden =
        reduce_flags(before, "ReduceMin", KILN_EMIT(before, "Less", KILN_BOOL, bias, limit),
                     KILN_INTS(before, 1, 2));
    /* A mask may stretch the queries and not the keys. */
    return KILN_EMIT(before, "Expand", KILN_BOOL, KILN_EMIT(before, "Not", KILN_BOOL, hidden),
                     kiln_emit_dims(before, bias, 2, 3));
}

static bool masks_alike(const kiln_node *a, const kiln_node *b)
{
    return kiln_node_is_fused(a, KILN_FAMILY_ATTENTION) &&
           kiln_node_input(a, KILN_ATTENTION_KEEP) == kiln_node_input(b, KILN_ATTENTION_KEEP) &&
           kiln_node_input(a, KILN_ATTENTION_MASK) == kiln_node_input(b, KILN_ATTENTION_MASK) &&
           a->fused->attention.fill == b->fused->attention.fill;
}

/* Over the attentions with the masks of node `index`. Negative if an earlier node stands for them.
 */
static double shared_score_bound(const kiln_stack *stack, size_t index, const kiln_model *fused)
{
    double bound = 0;
    for (size_t i = 0; i < stack->nodes.count; i++) {
        const kiln_node *node = stack->nodes.items[i];
        if (!masks_alike(node, stack->nodes.items[index]))
            continue;
        if (i < index)
            return -1;
        const kiln_node *original = kiln_map_get(&fused->node_names, node->name);
        bound = fmax(bound, kiln_node_is_fused(original, KILN_FAMILY_ATTENTION)
                                ? kiln_score_bound(original)
                                : INFINITY);
    }
    return fmin(bound, assumed_score_bound);
}

static kiln_value *either(kiln_node *before, kiln_value *a, kiln_value *b)
{
    return KILN_EMIT(before, "Or", KILN_BOOL, a, b);
}

/* PackedAttention needs the first token of each sequence. */
static kiln_value *keep_ends(kiln_node *before, kiln_value *kept, bool keeps_last)
{
    kiln_value *zero = kiln_emit_integer(before, 0), *one = kiln_emit_integer(before, 1);
    kiln_value *length =
        KILN_EMIT(before, "Squeeze", KILN_INT64, kiln_emit_dims(before, kept, 1, 2));
    kiln_value *positions = KILN_EMIT(before, "Range", KILN_INT64, zero, length, one);
    kept = either(before, kept, KILN_EMIT(before, "Equal", KILN_BOOL, positions, zero));
    if (!keeps_last)
        return kept;
    kiln_value *last = KILN_EMIT(before, "Sub", KILN_INT64, length, one);
    return either(before, kept, KILN_EMIT(before, "Equal", KILN_BOOL, positions, last));
}

kiln_kept_tokens kiln_emit_kept_tokens(kiln_node *before, const kiln_stack *stack,
                                       const kiln_model *fused)
{
    kiln_value *kept = emit_non_finite(before, kiln_emit_unnamed(before, stack->entry));
    for (size_t i = 0; i < stack->nodes.count; i++) {
        const kiln_node *node = stack->nodes.items[i];
        double bound = kiln_node_is_fused(node, KILN_FAMILY_ATTENTION)
                           ? shared_score_bound(stack, i, fused)
                           : -1;
        if (bound >= 0)
            kept = either(before, kept, emit_visible(before, node, bound));
    }
    kiln_value *grid = KILN_EMIT(before, "Shape", KILN_INT64, kept);
    if (stack->reading.weights) {
        kiln_value *counts =
            kiln_emit_cast(before, kiln_emit_unnamed(before, stack->reading.weights), KILN_BOOL);
        kept = either(before, kept,
                      KILN_EMIT(before, "Squeeze", KILN_BOOL, counts, KILN_INTS(before, 2)));
    }
    return (kiln_kept_tokens){keep_ends(before, kept, stack->reading.rows == KILN_QUERIES_LAST),
                              grid};
}
