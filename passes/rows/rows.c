#include "passes/rows/rows.h"

#include "passes/rows/stack.h"

static bool has_layers(const kiln_model *model)
{
    for (const kiln_node *node = model->graph->first; node; node = node->next)
        if (node->fused && kiln_row_slots(node))
            return true;
    return false;
}

static kiln_status tidy(kiln_model *model, kiln_error *err)
{
    kiln_model_prune(model);
    if (kiln_graph_sort(model->graph, err) != KILN_OK || kiln_model_check(model, err) != KILN_OK)
        return kiln_fail(err, KILN_ERR_INTERNAL, "skipping rows broke the graph: %s", err->message);
    return KILN_OK;
}

static kiln_status skip_before(kiln_row_facts *facts, kiln_value *value, const kiln_model *fused,
                               kiln_error *err)
{
    kiln_reading reading;
    kiln_stack stack;
    if (!value->producer || !value->producer->graph || !kiln_reading_of(facts, value, &reading))
        return KILN_OK;
    if (!kiln_stack_find(facts, &reading, &stack)) {
        kiln_skip_unread_rows(facts, &reading);
        return KILN_OK;
    }
    kiln_pack_tokens(facts, &stack, fused);
    kiln_stack_free(&stack);
    kiln_model *model = value->graph->model;
    KILN_TRY(tidy(model, err));
    kiln_row_facts_free(facts);
    *facts = kiln_row_facts_find(model);
    return KILN_OK;
}

kiln_status kiln_skip_rows(kiln_model *model, const kiln_model *fused, kiln_error *err)
{
    if (!has_layers(model))
        return KILN_OK;
    KILN_VECTOR(kiln_value *) values = {0};
    for (const kiln_node *node = model->graph->last; node; node = node->previous)
        if (kiln_row_slots(node) && kiln_node_output(node, 0))
            KILN_PUSH(values, kiln_node_output(node, 0));

    kiln_row_facts facts = kiln_row_facts_find(model);
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < values.count && status == KILN_OK; i++)
        status = skip_before(&facts, values.items[i], fused, err);
    kiln_row_facts_free(&facts);
    free(values.items);
    return status == KILN_OK ? tidy(model, err) : status;
}
