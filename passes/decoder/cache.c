/* An Attention on Concat(past, new) becomes a CachedAttention, which gives the present itself.
 *
 * The past may then have room to spare (kernels/ops/decoding.h), so whatever reads its length or
 * the present's is given the length in use instead. That is no change for an exact past. */
#include "passes/decoder/decoder.h"
#include "passes/emit.h"

typedef struct {
    kiln_value *past, *added, *present;
} side;

static bool read_side(const kiln_match *m, const kiln_node *attention, size_t slot, side *s)
{
    s->present = kiln_node_input(attention, slot);
    const kiln_node *join = kiln_produced_by(s->present, "Concat");
    int64_t axis = join ? kiln_node_int(join, "axis", 0) : 0;
    if (!join || join->inputs.count != 2 || (axis != 2 && axis != -2) ||
        !s->present->is_graph_output)
        return false;
    s->past = kiln_node_input(join, 0), s->added = kiln_node_input(join, 1);
    const kiln_shape *past = kiln_match_shape(m, s->past);
    bool fits = s->past->is_graph_input && !s->past->is_graph_output && past->rank == 4 &&
                kiln_shape_size(past, 1) == attention->fused->attention.kv_heads;
    KILN_EACH (use, s->past->uses)
        fits &= use->node == join || kiln_node_is(use->node, "Shape");
    KILN_EACH (use, s->present->uses)
        fits &= use->node == attention || kiln_node_is(use->node, "Shape");
    return fits;
}

static kiln_value *emit_length(kiln_node *at, kiln_value *value, int axis)
{
    kiln_value *length = KILN_EMIT(at, "Shape", KILN_INT64, value);
    kiln_node_set_int(length->producer, "start", axis);
    kiln_node_set_int(length->producer, "end", axis + 1);
    return length;
}

/* The shape of the part of `past` that is in use, by the op's rule, when `count` tokens are new. */
static kiln_value *emit_used_shape(kiln_node *at, kiln_value *past, kiln_value *span,
                                   kiln_value *count)
{
    kiln_value *whole = emit_length(at, span, 1), *any = KILN_INTS(at, INT64_MAX);
    kiln_value *least = KILN_EMIT(at, "Max", KILN_INT64, count, KILN_INTS(at, 2));
    kiln_value *limit =
        KILN_EMIT(at, "Where", KILN_INT64, KILN_EMIT(at, "Less", KILN_BOOL, whole, least), any,
                  KILN_EMIT(at, "Sub", KILN_INT64, whole, count));
    kiln_value *limits = KILN_EMIT(at, "Concat", KILN_INT64, any, any, limit, any);
    kiln_node_set_int(limits->producer, "axis", 0);
    return KILN_EMIT(at, "Min", KILN_INT64, KILN_EMIT(at, "Shape", KILN_INT64, past), limits);
}

static void redirect_shapes(kiln_value *value, const side *s, kiln_value *span, kiln_value *tokens)
{
    size_t count = value->uses.count;
    const kiln_use *uses =
        kiln_arena_copy(value->graph->model->arena, value->uses.items, count, sizeof *uses);
    for (const kiln_use *use = uses; use < uses + count; use++) {
        kiln_node *at = use->node;
        if (!kiln_node_is(at, "Shape"))
            continue;
        kiln_value *added = emit_length(at, tokens, 1);
        kiln_value *shape = emit_used_shape(at, s->past, span, added);
        if (value == s->present)
            shape = KILN_EMIT(at, "Add", KILN_INT64, shape,
                              KILN_EMIT(at, "Mul", KILN_INT64, added, KILN_INTS(at, 0, 0, 1, 0)));
        kiln_node_become(at, "Slice", 3,
                         (kiln_value *[]){shape, KILN_INTS(at, kiln_node_int(at, "start", 0)),
                                          KILN_INTS(at, kiln_node_int(at, "end", 4))});
    }
}

/* Exporters cut one mask to each layer's keys, which the op does itself. Without that cut, what
 * follows it is the same for all layers. */
static kiln_value *widen_mask(const kiln_match *m, kiln_node *attention, kiln_value *mask)
{
    kiln_node *choice = kiln_produced_by(mask, "Where");
    double unused;
    if (choice && !(kiln_is_scalar(kiln_node_input(choice, 1), &unused) &&
                    kiln_is_scalar(kiln_node_input(choice, 2), &unused)))
        return mask;
    const kiln_node *slice = kiln_produced_by(choice ? kiln_node_input(choice, 0) : mask, "Slice");
    const kiln_shape *keys = kiln_match_shape(m, kiln_node_input(attention, KILN_ATTENTION_K));
    kiln_slice cut;
    if (!slice || kiln_shape_size(kiln_match_shape(m, kiln_node_input(slice, 1)), 0) != 1 ||
        !kiln_slice_read((kiln_shapes *)m->context, slice, 0, &cut) ||
        cut.axis != kiln_match_shape(m, kiln_node_input(slice, 0))->rank - 1 ||
        !kiln_term_is(cut.start, 0) || !kiln_term_is(cut.step, 1) ||
        !kiln_term_equal(cut.end, kiln_shape_dim(keys, 2)))
        return mask;
    kiln_value *wide = kiln_node_input(slice, 0);
    return choice ? KILN_EMIT(attention, "Where", mask->type.dtype, wide,
                              kiln_node_input(choice, 1), kiln_node_input(choice, 2))
                  : wide;
}

/* A model that adds tokens of its own, such as a tuned prefix, has more than its mask says. */
static bool is_lengthened(const kiln_value *mask)
{
    KILN_EACH (use, mask->uses)
        if (kiln_node_is_among(use->node, "Concat Pad") ||
            (kiln_node_is_among(use->node, "Cast Unsqueeze Reshape Identity") &&
             is_lengthened(kiln_node_output(use->node, 0))))
            return true;
    return false;
}

static kiln_value *matrix_input(const kiln_model *model, const char *name)
{
    kiln_value *value = kiln_model_value(model, name);
    return value && value->is_graph_input && value->uses.count && value->type.rank == 2 ? value
                                                                                        : NULL;
}

static bool fuse(kiln_match *m, kiln_node *node)
{
    kiln_op_spec spec = {KILN_FAMILY_CACHED_ATTENTION, .attention = node->fused->attention};
    kiln_attention_spec *s = &spec.attention;
    kiln_value *span = matrix_input(m->model, "attention_mask");
    kiln_value *tokens = matrix_input(m->model, "input_ids");
    side k, v;
    if (!span || !tokens || is_lengthened(span) || node->graph != m->model->graph ||
        s->dtype != KILN_FLOAT32 || s->k_layout != KILN_LAYOUT_HEADS ||
        s->v_layout != KILN_LAYOUT_HEADS || !read_side(m, node, KILN_ATTENTION_K, &k) ||
        !read_side(m, node, KILN_ATTENTION_V, &v) || k.present == v.present)
        return false;

    kiln_value *inputs[KILN_CACHED_INPUT_COUNT] = {kiln_node_input(node, KILN_ATTENTION_Q)};
    for (size_t slot = KILN_ATTENTION_KEEP; slot <= KILN_ATTENTION_MASK; slot++) {
        kiln_value *mask = kiln_node_input(node, slot);
        if (mask && kiln_match_shape(m, mask)->rank < 1)
            return false;
        inputs[slot] = mask ? widen_mask(m, node, mask) : NULL;
    }
    kiln_heads keys = kiln_heads_as_rows(m, k.added), values = kiln_heads_as_rows(m, v.added);
    if (keys.in_rows)
        s->k_layout = KILN_LAYOUT_ROWS, s->k_offset = (int)keys.offset;
    if (values.in_rows)
        s->v_layout = KILN_LAYOUT_ROWS, s->v_offset = (int)values.offset;
    inputs[KILN_ATTENTION_K] = keys.value, inputs[KILN_ATTENTION_V] = values.value;
    inputs[KILN_CACHED_PAST_K] = k.past, inputs[KILN_CACHED_PAST_V] = v.past;
    inputs[KILN_CACHED_SPAN] = span;

    for (const side *each = &k; each; each = each == &k ? &v : NULL) {
        redirect_shapes(each->past, each, span, tokens);
        redirect_shapes(each->present, each, span, tokens);
    }
    kiln_node *joins[] = {k.present->producer, v.present->producer};
    kiln_node_become_fused(node, &spec, inputs);
    kiln_node_set_output(node, KILN_CACHED_PRESENT_K, k.present);
    kiln_node_set_output(node, KILN_CACHED_PRESENT_V, v.present);
    kiln_node_remove(joins[0]);
    kiln_node_remove(joins[1]);
    return true;
}

const kiln_rule kiln_fuse_cache = {"fuse-cache", "Attention", fuse};
