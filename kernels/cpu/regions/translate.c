#include "kernels/cpu/regions/translate.h"

#include <string.h>

/* A later version of a standard op may mean something else. */
enum { NEWEST_OPSET = 25 };

kiln_translation kiln_translation_begin(void)
{
    return (kiln_translation){kiln_net_create(), .arena = kiln_arena_create()};
}

void kiln_translation_end(kiln_translation *t)
{
    kiln_net_destroy(t->net);
    kiln_arena_destroy(t->arena);
    kiln_map_free(&t->made);
    kiln_map_free(&t->read);
    free((void *)t->ports.items);
}

static bool fits(const kiln_translation *t, const kiln_region_value *value, kiln_net_layout layout,
                 kiln_dtype dtype, size_t channels)
{
    return value->layout.rank == layout.rank &&
           value->layout.is_channels_last == layout.is_channels_last &&
           kiln_net_dtype(t->net, value->tensor) == dtype &&
           (!channels || kiln_net_channels(t->net, value->tensor) == channels);
}

static void remember(kiln_translation *t, kiln_map *map, const char *name, kiln_region_value value)
{
    kiln_map_put(map, name, kiln_arena_copy(t->arena, &value, 1, sizeof value));
}

/* The input as such a tensor, or 0. One that the region makes may have any channels, if `channels`
 * is 0. */
static int take(kiln_translation *t, const kiln_region_node *n, size_t slot, kiln_net_layout layout,
                kiln_dtype dtype, size_t channels, bool broadcasts)
{
    if (!kiln_region_has_input(n, slot) || kiln_region_constant(n, slot).dtype)
        return 0;
    const char *name = kiln_region_name(n->inputs[slot]);
    const kiln_region_value *known = kiln_map_get(&t->made, name);
    if (known)
        return fits(t, known, layout, dtype, channels) ? known->tensor : 0;
    if (!channels)
        return 0;
    known = kiln_map_get(&t->read, name);
    if (known && fits(t, known, layout, dtype, channels))
        return known->tensor;
    int tensor = kiln_net_input(t->net, t->ports.count, layout, dtype, channels, broadcasts);
    KILN_PUSH(t->ports, name);
    if (!broadcasts)
        remember(t, &t->read, name, (kiln_region_value){tensor, layout});
    return tensor;
}

int kiln_region_operand(kiln_translation *t, const kiln_region_node *n, size_t slot)
{
    kiln_net_layout layout = n->x.layout;
    kiln_tensor declared = kiln_ort_declared(n->inputs[slot]);
    int64_t channels =
        declared.rank == layout.rank + 2 ? declared.dims[kiln_channel_axis(layout)] : 0;
    return take(t, n, slot, layout, kiln_net_dtype(t->net, n->x.tensor),
                channels > 0 && channels <= INT32_MAX ? (size_t)channels : 0, false);
}

bool kiln_region_give(kiln_translation *t, const kiln_region_node *n, size_t slot, int tensor)
{
    const char *name = kiln_region_name(n->outputs[slot]);
    if (name)
        remember(t, &t->made, name, (kiln_region_value){tensor, n->x.layout});
    return true;
}

static bool translate_conv(kiln_translation *t, kiln_region_node *n, const kiln_op_spec *spec)
{
    if (spec->family != KILN_FAMILY_QUANT_CONV && spec->family != KILN_FAMILY_PATCH_CONV)
        return false;
    kiln_tensor constants[KILN_OP_MAX_INPUTS];
    for (size_t slot = 0; slot < KILN_OP_MAX_INPUTS; slot++)
        constants[slot] = kiln_region_constant(n, slot);
    kiln_net_signature s;
    kiln_error unused; /* The node is then taken alone, and its first run says this. */
    if (kiln_net_conv_signature(spec, constants, &s, &unused) != KILN_OK)
        return false;
    bool has_residual = spec->family == KILN_FAMILY_PATCH_CONV && spec->patch.has_residual;
    int x = take(t, n, 0, s.layout, s.dtype, s.inputs, false);
    int residual =
        has_residual ? take(t, n, KILN_PATCH_RESIDUAL, s.layout, s.dtype, s.outputs, true) : 0;
    if (!x || (has_residual && !residual))
        return false;
    t->calls[spec->family]++;
    n->x.layout = s.layout;
    return kiln_region_give(t, n, 0, kiln_net_conv(t->net, spec, constants, x, residual));
}

static const kiln_region_op *find_op(const kiln_region_op *table, const char *op_type)
{
    while (table->op_type && strcmp(table->op_type, op_type) != 0)
        table++;
    return table->op_type ? table : NULL;
}

/* A model with fused ops has at least KILN_OP_MIN_OPSET. */
static bool is_known_version(const kiln_region_node *n)
{
    int since;
    return kiln_ort_ok(kiln_ort->Node_GetSinceVersion(n->node, &since)) && since <= NEWEST_OPSET;
}

bool kiln_translate(kiln_translation *t, const OrtNode *node)
{
    kiln_region_node n;
    kiln_op_spec spec;
    if (!kiln_region_node_read(node, t->arena, &n) || !n.output_count)
        return false;
    if (kiln_ort_spec(node, &spec))
        return translate_conv(t, &n, &spec);

    const kiln_region_op *op = find_op(kiln_elementwise_ops, n.op_type);
    op = op ? op : find_op(kiln_spatial_ops, n.op_type);
    for (; op && n.x_slot < n.input_count; n.x_slot++) {
        const char *name = kiln_region_name(n.inputs[n.x_slot]);
        const kiln_region_value *x = name ? kiln_map_get(&t->made, name) : NULL;
        if (x) {
            n.x = *x;
            return is_known_version(&n) && op->translate(t, &n);
        }
    }
    return false;
}
