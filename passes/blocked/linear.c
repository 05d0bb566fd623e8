/* A Linear becomes a BlockLinear. */
#include <math.h>
#include <string.h>

#include "passes/blocked/blocked.h"
#include "passes/emit.h"

bool kiln_block_linear_is_tied(const kiln_node *node)
{
    const kiln_value *weight = kiln_node_input(node, KILN_LINEAR_WEIGHT);
    KILN_EACH (use, weight->uses)
        if (kiln_node_is(use->node, "Gather"))
            return true;
    return kiln_model_live_constant(node->graph->model, weight->transpose_of);
}

kiln_value *kiln_block_linear_table(const kiln_node *node)
{
    kiln_value *table = kiln_model_live_constant(
        node->graph->model, kiln_node_input(node, KILN_LINEAR_WEIGHT)->transpose_of);
    return table && kiln_is_table_of_rows(table) ? table : NULL;
}

bool kiln_block_linear_can_rotate(const kiln_node *node)
{
    return !kiln_block_linear_is_tied(node) &&
           kiln_rotation_fits(KILN_BLOCK_SIZE, kiln_matrix_of_linear(node).inputs);
}

/* Do other layers multiply its weight by other inputs? */
static bool has_siblings(const kiln_node *node)
{
    KILN_EACH (use, kiln_node_input(node, KILN_LINEAR_WEIGHT)->uses)
        if (use->node != node && use->node->fused)
            return true;
    return false;
}

const char *kiln_block_linear_prepare(const kiln_node *node, const kiln_choice *choice,
                                      const kiln_stats *stats, kiln_blocked_setup *setup)
{
    kiln_matrix w = kiln_matrix_of_linear(node);
    const kiln_tensor_stats *input =
        kiln_stats_find(stats, kiln_node_input(node, KILN_LINEAR_X)->name);
    *setup = (kiln_blocked_setup){.data = w.data,
                                  .depth = w.inputs,
                                  .width = w.outputs,
                                  .row_stride = w.outputs,
                                  .column_stride = 1,
                                  .dtype = choice->precision == KILN_PRECISION_INT4 ? KILN_INT4
                                                                                    : KILN_INT8,
                                  .input = has_siblings(node) ? NULL : input,
                                  .gptq = choice->gptq,
                                  .stays_near = kiln_block_linear_is_tied(node)};
    setup->is_rotated = choice->rotation == KILN_BLOCK_SIZE && kiln_block_linear_can_rotate(node);
    if (!w.inputs || !w.outputs)
        return "its weight is empty";
    if (setup->dtype == KILN_INT4 &&
        kiln_node_input(node, KILN_LINEAR_WEIGHT)->graph != node->graph)
        return "its weight lies outside its subgraph, from where ONNX Runtime takes no int4";
    if (setup->dtype == KILN_INT8 && w.inputs > KILN_INT8_MAX_DEPTH)
        return "its sums could overflow 32 bits";
    if (input && input->has_non_finite)
        return "its input holds NaN or infinity";
    return NULL;
}

/* NULL if the weight is not finite. */
static const kiln_blocked_weight *quantise(const kiln_blocked_setup *setup,
                                           const kiln_value *weight, kiln_weight_cache *cache)
{
    const char *key = kiln_arena_format(weight->graph->model->arena, "blocks %d %d %d %s",
                                        setup->dtype, setup->gptq, setup->is_rotated, weight->name);
    kiln_blocked_weight *known = kiln_map_get(&cache->values, key);
    if (known || !isfinite(kiln_absmax(setup->data, setup->depth * setup->width)))
        return known;
    known = kiln_arena_alloc(cache->arena, 1, sizeof *known);
    *known = kiln_blocked_quantise(setup, cache->arena);
    kiln_map_put(&cache->values, kiln_arena_strdup(cache->arena, key), known);
    return known;
}

typedef struct {
    kiln_node *node;
    const kiln_blocked_weight *weight;
} rewrite;

static bool is_to_be_narrow(const kiln_plan *plan, const kiln_value *table)
{
    KILN_EACH (use, table->uses) {
        const kiln_choice *choice = kiln_plan_choice(plan, use->node->name);
        if (!choice || !choice->precision || kiln_plan_keeps(plan, use->node->name))
            return false;
    }
    return true;
}

/* `made` holds the constants so far, so that a weight that layers share is stored once. */
static void apply(const kiln_lowering *lowering, rewrite r, kiln_map *made)
{
    kiln_value *inputs[KILN_LINEAR_INPUT_COUNT];
    memcpy((void *)inputs, (void *)r.node->inputs.items, sizeof inputs);
    const kiln_value *source = inputs[KILN_LINEAR_WEIGHT];
    kiln_dtype dtype = r.weight->values.dtype;
    kiln_value *table = dtype == KILN_INT4 ? kiln_block_linear_table(r.node) : NULL;
    if (table && is_to_be_narrow(lowering->plan, table))
        kiln_lower_table_to(lowering, table, r.weight);
    inputs[KILN_LINEAR_WEIGHT] =
        kiln_constant_share(made, source, kiln_dtype_name(dtype), r.weight->values);
    inputs[KILN_LINEAR_WEIGHT_SCALE] = kiln_constant_share(made, source, "scale", r.weight->scales);

    kiln_op_spec spec = {KILN_FAMILY_BLOCK_LINEAR, .linear = r.node->fused->linear};
    spec.linear.weight_dtype = dtype;
    spec.linear.rotation = r.weight->is_rotated ? KILN_BLOCK_SIZE : 0;
    kiln_node_become_fused(r.node, &spec, inputs);
    kiln_choice applied = {dtype == KILN_INT4 ? KILN_PRECISION_INT4 : KILN_PRECISION_INT8,
                           .scaling = KILN_SCALING_BLOCK, .rotation = spec.linear.rotation,
                           .gptq = r.weight->used_gptq};
    kiln_lowering_record(lowering, r.node, applied);
}

static const kiln_choice *choice_of(const kiln_lowering *lowering, const kiln_node *node)
{
    if (!kiln_node_is_fused(node, KILN_FAMILY_LINEAR))
        return NULL;
    const kiln_choice *int8 = kiln_lowering_choice(lowering, node, KILN_PRECISION_INT8);
    return int8 && int8->scaling == KILN_SCALING_BLOCK
               ? int8
               : kiln_lowering_choice(lowering, node, KILN_PRECISION_INT4);
}

/* All are quantised before any is rewritten, while each can still see who shares its weight. */
void kiln_lower_block_linears(const kiln_lowering *lowering)
{
    kiln_weight_cache *cache = lowering->cache ? lowering->cache : kiln_weight_cache_create();
    KILN_VECTOR(rewrite) rewrites = {0};
    size_t count = 0, done = 0;
    KILN_EACH_NODE (node, lowering->model)
        count += choice_of(lowering, node) != NULL;
    kiln_meter_loop loop = kiln_meter_begin(cache->meter, count);
    KILN_EACH_NODE (node, lowering->model) {
        const kiln_choice *choice = choice_of(lowering, node);
        if (!choice)
            continue;
        kiln_meter_count(&loop, done++, "rounding layer");
        kiln_blocked_setup setup;
        const char *obstacle = kiln_block_linear_prepare(node, choice, lowering->stats, &setup);
        const kiln_blocked_weight *weight =
            obstacle ? NULL : quantise(&setup, kiln_node_input(node, KILN_LINEAR_WEIGHT), cache);
        if (weight)
            KILN_PUSH(rewrites, (rewrite){node, weight});
        else
            kiln_model_note(lowering->model, KILN_BLOCKED_PASS, node, "%s",
                            obstacle ? obstacle : "its weight holds NaN or infinity");
        kiln_model_release_pages(lowering->model);
    }
    kiln_meter_end(&loop);
    kiln_map made = {0};
    KILN_EACH (each, rewrites)
        apply(lowering, *each, &made);
    kiln_map_free(&made);
    free(rewrites.items);
    if (!lowering->cache)
        kiln_weight_cache_destroy(cache);
}

static bool is_plain_layer(const kiln_node *node)
{
    return kiln_node_is_fused(node, KILN_FAMILY_BLOCK_LINEAR) && !node->fused->linear.has_residual;
}

static int64_t width_of(const kiln_node *layer)
{
    return kiln_value_dim(kiln_node_input(layer, KILN_LINEAR_WEIGHT), 1);
}

/* Two layers of one input and one width give the same shape, so nothing broadcasts. */
static bool fuse_gate(kiln_match *m, kiln_node *product)
{
    (void)m;
    kiln_value *gate = kiln_node_input(product, 0), *up = kiln_node_input(product, 1);
    kiln_node *layer = up->producer, *other = gate->producer;
    if (!is_plain_layer(layer) || !is_plain_layer(other) || layer->graph != product->graph ||
        kiln_value_only_user(up) != product || width_of(layer) != width_of(other) ||
        kiln_node_input(layer, KILN_LINEAR_X) != kiln_node_input(other, KILN_LINEAR_X))
        return false;
    layer->fused->linear.has_residual = layer->fused->linear.gated = true;
    kiln_node_set_input(layer, KILN_LINEAR_RESIDUAL, gate);
    kiln_node_move(layer, product);
    kiln_node_set_output(layer, 0, kiln_node_output(product, 0));
    kiln_node_remove(product);
    return true;
}

const kiln_rule kiln_fuse_gate = {"fuse-gate", "Mul", fuse_gate};
