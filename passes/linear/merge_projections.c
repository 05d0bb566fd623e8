/* Attention(Linear(x), Linear(x), Linear(x)) -> Attention on the columns of one Linear(x). */
#include <string.h>

#include "passes/linear/linear.h"

enum { OPERAND_COUNT = 3 };

typedef struct {
    size_t count;
    size_t slots[OPERAND_COUNT];
    kiln_node *nodes[OPERAND_COUNT];
    kiln_node *regrouping;             /* The first one's, or NULL. */
    int64_t starts[OPERAND_COUNT + 1]; /* The first column of each, then the total. */
} projections;

static kiln_value *weight_of(const kiln_node *linear)
{
    return kiln_node_input(linear, KILN_LINEAR_WEIGHT);
}

/* Where the shapes cannot prove that splitting heads keeps the batch and length, that Reshape stays
 * and another joins the heads again. If `value` comes from such a pair: the first. */
static kiln_node *regrouping_of(const kiln_value *value)
{
    const kiln_node *join = kiln_produced_by(value, "Reshape");
    kiln_node *split = join ? kiln_produced_by(kiln_node_input(join, 0), "Reshape") : NULL;
    if (!split || !kiln_value_only_user(value) || !kiln_value_only_user(kiln_node_input(join, 0)))
        return NULL;
    const kiln_value *rows = kiln_node_input(split, 0);
    const kiln_tensor *target = kiln_node_input(join, 1)->constant;
    int64_t same_width[] = {0, 0, kiln_value_dim(rows, 2)};
    bool fits = rows->type.rank == 3 && same_width[2] > 0 && split->graph == rows->graph &&
                !kiln_node_int(join, "allowzero", 0) && target &&
                kiln_tensor_size_bytes(target) == sizeof same_width &&
                memcmp(target->data, same_width, sizeof same_width) == 0;
    return fits ? split : NULL;
}

static bool regroup_alike(const kiln_node *a, const kiln_node *b)
{
    return a && b ? kiln_node_input(a, 1) == kiln_node_input(b, 1) &&
                        kiln_node_int(a, "allowzero", 0) == kiln_node_int(b, "allowzero", 0)
                  : a == b;
}

/* Makes `split` regroup rows of `width` columns, without splitting them. */
static kiln_value *regroup(kiln_node *split, int64_t width)
{
    kiln_graph *graph = split->graph;
    kiln_value *cut[] = {kiln_node_input(split, 1),
                         kiln_constant_ints(graph, "first", 1, (int64_t[]){0}),
                         kiln_constant_ints(graph, "end", 1, (int64_t[]){2})};
    kiln_value *parts[] = {kiln_node_emit(graph, split, "Slice", KILN_INT64, 3, cut),
                           kiln_constant_ints(graph, "width", 1, &width)};
    kiln_value *target = kiln_node_emit(graph, split, "Concat", KILN_INT64, 2, parts);
    kiln_node_set_int(target->producer, "axis", 0);
    kiln_node_set_input(split, 1, target);
    kiln_value_set_type(kiln_node_output(split, 0), KILN_FLOAT32, 3, NULL);
    return kiln_node_output(split, 0);
}

/* The plain Linear that computes an operand of the Attention and nothing else, or NULL. */
static kiln_node *projection(const kiln_node *attention, size_t slot)
{
    const kiln_attention_spec *spec = &attention->fused->attention;
    const kiln_layout layouts[] = {spec->q_layout, spec->k_layout, spec->v_layout};
    const kiln_node *split = regrouping_of(kiln_node_input(attention, slot));
    const kiln_value *value = split ? kiln_node_input(split, 0) : kiln_node_input(attention, slot);
    kiln_node *node = value->producer;
    bool plain = kiln_node_is_fused(node, KILN_FAMILY_LINEAR) && node->graph == attention->graph &&
                 !node->fused->linear.activation && !node->fused->linear.has_residual;
    return plain && layouts[slot] == KILN_LAYOUT_ROWS && kiln_value_only_user(value) ? node : NULL;
}

static projections gather_like(const kiln_node *attention, const kiln_node *model)
{
    projections p = {0};
    for (size_t slot = 0; model && slot < OPERAND_COUNT; slot++) {
        kiln_node *node = projection(attention, slot);
        kiln_node *split = regrouping_of(kiln_node_input(attention, slot));
        if (!node ||
            !regroup_alike(split, regrouping_of(kiln_node_input(attention, KILN_ATTENTION_K))) ||
            kiln_node_input(node, KILN_LINEAR_X) != kiln_node_input(model, KILN_LINEAR_X) ||
            kiln_value_dim(weight_of(node), 0) != kiln_value_dim(weight_of(model), 0) ||
            !weight_of(node)->trained_scales != !weight_of(model)->trained_scales)
            continue;
        p.regrouping = p.count ? p.regrouping : split;
        p.slots[p.count] = slot;
        p.nodes[p.count] = node;
        p.starts[p.count + 1] = p.starts[p.count] + kiln_value_dim(weight_of(node), 1);
        p.count++;
    }
    return p;
}

/* Copies `rows` rows of one projection's floats into their columns of `out`. */
static void place(const projections *p, size_t i, const float *from, size_t rows, float *out)
{
    size_t width = (size_t)(p->starts[i + 1] - p->starts[i]), total = (size_t)p->starts[p->count];
    for (size_t row = 0; row < rows; row++)
        memcpy(out + row * total + p->starts[i], from + row * width, width * sizeof *from);
}

/* Layers that shared their three weights share the joined one, found by its name. */
static const char *joined_name(kiln_model *model, const projections *p)
{
    const char *name = weight_of(p->nodes[0])->name;
    for (size_t i = 1; i < p->count; i++)
        name = kiln_arena_format(model->arena, "%s:kiln+%s", name, weight_of(p->nodes[i])->name);
    return name;
}

static projections projections_of(const kiln_node *node)
{
    return kiln_node_is_fused(node, KILN_FAMILY_ATTENTION)
               ? gather_like(node, projection(node, KILN_ATTENTION_K))
               : (projections){0};
}

/* Would a reader be left with one of the parts, so that the file held it twice? */
static bool copies_a_weight(kiln_model *model, const projections *p)
{
    const char *name = joined_name(model, p);
    size_t readers = 0;
    for (size_t i = 0; i < p->count; i++)
        readers = KILN_MAX(readers, weight_of(p->nodes[i])->uses.count);
    if (readers == 1 || kiln_model_live_constant(model, name))
        return false;
    KILN_EACH_NODE (node, model) {
        projections other = projections_of(node);
        readers -= other.count == p->count && strcmp(joined_name(model, &other), name) == 0;
    }
    return readers != 0;
}

static kiln_value *join_weights(kiln_model *model, const projections *p)
{
    const char *name = joined_name(model, p);
    kiln_value *weight = kiln_model_live_constant(model, name);
    if (weight)
        return weight;

    int64_t dims[] = {kiln_value_dim(weight_of(p->nodes[0]), 0), p->starts[p->count]};
    weight = kiln_constant_create(model->graph, name, KILN_FLOAT32, 2, dims, NULL);
    float *scales = weight_of(p->nodes[0])->trained_scales
                        ? kiln_arena_alloc(model->arena, (size_t)dims[1], sizeof *scales)
                        : NULL;
    for (size_t i = 0; i < p->count; i++) {
        const kiln_value *part = weight_of(p->nodes[i]);
        place(p, i, part->constant->data, (size_t)dims[0], weight->constant->data);
        if (scales)
            place(p, i, part->trained_scales, 1, scales);
    }
    weight->trained_scales = scales;
    kiln_model_release_pages(model);
    return weight;
}

static kiln_value *join_biases(kiln_graph *graph, const projections *p)
{
    kiln_value *joined = NULL;
    for (size_t i = 0; i < p->count; i++) {
        const kiln_value *bias = kiln_node_input(p->nodes[i], KILN_LINEAR_BIAS);
        if (!bias)
            continue;
        if (!joined)
            joined = kiln_constant_create(graph, bias->name, KILN_FLOAT32, 1, &p->starts[p->count],
                                          NULL);
        place(p, i, bias->constant->data, 1, joined->constant->data);
    }
    return joined;
}

static bool merge(kiln_match *m, kiln_node *attention)
{
    projections p = projections_of(attention);
    if (p.count < 2 || copies_a_weight(m->model, &p))
        return false;

    kiln_node *node = p.nodes[0];
    kiln_value *bias = join_biases(node->graph, &p), *packed = kiln_node_output(node, 0);
    kiln_node_set_input(node, KILN_LINEAR_WEIGHT, join_weights(m->model, &p));
    kiln_node_set_input(node, KILN_LINEAR_BIAS, bias);
    node->fused->linear.has_bias = bias != NULL;
    kiln_dim dims[] = {{kiln_value_dim(packed, 0), NULL},
                       {kiln_value_dim(packed, 1), NULL},
                       {p.starts[p.count], NULL}};
    kiln_value_set_type(packed, KILN_FLOAT32, 3, dims);
    if (p.regrouping)
        packed = regroup(p.regrouping, p.starts[p.count]);
    kiln_node_set_input(attention, p.slots[0], packed);

    kiln_attention_spec *spec = &attention->fused->attention;
    int *offsets[] = {&spec->q_offset, &spec->k_offset, &spec->v_offset};
    for (size_t i = 1; i < p.count; i++) {
        kiln_node_set_input(attention, p.slots[i], packed);
        *offsets[p.slots[i]] += (int)p.starts[i];
        kiln_node_rename(node,
                         kiln_arena_format(m->model->arena, "%s+%s", node->name, p.nodes[i]->name));
    }
    return true;
}

const kiln_rule kiln_merge_projections = {"merge-projections", "Attention", merge};
