#include "passes/plan.h"

kiln_plan *kiln_plan_create(kiln_precision precision)
{
    kiln_plan *plan = kiln_alloc(1, sizeof *plan);
    plan->precision = precision;
    plan->arena = kiln_arena_create();
    return plan;
}

kiln_plan *kiln_plan_clone(const kiln_plan *plan)
{
    kiln_plan *copy = kiln_plan_create(plan->precision);
    copy->target = plan->target;
    KILN_EACH (entry, plan->entries)
        kiln_plan_set(copy, entry->layer, entry->choice);
    KILN_EACH (node, plan->kept_nodes)
        kiln_plan_keep(copy, *node);
    return copy;
}

void kiln_plan_destroy(kiln_plan *plan)
{
    if (!plan)
        return;
    kiln_map_free(&plan->entry_index);
    kiln_map_free(&plan->kept_index);
    kiln_arena_destroy(plan->arena);
    free(plan);
}

void kiln_plan_set(kiln_plan *plan, const char *layer, kiln_choice choice)
{
    const size_t *index = kiln_map_get(&plan->entry_index, layer);
    if (index) {
        plan->entries.items[*index].choice = choice;
        return;
    }
    layer = kiln_arena_strdup(plan->arena, layer);
    kiln_map_put(&plan->entry_index, layer,
                 kiln_arena_copy(plan->arena, &plan->entries.count, 1, sizeof(size_t)));
    KILN_ARENA_PUSH(plan->arena, plan->entries, (kiln_plan_entry){layer, choice});
}

const kiln_choice *kiln_plan_choice(const kiln_plan *plan, const char *layer)
{
    const size_t *index = kiln_map_get(&plan->entry_index, layer);
    return index ? &plan->entries.items[*index].choice : NULL;
}

void kiln_plan_keep(kiln_plan *plan, const char *node)
{
    if (kiln_plan_keeps(plan, node))
        return;
    char *name = kiln_arena_strdup(plan->arena, node);
    kiln_map_put(&plan->kept_index, name, name);
    KILN_ARENA_PUSH(plan->arena, plan->kept_nodes, name);
}

bool kiln_plan_keeps(const kiln_plan *plan, const char *node)
{
    return kiln_map_get(&plan->kept_index, node) != NULL;
}
