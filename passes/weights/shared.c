#include "passes/weights/shared.h"

#include "passes/match.h"
#include "passes/weights/weights.h"
#include "passes/work.h"

static bool are_exclusive(kiln_node *a, kiln_node *b)
{
    for (const kiln_graph *branch = a->graph; branch->owner; branch = branch->owner->graph)
        if (kiln_node_within(b, branch->owner->graph) == branch->owner)
            return kiln_node_is(branch->owner, "If") && b != branch->owner &&
                   !kiln_node_within(b, branch);
    return false;
}

bool kiln_weight_has_concurrent_readers(const kiln_value *weight)
{
    for (size_t i = 0; i < weight->uses.count; i++)
        for (size_t j = 0; j < i; j++)
            if (!are_exclusive(weight->uses.items[i].node, weight->uses.items[j].node))
                return true;
    return false;
}

static bool is_a_flag(const kiln_value *condition)
{
    while (condition->producer &&
           kiln_node_is_among(condition->producer, "Cast Identity Not Reshape Squeeze"))
        condition = kiln_node_input(condition->producer, 0);
    return condition->is_graph_input && !condition->graph->owner &&
           condition->type.dtype == KILN_BOOL;
}

bool kiln_layer_can_be_judged(const kiln_layer *layer, const kiln_stats *stats)
{
    const kiln_graph *branch = layer->node->graph;
    if (!branch->owner || !stats || kiln_layer_is_reached(layer, stats))
        return true;
    return !branch->owner->graph->owner && kiln_node_is(branch->owner, "If") &&
           is_a_flag(kiln_node_input(branch->owner, 0));
}

/* Of the layers that take turns with this one at its weight, the one that the samples ran most. */
static kiln_node *leader_of(const kiln_layer *layer, const kiln_lowering *given)
{
    kiln_node *leader = NULL;
    double most = 0;
    KILN_EACH (use, kiln_layer_weight(layer)->uses) {
        double macs = kiln_node_macs(use->node, given->stats);
        if (macs > most && kiln_node_is_fused(use->node, KILN_FAMILY_LINEAR) &&
            kiln_plan_choice(given->plan, use->node->name) &&
            !kiln_plan_keeps(given->plan, use->node->name))
            leader = use->node, most = macs;
    }
    return leader;
}

/* A range that was seen in one branch says nothing of another. */
static bool depends_on_ranges(const kiln_choice *choice)
{
    return !choice->weight_only &&
           (choice->scaling == KILN_SCALING_STATIC || kiln_precision_is_half(choice->precision));
}

/* The same choice and statistics give the same bytes, under any scheme. */
static void follow(const kiln_layer *layer, const kiln_node *leader, const kiln_lowering *given,
                   kiln_agreed_lowering *agreed)
{
    kiln_choice choice = *kiln_plan_choice(given->plan, leader->name);
    const kiln_tensor_stats *seen = kiln_stats_find(given->stats, kiln_node_input(leader, 0)->name);
    bool is_reached = kiln_layer_is_reached(layer, given->stats);
    if (!is_reached && depends_on_ranges(&choice))
        choice = (kiln_choice){choice.precision, .weight_only = true};
    choice.correct_bias &= is_reached;
    if (seen && !choice.weight_only &&
        (!is_reached || choice.smoothing > 0 || choice.rotation || choice.gptq))
        kiln_map_put(&agreed->stats.by_name, kiln_node_input(layer->node, 0)->name, (void *)seen);
    kiln_plan_set(agreed->plan, layer->node->name, choice);
}

static bool takes_turns(const kiln_layer *layer)
{
    const kiln_value *weight = kiln_layer_weight(layer);
    return layer->kind == KILN_LAYER_LINEAR && weight->uses.count > 1 &&
           !kiln_weight_has_concurrent_readers(weight);
}

/* The weight itself, or the one that it is a transposed copy of. */
static const kiln_value *original_of(const kiln_layer *layer)
{
    const kiln_value *weight = kiln_layer_weight(layer);
    const kiln_value *other = kiln_model_live_constant(weight->graph->model, weight->transpose_of);
    return other ? other : weight;
}

static size_t stored_bytes(kiln_precision precision)
{
    return precision ? kiln_dtype_size(kiln_storage_dtype(precision)) : sizeof(float);
}

typedef struct {
    kiln_precision narrowest;
    bool must_stay; /* In fp32, for one of its readers. */
} sharing;

static void add_reader(sharing *s, const kiln_layer *layer, const kiln_plan *plan)
{
    KILN_EACH (use, kiln_layer_weight(layer)->uses)
        s->must_stay |=
            !kiln_plan_choice(plan, use->node->name) || kiln_plan_keeps(plan, use->node->name);
    const kiln_choice *choice = kiln_plan_choice(plan, layer->node->name);
    if (choice && stored_bytes(choice->precision) < stored_bytes(s->narrowest))
        s->narrowest = choice->precision;
}

/* A reader that was to have a wider copy reads the narrowest one instead, and computes in fp32. */
static void store_once(const kiln_layers *layers, const kiln_stats *stats, kiln_plan *plan)
{
    kiln_map by_weight = {0};
    KILN_EACH (layer, *layers) {
        const char *name = original_of(layer)->name;
        sharing *s = kiln_map_get(&by_weight, name);
        if (!s)
            kiln_map_put(&by_weight, name, s = kiln_arena_alloc(plan->arena, 1, sizeof *s));
        add_reader(s, layer, plan);
    }
    KILN_EACH (layer, *layers) {
        const sharing *s = kiln_map_get(&by_weight, original_of(layer)->name);
        if (!s->must_stay && kiln_layer_can_be_judged(layer, stats) &&
            kiln_storage_dtype(s->narrowest) &&
            stored_bytes(kiln_plan_choice(plan, layer->node->name)->precision) >
                stored_bytes(s->narrowest))
            kiln_plan_set(plan, layer->node->name,
                          (kiln_choice){s->narrowest, .weight_only = true});
    }
    kiln_map_free(&by_weight);
}

/* A scheme then sees a weight with one reader, and may suit it to that reader's input. */
static void give_own_weight(const kiln_layer *layer)
{
    const kiln_value *weight = kiln_layer_weight(layer);
    kiln_value *own = kiln_value_create(weight->graph, weight->name);
    kiln_value_make_constant(own, weight->constant);
    own->trained_scales = weight->trained_scales;
    kiln_node_set_input(layer->node, layer->weight_slot, own);
}

/* A tied weight that is suited to its reader's input cannot serve the table too. BlockLinear
 * keeps a tied one near enough. */
static void untie_if_transformed(const kiln_layer *layer, const kiln_plan *plan)
{
    const kiln_choice *choice = kiln_plan_choice(plan, layer->node->name);
    if (choice && choice->precision == KILN_PRECISION_INT8 && !choice->weight_only &&
        choice->scaling != KILN_SCALING_BLOCK &&
        (choice->smoothing > 0 || choice->rotation || choice->gptq) &&
        layer->kind == KILN_LAYER_LINEAR &&
        !kiln_weight_has_concurrent_readers(kiln_layer_weight(layer)))
        kiln_layer_weight(layer)->transpose_of = NULL;
}

void kiln_lowering_agree(const kiln_lowering *given, kiln_agreed_lowering *agreed)
{
    *agreed = (kiln_agreed_lowering){*given, .plan = kiln_plan_clone(given->plan)};
    agreed->lowering.plan = agreed->plan;
    kiln_layers layers = kiln_layers_find(given->model);
    if (given->stats) {
        agreed->lowering.stats = &agreed->stats;
        agreed->stats = *given->stats;
        agreed->stats.by_name = (kiln_map){0};
        KILN_EACH (tensor, given->stats->tensors)
            kiln_map_put(&agreed->stats.by_name, (*tensor)->name, *tensor);
    }
    KILN_EACH (layer, layers) {
        const kiln_node *leader =
            given->stats && takes_turns(layer) && kiln_layer_can_be_judged(layer, given->stats)
                ? leader_of(layer, given)
                : NULL;
        if (leader && leader != layer->node && !kiln_plan_keeps(given->plan, layer->node->name))
            follow(layer, leader, given, agreed);
    }
    KILN_EACH (layer, layers)
        untie_if_transformed(layer, agreed->plan);
    store_once(&layers, given->stats, agreed->plan);
    KILN_EACH (layer, layers) {
        const kiln_choice *choice = kiln_plan_choice(agreed->plan, layer->node->name);
        if (choice && choice->precision && !choice->weight_only && takes_turns(layer) &&
            original_of(layer) == kiln_layer_weight(layer))
            give_own_weight(layer);
    }
}

void kiln_agreed_lowering_free(kiln_agreed_lowering *agreed)
{
    kiln_plan_destroy(agreed->plan);
    kiln_map_free(&agreed->stats.by_name);
}
