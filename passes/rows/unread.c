/* Gather(Linear(x), 0) -> Gather(Linear(Slice(x, 0)), 0), up through all that treats rows alone.
 *
 * Only the first and the last row qualify. Those are the same row of an input whether or not it
 * broadcasts, so no size needs proving. */
#include "passes/rows/rowwise.h"

typedef struct {
    const kiln_row_facts *facts;
    const kiln_reading *reading;
    KILN_VECTOR(kiln_node *) nodes; /* That are to compute one row. */
    kiln_map members;
} walk;

/* An attention's queries are rows too. Of a causal one's, only the last keeps its place alone. */
static unsigned slots_of(const walk *w, const kiln_node *node)
{
    if (!kiln_node_is_fused(node, KILN_FAMILY_ATTENTION))
        return kiln_row_slots(node);
    const kiln_attention_spec *s = &node->fused->attention;
    return s->causal && w->reading->rows != KILN_QUERIES_LAST
               ? 0
               : KILN_BIT(KILN_ATTENTION_Q) | KILN_BIT(KILN_ATTENTION_KEEP) |
                     KILN_BIT(KILN_ATTENTION_MASK);
}

static bool is_member(const walk *w, const kiln_node *node)
{
    return node && kiln_map_get(&w->members, node->name);
}

static bool one_row_suffices(const walk *w, const kiln_value *value)
{
    KILN_EACH (use, value->uses)
        if (value == w->reading->value
                ? kiln_node_is(use->node, "Shape")
                : !is_member(w, use->node) ||
                      !kiln_rows_in(w->facts, use->node, slots_of(w, use->node), use->slot))
            return false;
    return !value->is_graph_output;
}

static bool may_join(const walk *w, const kiln_node *node)
{
    unsigned slots = node && !is_member(w, node) ? slots_of(w, node) : 0;
    for (size_t slot = 0; slots && slot < node->inputs.count; slot++) {
        const kiln_value *rows = kiln_rows_in(w->facts, node, slots, slot);
        if (rows && kiln_rank_of(w->facts, rows) < 0)
            return false;
    }
    for (size_t slot = 0; slots && slot < node->outputs.count; slot++)
        if (kiln_node_output(node, slot) && !one_row_suffices(w, kiln_node_output(node, slot)))
            return false;
    return slots;
}

static void offer(walk *w, kiln_node *node)
{
    if (!may_join(w, node))
        return;
    KILN_PUSH(w->nodes, node);
    kiln_map_put(&w->members, node->name, node);
}

static void narrow(const walk *w, kiln_node *node)
{
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        kiln_value *rows = kiln_rows_in(w->facts, node, slots_of(w, node), slot);
        if (rows && !is_member(w, rows->producer))
            kiln_node_set_input(
                node, slot,
                kiln_emit_end(node, rows, kiln_rank_of(w->facts, rows) - 2, w->reading->rows));
    }
    KILN_EACH (output, node->outputs)
        if (*output)
            (*output)->type.rank = -1;
}

void kiln_skip_unread_rows(const kiln_row_facts *facts, const kiln_reading *reading)
{
    walk w = {.facts = facts, .reading = reading};
    bool has_fused = false;
    if (reading->rows)
        offer(&w, reading->value->producer);
    for (size_t i = 0; i < w.nodes.count; i++) {
        const kiln_node *node = w.nodes.items[i];
        has_fused |= node->fused != NULL;
        for (size_t slot = 0; slot < node->inputs.count; slot++)
            if (kiln_rows_in(facts, node, slots_of(&w, node), slot))
                offer(&w, kiln_node_input(node, slot)->producer);
    }
    for (size_t i = 0; has_fused && i < w.nodes.count; i++)
        narrow(&w, w.nodes.items[i]);
    free(w.nodes.items);
    kiln_map_free(&w.members);
}
