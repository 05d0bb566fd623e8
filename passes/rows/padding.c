/* A stack on [batch, length, width] becomes one on [tokens, width], without the padded tokens.
 *
 * If its reader takes one row of each sequence, the last attention and all after it make only that
 * row. Otherwise the padding comes back at the end, as copies of other tokens. */
#include "passes/emit.h"
#include "passes/rows/kept.h"
#include "passes/shapes/rules.h"

typedef struct {
    const kiln_row_facts *facts;
    const kiln_stack *stack;
    kiln_node *before; /* Its earliest node. */
    kiln_value *entry_grid;
    kiln_kept_tokens tokens;

    /* Sizes that must equal `entry_grid` wherever they are positive. */
    KILN_VECTOR(kiln_value *) promises;
    bool needs_one_grid;

    kiln_value *rows, *places; /* Each packed row's place in the entry, and each token's row. */
    kiln_map packed;           /* By the name of a value that enters, its packed form. */
} packing;

static bool is_attention(const kiln_node *node)
{
    return kiln_node_is_fused(node, KILN_FAMILY_ATTENTION);
}

static kiln_value *with_four_axes(const packing *p, kiln_value *mask)
{
    size_t missing = (size_t)(4 - kiln_rank_of(p->facts, mask));
    if (!missing)
        return mask;
    return KILN_EMIT(p->before, "Unsqueeze", mask->type.dtype, mask,
                     kiln_constant_ints(mask->graph, "axes", missing, (int64_t[]){0, 1, 2, 3}));
}

static void prepare_masks(const packing *p)
{
    kiln_map made = {0};
    KILN_EACH (node, p->stack->nodes) {
        for (size_t slot = KILN_ATTENTION_KEEP; slot <= KILN_ATTENTION_MASK; slot++) {
            kiln_value *mask = is_attention(*node) ? kiln_node_input(*node, slot) : NULL;
            if (mask && !kiln_map_get(&made, mask->name))
                kiln_map_put(&made, mask->name,
                             kiln_emit_unnamed(p->before, with_four_axes(p, mask)));
            if (mask)
                kiln_node_set_input(*node, slot, kiln_map_get(&made, mask->name));
        }
    }
    kiln_map_free(&made);
}

static kiln_value *concat(kiln_node *before, size_t count, kiln_value *const parts[])
{
    kiln_value *whole = kiln_node_emit(before->graph, before, "Concat", KILN_INT64, count, parts);
    kiln_node_set_int(whole->producer, "axis", 0);
    return whole;
}

/* The Shape nodes that read `value` get what they would have found. */
static void answer_shapes(packing *p, kiln_value *value)
{
    bool is_result = value == p->stack->reading.value;
    for (size_t i = value->uses.count; i--;) {
        kiln_node *reader = value->uses.items[i].node;
        if (!kiln_node_is(reader, "Shape"))
            continue;
        int first, end;
        kiln_shape_node_range(reader, 3, &first, &end);
        kiln_value *parts[] = {is_result ? p->tokens.grid : p->entry_grid,
                               KILN_INTS(reader, kiln_width_of(p->facts, value))};
        kiln_value *inputs[] = {concat(reader, 2, parts), KILN_INTS(reader, first),
                                KILN_INTS(reader, end)};
        kiln_node_become(reader, "Slice", KILN_COUNT(inputs), inputs);
        p->needs_one_grid |= !is_result;
        i = value->uses.count;
    }
}

static void promise(packing *p, kiln_value *target)
{
    p->needs_one_grid = true;
    KILN_EACH (other, p->promises)
        if (*other == target)
            return;
    KILN_PUSH(p->promises, target);
}

/* Returns 0, by a node that fails the run unless the Reshapes that are dropped would have changed
 * nothing. */
static kiln_value *emit_check(packing *p)
{
    kiln_node *at = p->before;
    KILN_EACH (target, p->promises)
        *target = KILN_EMIT(at, "Slice", KILN_INT64, *target, KILN_INTS(at, 0), KILN_INTS(at, 2));
    KILN_PUSH(p->promises, p->tokens.grid);
    kiln_value *sizes =
        KILN_EMIT(at, "Reshape", KILN_INT64, concat(at, p->promises.count, p->promises.items),
                  KILN_INTS(at, -1, 2));
    kiln_value *given = KILN_EMIT(at, "Greater", KILN_BOOL, sizes, kiln_emit_integer(at, 0));
    kiln_value *apart =
        kiln_emit_cast(at, KILN_EMIT(at, "Sub", KILN_INT64, sizes, p->entry_grid), KILN_BOOL);
    kiln_value *broken = KILN_EMIT(at, "And", KILN_BOOL, apart, given);
    kiln_value *count =
        KILN_EMIT(at, "ReduceSum", KILN_INT64, kiln_emit_cast(at, broken, KILN_INT64));
    kiln_node_set_int(count->producer, "keepdims", 0);
    kiln_value *zero = KILN_EMIT(at, "Gather", KILN_INT64, KILN_INTS(at, 0), count);
    kiln_node_rename(zero->producer, "inputs_must_agree_in_batch_and_length");
    return zero;
}

/* The entry may have fewer rows than `kept`, which the masks then stretch. */
static void emit_indices(packing *p)
{
    kiln_node *at = p->before;
    kiln_value *zero = p->needs_one_grid ? emit_check(p) : kiln_emit_integer(at, 0);
    kiln_value *one = kiln_emit_integer(at, 1),
               *grid = KILN_EMIT(at, "Shape", KILN_INT64, p->tokens.kept);
    kiln_value *count = KILN_EMIT(at, "ReduceProd", KILN_INT64, p->entry_grid);
    kiln_node_set_int(count->producer, "keepdims", 0);
    kiln_value *numbers =
        kiln_emit_reshape(at, KILN_EMIT(at, "Range", KILN_INT64, zero, count, one), p->entry_grid);
    kiln_value *flags = KILN_EMIT(at, "Reshape", KILN_BOOL, p->tokens.kept, KILN_INTS(at, -1));
    p->rows = KILN_EMIT(at, "Compress", KILN_INT64,
                        KILN_EMIT(at, "Expand", KILN_INT64, numbers, grid), flags);

    kiln_value *counts = KILN_EMIT(at, "CumSum", KILN_INT64, kiln_emit_cast(at, flags, KILN_INT64),
                                   kiln_emit_integer(at, 0));
    p->places = kiln_emit_reshape(at, KILN_EMIT(at, "Sub", KILN_INT64, counts, one), grid);
    if (p->stack->reading.rows)
        p->places = kiln_emit_end(at, p->places, 1, p->stack->reading.rows);
}

static kiln_value *packed_form(packing *p, kiln_value *value)
{
    if (value != p->stack->entry &&
        (!value->producer || value->producer != p->stack->entry->producer))
        return value;
    if (!kiln_map_get(&p->packed, value->name)) {
        kiln_value *flat = KILN_EMIT(p->before, "Flatten", value->type.dtype, value);
        kiln_node_set_int(flat->producer, "axis", 2);
        kiln_map_put(&p->packed, value->name,
                     KILN_EMIT(p->before, "Gather", value->type.dtype, flat, p->rows));
    }
    return kiln_map_get(&p->packed, value->name);
}

static void pack_attention(const packing *p, kiln_node *node, kiln_queries queries)
{
    kiln_op_spec spec = {KILN_FAMILY_PACKED_ATTENTION,
                         .packed = kiln_packed_from_attention(&node->fused->attention)};
    spec.packed.queries = queries;
    kiln_value *inputs[KILN_PACKED_INPUT_COUNT] = {
        kiln_node_input(node, KILN_ATTENTION_Q), p->tokens.kept,
        kiln_node_input(node, KILN_ATTENTION_KEEP), kiln_node_input(node, KILN_ATTENTION_MASK)};
    kiln_node_become_fused(node, &spec, inputs);
}

/* `tail` lists the nodes that make one row of each sequence. */
static void pack_node(packing *p, kiln_node *node, bool is_in_tail, kiln_map *tail)
{
    bool gathers = is_in_tail && !is_attention(node);
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        kiln_value *rows = kiln_rows_in(p->facts, node, kiln_stack_slots(node), slot);
        if (!rows || (rows->producer && kiln_map_get(tail, rows->producer->name)))
            continue;
        rows = packed_form(p, rows);
        kiln_node_set_input(node, slot,
                            gathers ? KILN_EMIT(node, "Gather", rows->type.dtype, rows, p->places)
                                    : rows);
    }
    if (is_in_tail)
        kiln_map_put(tail, node->name, node);
    if (is_attention(node))
        pack_attention(p, node, is_in_tail ? p->stack->reading.rows : KILN_QUERIES_ALL);
    KILN_EACH (output, node->outputs)
        if (*output)
            (*output)->type.rank = -1;
}

static void pack_nodes(packing *p)
{
    const kiln_stack *stack = p->stack;
    size_t last_attention = 0;
    while (!is_attention(stack->nodes.items[last_attention]))
        last_attention++;
    kiln_map tail = {0};
    for (size_t i = stack->nodes.count; i--;) {
        kiln_node *node = stack->nodes.items[i];
        if (kiln_node_is(node, "Reshape"))
            kiln_value_replace_uses(kiln_node_output(node, 0), kiln_node_input(node, 0));
        else
            pack_node(p, node, stack->reading.rows && i <= last_attention, &tail);
    }
    kiln_map_free(&tail);
}

static void restore_padding(const packing *p)
{
    kiln_value *padded = p->stack->reading.value;
    kiln_node *producer = padded->producer, *mark = kiln_node_mark_after(producer);
    kiln_value *packed = kiln_node_renew_output(producer, "packed", padded->type.dtype);
    kiln_node_become(mark, "Gather", 2, (kiln_value *[]){packed, p->places});
    kiln_node_set_output(mark, 0, padded);
}

void kiln_pack_tokens(const kiln_row_facts *facts, const kiln_stack *stack, const kiln_model *fused)
{
    packing p = {facts, stack, .before = stack->nodes.items[stack->nodes.count - 1]};
    prepare_masks(&p);
    p.entry_grid = kiln_emit_dims(p.before, stack->entry, 0, 2);
    p.tokens = kiln_emit_kept_tokens(p.before, stack, fused);
    KILN_EACH (node, stack->nodes) {
        if (kiln_node_is(*node, "Reshape"))
            promise(&p, kiln_node_input(*node, 1));
        KILN_EACH (output, (*node)->outputs)
            if (*output)
                answer_shapes(&p, *output);
    }
    emit_indices(&p);
    pack_nodes(&p);
    if (!stack->reading.rows)
        restore_padding(&p);
    free(p.promises.items);
    kiln_map_free(&p.packed);
}
