/* Walks back from the inputs at which a small error becomes a large one. */
#include "passes/conv/conv.h"
#include "passes/sensitive/walks.h"

#define SLOT(index) (1U << (index))

typedef struct {
    struct {
        const char *ops;
        unsigned slots;
    } readers[4];
    bool (*passes)(const kiln_node *); /* Beside plain arithmetic; may be NULL. */
    kiln_sensitivity why;
    const char *last_ops; /* That are marked, though their inputs are not; may be NULL. */
} use;

/* Layers count, until a size, an index or a comparison cuts the tie to their values. */
static bool decides_length(const kiln_node *node)
{
    const kiln_value *y = kiln_node_output(node, 0);
    return !(y && y->type.dtype == KILN_BOOL) &&
           !kiln_node_is_among(node,
                               "ArgMax ArgMin NonMaxSuppression NonZero Shape Size TopK Unique");
}

/* A spectrum or a filter bank has no activation to bound it, and its smallest values count as much
 * as its largest. */
static bool is_linear_filter(const kiln_node *node)
{
    return kiln_layer_matrix(node, &(kiln_matrix){0}) &&
           !(node->fused && node->fused->linear.activation);
}

static const use uses[] = {
    {.readers = {{"Range", SLOT(0) | SLOT(1) | SLOT(2)},
                 {"Expand OneHot Pad Reshape Slice Split Tile TopK", SLOT(1)},
                 {"Resize Slice", SLOT(2) | SLOT(3)},
                 {"ConstantOfShape Loop", SLOT(0)}},
     decides_length,
     {KILN_NEEDS_FP32, "a tensor's length depends on it"}},
    {.readers = {{"Log", SLOT(0)}},
     is_linear_filter,
     {KILN_NEEDS_FP32, "a logarithm reads its result"},
     "Sigmoid Softmax"},
    {.readers = {{"Cos Sin Tan", SLOT(0)}}, NULL, {KILN_NEEDS_FP32, "it computes angles"}},
    {.readers = {{"DeformConv", SLOT(2)},
                 {"GridSample RoiAlign", SLOT(1)},
                 {"Ceil Floor NonMaxSuppression Round", SLOT(0)}},
     NULL,
     {KILN_NEEDS_FP32, "it computes coordinates"}},
};

typedef KILN_VECTOR(const kiln_node *) node_list;

static double weight_count(const kiln_node *node)
{
    double count = 0;
    KILN_EACH (input, node->inputs)
        count += kiln_is_float_constant(*input) ? (double)kiln_tensor_count((*input)->constant) : 0;
    return count;
}

static bool is_last(const use *u, const kiln_node *node)
{
    return u->last_ops && kiln_node_is_among(node, u->last_ops);
}

static void reach(const kiln_value *value, const use *u, bool is_deep, kiln_map *seen,
                  node_list *found)
{
    const kiln_node *node = value ? value->producer : NULL;
    if (!node || kiln_map_get(seen, node->name) ||
        !(kiln_is_plain_arithmetic(node) || is_last(u, node) ||
          (is_deep && u->passes && u->passes(node))))
        return;
    kiln_map_put(seen, node->name, (void *)node);
    KILN_PUSH(*found, node);
}

/* Returns the number of weights in what it found. */
static double walk(const kiln_model *model, const use *u, bool is_deep, node_list *found)
{
    kiln_map seen = {0};
    double weights = 0;
    found->count = 0;
    KILN_EACH_NODE (node, model)
        for (size_t i = 0; i < KILN_COUNT(u->readers) && u->readers[i].ops; i++)
            for (size_t slot = 0; u->readers[i].slots >> slot; slot++)
                if (u->readers[i].slots & SLOT(slot) && kiln_node_is_among(node, u->readers[i].ops))
                    reach(kiln_node_input(node, slot), u, is_deep, &seen, found);
    for (size_t i = 0; i < found->count; i++) {
        const kiln_node *node = found->items[i];
        weights += weight_count(node);
        KILN_EACH (input, node->inputs)
            if (*input && (*input)->type.dtype != KILN_BOOL && !is_last(u, node))
                reach(*input, u, is_deep, &seen, found);
    }
    kiln_map_free(&seen);
    return weights;
}

void kiln_sensitive_by_use(const kiln_model *model, kiln_map *nodes)
{
    node_list found = {0};
    double total = 0;
    KILN_EACH_NODE (node, model)
        total += weight_count(node);
    for (const use *u = uses; u < uses + KILN_COUNT(uses); u++) {
        /* If most of the model leads there, that is its own work, for the verifier to judge. */
        if (walk(model, u, true, &found) > total / 2)
            walk(model, u, false, &found);
        KILN_EACH (node, found)
            kiln_sensitive_mark(nodes, *node, &u->why);
    }
    free((void *)found.items);
}
