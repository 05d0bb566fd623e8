/* A table of embeddings in int4. Gather takes no int4, and a DequantizeLinear before it would widen
 * the whole table in every run. So rows are stored as bytes, and those looked up are unpacked.
 *
 * They are laid out as ONNX Runtime's MatMulNBits has its weight, so that there a tied table and
 * its layer are one tensor. */
#include <math.h>

#include "passes/blocked/blocked.h"
#include "passes/emit.h"

enum { HALF_BLOCK = KILN_BLOCK_SIZE / 2 };

static bool is_row_lookup(const kiln_use *use)
{
    return kiln_node_is(use->node, "Gather") && use->slot == 0 &&
           kiln_node_int(use->node, "axis", 0) % 2 == 0;
}

static bool is_tied(const kiln_value *table)
{
    const kiln_model *model = table->graph->model;
    KILN_EACH (other, model->graph->initializers)
        if ((*other)->uses.count &&
            kiln_model_live_constant(model, (*other)->transpose_of) == table)
            return true;
    return false;
}

bool kiln_is_table_of_rows(const kiln_value *table)
{
    if (!kiln_is_float_constant(table) || table->constant->rank != 2 || table->is_graph_input ||
        table->is_graph_output)
        return false;
    KILN_EACH (use, table->uses)
        if (!is_row_lookup(use))
            return false;
    return table->uses.count > 0;
}

bool kiln_block_table_prepare(const kiln_layer *layer, kiln_blocked_setup *setup)
{
    const kiln_value *table = kiln_layer_weight(layer);
    if (!kiln_is_table_of_rows(table) || is_tied(table))
        return false;
    size_t rows = (size_t)table->constant->dims[0], width = (size_t)table->constant->dims[1];
    *setup = (kiln_blocked_setup){table->constant->data, width, rows, 1, width, .dtype = KILN_INT4};
    return width >= KILN_BLOCK_SIZE && isfinite(kiln_absmax(setup->data, rows * width));
}

kiln_blocked_weight kiln_blocked_by_column(const kiln_tensor *values, const kiln_tensor *scales,
                                           kiln_arena *arena)
{
    size_t depth = (size_t)values->dims[0], width = (size_t)values->dims[1];
    size_t blocks = (size_t)scales->dims[0];
    const uint8_t *nibbles = values->data;
    uint8_t *bytes = kiln_arena_alloc(arena, width * blocks, HALF_BLOCK);
    uint16_t *own_scales = kiln_arena_alloc(arena, width * blocks, sizeof *own_scales);
    for (size_t block = 0; block < blocks; block++)
        for (size_t n = 0; n < width; n++) {
            own_scales[n * blocks + block] = ((const uint16_t *)scales->data)[block * width + n];
            for (size_t k = block * KILN_BLOCK_SIZE; k < (block + 1) * KILN_BLOCK_SIZE; k++) {
                size_t at = k * width + n;
                unsigned value = k < depth ? nibbles[at / 2] >> at % 2 * 4 & 15 : 0;
                bytes[n * blocks * HALF_BLOCK + k / 2] |= (uint8_t)((value ^ 8) << k % 2 * 4);
            }
        }
    return (kiln_blocked_weight){
        {KILN_UINT8, 3, {(int64_t)width, (int64_t)blocks, HALF_BLOCK}, bytes},
        .scales = {KILN_FLOAT16, 2, {(int64_t)width, (int64_t)blocks}, own_scales}};
}

static const kiln_blocked_weight *quantise(const kiln_blocked_setup *setup, const kiln_value *table,
                                           kiln_weight_cache *cache)
{
    const char *key = kiln_arena_format(table->graph->model->arena, "table %s", table->name);
    kiln_blocked_weight *known = kiln_map_get(&cache->values, key);
    if (known)
        return known;
    known = kiln_arena_alloc(cache->arena, 1, sizeof *known);
    *known = kiln_blocked_quantise(setup, cache->arena);
    kiln_map_put(&cache->values, kiln_arena_strdup(cache->arena, key), known);
    return known;
}

static kiln_value *look_up(kiln_node *gather, kiln_value *from)
{
    kiln_value *rows =
        KILN_EMIT(gather, "Gather", from->type.dtype, from, kiln_node_input(gather, 1));
    return kiln_emit_cast(gather, rows, KILN_FLOAT32);
}

static void unpack_after_lookup(kiln_node *at, kiln_value *bytes, kiln_value *scales, int64_t width)
{
    kiln_value *sixteen = kiln_constant_float(at->graph, "sixteen", 16);
    kiln_value *both =
        KILN_EMIT(at, "Unsqueeze", KILN_FLOAT32, look_up(at, bytes), KILN_INTS(at, -1));
    kiln_value *high =
        KILN_EMIT(at, "Floor", KILN_FLOAT32, KILN_EMIT(at, "Div", KILN_FLOAT32, both, sixteen));
    kiln_value *low =
        KILN_EMIT(at, "Sub", KILN_FLOAT32, both, KILN_EMIT(at, "Mul", KILN_FLOAT32, high, sixteen));
    kiln_value *nibbles = KILN_EMIT(at, "Concat", KILN_FLOAT32, low, high);
    kiln_node_set_int(nibbles->producer, "axis", -1);
    kiln_value *values =
        KILN_EMIT(at, "Sub", KILN_FLOAT32, nibbles, kiln_constant_float(at->graph, "eight", 8));
    kiln_value *steps =
        KILN_EMIT(at, "Unsqueeze", KILN_FLOAT32, look_up(at, scales), KILN_INTS(at, -1, -2));
    kiln_value *blocks = KILN_EMIT(at, "Mul", KILN_FLOAT32, values, steps);

    kiln_value *outer = KILN_EMIT(at, "Shape", KILN_INT64, kiln_node_input(at, 1));
    kiln_value *shape = KILN_EMIT(at, "Concat", KILN_INT64, outer,
                                  KILN_INTS(at, KILN_ROUND_UP(width, KILN_BLOCK_SIZE)));
    kiln_node_set_int(shape->producer, "axis", 0);
    kiln_value *rows = KILN_EMIT(at, "Reshape", KILN_FLOAT32, blocks, shape);
    kiln_node_set_int(rows->producer, "allowzero", 1);
    kiln_node_become(
        at, "Slice", 4,
        (kiln_value *[]){rows, KILN_INTS(at, 0), KILN_INTS(at, width), KILN_INTS(at, -1)});
}

void kiln_lower_table_to(const kiln_lowering *lowering, kiln_value *table,
                         const kiln_blocked_weight *columns)
{
    kiln_arena *scratch = kiln_arena_create();
    kiln_blocked_weight packed =
        kiln_blocked_by_column(&columns->values, &columns->scales, scratch);
    kiln_value *bytes = kiln_constant_derive(table, "int4", packed.values);
    kiln_value *scales = kiln_constant_derive(table, "scale", packed.scales);
    kiln_arena_destroy(scratch);
    while (table->uses.count) {
        kiln_node *gather = table->uses.items[0].node;
        unpack_after_lookup(gather, bytes, scales, columns->values.dims[0]);
        kiln_lowering_record(lowering, gather,
                             (kiln_choice){KILN_PRECISION_INT4, .weight_only = true});
    }
    kiln_model_release_pages(lowering->model);
}

static bool is_planned(const kiln_plan *plan, const kiln_node *node)
{
    const kiln_choice *choice = kiln_plan_choice(plan, node->name);
    return choice && choice->precision == KILN_PRECISION_INT4 && !kiln_plan_keeps(plan, node->name);
}

static void lower_table(const kiln_lowering *lowering, const kiln_layer *layer,
                        kiln_weight_cache *cache)
{
    kiln_value *table = kiln_layer_weight(layer);
    kiln_blocked_setup setup;
    bool suits = kiln_block_table_prepare(layer, &setup);
    KILN_EACH (use, table->uses)
        suits &= is_planned(lowering->plan, use->node);
    if (!suits) {
        kiln_model_note(lowering->model, KILN_BLOCKED_PASS, layer->node,
                        "int4 is for a finite table that only int4 lookups of rows read");
        return;
    }
    kiln_lower_table_to(lowering, table, quantise(&setup, table, cache));
}

void kiln_lower_block_tables(const kiln_lowering *lowering)
{
    kiln_weight_cache *cache = lowering->cache ? lowering->cache : kiln_weight_cache_create();
    kiln_layers layers = kiln_layers_find(lowering->model);
    KILN_EACH (layer, layers)
        if (kiln_node_is(layer->node, "Gather") && is_planned(lowering->plan, layer->node) &&
            !is_tied(kiln_layer_weight(layer)))
            lower_table(lowering, layer, cache);
    if (!lowering->cache)
        kiln_weight_cache_destroy(cache);
}
