#include "kernels/reference/attention.h"

#include <math.h>

/* How q, k, v or y holds its heads. */
typedef struct {
    kiln_layout layout;
    int64_t heads, size, offset;
} operand;

static operand operand_of(const kiln_attention_spec *s, size_t slot)
{
    if (slot == KILN_ATTENTION_Q)
        return (operand){s->q_layout, s->heads, s->head_size, s->q_offset};
    if (slot == KILN_ATTENTION_K)
        return (operand){s->k_layout, s->kv_heads, s->head_size, s->k_offset};
    return (operand){s->v_layout, s->kv_heads, s->value_size, s->v_offset};
}

static int64_t length_of(const kiln_tensor *tensor)
{
    return tensor->dims[tensor->rank - 2];
}

static kiln_status check_operand(const kiln_op_spec *spec, const kiln_tensor *inputs, size_t slot,
                                 kiln_error *err)
{
    KILN_TRY(kiln_expect_dtype(spec, inputs, slot, spec->attention.dtype, err));
    const kiln_tensor *tensor = &inputs[slot];
    operand o = operand_of(&spec->attention, slot);
    if (o.layout == KILN_LAYOUT_HEADS) {
        if (tensor->rank == 4 && tensor->dims[1] == o.heads && tensor->dims[3] == o.size)
            return KILN_OK;
        int64_t wanted[] = {-1, o.heads, -1, o.size};
        return kiln_fail_shape(spec, inputs, slot, kiln_dims_text(wanted, 4).text, err);
    }
    int64_t wanted[] = {-1, -1, o.offset + o.heads * o.size};
    if (tensor->rank == 3 && tensor->dims[2] >= wanted[2])
        return KILN_OK;
    return kiln_fail_shape(spec, inputs, slot, kiln_dims_text(wanted, 3).text, err);
}

static bool has_slot(const kiln_attention_spec *s, size_t slot)
{
    return slot == KILN_ATTENTION_KEEP ? s->has_keep : slot != KILN_ATTENTION_MASK || s->has_mask;
}

/* The first batch dimension that is not 1. */
static int64_t batch_of(const kiln_attention_spec *s, const kiln_tensor *inputs)
{
    for (size_t slot = 0; slot < KILN_ATTENTION_INPUT_COUNT; slot++) {
        bool has_batch = slot <= KILN_ATTENTION_V || (has_slot(s, slot) && inputs[slot].rank == 4);
        if (has_batch && inputs[slot].dims[0] != 1)
            return inputs[slot].dims[0];
    }
    return 1;
}

static kiln_tensor y_shape(const kiln_attention_spec *s, int64_t batch, int64_t queries)
{
    if (s->y_layout == KILN_LAYOUT_HEADS)
        return (kiln_tensor){s->dtype, 4, {batch, s->heads, queries, s->value_size}, NULL};
    return (kiln_tensor){s->dtype, 3, {batch, queries, (int64_t)s->heads * s->value_size}, NULL};
}

kiln_status kiln_attention_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                   kiln_tensor *outputs, kiln_error *err)
{
    const kiln_attention_spec *s = &spec->attention;
    for (size_t slot = KILN_ATTENTION_Q; slot <= KILN_ATTENTION_V; slot++)
        KILN_TRY(check_operand(spec, inputs, slot, err));
    KILN_TRY(kiln_expect_dtype(spec, inputs, KILN_ATTENTION_KEEP, KILN_BOOL, err));
    KILN_TRY(kiln_expect_dtype(spec, inputs, KILN_ATTENTION_MASK, KILN_FLOAT32, err));

    int64_t batch = batch_of(s, inputs), queries = length_of(&inputs[KILN_ATTENTION_Q]);
    int64_t keys = length_of(&inputs[KILN_ATTENTION_K]);
    if (length_of(&inputs[KILN_ATTENTION_V]) != keys)
        return kiln_fail_shape(spec, inputs, KILN_ATTENTION_V, "the number of keys", err);
    for (size_t slot = KILN_ATTENTION_Q; slot <= KILN_ATTENTION_V; slot++)
        if (inputs[slot].dims[0] != 1 && inputs[slot].dims[0] != batch)
            return kiln_fail_shape(spec, inputs, slot, "the other inputs' batch", err);

    kiln_tensor scores = {.rank = 4, .dims = {batch, s->heads, queries, keys}};
    for (size_t slot = KILN_ATTENTION_KEEP; slot <= KILN_ATTENTION_MASK; slot++) {
        kiln_tensor both = scores;
        if (has_slot(s, slot) &&
            !(kiln_broadcast_shape(&both, &inputs[slot]) && kiln_tensor_same_shape(&both, &scores)))
            return kiln_fail_shape(spec, inputs, slot, kiln_dims_text(scores.dims, 4).text, err);
    }
    outputs[0] = y_shape(s, batch, queries);
    return KILN_OK;
}

/* For a tensor that broadcasts to four axes. */
static kiln_attention_strides broadcast_strides(const kiln_tensor *tensor)
{
    size_t strides[4] = {0}, stride = 1;
    for (int back = 0; back < tensor->rank; back++) {
        size_t length = (size_t)tensor->dims[tensor->rank - 1 - back];
        strides[3 - back] = length == 1 ? 0 : stride;
        stride *= length;
    }
    return (kiln_attention_strides){0, strides[0], strides[1], strides[2], strides[3]};
}

static kiln_attention_strides operand_strides(const kiln_tensor *tensor, operand o)
{
    size_t length = (size_t)length_of(tensor), size = (size_t)o.size;
    size_t width = (size_t)tensor->dims[tensor->rank - 1];
    kiln_attention_strides strides =
        o.layout == KILN_LAYOUT_HEADS
            ? (kiln_attention_strides){0, (size_t)o.heads * length * size, length * size, size, 1}
            : (kiln_attention_strides){(size_t)o.offset, length * width, size, width, 1};
    if (tensor->dims[0] == 1)
        strides.batch = 0;
    return strides;
}

kiln_attention_shape kiln_attention_shape_of(const kiln_op_spec *spec, const kiln_tensor *inputs)
{
    const kiln_attention_spec *s = &spec->attention;
    int64_t batch = batch_of(s, inputs), queries = length_of(&inputs[KILN_ATTENTION_Q]);
    kiln_tensor y = y_shape(s, batch, queries);
    kiln_attention_shape shape = {
        .batch = (size_t)batch,
        .queries = (size_t)queries,
        .keys = (size_t)length_of(&inputs[KILN_ATTENTION_K]),
        .q = operand_strides(&inputs[KILN_ATTENTION_Q], operand_of(s, KILN_ATTENTION_Q)),
        .k = operand_strides(&inputs[KILN_ATTENTION_K], operand_of(s, KILN_ATTENTION_K)),
        .v = operand_strides(&inputs[KILN_ATTENTION_V], operand_of(s, KILN_ATTENTION_V)),
        .y = operand_strides(&y, (operand){s->y_layout, s->heads, s->value_size, 0}),
    };
    if (s->has_keep)
        shape.keep = broadcast_strides(&inputs[KILN_ATTENTION_KEEP]);
    if (s->has_mask)
        shape.mask = broadcast_strides(&inputs[KILN_ATTENTION_MASK]);
    return shape;
}

/* One query of one head. */
typedef struct {
    const kiln_attention_spec *spec;
    const kiln_attention_shape *shape;
    const kiln_tensor *inputs;
    size_t batch, head, kv_head, query;
} row;

static double element(const row *r, size_t slot, const kiln_attention_strides *strides, size_t head,
                      size_t i, size_t j)
{
    return kiln_tensor_get(&r->inputs[slot], kiln_attention_index(strides, r->batch, head, i, j));
}

static float score(const row *r, size_t key)
{
    const kiln_attention_spec *s = r->spec;
    const kiln_attention_shape *shape = r->shape;
    double dot = 0;
    for (size_t i = 0; i < (size_t)s->head_size; i++)
        dot += element(r, KILN_ATTENTION_Q, &shape->q, r->head, r->query, i) *
               element(r, KILN_ATTENTION_K, &shape->k, r->kv_head, key, i);
    float value = (float)(dot * s->scale);
    if (s->has_keep && element(r, KILN_ATTENTION_KEEP, &shape->keep, r->head, r->query, key) == 0)
        value = s->fill;
    if (s->causal && key + shape->queries > r->query + shape->keys)
        value = s->fill;
    if (s->has_mask)
        value += (float)element(r, KILN_ATTENTION_MASK, &shape->mask, r->head, r->query, key);
    return value;
}

static void attend(const row *r, double *weights, kiln_tensor *y)
{
    const kiln_attention_shape *shape = r->shape;
    double high = -INFINITY, total = 0;
    bool empty = true;
    for (size_t key = 0; key < shape->keys; key++) {
        weights[key] = score(r, key);
        high = fmax(high, weights[key]);
        empty = empty && weights[key] == -INFINITY;
    }
    for (size_t key = 0; key < shape->keys; key++) {
        weights[key] = exp(weights[key] - high);
        total += weights[key];
    }
    for (size_t i = 0; i < (size_t)r->spec->value_size; i++) {
        double sum = 0;
        for (size_t key = 0; key < shape->keys; key++)
            sum +=
                weights[key] / total * element(r, KILN_ATTENTION_V, &shape->v, r->kv_head, key, i);
        kiln_tensor_set(y, kiln_attention_index(&shape->y, r->batch, r->head, r->query, i),
                        empty && r->spec->zero_empty_rows ? 0 : sum);
    }
}

void kiln_attention_reference(const kiln_op_spec *spec, const kiln_tensor *inputs,
                              kiln_tensor *outputs)
{
    kiln_attention_shape shape = kiln_attention_shape_of(spec, inputs);
    row r = {.spec = &spec->attention, .shape = &shape, .inputs = inputs};
    double *weights = kiln_alloc(shape.keys, sizeof *weights);
    for (r.batch = 0; r.batch < shape.batch; r.batch++) {
        for (r.head = 0; r.head < (size_t)r.spec->heads; r.head++) {
            r.kv_head = r.head / (size_t)(r.spec->heads / r.spec->kv_heads);
            for (r.query = 0; r.query < shape.queries; r.query++)
                attend(&r, weights, &outputs[0]);
        }
    }
    free(weights);
}
