/* Execution order, by Kahn's algorithm. A node waits for all that its subgraphs read, too. */
#include "passes/graph.h"

typedef KILN_VECTOR(kiln_node *) node_list;

/* Lists, once for each use, the nodes of the same graph that read `node`'s outputs. */
static void list_readers(const kiln_node *node, node_list *readers)
{
    readers->count = 0;
    KILN_EACH (output, node->outputs)
        if (*output)
            KILN_EACH (use, (*output)->uses)
                KILN_PUSH(*readers, kiln_node_within(use->node, node->graph));
}

static bool is_sorted(const kiln_graph *graph, node_list *readers)
{
    size_t position = 0;
    for (kiln_node *node = graph->first; node; node = node->next)
        node->mark = position++;
    for (const kiln_node *node = graph->first; node; node = node->next) {
        list_readers(node, readers);
        KILN_EACH (reader, *readers)
            if ((*reader)->mark <= node->mark)
                return false;
    }
    return true;
}

/* Marks count what a node still waits for. Nodes that wait for ever end up first. */
static void reorder(kiln_graph *graph, node_list *readers)
{
    node_list ready = {0};
    for (kiln_node *node = graph->first; node; node = node->next)
        node->mark = 0;
    for (const kiln_node *node = graph->first; node; node = node->next) {
        list_readers(node, readers);
        KILN_EACH (reader, *readers)
            (*reader)->mark++;
    }
    for (kiln_node *node = graph->first; node; node = node->next)
        if (!node->mark)
            KILN_PUSH(ready, node);
    for (size_t i = 0; i < ready.count; i++) {
        kiln_node_move(ready.items[i], NULL);
        list_readers(ready.items[i], readers);
        KILN_EACH (reader, *readers)
            if (!--(*reader)->mark)
                KILN_PUSH(ready, *reader);
    }
    free(ready.items);
}

kiln_status kiln_graph_sort(kiln_graph *graph, kiln_error *err)
{
    node_list readers = {0};
    bool sorted = is_sorted(graph, &readers);
    if (!sorted)
        reorder(graph, &readers);
    free(readers.items);
    if (!sorted && graph->first->mark)
        return kiln_fail(err, KILN_ERR_INPUT,
                         "the graph has a cycle, at or before %s '%s'; a node cannot read its own "
                         "result, so export the model again",
                         graph->first->op_type, graph->first->name);
    return KILN_OK;
}
