#include "kernels/reference/attention.h"

#include <math.h>

typedef kiln_heads_operand operand;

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

static int64_t heads_of(const kiln_tensor *tensor, operand o)
{
    return o.layout == KILN_LAYOUT_HEADS ? tensor->dims[1] : o.heads;
}

bool kiln_heads_shape(const kiln_tensor *tensor, operand o, kiln_tensor *shape)
{
    if (o.layout == KILN_LAYOUT_HEADS
            ? tensor->rank != 4 || tensor->dims[3] != o.size
            : tensor->rank != 3 || tensor->dims[2] < o.offset + o.heads * o.size)
        return false;
    *shape = (kiln_tensor){
        tensor->dtype, 4, {tensor->dims[0], heads_of(tensor, o), length_of(tensor), o.size}, NULL};
    return true;
}

static bool is_grouped(const kiln_attention_spec *s, size_t slot)
{
    return slot != KILN_ATTENTION_Q && s->kv_heads != s->heads;
}

static kiln_status check_operand(const kiln_op_spec *spec, const kiln_tensor *inputs, size_t slot,
                                 kiln_error *err)
{
    KILN_TRY(kiln_expect_dtype(spec, inputs, slot, spec->attention.dtype, err));
    const kiln_tensor *tensor = &inputs[slot];
    operand o = operand_of(&spec->attention, slot);
    if (o.layout == KILN_LAYOUT_HEADS) {
        if (tensor->rank == 4 && tensor->dims[3] == o.size &&
            (tensor->dims[1] == o.heads || !is_grouped(&spec->attention, slot)))
            return KILN_OK;
        int64_t wanted[] = {-1, o.heads, -1, o.size};
        return kiln_fail_shape(spec, inputs, slot, kiln_dims_text(wanted, 4).text, err);
    }
    int64_t wanted[] = {-1, -1, o.offset + o.heads * o.size};
    if (tensor->rank == 3 && tensor->dims[2] >= wanted[2])
        return KILN_OK;
    return kiln_fail_shape(spec, inputs, slot, kiln_dims_text(wanted, 3).text, err);
}

/* Finds [batch, heads, queries, keys], along each of which any input may broadcast, as in the body.
 * Returns the first input that does not fit, or KILN_ATTENTION_INPUT_COUNT. */
static size_t find_scores(const kiln_attention_spec *s, const kiln_tensor *inputs,
                          kiln_tensor *scores)
{
    *scores = (kiln_tensor){.rank = 4, .dims = {1, 1, 1, 1}};
    for (size_t slot = KILN_ATTENTION_Q; slot <= KILN_ATTENTION_V; slot++) {
        const kiln_tensor *x = &inputs[slot];
        kiln_tensor part = {.rank = 4, .dims = {x->dims[0], s->heads, 1, 1}};
        if (!is_grouped(s, slot))
            part.dims[1] = heads_of(x, operand_of(s, slot));
        part.dims[slot == KILN_ATTENTION_Q ? 2 : 3] = length_of(x);
        if (!kiln_broadcast_shape(scores, &part))
            return slot;
    }
    if (s->has_keep &&
        (!kiln_broadcast_shape(scores, &inputs[KILN_ATTENTION_KEEP]) || scores->rank > 4))
        return KILN_ATTENTION_KEEP;
    if (s->has_mask &&
        (!kiln_broadcast_shape(scores, &inputs[KILN_ATTENTION_MASK]) || scores->rank > 4))
        return KILN_ATTENTION_MASK;
    return scores->dims[3] == length_of(&inputs[KILN_ATTENTION_V]) ? KILN_ATTENTION_INPUT_COUNT
                                                                   : KILN_ATTENTION_V;
}

static kiln_tensor y_shape(const kiln_attention_spec *s, const kiln_tensor *scores)
{
    const int64_t *dims = scores->dims;
    if (s->y_layout == KILN_LAYOUT_HEADS)
        return (kiln_tensor){s->dtype, 4, {dims[0], dims[1], dims[2], s->value_size}, NULL};
    return (kiln_tensor){s->dtype, 3, {dims[0], dims[2], (int64_t)s->heads * s->value_size}, NULL};
}

kiln_status kiln_attention_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                   kiln_tensor *outputs, kiln_error *err)
{
    const kiln_attention_spec *s = &spec->attention;
    for (size_t slot = KILN_ATTENTION_Q; slot <= KILN_ATTENTION_V; slot++)
        KILN_TRY(check_operand(spec, inputs, slot, err));
    KILN_TRY(kiln_expect_dtype(spec, inputs, KILN_ATTENTION_KEEP, KILN_BOOL, err));
    KILN_TRY(kiln_expect_dtype(spec, inputs, KILN_ATTENTION_MASK, KILN_FLOAT32, err));

    kiln_tensor scores;
    size_t misfit = find_scores(s, inputs, &scores);
    if (misfit < KILN_ATTENTION_INPUT_COUNT)
        return kiln_fail_shape(spec, inputs, misfit, "the other inputs", err);
    if (scores.dims[1] > KILN_ATTENTION_MAX_HEADS ||
        (s->y_layout == KILN_LAYOUT_ROWS && scores.dims[1] != s->heads))
        return kiln_fail(err, KILN_ERR_INPUT, "Attention has %d heads, and its inputs have %lld",
                         s->heads, (long long)scores.dims[1]);
    if (s->causal && length_of(&inputs[KILN_ATTENTION_K]) != scores.dims[3] &&
        length_of(&inputs[KILN_ATTENTION_Q]) > 1)
        return kiln_fail_shape(spec, inputs, KILN_ATTENTION_K, "a causal mask", err);
    outputs[0] = y_shape(s, &scores);
    return KILN_OK;
}

kiln_attention_spec kiln_attention_spec_of(const kiln_op_spec *spec, const kiln_tensor *inputs)
{
    kiln_attention_spec s = spec->attention;
    kiln_tensor scores;
    find_scores(&s, inputs, &scores);
    if (s.kv_heads == s.heads)
        s.heads = s.kv_heads = (int)scores.dims[1];
    /* One query sees every key, however many rows a mask makes of it. */
    s.causal &= length_of(&inputs[KILN_ATTENTION_Q]) != 1;
    return s;
}

kiln_attention_strides kiln_broadcast_strides(const kiln_tensor *tensor)
{
    size_t strides[4] = {0}, stride = 1;
    for (int back = 0; back < tensor->rank; back++) {
        size_t length = (size_t)tensor->dims[tensor->rank - 1 - back];
        strides[3 - back] = length == 1 ? 0 : stride;
        stride *= length;
    }
    return (kiln_attention_strides){0, strides[0], strides[1], strides[2], strides[3]};
}

kiln_attention_strides kiln_heads_strides(const kiln_tensor *tensor, operand o)
{
    size_t length = (size_t)length_of(tensor), size = (size_t)o.size;
    size_t width = (size_t)tensor->dims[tensor->rank - 1], heads = (size_t)heads_of(tensor, o);
    kiln_attention_strides strides =
        o.layout == KILN_LAYOUT_HEADS
            ? (kiln_attention_strides){0, heads * length * size, length * size, size, 1}
            : (kiln_attention_strides){(size_t)o.offset, length * width, size, width, 1};
    strides.batch *= tensor->dims[0] != 1;
    strides.head *= heads != 1;
    strides.row *= length != 1;
    return strides;
}

kiln_attention_shape kiln_attention_shape_of(const kiln_op_spec *spec, const kiln_tensor *inputs)
{
    const kiln_attention_spec *s = &spec->attention;
    kiln_tensor scores;
    find_scores(s, inputs, &scores);
    kiln_tensor y = y_shape(s, &scores);
    kiln_attention_shape shape = {
        .batch = (size_t)scores.dims[0],
        .queries = (size_t)scores.dims[2],
        .keys = (size_t)scores.dims[3],
        .q = kiln_heads_strides(&inputs[KILN_ATTENTION_Q], operand_of(s, KILN_ATTENTION_Q)),
        .k = kiln_heads_strides(&inputs[KILN_ATTENTION_K], operand_of(s, KILN_ATTENTION_K)),
        .v = kiln_heads_strides(&inputs[KILN_ATTENTION_V], operand_of(s, KILN_ATTENTION_V)),
        .y = kiln_heads_strides(&y, (operand){s->y_layout, s->heads, s->value_size, 0}),
    };
    if (s->has_keep)
        shape.keep = kiln_broadcast_strides(&inputs[KILN_ATTENTION_KEEP]);
    if (s->has_mask)
        shape.mask = kiln_broadcast_strides(&inputs[KILN_ATTENTION_MASK]);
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
    kiln_attention_spec own = kiln_attention_spec_of(spec, inputs);
    row r = {.spec = &own, .shape = &shape, .inputs = inputs};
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
