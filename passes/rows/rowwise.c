#include "passes/rows/rowwise.h"

static bool is_linear(const kiln_node *node)
{
    return kiln_node_is_fused(node, KILN_FAMILY_LINEAR) ||
           kiln_node_is_fused(node, KILN_FAMILY_QUANT_LINEAR) ||
           kiln_node_is_fused(node, KILN_FAMILY_BLOCK_LINEAR);
}

unsigned kiln_row_slots(const kiln_node *node)
{
    if (is_linear(node)) {
        kiln_scaling scaling = node->fused->linear.scaling;
        unsigned scales = scaling == KILN_SCALING_GIVEN ? KILN_BIT(KILN_LINEAR_X_SCALE) : 0;
        return scaling == KILN_SCALING_TENSOR
                   ? 0
                   : KILN_BIT(KILN_LINEAR_X) | KILN_BIT(KILN_LINEAR_RESIDUAL) | scales;
    }
    if (kiln_node_is_fused(node, KILN_FAMILY_NORM))
        return KILN_BIT(KILN_NORM_X) | KILN_BIT(KILN_NORM_RESIDUAL);
    if (kiln_node_is_among(node, "Add Div Mul Pow Sub"))
        return KILN_BIT(0) | KILN_BIT(1);
    bool is_unary =
        kiln_node_is_among(node, "Abs Cast Clip Elu Erf Exp Gelu HardSigmoid HardSwish "
                                 "LeakyRelu Mish Neg Relu Selu Sigmoid Softplus Sqrt Tanh");
    return is_unary || (kiln_node_is(node, "Split") && kiln_node_int(node, "axis", 0) == -1);
}

typedef struct {
    int rank;
    int64_t width;
} fact;

static fact fact_of(const kiln_row_facts *facts, const kiln_value *value)
{
    const fact *found = kiln_map_get(&facts->by_name, value->name);
    const kiln_shape *shape = found ? NULL : kiln_shape_of(facts->shapes, value);
    return found ? *found : (fact){shape->rank, shape->rank ? kiln_shape_size(shape, -1) : 1};
}

int kiln_rank_of(const kiln_row_facts *facts, const kiln_value *value)
{
    return fact_of(facts, value).rank;
}

int64_t kiln_width_of(const kiln_row_facts *facts, const kiln_value *value)
{
    return fact_of(facts, value).width;
}

static fact broadcast(fact a, fact b)
{
    int rank = a.rank < 0 || b.rank < 0 ? -1 : KILN_MAX(a.rank, b.rank);
    bool is_known = a.width > 1 || b.width > 1 || (a.width == 1 && b.width == 1);
    return (fact){rank, is_known ? KILN_MAX(a.width, b.width) : -1};
}

/* False for an op whose inferred shapes are all there is. */
static bool follow(const kiln_row_facts *facts, const kiln_node *node, fact *y)
{
    if (kiln_node_is_fused(node, KILN_FAMILY_ATTENTION)) {
        const kiln_attention_spec *s = &node->fused->attention;
        *y = (fact){3, (int64_t)s->heads * s->value_size};
        return s->y_layout == KILN_LAYOUT_ROWS;
    }
    unsigned slots = kiln_row_slots(node);
    if (!slots)
        return false;
    *y = fact_of(facts, kiln_node_input(node, 0));
    if (is_linear(node))
        y->width = kiln_value_dim(kiln_node_input(node, KILN_LINEAR_WEIGHT), 1);
    else if (node->fused)
        y->width = kiln_value_dim(kiln_node_input(node, KILN_NORM_GAIN), 0);
    else if (kiln_node_is(node, "Split"))
        y->width = -1;
    for (size_t slot = 1; slot < node->inputs.count; slot++)
        if (slots & KILN_BIT(slot) && kiln_node_input(node, slot))
            *y = broadcast(*y, fact_of(facts, kiln_node_input(node, slot)));
    return true;
}

kiln_row_facts kiln_row_facts_find(const kiln_model *model)
{
    kiln_row_facts facts = {.shapes = kiln_shapes_create(model), .arena = kiln_arena_create()};
    for (const kiln_node *node = model->graph->first; node; node = node->next) {
        fact y;
        if (!follow(&facts, node, &y))
            continue;
        for (size_t slot = 0; slot < node->outputs.count; slot++) {
            y.width = node->fused && slot == KILN_NORM_Q_SCALE ? 1 : y.width;
            if (kiln_node_output(node, slot))
                kiln_map_put(&facts.by_name, kiln_node_output(node, slot)->name,
                             kiln_arena_copy(facts.arena, &y, 1, sizeof y));
        }
    }
    return facts;
}

void kiln_row_facts_free(kiln_row_facts *facts)
{
    kiln_shapes_destroy(facts->shapes);
    kiln_map_free(&facts->by_name);
    kiln_arena_destroy(facts->arena);
}

kiln_value *kiln_rows_in(const kiln_row_facts *facts, const kiln_node *node, unsigned slots,
                         size_t slot)
{
    kiln_value *value =
        slot < KILN_OP_MAX_INPUTS && slots & KILN_BIT(slot) ? kiln_node_input(node, slot) : NULL;
    int rank = value ? kiln_rank_of(facts, value) : 0;
    return rank < 0 || rank > 1 ? value : NULL;
}

static bool is_row_axis(double axis, int rank)
{
    return axis == -2 || axis == rank - 2;
}

/* KILN_QUERIES_ALL unless the node takes one end of its input's rows. */
static kiln_queries end_taken_by(const kiln_node *node, int rank)
{
    double start, end, axis = 0, step = 1;
    if (!kiln_is_scalar(kiln_node_input(node, 1), &start) || (start != 0 && start != -1))
        return KILN_QUERIES_ALL;
    kiln_queries taken = start == 0 ? KILN_QUERIES_FIRST : KILN_QUERIES_LAST;
    if (kiln_node_is(node, "Gather"))
        return is_row_axis((double)kiln_node_int(node, "axis", 0), rank) ? taken : KILN_QUERIES_ALL;
    const kiln_value *axes = kiln_node_input(node, 3), *steps = kiln_node_input(node, 4);
    bool takes_one =
        kiln_node_is(node, "Slice") && kiln_is_scalar(kiln_node_input(node, 2), &end) &&
        (start == 0 ? end == 1 : end >= INT32_MAX) && (!axes || kiln_is_scalar(axes, &axis)) &&
        is_row_axis(axis, rank) && (!steps || kiln_is_scalar(steps, &step)) && step == 1;
    return takes_one ? taken : KILN_QUERIES_ALL;
}

/* The smallest tensor whose zeros become those of `factor`, if it is likely to be a mask. */
static kiln_value *mask_behind(const kiln_row_facts *facts, kiln_value *factor)
{
    while (kiln_node_is_among(factor->producer, "Cast Expand") &&
           kiln_rank_of(facts, kiln_node_input(factor->producer, 0)) == 3)
        factor = kiln_node_input(factor->producer, 0);
    bool fits = !factor->constant && kiln_rank_of(facts, factor) == 3 &&
                kiln_width_of(facts, factor) == 1 && factor->type.dtype != KILN_STRING;
    return fits ? factor : NULL;
}

bool kiln_reading_of(const kiln_row_facts *facts, kiln_value *value, kiln_reading *reading)
{
    int rank = kiln_rank_of(facts, value);
    *reading = (kiln_reading){.value = value};
    if (value->is_graph_output || rank < 2)
        return false;
    KILN_EACH (use, value->uses) {
        if (use->node->graph != value->graph)
            return false;
        if (kiln_node_is(use->node, "Shape"))
            continue;
        kiln_queries end = use->slot == 0 ? end_taken_by(use->node, rank) : KILN_QUERIES_ALL;
        if (reading->weights || (reading->rows && end != reading->rows))
            return false;
        reading->rows = end;
        if (!end && kiln_node_is(use->node, "Mul"))
            reading->weights = mask_behind(facts, kiln_node_input(use->node, !use->slot));
        if (!end && !reading->weights)
            return false;
    }
    return reading->rows || reading->weights;
}

kiln_value *kiln_emit_end(kiln_node *before, kiln_value *value, int64_t axis, kiln_queries end)
{
    kiln_graph *graph = before->graph;
    int64_t from = end == KILN_QUERIES_FIRST ? 0 : -1,
            to = end == KILN_QUERIES_FIRST ? 1 : INT64_MAX;
    return KILN_EMIT(
        before, "Slice", value->type.dtype, value, kiln_constant_ints(graph, "from", 1, &from),
        kiln_constant_ints(graph, "to", 1, &to), kiln_constant_ints(graph, "axis", 1, &axis));
}
