/* MatMul(Softmax(scores(MatMul(q, kᵀ))), v) becomes Attention, which then takes in as much of the
 * splitting and joining of heads as the shapes prove to be just that. */
#include "passes/fuse/attention.h"

/* Where(IsNaN(weights), 0, weights), which exporters add for rows that are masked entirely. */
static kiln_value *match_nan_guard(const kiln_match *m, const kiln_value *weights)
{
    if (weights->uses.count != 2 || weights->is_graph_output)
        return NULL;
    for (size_t i = 0; i < 2; i++) {
        kiln_node *test = weights->uses.items[i].node;
        kiln_use other = weights->uses.items[!i];
        double zero;
        if (kiln_node_is(test, "IsNaN") && other.slot == 2 &&
            kiln_read_only_by(kiln_node_output(test, 0), "Where") == other.node &&
            kiln_match_scalar(m, kiln_node_input(other.node, 1), weights, &zero) && zero == 0)
            return kiln_node_output(other.node, 0);
    }
    return NULL;
}

static kiln_node *find_mix(const kiln_value *weights)
{
    KILN_EACH (use, weights->uses)
        if (kiln_node_is(use->node, "MatMul") && use->slot == 0)
            return use->node;
    return NULL;
}

/* A MatMul with a weight is a linear layer. */
static bool has_weight(const kiln_node *matmul)
{
    const kiln_value *b = kiln_node_input(matmul, 1);
    const kiln_node *node = b->producer;
    return kiln_node_is(node, "DequantizeLinear") ||
           (kiln_node_is(node, "Transpose") ? kiln_node_input(node, 0) : b)->constant;
}

/* How many heads a Reshape splits out of the result's first axis, or zero. */
static int64_t find_merged_heads(const kiln_match *m, const kiln_attention *a)
{
    kiln_value *y = kiln_node_output(a->mix, 0);
    kiln_node *split = kiln_read_only_by(y, "Reshape");
    const kiln_shape *in = kiln_match_shape(m, y);
    const kiln_shape *out = kiln_match_shape(m, split ? kiln_node_output(split, 0) : NULL);
    int64_t heads = kiln_shape_size(out, 1);
    bool splits = in->rank == 3 && out->rank == 4 && heads >= 1 &&
                  heads <= KILN_ATTENTION_MAX_HEADS && kiln_same_dim(in, 1, out, 2) &&
                  kiln_same_dim(in, 2, out, 3);
    return splits && kiln_scores_can_split(m, &a->scores, heads) ? heads : 0;
}

static void trace_operands(const kiln_match *m, kiln_attention *a)
{
    kiln_value *k = kiln_node_input(a->scores.matmul, 1), *v = kiln_node_input(a->mix, 1);
    unsigned key_flags = KILN_HEADS_SCALED | KILN_HEADS_TRANSPOSED;
    int64_t merged = a->scores.merged_heads;
    a->q = kiln_heads_trace(m, kiln_node_input(a->scores.matmul, 0), KILN_HEADS_SCALED, merged);
    a->k = kiln_heads_trace(m, k, key_flags | KILN_HEADS_GROUPED, merged);
    a->v = kiln_heads_trace(m, v, KILN_HEADS_GROUPED, merged);
    if (a->k.heads != a->v.heads) {
        a->k = kiln_heads_trace(m, k, key_flags, merged);
        a->v = kiln_heads_trace(m, v, 0, merged);
    }
}

/* The Transpose that puts the result's queries before its heads, or NULL. */
static kiln_node *find_swap(const kiln_attention *a)
{
    kiln_node *swap = kiln_read_only_by(kiln_node_output(a->mix, 0), "Transpose");
    int perm[4];
    return swap && kiln_transpose_perm(swap, 4, perm) && perm[0] == 0 && perm[1] == 2 &&
                   perm[2] == 1
               ? swap
               : NULL;
}

/* The last of three axes, in any run that does not fail. */
static int64_t width_needed(const kiln_match *m, const kiln_value *rows)
{
    const kiln_node *next = kiln_read_only_by(rows, "MatMul");
    return next && kiln_node_input(next, 0) == rows
               ? kiln_shape_size(kiln_match_shape(m, kiln_node_input(next, 1)), -2)
               : kiln_shape_size(kiln_match_shape(m, rows), 2);
}

/* Has `rows` the batch and length of `heads`, or of what they were broadcast from by up to `steps`
 * sums and products? */
static bool has_sizes_of(const kiln_match *m, const kiln_shape *rows, const kiln_value *heads,
                         int steps)
{
    const kiln_shape *own = kiln_match_shape(m, heads);
    if (own->rank == 4 && kiln_same_dim(rows, 0, own, 0) && kiln_same_dim(rows, 1, own, 2))
        return true;
    return steps && kiln_node_is_among(heads->producer, "Add Mul") &&
           (has_sizes_of(m, rows, kiln_node_input(heads->producer, 0), steps - 1) ||
            has_sizes_of(m, rows, kiln_node_input(heads->producer, 1), steps - 1));
}

/* Is the result joined into rows for the queries' own batch and length, of a width that only the
 * likely number of heads gives? With any other number the original would then fail. */
static bool join_fixes_heads(const kiln_match *m, const kiln_attention *a)
{
    const kiln_node *swap = find_swap(a);
    const kiln_node *join = swap ? kiln_read_only_by(kiln_node_output(swap, 0), "Reshape") : NULL;
    const kiln_value *rows = join ? kiln_node_output(join, 0) : NULL;
    const kiln_shape *out = kiln_match_shape(m, rows);
    return out->rank == 3 && width_needed(m, rows) == a->q.heads * a->v.size &&
           has_sizes_of(m, out, a->queries, 0);
}

static void settle_guesses(const kiln_match *m, kiln_attention *a)
{
    const kiln_value *operands[] = {a->queries, kiln_node_input(a->scores.matmul, 1),
                                    kiln_node_input(a->mix, 1)};
    bool are_alike = true, any_is_fixed = false;
    for (size_t i = 0; i < KILN_COUNT(operands); i++) {
        const kiln_shape *shape = kiln_match_shape(m, operands[i]);
        are_alike &= kiln_term_equal(shape->dims[1], kiln_match_shape(m, a->queries)->dims[1]);
        any_is_fixed |= kiln_shape_size(shape, 1) > 1;
    }
    if (are_alike && join_fixes_heads(m, a))
        a->q.is_guess = a->k.is_guess = a->v.is_guess = false;
    a->heads_may_vary = a->q.is_guess && !any_is_fixed;
}

static bool match_heads(kiln_match *m, kiln_attention *a)
{
    kiln_value *q = kiln_node_input(a->scores.matmul, 0), *k = kiln_node_input(a->scores.matmul, 1);
    kiln_value *v = kiln_node_input(a->mix, 1);
    int rank = kiln_match_shape(m, q)->rank;
    if (rank < 3 || rank > 4 || kiln_match_shape(m, k)->rank != rank ||
        kiln_match_shape(m, v)->rank != rank)
        return KILN_DECLINE(m, "q, k and v are not known to have 4 axes each, or 3");
    a->queries = q;
    if (q->type.dtype != KILN_FLOAT32)
        return KILN_DECLINE(m, "'%s' is not fp32", q->name);

    a->scores.merged_heads = find_merged_heads(m, a);
    trace_operands(m, a);
    if (a->scores.merged_heads && (a->q.rank < 4 || a->k.rank < 4 || a->v.rank < 4)) {
        a->scores.merged_heads = 0;
        trace_operands(m, a);
    }
    if (a->q.is_guess)
        settle_guesses(m, a);
    return true;
}

bool kiln_attention_describe(kiln_match *m, kiln_attention *a)
{
    if (a->q.heads < 1 || a->k.heads < 1 || a->q.size < 1 || a->k.size < 1 || a->v.size < 1 ||
        (a->k.heads != a->q.heads && (a->k.is_guess || a->v.is_guess || a->heads_may_vary)))
        return KILN_DECLINE(m, "the number or the size of the heads is not fixed");
    if (a->k.heads != a->v.heads || a->q.heads % a->k.heads)
        return KILN_DECLINE(m, "the heads of q, k and v do not pair up");
    kiln_attention_spec *s = &a->spec.attention;
    a->spec.family = KILN_FAMILY_ATTENTION;
    s->dtype = KILN_FLOAT32;
    s->heads = (int)a->q.heads;
    s->kv_heads = (int)a->k.heads;
    s->head_size = (int)a->q.size;
    s->value_size = (int)a->v.size;
    s->q_offset = (int)KILN_MIN(a->q.offset, INT32_MAX);
    s->k_offset = (int)KILN_MIN(a->k.offset, INT32_MAX);
    s->v_offset = (int)KILN_MIN(a->v.offset, INT32_MAX);
    s->scale *= (float)(a->q.scale * a->k.scale);
    return kiln_op_family_of(KILN_FAMILY_ATTENTION)->is_valid(&a->spec) ||
           KILN_DECLINE(m, "its scale, fill or sizes are out of range");
}

/* Does the Reshape give [batch, queries, heads · size]? A mask or a rotary embedding may hide from
 * the analysis that batch and queries are those of q's projection, but can only have enlarged them,
 * and then the model would fail. */
static bool joins_heads(const kiln_match *m, const kiln_attention *a, const kiln_node *reshape)
{
    enum { ROTARY_AND_SCALING_STEPS = 3 };
    const kiln_value *rows = kiln_node_output(reshape, 0);
    const kiln_shape *out = kiln_match_shape(m, rows);
    return out->rank == 3 &&
           (kiln_shapes_start_alike(out, kiln_match_shape(m, kiln_node_input(reshape, 0)), 2) ||
            (has_sizes_of(m, out, a->queries, ROTARY_AND_SCALING_STEPS) &&
             width_needed(m, rows) == a->q.heads * a->v.size));
}

/* Makes the second MatMul's node give what its only reader gave. */
static void take_reader(const kiln_attention *a)
{
    kiln_node *reader = kiln_value_only_user(kiln_node_output(a->mix, 0));
    kiln_node_remove(reader);
    kiln_node_set_output(a->mix, 0, kiln_node_output(reader, 0));
}

/* Makes the second MatMul's node give rows, if the graph goes on to join the heads. */
static kiln_layout take_joining(const kiln_match *m, const kiln_attention *a)
{
    kiln_node *swap = find_swap(a);
    if (a->q.rank == 3)
        return KILN_LAYOUT_ROWS;
    if (!swap || a->heads_may_vary)
        return KILN_LAYOUT_HEADS;

    kiln_node *join = kiln_read_only_by(kiln_node_output(swap, 0), "Reshape");
    if (join && joins_heads(m, a, join)) {
        take_reader(a);
        take_reader(a);
        return KILN_LAYOUT_ROWS;
    }
    kiln_value *rows = kiln_value_create(swap->graph, a->mix->name);
    kiln_value_set_type(rows, KILN_FLOAT32, 3, NULL);
    kiln_node_set_output(a->mix, 0, rows);
    kiln_value *shape =
        kiln_constant_ints(swap->graph, "heads", 4, (int64_t[]){0, 0, a->q.heads, a->v.size});
    kiln_node_become(swap, "Reshape", 2, (kiln_value *[]){rows, shape});
    return KILN_LAYOUT_ROWS;
}

void kiln_attention_rewrite(const kiln_match *m, kiln_attention *a, kiln_value *inputs[])
{
    kiln_attention_spec *s = &a->spec.attention;
    inputs[KILN_ATTENTION_Q] = kiln_heads_emit(&a->q, a->mix, &s->q_layout);
    inputs[KILN_ATTENTION_K] = kiln_heads_emit(&a->k, a->mix, &s->k_layout);
    inputs[KILN_ATTENTION_V] = kiln_heads_emit(&a->v, a->mix, &s->v_layout);
    if (a->scores.merged_heads)
        take_reader(a);
    s->y_layout = take_joining(m, a);
    kiln_node_become_fused(a->mix, &a->spec, inputs);
}

static bool fuse_attention(kiln_match *m, kiln_node *softmax)
{
    kiln_attention a = {.spec.attention.scale = 1};
    kiln_value *scores = kiln_node_input(softmax, 0), *weights = kiln_node_output(softmax, 0);
    kiln_value *guarded = match_nan_guard(m, weights);
    a.spec.attention.zero_empty_rows = guarded != NULL;
    weights = guarded ? guarded : weights;
    a.mix = find_mix(weights);
    if (!a.mix || has_weight(a.mix))
        return false;
    if (!kiln_scores_trace(m, scores, &a.scores))
        return KILN_DECLINE(m, "'%s' is not a scaled and masked MatMul", scores->name);
    if (has_weight(a.scores.matmul))
        return false;

    int64_t axis = kiln_node_int(softmax, "axis", -1);
    if (axis != -1 && (axis < 0 || axis != kiln_match_shape(m, scores)->rank - 1))
        return KILN_DECLINE(m, "the Softmax is not over the keys");
    if (kiln_match_shape(m, scores)->rank !=
        kiln_match_shape(m, kiln_node_output(a.scores.matmul, 0))->rank)
        return KILN_DECLINE(m, "the scores change their number of axes");
    if (!kiln_match_removable(m, weights) || !kiln_match_removable(m, scores) ||
        !match_heads(m, &a) || !kiln_scores_describe(m, &a.scores, &a.spec.attention) ||
        !kiln_attention_describe(m, &a))
        return false;
    kiln_value *inputs[KILN_ATTENTION_INPUT_COUNT];
    kiln_scores_emit(m, &a.scores, a.mix, inputs);
    kiln_attention_rewrite(m, &a, inputs);
    return true;
}

const kiln_rule kiln_fuse_attention = {"fuse-attention", "Softmax", fuse_attention};
