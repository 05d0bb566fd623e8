#include "passes/rows/stack.h"

typedef KILN_VECTOR(kiln_value *) value_list;

unsigned kiln_stack_slots(const kiln_node *node)
{
    if (kiln_node_is_fused(node, KILN_FAMILY_ATTENTION))
        return KILN_BIT(KILN_ATTENTION_Q) | KILN_BIT(KILN_ATTENTION_K) | KILN_BIT(KILN_ATTENTION_V);
    return kiln_node_is(node, "Reshape") ? KILN_BIT(0) : kiln_row_slots(node);
}

static bool is_packable(const kiln_row_facts *facts, const kiln_node *node)
{
    const kiln_attention_spec *s = &node->fused->attention;
    const kiln_value *x = kiln_node_input(node, KILN_ATTENTION_Q);
    for (size_t slot = KILN_ATTENTION_KEEP; slot <= KILN_ATTENTION_MASK; slot++) {
        const kiln_value *mask = kiln_node_input(node, slot);
        if (mask && (kiln_rank_of(facts, mask) < 0 || kiln_rank_of(facts, mask) > 4))
            return false;
    }
    kiln_op_spec packed = {KILN_FAMILY_PACKED_ATTENTION, .packed = kiln_packed_from_attention(s)};
    if (!kiln_op_family_of(packed.family)->is_valid(&packed))
        return false;
    kiln_op_spec again = {KILN_FAMILY_ATTENTION,
                          .attention = kiln_packed_as_attention(&packed.packed)};
    again.attention.may_round = s->may_round; /* PackedAttention never does. */
    return kiln_op_spec_equal(node->fused, &again) &&
           kiln_node_input(node, KILN_ATTENTION_K) == x &&
           kiln_node_input(node, KILN_ATTENTION_V) == x;
}

/* Does `size` come from that axis of `value`, or of something that was broadcast to make it? */
static bool has_source_of(const kiln_row_facts *facts, kiln_value *value, int axis, kiln_term size)
{
    value_list pending = {0};
    kiln_map seen = {0};
    bool found = false;
    KILN_PUSH(pending, value);
    while (pending.count && !found) {
        value = pending.items[--pending.count];
        const kiln_shape *shape = kiln_shape_of(facts->shapes, value);
        const kiln_node *node = value->producer;
        found = kiln_term_equal(kiln_shape_dim(shape, shape->rank > 3 ? axis : axis - 3), size);
        if (!node || kiln_map_get(&seen, node->name))
            continue;
        kiln_map_put(&seen, node->name, value);
        for (size_t slot = 0; slot < node->inputs.count; slot++)
            if (kiln_rows_in(facts, node, kiln_stack_slots(node), slot))
                KILN_PUSH(pending, kiln_node_input(node, slot));
    }
    free(pending.items);
    kiln_map_free(&seen);
    return found;
}

/* Is it a Reshape to [0, 0, heads, size], for the next one to undo? */
static bool only_splits_heads(const kiln_row_facts *facts, const kiln_node *node)
{
    const kiln_shape *target = kiln_shape_of(facts->shapes, kiln_node_input(node, 1));
    return kiln_node_is(node, "Reshape") && !kiln_node_int(node, "allowzero", 0) &&
           target->element_count == 4 && kiln_term_is(target->elements[0], 0) &&
           kiln_term_is(target->elements[1], 0) &&
           kiln_read_only_by(kiln_node_output(node, 0), "Reshape");
}

/* Exporters leave Reshapes to [batch, length, width] whose sizes come from one of several inputs.
 * Such a one changes nothing unless those inputs differ in shape, which the packed model checks. */
static bool is_idle_reshape(const kiln_row_facts *facts, const kiln_node *node)
{
    kiln_value *x = kiln_node_input(node, 0);
    if (x->producer && only_splits_heads(facts, x->producer))
        x = kiln_node_input(x->producer, 0);
    const kiln_shape *target = kiln_shape_of(facts->shapes, kiln_node_input(node, 1));
    int64_t width = kiln_width_of(facts, x);
    if (target->element_count != 3 || kiln_rank_of(facts, x) != 3 || width < 1 ||
        !(kiln_term_is(target->elements[2], width) || kiln_term_is(target->elements[2], -1)))
        return false;
    for (int axis = 0; axis < 2; axis++) {
        kiln_term size = target->elements[axis];
        bool copies = kiln_term_is(size, 0) && !kiln_node_int(node, "allowzero", 0);
        if (!copies && !kiln_term_is(size, -1) &&
            !(kiln_term_is_number(size)
                  ? kiln_term_equal(size, kiln_shape_dim(kiln_shape_of(facts->shapes, x), axis))
                  : has_source_of(facts, x, axis, size)))
            return false;
    }
    return true;
}

typedef struct {
    const kiln_row_facts *facts;
    kiln_stack *stack;
    kiln_map members;
    value_list inputs; /* The rows that the members read from outside. */
} walk;

static bool stays_inside(const walk *w, const kiln_value *value)
{
    KILN_EACH (use, value->uses) {
        const kiln_node *reader = use->node;
        if (kiln_node_is(reader, "Shape")
                ? reader->graph != value->graph || kiln_width_of(w->facts, value) < 0 ||
                      kiln_rank_of(w->facts, value) != 3
                : value != w->stack->reading.value &&
                      !(kiln_map_get(&w->members, reader->name) &&
                        kiln_rows_in(w->facts, reader, kiln_stack_slots(reader), use->slot)))
            return false;
    }
    return !value->is_graph_output;
}

static bool may_join(const walk *w, const kiln_node *node)
{
    KILN_EACH (output, node->outputs)
        if (*output && !stays_inside(w, *output))
            return false;
    if (kiln_node_is_fused(node, KILN_FAMILY_ATTENTION))
        return is_packable(w->facts, node);
    if (kiln_node_is(node, "Reshape"))
        return only_splits_heads(w->facts, node) || is_idle_reshape(w->facts, node);
    return kiln_row_slots(node);
}

static bool gives_inputs(const walk *w, const kiln_node *node)
{
    KILN_EACH (input, w->inputs)
        if ((*input)->producer == node)
            return true;
    return false;
}

static void join(walk *w, kiln_node *node)
{
    KILN_PUSH(w->stack->nodes, node);
    kiln_map_put(&w->members, node->name, node);
    size_t kept = 0;
    KILN_EACH (input, w->inputs)
        if ((*input)->producer != node)
            w->inputs.items[kept++] = *input;
    w->inputs.count = kept;
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (kiln_rows_in(w->facts, node, kiln_stack_slots(node), slot))
            KILN_PUSH(w->inputs, kiln_node_input(node, slot));
}

/* The value that all rows enter by, or NULL. A Norm's other outputs have the rows of its first. */
static kiln_value *only_entry(const walk *w)
{
    kiln_value *entry = NULL;
    KILN_EACH (input, w->inputs) {
        const kiln_node *producer = (*input)->producer;
        kiln_value *own = kiln_node_is_fused(producer, KILN_FAMILY_NORM)
                              ? kiln_node_output(producer, KILN_NORM_Y)
                              : *input;
        if (entry && own != entry)
            return NULL;
        entry = own;
    }
    return entry && entry->type.dtype == KILN_FLOAT32 && kiln_rank_of(w->facts, entry) == 3 ? entry
                                                                                            : NULL;
}

/* PackedAttention takes a tensor that holds q, k and v, and nothing else. */
static bool has_exact_width(const walk *w, const kiln_node *attention)
{
    const kiln_attention_spec *s = &attention->fused->attention;
    const kiln_value *x = kiln_node_input(attention, KILN_ATTENTION_Q);
    return kiln_width_of(w->facts, x) == s->v_offset + (int64_t)s->kv_heads * s->value_size;
}

bool kiln_stack_find(const kiln_row_facts *facts, const kiln_reading *reading, kiln_stack *stack)
{
    *stack = (kiln_stack){.reading = *reading};
    walk w = {.facts = facts, .stack = stack};
    KILN_PUSH(w.inputs, reading->value);
    size_t count = 0;
    bool has_new_attention = false;
    for (kiln_node *node = reading->value->producer; node; node = node->previous) {
        if (!gives_inputs(&w, node))
            continue;
        bool is_attention = kiln_node_is_fused(node, KILN_FAMILY_ATTENTION);
        if (!may_join(&w, node) || (is_attention && !has_exact_width(&w, node)))
            break;
        join(&w, node);
        has_new_attention |= is_attention;
        if (has_new_attention && node->fused && !is_attention && only_entry(&w)) {
            stack->entry = only_entry(&w), count = stack->nodes.count;
            has_new_attention = false;
        }
    }
    stack->nodes.count = count;
    free(w.inputs.items);
    kiln_map_free(&w.members);
    if (!count)
        kiln_stack_free(stack);
    return count;
}

void kiln_stack_free(kiln_stack *stack)
{
    free(stack->nodes.items);
    *stack = (kiln_stack){0};
}
