/* Constant folding. Many nodes at a time are copied into a model without inputs, which is run. */
#include "passes/onnx.h"
#include "passes/repair/steps.h"

enum {
    FREE_GROWTH_ELEMENTS = 1 << 16, /* A larger result must be no larger than its inputs. */
    WEIGHT_ELEMENTS = 1 << 12,      /* From here on, a constant is not worth holding twice. */
    BATCH_ELEMENTS = 1 << 26,       /* What one evaluation may hold in memory. */
};

typedef KILN_VECTOR(kiln_node *) node_list;

typedef struct {
    kiln_model *model;
    kiln_evaluator *evaluate;
    size_t folded_count;
} folder;

/* Negative if unknown. */
static double element_count(const kiln_value *value)
{
    double count = value->type.rank < 0 ? -1 : 1;
    for (int i = 0; count >= 0 && i < value->type.rank; i++)
        count = value->type.dims[i].size < 0 ? -1 : count * (double)value->type.dims[i].size;
    return count;
}

static double total_elements(kiln_value *const values[], size_t count)
{
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += values[i] ? KILN_MAX(element_count(values[i]), 0) : 0;
    return total;
}

static double size_limit(const kiln_node *node)
{
    return KILN_MAX(total_elements(node->inputs.items, node->inputs.count), FREE_GROWTH_ELEMENTS);
}

static bool holds(const kiln_map *nodes, const kiln_node *node)
{
    return node && kiln_map_get(nodes, node->name);
}

/* Can `node` be folded once `nodes` are? */
static bool is_foldable(const kiln_map *nodes, const kiln_node *node)
{
    if (!kiln_node_is_plain(node) || !node->inputs.count)
        return false;
    KILN_EACH (input, node->inputs)
        if (*input && !(*input)->constant && !holds(nodes, (*input)->producer))
            return false;
    /* These can give any size. Inference finds it once their inputs are folded. */
    bool may_grow = kiln_node_is_among(
        node, "AffineGrid BlackmanWindow CenterCropPad Col2Im ConstantOfShape ConvTranspose DFT "
              "Expand HammingWindow HannWindow MaxUnpool OneHot Pad Range Resize Tile");
    KILN_EACH (output, node->outputs) {
        if (!*output)
            continue;
        double count = element_count(*output);
        if ((*output)->is_graph_output || !kiln_dtype_size((*output)->type.dtype) ||
            count > size_limit(node) || (count < 0 && may_grow))
            return false;
    }
    return true;
}

/* Would folding store again a weight that has to stay, such as a tied embedding? */
static bool copies_a_weight(const kiln_map *foldable, const kiln_node *node)
{
    double made = total_elements(node->outputs.items, node->outputs.count);
    KILN_EACH (input, node->inputs) {
        double count = *input ? element_count(*input) : 0;
        if (count < WEIGHT_ELEMENTS || made < count)
            continue;
        KILN_EACH (use, (*input)->uses)
            if (!holds(foldable, use->node))
                return true;
    }
    return false;
}

static void choose(const kiln_model *model, node_list *list)
{
    kiln_map foldable = {0}, chosen = {0};
    KILN_EACH_NODE (node, model)
        if (is_foldable(&foldable, node))
            kiln_map_put(&foldable, node->name, node);
    KILN_EACH_NODE (node, model) {
        if (is_foldable(&chosen, node) && !copies_a_weight(&foldable, node)) {
            kiln_map_put(&chosen, node->name, node);
            KILN_PUSH(*list, node);
        }
    }
    kiln_map_free(&foldable);
    kiln_map_free(&chosen);
}

/* One evaluation. */
typedef struct {
    folder *folder;
    kiln_graph *graph;
    kiln_map nodes;                    /* The original nodes that it runs, by name. */
    kiln_map copies;                   /* From the name of an original value to its copy. */
    KILN_VECTOR(kiln_value *) results; /* The originals of the graph's outputs. */
} batch;

static kiln_value *copy_input(batch *b, const kiln_value *value)
{
    kiln_value *copy = kiln_map_get(&b->copies, value->name);
    const kiln_tensor *t = value->constant;
    if (!copy) {
        copy = kiln_constant_create(b->graph, value->name, t->dtype, t->rank, t->dims, t->data);
        kiln_map_put(&b->copies, value->name, copy);
    }
    return copy;
}

static void copy_node(batch *b, kiln_node *node)
{
    /* An earlier evaluation may have failed. */
    KILN_EACH (input, node->inputs)
        if (*input && !(*input)->constant && !holds(&b->nodes, (*input)->producer))
            return;
    kiln_map_put(&b->nodes, node->name, node);
    kiln_node *copy = kiln_node_create(b->graph, NULL, node->op_type, node->name, 0, NULL);
    KILN_EACH (attribute, node->attributes)
        kiln_node_copy_attribute(copy, attribute);
    for (size_t i = 0; i < node->inputs.count; i++)
        kiln_node_set_input(copy, i,
                            node->inputs.items[i] ? copy_input(b, node->inputs.items[i]) : NULL);
    for (size_t i = 0; i < node->outputs.count; i++) {
        const kiln_value *output = node->outputs.items[i];
        kiln_node_set_output(copy, i, output ? kiln_value_create(b->graph, output->name) : NULL);
        if (output) {
            copy->outputs.items[i]->type.dtype = output->type.dtype;
            kiln_map_put(&b->copies, output->name, copy->outputs.items[i]);
        }
    }
}

static void expose_if_needed(batch *b, kiln_value *value)
{
    kiln_value *copy = value ? kiln_map_get(&b->copies, value->name) : NULL;
    for (size_t i = 0; copy && !copy->is_graph_output && i < value->uses.count; i++) {
        if (!holds(&b->nodes, value->uses.items[i].node)) {
            copy->is_graph_output = true;
            KILN_ARENA_PUSH(b->graph->model->arena, b->graph->outputs, copy);
            KILN_PUSH(b->results, value);
        }
    }
}

static void take_result(void *context, size_t output, const kiln_tensor *tensor)
{
    batch *b = context;
    kiln_value *value = b->results.items[output];
    if (tensor->dtype != value->type.dtype)
        return;
    kiln_value_make_constant(value, tensor);
    b->folder->folded_count++;
}

/* `refused` says whether the runtime could not run the nodes. */
static kiln_status run_batch(folder *f, kiln_node *const nodes[], size_t count, bool *refused,
                             kiln_error *err)
{
    kiln_model *probe = kiln_model_clone(f->model);
    batch b = {.folder = f, .graph = probe->graph};
    KILN_EACH (output, b.graph->outputs)
        (*output)->is_graph_output = false;
    b.graph->inputs.count = b.graph->outputs.count = 0;
    for (size_t i = 0; i < count; i++)
        copy_node(&b, nodes[i]);
    for (size_t i = 0; i < count; i++)
        KILN_EACH (output, nodes[i]->outputs)
            expose_if_needed(&b, *output);
    kiln_model_prune(probe);

    char *path = NULL;
    kiln_status status = b.results.count ? kiln_model_write_sketch(probe, &path, err) : KILN_OK;
    *refused = path && f->evaluate(path, take_result, &b, err) != KILN_OK;
    free(path);
    free(b.results.items);
    kiln_map_free(&b.nodes);
    kiln_map_free(&b.copies);
    kiln_model_destroy(probe);
    kiln_model_release_pages(f->model);
    return status;
}

/* One node that the runtime cannot run must not keep the others from being folded. */
static kiln_status fold(folder *f, kiln_node *const nodes[], size_t count, kiln_error *err)
{
    bool refused;
    KILN_TRY(run_batch(f, nodes, count, &refused, err));
    if (!refused || count == 1)
        return KILN_OK;
    KILN_TRY(fold(f, nodes, count / 2, err));
    return fold(f, nodes + count / 2, count - count / 2, err);
}

kiln_status kiln_fold_constants(kiln_model *model, kiln_evaluator *evaluate, size_t *count,
                                kiln_error *err)
{
    folder f = {.model = model, .evaluate = evaluate};
    node_list list = {0};
    choose(model, &list);
    kiln_status status = KILN_OK;
    for (size_t first = 0, end = 0; status == KILN_OK && first < list.count; first = end) {
        for (double held = 0; end < list.count && held < BATCH_ELEMENTS; end++)
            held += total_elements(list.items[end]->outputs.items, list.items[end]->outputs.count);
        status = fold(&f, list.items + first, end - first, err);
    }
    free(list.items);
    kiln_model_prune(model);
    *count += f.folded_count;
    return status;
}
