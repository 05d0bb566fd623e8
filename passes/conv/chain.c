/* Every fp32 value keeps its name and its readers: a node that now gives uint8 is followed by the
 * DQ that restores its value, and that DQ dies once all readers have taken the uint8 instead. */
#include "passes/conv/lower.h"
#include "passes/conv/tail.h"

/* An fp32 value that can also be had as uint8. */
typedef struct {
    kiln_quantised q;
    bool is_source; /* The quantised values come first, and the fp32 value is restored from them. */
    kiln_calibration calibration;
} twin;

typedef struct {
    const kiln_lowering *lowering;
    const kiln_plan *plan;
    const kiln_stats *stats;
    kiln_arena *arena;
    kiln_map convs;     /* The names of the nodes that become QuantConv. */
    kiln_map wanted;    /* The names of the values whose quantised values would reach one. */
    kiln_map twins;     /* By the name of the fp32 value. */
    kiln_map constants; /* For kiln_constant_share. */
} chains;

static twin *twin_of(const chains *c, const kiln_value *value)
{
    return kiln_map_get(&c->twins, value->name);
}

static void add_twin(chains *c, const kiln_value *value, twin content)
{
    kiln_map_put(&c->twins, value->name, kiln_arena_copy(c->arena, &content, 1, sizeof content));
}

static kiln_value *dequantise(const kiln_quantised *q, kiln_node *before)
{
    return KILN_EMIT(before, "DequantizeLinear", KILN_FLOAT32, q->value, q->scale, q->zero);
}

static bool is_chosen(const chains *c, kiln_node *node)
{
    const kiln_choice *choice = kiln_plan_choice(c->plan, node->name);
    kiln_conv_layer layer;
    if (!choice || choice->weight_only || !kiln_conv_layer_read(node, &layer) ||
        layer.is_pretrained || kiln_conv_is_dynamic(&layer, choice))
        return false;
    const char *obstacle = kiln_conv_static_obstacle(node, &layer, c->stats);
    if (obstacle)
        kiln_model_note(node->graph->model, KILN_CONV_PASS, node, "it stays fp32: %s", obstacle);
    return !obstacle && !kiln_patch_is_chosen(&layer, choice, &(kiln_patch_conv_spec){0});
}

static kiln_link link_of(const chains *c, const kiln_node *node)
{
    return kiln_plan_keeps(c->plan, node->name) ? KILN_LINK_NONE : kiln_link_of(node);
}

/* How many of the node's inputs, from the first on, it would rather have as uint8. */
static size_t inputs_wanted(const chains *c, const kiln_node *node)
{
    if (kiln_map_get(&c->convs, node->name))
        return 1;
    switch (link_of(c, node)) {
    case KILN_LINK_SELECTS:
        return kiln_map_get(&c->wanted, kiln_node_output(node, 0)->name) != NULL;
    case KILN_LINK_COMPUTES:
        return kiln_map_get(&c->wanted, kiln_activated_output(node).value->name)
                   ? node->inputs.count
                   : 0;
    default:
        return 0;
    }
}

/* The quantised values that the convolution `node` reads. */
static kiln_quantised quantised_input(chains *c, kiln_node *node, const kiln_conv_layer *layer,
                                      const kiln_choice *choice)
{
    kiln_value *x = layer->x;
    const twin *known = twin_of(c, x);
    if (known && (known->is_source || choice->smoothing <= 0))
        return known->q;
    if (kiln_trained_is_chainable(x->producer, "DequantizeLinear"))
        return kiln_quantised_of_trained(x->producer, node->graph);

    const kiln_tensor_stats *seen = kiln_stats_find(c->stats, x->name);
    kiln_range range = seen->ranges[choice->calibration];
    kiln_quantised q = kiln_quantised_on_grid(node->graph, kiln_grid_unsigned(range));
    q.gains = kiln_transform_equalise(c->arena, seen, range, &layer->filter, choice->smoothing);
    kiln_value *real = q.gains ? kiln_scale_channels(node, x, layer->op.conv.rank,
                                                     seen->channel_count, q.gains, true)
                               : x;
    q.value = KILN_EMIT(node, "QuantizeLinear", KILN_UINT8, real, q.scale, q.zero);
    /* Made in a subgraph, they would be out of the reach of x's other readers. */
    if (!q.gains && node->graph == x->graph)
        add_twin(c, x, (twin){q, false, choice->calibration});
    return q;
}

/* Headroom past a Clip's bounds would waste steps. It would also take a Clip on the grid, which
 * falls short of those bounds in a channel that has a gain. */
static kiln_range range_of(const chains *c, const kiln_activated *result, kiln_calibration method)
{
    kiln_range range = kiln_stats_find(c->stats, result->value->name)->ranges[method];
    return (kiln_range){fmaxf(range.min, result->bounds.min), fminf(range.max, result->bounds.max)};
}

/* Far below zero, SiLU and hard-swish give zero. Where one alone reads `y`, its grid need reach
 * only to where they are within an eighth of a step of that. */
static kiln_range without_flat_end(const chains *c, const kiln_conv_layer *layer, kiln_value *y,
                                   kiln_range range)
{
    kiln_tail tail = {c->plan, layer->filter.outputs, layer->op.conv.rank + 2, .result = y};
    kiln_tail_take_the_rest(&tail);
    if (tail.activation != KILN_ACTIVATION_SILU && tail.activation != KILN_ACTIVATION_HARD_SWISH)
        return range;
    float step = fmaxf(range.max, 0) / UINT8_MAX, flat = -3;
    while (flat > -32 && fabs(kiln_activate(tail.activation, flat)) > step / 8)
        flat -= 0.25F;
    /* The zero point is rounded, which moves the grid's end by up to half a step. */
    range.min = fmaxf(range.min, flat - kiln_grid_unsigned((kiln_range){flat, range.max}).scale);
    return range;
}

/* A convolution's output can have gains if one convolution takes them, or if the chain ends. */
static const float *output_gains(chains *c, const kiln_value *y, kiln_range range,
                                 const kiln_choice *choice)
{
    const kiln_tensor_stats *seen = kiln_stats_find(c->stats, y->name);
    if (!kiln_map_get(&c->wanted, y->name))
        return kiln_transform_equalise(c->arena, seen, range, NULL, choice->smoothing);
    const kiln_node *reader = kiln_value_only_user(y);
    kiln_conv_layer layer;
    if (!reader || !kiln_conv_layer_read(reader, &layer))
        return NULL;
    return kiln_transform_equalise(c->arena, seen, range, &layer.filter,
                                   kiln_plan_choice(c->plan, reader->name)->smoothing);
}

/* Computes `value` from its quantised values, before `before`. Any gains are `layer`'s. */
static void restore(chains *c, kiln_value *value, twin source, const kiln_conv_layer *layer,
                    kiln_node *before)
{
    kiln_value *real = dequantise(&source.q, before);
    if (source.q.gains)
        real = kiln_scale_channels(before, real, layer->op.conv.rank, layer->filter.outputs,
                                   source.q.gains, false);
    kiln_node_set_output(real->producer, 0, value);
    add_twin(c, value, source);
}

static void lower_conv(chains *c, kiln_node *node)
{
    const kiln_choice *choice = kiln_plan_choice(c->plan, node->name);
    kiln_conv_layer layer;
    kiln_conv_layer_read(node, &layer);
    kiln_activated result = kiln_activated_output(node);
    kiln_quantised x = quantised_input(c, node, &layer, choice), y;

    kiln_node *reader = kiln_value_only_user(result.value);
    if (kiln_trained_is_chainable(reader, "QuantizeLinear")) {
        y = kiln_quantised_of_trained(reader, node->graph);
    } else {
        kiln_range range =
            without_flat_end(c, &layer, result.value, range_of(c, &result, choice->calibration));
        y = kiln_quantised_on_grid(node->graph, kiln_grid_unsigned(range));
        y.gains = output_gains(c, result.value, range, choice);
    }

    kiln_arena *arena = kiln_arena_create();
    kiln_int8_setup setup = {layer.filter,     kiln_stats_find(c->stats, layer.x->name),
                             *choice,          .is_equalised = true,
                             .gains = x.gains, .x_scale = x.grid.scale};
    kiln_int8 q = kiln_int8_prepare(arena, setup);
    kiln_int8_weight weights = kiln_int8_quantise(&q, c->lowering->cache, node->name);
    kiln_activated_remove(node, &result);
    kiln_become_quant_conv(node, &layer, &weights, &x, &y, &c->constants);
    kiln_arena_destroy(arena);
    q.applied.smoothing = x.gains || y.gains ? choice->smoothing : 0;
    kiln_lowering_record(c->lowering, node, q.applied);

    kiln_node *mark = kiln_node_mark_after(node);
    kiln_quantised_clip(&y, result.bounds, mark);
    restore(c, result.value, (twin){y, true, choice->calibration}, &layer, mark);
    kiln_node_remove(mark);
}

static void lower_selection(chains *c, kiln_node *node)
{
    const twin *x = twin_of(c, kiln_node_input(node, 0));
    if (!x || !x->is_source || x->q.gains)
        return;
    kiln_value *value = kiln_node_output(node, 0);
    twin y = *x;
    kiln_node_set_input(node, 0, x->q.value);
    y.q.value = kiln_node_renew_output(node, value->name, KILN_UINT8);
    kiln_node *mark = kiln_node_mark_after(node);
    restore(c, value, y, NULL, mark);
    kiln_node_remove(mark);
}

/* The first input that comes from uint8, if all can be had as uint8. */
static const twin *leading_input(const chains *c, const kiln_node *node)
{
    const twin *first = NULL;
    KILN_EACH (input, node->inputs) {
        const twin *x = twin_of(c, *input);
        if (!x || x->q.gains)
            return NULL;
        if (!first && x->is_source)
            first = x;
    }
    return first;
}

/* Puts the node between DQs and a Q of its own, which ONNX Runtime runs as one integer op. */
static void lower_computation(chains *c, kiln_node *node)
{
    kiln_activated result = kiln_activated_output(node);
    const kiln_tensor_stats *seen = kiln_stats_find(c->stats, result.value->name);
    const twin *leader = leading_input(c, node);
    if (!leader || !inputs_wanted(c, node) || !seen || seen->has_non_finite)
        return;
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const twin *x = twin_of(c, node->inputs.items[slot]);
        kiln_node_set_input(node, slot, dequantise(&x->q, node));
    }
    kiln_activated_remove(node, &result);

    kiln_grid grid = kiln_grid_unsigned(range_of(c, &result, leader->calibration));
    kiln_quantised y = kiln_quantised_on_grid(node->graph, grid);
    kiln_node *mark = kiln_node_mark_after(node);
    kiln_value *real = kiln_node_renew_output(node, kiln_node_output(node, 0)->name, KILN_FLOAT32);
    y.value = KILN_EMIT(mark, "QuantizeLinear", KILN_UINT8, real, y.scale, y.zero);
    kiln_quantised_clip(&y, result.bounds, mark);
    restore(c, result.value, (twin){y, true, leader->calibration}, NULL, mark);
    kiln_node_remove(mark);
}

void kiln_lower_conv_chains(const kiln_lowering *lowering)
{
    chains c = {lowering, lowering->plan, lowering->stats, .arena = kiln_arena_create()};
    KILN_VECTOR(kiln_node *) nodes = {0};
    KILN_EACH_NODE (node, lowering->model) {
        if (is_chosen(&c, node))
            kiln_map_put(&c.convs, node->name, node);
        else if (link_of(&c, node) == KILN_LINK_NONE)
            continue;
        KILN_ARENA_PUSH(c.arena, nodes, node);
    }

    for (size_t i = nodes.count; i-- > 0;) {
        kiln_value **inputs = nodes.items[i]->inputs.items;
        for (size_t slot = inputs_wanted(&c, nodes.items[i]); slot-- > 0;)
            kiln_map_put(&c.wanted, inputs[slot]->name, inputs[slot]);
    }

    KILN_EACH (node, nodes) {
        if (kiln_map_get(&c.convs, (*node)->name))
            lower_conv(&c, *node);
        else if (link_of(&c, *node) == KILN_LINK_SELECTS)
            lower_selection(&c, *node);
        else
            lower_computation(&c, *node);
    }

    kiln_map_free(&c.convs);
    kiln_map_free(&c.wanted);
    kiln_map_free(&c.twins);
    kiln_map_free(&c.constants);
    kiln_arena_destroy(c.arena);
}
