#include "passes/weights/merge.h"

#include <inttypes.h>
#include <string.h>

#include "common/fingerprint.h"
#include "passes/match.h"

/* Weights nearly always differ this early, so most are never read in full. */
enum { LEAST_WEIGHT_BYTES = 1024, HASHED_BYTES = 4096 };

typedef KILN_VECTOR(kiln_value *) value_list;

static void list_weights_of(const kiln_graph *graph, value_list *list)
{
    KILN_EACH (value, graph->initializers)
        if ((*value)->constant && !(*value)->is_graph_output && !(*value)->is_graph_input &&
            kiln_tensor_size_bytes((*value)->constant) >= LEAST_WEIGHT_BYTES)
            KILN_PUSH(*list, *value);
}

static value_list list_weights(const kiln_model *model)
{
    value_list list = {0};
    list_weights_of(model->graph, &list);
    KILN_EACH_NODE (node, model)
        KILN_EACH (attribute, node->attributes)
            if (attribute->graph)
                list_weights_of(attribute->graph, &list);
    return list;
}

static void move_to_main_graph(kiln_value *weight)
{
    kiln_graph *from = weight->graph, *to = from->model->graph;
    if (from == to)
        return;
    size_t kept = 0;
    KILN_EACH (value, from->initializers)
        if (*value != weight)
            from->initializers.items[kept++] = *value;
    from->initializers.count = kept;
    weight->graph = to;
    KILN_ARENA_PUSH(to->model->arena, to->initializers, weight);
}

static bool are_equal(const kiln_tensor *a, const kiln_tensor *b)
{
    return a->dtype == b->dtype && kiln_tensor_same_shape(a, b) &&
           (a->data == b->data || memcmp(a->data, b->data, kiln_tensor_size_bytes(a)) == 0);
}

void kiln_merge_weights(kiln_model *model)
{
    value_list weights = list_weights(model);
    kiln_map firsts = {0};
    KILN_EACH (weight, weights) {
        const kiln_tensor *tensor = (*weight)->constant;
        size_t size_bytes = kiln_tensor_size_bytes(tensor);
        const char *key =
            kiln_arena_format(model->arena, "%zu %" PRIx64, size_bytes,
                              kiln_fingerprint(tensor->data, KILN_MIN(size_bytes, HASHED_BYTES)));
        kiln_value *first = kiln_map_get(&firsts, key);
        if (!first || !are_equal(first->constant, tensor)) {
            kiln_map_put(&firsts, key, *weight);
            continue;
        }
        if (first->graph != (*weight)->graph)
            move_to_main_graph(first);
        kiln_value_replace_uses(*weight, first);
    }
    kiln_map_free(&firsts);
    free(weights.items);
    kiln_model_prune(model);
}

static bool is_looked_up(const kiln_value *weight)
{
    KILN_EACH (use, weight->uses)
        if (use->slot == 0 && kiln_node_is(use->node, "Gather"))
            return true;
    return false;
}

static bool is_transpose(const kiln_tensor *a, const kiln_tensor *b)
{
    enum { TILE = 32 };
    if (a->dtype != KILN_FLOAT32 || b->dtype != KILN_FLOAT32 || a->rank != 2 || b->rank != 2 ||
        a->dims[0] != b->dims[1] || a->dims[1] != b->dims[0])
        return false;
    size_t rows = (size_t)a->dims[0], columns = (size_t)a->dims[1];
    const uint32_t *a_bits = a->data, *b_bits = b->data;
    for (size_t top = 0; top < rows; top += TILE)
        for (size_t j = 0; j < columns; j++)
            for (size_t i = top; i < KILN_MIN(top + TILE, rows); i++)
                if (a_bits[i * columns + j] != b_bits[j * rows + i])
                    return false;
    return true;
}

static void tie(kiln_value *table, kiln_value *copy)
{
    move_to_main_graph(table);
    kiln_graph *graph = table->graph;
    kiln_value *turned = kiln_node_emit(graph, graph->first, "Transpose", KILN_FLOAT32, 1, &table);
    kiln_node_set_ints(turned->producer, "perm", 2, (int64_t[]){1, 0});
    turned->type = copy->type;
    kiln_value_replace_uses(copy, turned);
}

void kiln_tie_transposed_weights(kiln_model *model)
{
    value_list weights = list_weights(model);
    KILN_EACH (table, weights)
        for (size_t i = 0, count = is_looked_up(*table) ? weights.count : 0; i < count; i++)
            if (is_transpose((*table)->constant, weights.items[i]->constant) &&
                !is_looked_up(weights.items[i]))
                tie(*table, weights.items[i]);
    free(weights.items);
    kiln_model_prune(model);
}
