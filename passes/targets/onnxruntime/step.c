/* In a step of decoding, a small node costs as much as thousands of weights, since the weights have
 * driven its code from the caches. These rewrites leave fewer. */
#include <string.h>

#include "passes/targets/onnxruntime/spell.h"

#define SKIP_NORM "SkipSimplifiedLayerNormalization"

enum { X, WEIGHT, SCALES, ZERO_POINTS, GROUPS, BIAS, MOST_SIBLINGS = 3 };

/* As blocks.c writes one. The source may have had others. */
static bool is_blocked_layer(const kiln_node *node)
{
    return strcmp(node->op_type, "MatMulNBits") == 0 && *node->domain &&
           kiln_node_int(node, "block_size", 0) == KILN_BLOCK_SIZE &&
           kiln_produced_by(kiln_node_input(node, SCALES), "Reshape") &&
           !kiln_node_input(node, ZERO_POINTS) && !kiln_node_input(node, GROUPS);
}

static bool can_merge(const kiln_node *a, const kiln_node *b)
{
    return is_blocked_layer(b) && a->graph == b->graph &&
           kiln_node_input(a, X) == kiln_node_input(b, X) &&
           kiln_node_int(a, "bits", 0) == kiln_node_int(b, "bits", 0) &&
           !kiln_node_input(a, BIAS) == !kiln_node_input(b, BIAS);
}

/* Moves what computes a constant operand to before `first`. */
static void hoist(kiln_value *value, kiln_node *first)
{
    kiln_node *node = value->producer;
    if (!node)
        return;
    KILN_EACH (input, node->inputs)
        hoist(*input, first);
    kiln_node_move(node, first);
}

/* The runtime joins the operands as it loads the model. */
static void merge(kiln_node *const *layers, size_t count)
{
    kiln_node *first = layers[0];
    kiln_value *parts[MOST_SIBLINGS];
    for (size_t slot = WEIGHT; slot <= BIAS; slot++) {
        if (!kiln_node_input(first, slot))
            continue;
        for (size_t i = 0; i < count; i++)
            hoist(parts[i] = kiln_node_input(layers[i], slot), first);
        kiln_value *joined =
            kiln_node_emit(first->graph, first, "Concat", parts[0]->type.dtype, count, parts);
        kiln_node_set_int(joined->producer, "axis", 0);
        kiln_node_set_input(first, slot, joined);
    }
    int64_t widths[MOST_SIBLINGS], total = 0;
    for (size_t i = 0; i < count; i++) {
        total += widths[i] = kiln_node_int(layers[i], "N", 0);
        parts[i] = kiln_node_output(layers[i], 0);
    }
    kiln_value *inputs[] = {kiln_value_create(first->graph, "products"),
                            kiln_constant_ints(first->graph, "widths", count, widths)};
    inputs[0]->type.dtype = KILN_FLOAT32;
    kiln_node_set_output(first, 0, inputs[0]);
    kiln_node_set_int(first, "N", total);
    kiln_node *split = kiln_node_create(first->graph, first->next, "Split", "split", 2, inputs);
    kiln_node_set_int(split, "axis", -1);
    for (size_t i = 0; i < count; i++) {
        kiln_node_set_output(split, i, parts[i]);
        if (i)
            kiln_node_remove(layers[i]);
    }
}

/* Layers of one input, as those of the queries, keys and values. Two would gain nothing. */
static void merge_siblings(kiln_node *first)
{
    kiln_node *layers[MOST_SIBLINGS] = {first};
    size_t count = 1, readers = kiln_node_input(first, X)->uses.count;
    for (kiln_node *node = first->next; node && readers >= MOST_SIBLINGS && count < MOST_SIBLINGS;
         node = node->next)
        if (can_merge(first, node))
            layers[count++] = node;
    if (count == MOST_SIBLINGS)
        merge(layers, count);
}

/* Does a norm read it too, as in a transformer's residual stream? It then has the sum's shape. */
static bool is_stream(const kiln_value *value)
{
    KILN_EACH (use, value->uses)
        if (kiln_node_is_fused(use->node, KILN_FAMILY_NORM))
            return true;
    return value->producer && strcmp(value->producer->op_type, SKIP_NORM) == 0;
}

static void fuse_skip(kiln_node *norm)
{
    enum { SUM = 3 };
    kiln_norm_spec s = norm->fused->norm;
    kiln_value *total = kiln_node_input(norm, KILN_NORM_X);
    kiln_value *gain = kiln_node_input(norm, KILN_NORM_GAIN);
    kiln_node *sum = kiln_produced_by(total, "Sum");
    if (!s.rms || s.has_bias || s.has_residual || s.dtype != KILN_FLOAT32 || s.quantised_dtype ||
        !sum || sum->graph != norm->graph || sum->inputs.count != 2 || total->type.rank != 3 ||
        gain->producer || !is_stream(kiln_node_input(sum, 1)))
        return;
    kiln_value *inputs[] = {kiln_node_input(sum, 0), kiln_node_input(sum, 1), gain};
    kiln_node_become(norm, SKIP_NORM, KILN_COUNT(inputs), inputs);
    norm->domain = KILN_CONTRIB_DOMAIN;
    kiln_node_set_float(norm, "epsilon", s.epsilon);
    kiln_node_move(norm, sum);
    kiln_node_set_output(norm, SUM, total);
    kiln_node_remove(sum);
}

void kiln_ort_shorten_steps(kiln_model *model)
{
    for (kiln_node *node = model->graph->first, *next; node; node = next) {
        if (is_blocked_layer(node))
            merge_siblings(node);
        next = node->next;
        if (kiln_node_is_fused(node, KILN_FAMILY_NORM))
            fuse_skip(node);
    }
}
