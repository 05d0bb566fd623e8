/* ONNX Runtime lets two inputs' axes of one name differ, yet plans to reuse a tensor's memory for
 * another whose axes have the same names, and fails if that one is larger. Fused ops bring new
 * tensors to such a plan. So where inputs go through layers apart, as a decoder's and its memory
 * do, each after the first gets an Identity whose output declares names of its own. */
#include <string.h>

#include "passes/onnx.h"
#include "passes/repair/steps.h"

static bool share_a_name(const kiln_type *a, const kiln_type *b)
{
    for (int i = 0; i < a->rank; i++)
        for (int j = 0; a->dims[i].symbol && j < b->rank; j++)
            if (b->dims[j].symbol && strcmp(a->dims[i].symbol, b->dims[j].symbol) == 0)
                return true;
    return false;
}

static void set_apart(kiln_value *input)
{
    kiln_graph *graph = input->graph;
    kiln_node *node = kiln_node_create(graph, graph->first, "Identity", "own_axes", 0, NULL);
    kiln_value *copy = kiln_value_create(graph, input->name);
    kiln_value_declare_own_axes(copy, input);
    kiln_value_replace_uses(input, copy);
    kiln_node_set_input(node, 0, input);
    kiln_node_set_output(node, 0, copy);
}

static kiln_value *origin_of(const kiln_map *origins, const kiln_node *node, size_t slot)
{
    const kiln_value *value = kiln_node_input(node, slot);
    return value ? kiln_map_get(origins, value->name) : NULL;
}

static bool leads_to_softmax(const kiln_node *node)
{
    while (kiln_node_is_among(node, "Add Div Mul Where"))
        node = kiln_value_only_user(kiln_node_output(node, 0));
    return kiln_node_is(node, "Softmax");
}

/* Does the node apply a layer to that input, or add it as a mask with axes of its own? */
static bool starts_stream(const kiln_node *node, size_t slot, const kiln_value *origin)
{
    if (kiln_node_is_among(node, "Add Where"))
        return origin->type.rank >= 3 && leads_to_softmax(node);
    return slot == 0 &&
           kiln_node_is_among(node, "Attention Conv ConvTranspose Gemm LayerNormalization MatMul");
}

void kiln_separate_streams(kiln_model *model)
{
    kiln_map origins = {0}; /* From a value to the graph input that its data chiefly comes from. */
    KILN_VECTOR(kiln_value *) streams = {0};
    KILN_EACH (input, model->graph->inputs)
        kiln_map_put(&origins, (*input)->name, *input);
    KILN_EACH_NODE (node, model) {
        kiln_value *origin = NULL;
        for (size_t slot = kiln_node_is(node, "Where"); !origin && slot < node->inputs.count;
             slot++)
            origin = origin_of(&origins, node, slot);
        if (!origin || kiln_node_is_among(node, "Shape Size"))
            continue;
        KILN_EACH (output, node->outputs)
            if (*output)
                kiln_map_put(&origins, (*output)->name, origin);
        for (size_t slot = 0; slot < node->inputs.count; slot++) {
            origin = origin_of(&origins, node, slot);
            bool is_new = origin && starts_stream(node, slot, origin);
            KILN_EACH (stream, streams)
                is_new &= *stream != origin;
            if (is_new)
                KILN_PUSH(streams, origin);
        }
    }
    for (size_t i = 1; i < streams.count; i++) {
        bool clashes = false;
        for (size_t j = 0; j < i; j++)
            clashes |= share_a_name(&streams.items[i]->type, &streams.items[j]->type);
        if (clashes)
            set_apart(streams.items[i]);
    }
    free(streams.items);
    kiln_map_free(&origins);
}
