#include "kernels/reference/cached_attention.h"

#include <string.h>

kiln_op_spec kiln_cached_attention_inner(const kiln_op_spec *spec)
{
    kiln_op_spec inner = *spec;
    inner.attention.k_layout = inner.attention.v_layout = KILN_LAYOUT_HEADS;
    inner.attention.k_offset = inner.attention.v_offset = 0;
    return inner;
}

/* `side` is 0 for the keys and 1 for the values. */
static kiln_heads_operand new_operand(const kiln_attention_spec *s, size_t side)
{
    return side ? (kiln_heads_operand){s->v_layout, s->kv_heads, s->value_size, s->v_offset}
                : (kiln_heads_operand){s->k_layout, s->kv_heads, s->head_size, s->k_offset};
}

static int64_t new_count(const kiln_tensor *inputs)
{
    const kiln_tensor *k = &inputs[KILN_ATTENTION_K];
    return k->dims[k->rank - 2];
}

static int64_t used_count(const kiln_tensor *inputs)
{
    const kiln_tensor *span = &inputs[KILN_CACHED_SPAN];
    int64_t room = inputs[KILN_CACHED_PAST_K].dims[2], whole = span->dims[span->rank - 1];
    return whole < KILN_MAX(new_count(inputs), 2) ? room
                                                  : KILN_MIN(room, whole - new_count(inputs));
}

/* The shapes of the inner Attention's inputs. */
static void find_inner_inputs(const kiln_tensor *inputs, kiln_tensor *inner)
{
    int64_t total = used_count(inputs) + new_count(inputs);
    memcpy(inner, inputs, KILN_ATTENTION_INPUT_COUNT * sizeof *inner);
    for (size_t side = 0; side < 2; side++) {
        kiln_tensor *joined = &inner[KILN_ATTENTION_K + side];
        kiln_tensor *mask = &inner[KILN_ATTENTION_KEEP + side];
        *joined = inputs[KILN_CACHED_PAST_K + side];
        joined->dims[2] = total;
        if (mask->rank)
            mask->dims[mask->rank - 1] = KILN_MIN(mask->dims[mask->rank - 1], total);
    }
}

static kiln_status check_side(const kiln_op_spec *spec, const kiln_tensor *inputs, size_t side,
                              kiln_error *err)
{
    size_t new_slot = KILN_ATTENTION_K + side, past_slot = KILN_CACHED_PAST_K + side;
    KILN_TRY(kiln_expect_dtype(spec, inputs, new_slot, KILN_FLOAT32, err));
    KILN_TRY(kiln_expect_dtype(spec, inputs, past_slot, KILN_FLOAT32, err));
    kiln_tensor wanted;
    if (!kiln_heads_shape(&inputs[new_slot], new_operand(&spec->attention, side), &wanted) ||
        wanted.dims[2] != new_count(inputs))
        return kiln_fail_shape(spec, inputs, new_slot, "its heads", err);
    wanted.dims[2] = inputs[KILN_CACHED_PAST_K].rank == 4 ? inputs[KILN_CACHED_PAST_K].dims[2] : -1;
    if (!kiln_tensor_same_shape(&inputs[past_slot], &wanted) ||
        (side && wanted.dims[0] != inputs[KILN_CACHED_PAST_K].dims[0]) ||
        wanted.dims[1] != spec->attention.kv_heads)
        return kiln_fail_shape(spec, inputs, past_slot, kiln_dims_text(wanted.dims, 4).text, err);
    return KILN_OK;
}

kiln_status kiln_cached_attention_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                          kiln_tensor *outputs, kiln_error *err)
{
    KILN_TRY(check_side(spec, inputs, 0, err));
    KILN_TRY(check_side(spec, inputs, 1, err));
    if (inputs[KILN_CACHED_SPAN].rank < 1)
        return kiln_fail_shape(spec, inputs, KILN_CACHED_SPAN, "the text's length", err);
    kiln_tensor inner[KILN_ATTENTION_INPUT_COUNT];
    kiln_op_spec inner_spec = kiln_cached_attention_inner(spec);
    find_inner_inputs(inputs, inner);
    KILN_TRY(kiln_attention_resolve(&inner_spec, inner, outputs, err));
    for (size_t side = 0; side < 2; side++) {
        kiln_tensor *present = &outputs[KILN_CACHED_PRESENT_K + side];
        *present = inputs[KILN_CACHED_PAST_K + side];
        present->dims[2] = KILN_MAX(present->dims[2], inner[KILN_ATTENTION_K].dims[2]);
        present->data = NULL;
    }
    /* No kernel is called for an empty y. */
    if (!kiln_tensor_count(&outputs[KILN_CACHED_Y]) &&
        kiln_tensor_count(&outputs[KILN_CACHED_PRESENT_K]))
        return kiln_fail_shape(spec, inputs, KILN_ATTENTION_Q, "a run with a token", err);
    return KILN_OK;
}

void kiln_cached_attention_append(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                  const kiln_tensor *outputs, size_t batch, size_t kv_head)
{
    size_t used = (size_t)used_count(inputs), count = (size_t)new_count(inputs);
    size_t head = batch * (size_t)spec->attention.kv_heads + kv_head;
    for (size_t side = 0; side < 2; side++) {
        const kiln_tensor *past = &inputs[KILN_CACHED_PAST_K + side];
        const kiln_tensor *present = &outputs[KILN_CACHED_PRESENT_K + side];
        const kiln_tensor *added = &inputs[KILN_ATTENTION_K + side];
        size_t size = (size_t)past->dims[3], room = (size_t)past->dims[2];
        float *to = (float *)present->data + head * (size_t)present->dims[2] * size;
        if (room && present->data != past->data)
            memcpy(to, (const float *)past->data + head * room * size, room * size * sizeof *to);
        kiln_attention_strides from =
            kiln_heads_strides(added, new_operand(&spec->attention, side));
        for (size_t row = 0; row < count; row++)
            memcpy(to + (used + row) * size,
                   (const float *)added->data + kiln_attention_index(&from, batch, kv_head, row, 0),
                   size * sizeof *to);
    }
}

void kiln_cached_attention_view(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                const kiln_tensor *outputs, kiln_attention_spec *inner,
                                kiln_attention_shape *shape)
{
    kiln_tensor shapes[KILN_ATTENTION_INPUT_COUNT];
    kiln_op_spec inner_spec = kiln_cached_attention_inner(spec);
    find_inner_inputs(inputs, shapes);
    *inner = kiln_attention_spec_of(&inner_spec, shapes);
    *shape = kiln_attention_shape_of(&inner_spec, shapes);

    /* What was cut shorter keeps its own strides, and a single key still broadcasts. */
    size_t k_row = shape->k.row, v_row = shape->v.row;
    size_t keep_column = shape->keep.column, mask_column = shape->mask.column;
    shape->k = kiln_broadcast_strides(&outputs[KILN_CACHED_PRESENT_K]);
    shape->v = kiln_broadcast_strides(&outputs[KILN_CACHED_PRESENT_V]);
    shape->keep = kiln_broadcast_strides(&inputs[KILN_ATTENTION_KEEP]);
    shape->mask = kiln_broadcast_strides(&inputs[KILN_ATTENTION_MASK]);
    shape->k.row = k_row, shape->v.row = v_row;
    shape->keep.column = keep_column, shape->mask.column = mask_column;
}

/* A copy with only the first `dims[axis]` of `whole` along that axis. Free the data. */
static void *cut(const kiln_tensor *whole, const kiln_tensor *part, int axis)
{
    size_t outer = 1;
    for (int i = 0; i < axis; i++)
        outer *= (size_t)whole->dims[i];
    char *data = kiln_alloc(kiln_tensor_size_bytes(part), 1);
    for (size_t i = 0; i < outer && kiln_tensor_size_bytes(part); i++)
        memcpy(data + i * (kiln_tensor_size_bytes(part) / outer),
               (const char *)whole->data + i * (kiln_tensor_size_bytes(whole) / outer),
               kiln_tensor_size_bytes(part) / outer);
    return data;
}

void kiln_cached_attention_reference(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                     kiln_tensor *outputs)
{
    for (size_t batch = 0; batch < (size_t)outputs[KILN_CACHED_PRESENT_K].dims[0]; batch++)
        for (size_t head = 0; head < (size_t)spec->attention.kv_heads; head++)
            kiln_cached_attention_append(spec, inputs, outputs, batch, head);

    kiln_tensor inner[KILN_ATTENTION_INPUT_COUNT];
    find_inner_inputs(inputs, inner);
    for (size_t side = 0; side < 2; side++) {
        kiln_tensor *joined = &inner[KILN_ATTENTION_K + side];
        kiln_tensor *mask = &inner[KILN_ATTENTION_KEEP + side];
        joined->data = cut(&outputs[KILN_CACHED_PRESENT_K + side], joined, 2);
        mask->data = cut(&inputs[KILN_ATTENTION_KEEP + side], mask, mask->rank - 1);
    }
    kiln_op_spec inner_spec = kiln_cached_attention_inner(spec);
    kiln_attention_reference(&inner_spec, inner, outputs);
    for (size_t slot = KILN_ATTENTION_K; slot < KILN_ATTENTION_INPUT_COUNT; slot++)
        free(inner[slot].data);
}
