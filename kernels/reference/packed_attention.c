#include "kernels/reference/packed_attention.h"

static kiln_status check_mask(const kiln_op_spec *spec, const kiln_tensor *inputs, size_t slot,
                              kiln_dtype dtype, kiln_error *err)
{
    if (!kiln_op_family_of(spec->family)->has_input(spec, slot))
        return KILN_OK;
    KILN_TRY(kiln_expect_dtype(spec, inputs, slot, dtype, err));
    const int64_t *grid = inputs[KILN_PACKED_KEPT].dims;
    int64_t scores[] = {grid[0], spec->packed.heads, grid[1], grid[1]};
    for (int axis = 0; axis < 4; axis++)
        if (inputs[slot].rank != 4 ||
            (inputs[slot].dims[axis] != 1 && inputs[slot].dims[axis] != scores[axis]))
            return kiln_fail_shape(spec, inputs, slot, kiln_dims_text(scores, 4).text, err);
    return KILN_OK;
}

kiln_status kiln_packed_attention_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                          kiln_tensor *outputs, kiln_error *err)
{
    const kiln_packed_attention_spec *s = &spec->packed;
    const kiln_tensor *x = &inputs[KILN_PACKED_X], *kept = &inputs[KILN_PACKED_KEPT];
    KILN_TRY(kiln_expect_dtype(spec, inputs, KILN_PACKED_X, KILN_FLOAT32, err));
    KILN_TRY(kiln_expect_dtype(spec, inputs, KILN_PACKED_KEPT, KILN_BOOL, err));
    int64_t wanted[] = {-1, (int64_t)(s->heads + 2 * s->kv_heads) * s->head_size};
    if (x->rank != 2 || x->dims[1] != wanted[1])
        return kiln_fail_shape(spec, inputs, KILN_PACKED_X, kiln_dims_text(wanted, 2).text, err);
    if (kept->rank != 2)
        return kiln_fail_shape(spec, inputs, KILN_PACKED_KEPT, "[batch, length]", err);
    KILN_TRY(check_mask(spec, inputs, KILN_PACKED_KEEP, KILN_BOOL, err));
    KILN_TRY(check_mask(spec, inputs, KILN_PACKED_MASK, KILN_FLOAT32, err));

    int64_t width = (int64_t)s->heads * s->head_size;
    if (s->queries == KILN_QUERIES_ALL)
        outputs[0] = (kiln_tensor){KILN_FLOAT32, 2, {x->dims[0], width}, NULL};
    else
        outputs[0] =
            (kiln_tensor){KILN_FLOAT32, 3, {kept->dims[1] ? kept->dims[0] : 0, 1, width}, NULL};
    return KILN_OK;
}

/* One query, and the kept tokens of its sequence. */
typedef struct {
    size_t batch, position, row;
    const bool *kept;
    size_t length, first_row, count;
} query;

/* The query's part of a mask, as [heads, 1, count]. Free its data. */
static kiln_tensor mask_of(const kiln_tensor *mask, int heads, const query *q)
{
    if (!mask->dtype)
        return *mask;
    kiln_tensor own = {mask->dtype, 3, {heads, 1, (int64_t)q->count}, NULL};
    own.data = kiln_alloc(kiln_tensor_size_bytes(&own), 1);
    int64_t length = (int64_t)q->length;
    kiln_tensor scores = {.rank = 4, .dims = {(int64_t)q->batch + 1, heads, length, length}};
    size_t filled = 0;
    for (size_t head = 0; head < (size_t)heads; head++) {
        size_t start = ((q->batch * (size_t)heads + head) * q->length + q->position) * q->length;
        for (size_t key = 0; key < q->length; key++)
            if (q->kept[key])
                kiln_tensor_set(
                    &own, filled++,
                    kiln_tensor_get(mask, kiln_broadcast_index(mask, &scores, start + key)));
    }
    return own;
}

static void attend(const kiln_packed_attention_spec *s, const kiln_tensor *inputs, const query *q,
                   kiln_tensor *y, size_t y_row)
{
    kiln_op_spec spec = {KILN_FAMILY_ATTENTION, .attention = kiln_packed_as_attention(s)};
    int64_t width = inputs[KILN_PACKED_X].dims[1], y_width = y->dims[y->rank - 1];
    float *x = inputs[KILN_PACKED_X].data;
    kiln_tensor tokens = {KILN_FLOAT32, 3, {1, (int64_t)q->count, width}, x + q->first_row * width};
    kiln_tensor own[KILN_ATTENTION_INPUT_COUNT] = {
        {KILN_FLOAT32, 3, {1, 1, width}, x + q->row * width},
        tokens,
        tokens,
        mask_of(&inputs[KILN_PACKED_KEEP], s->heads, q),
        mask_of(&inputs[KILN_PACKED_MASK], s->heads, q),
    };
    kiln_tensor result = {KILN_FLOAT32, 3, {1, 1, y_width}, (float *)y->data + y_row * y_width};
    kiln_attention_reference(&spec, own, &result);
    free(own[KILN_ATTENTION_KEEP].data);
    free(own[KILN_ATTENTION_MASK].data);
}

void kiln_packed_attention_reference(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                     kiln_tensor *outputs)
{
    const kiln_packed_attention_spec *s = &spec->packed;
    const kiln_tensor *kept = &inputs[KILN_PACKED_KEPT];
    query q = {.length = (size_t)kept->dims[1]};
    for (; q.length && q.batch < (size_t)kept->dims[0]; q.batch++, q.first_row += q.count) {
        q.kept = (const bool *)kept->data + q.batch * q.length;
        q.count = 0;
        for (size_t i = 0; i < q.length; i++)
            q.count += q.kept[i];
        size_t passed = 0;
        for (q.position = 0; q.position < q.length; q.position++) {
            passed += q.kept[q.position];
            q.row = q.first_row + passed - 1;
            if (s->queries == KILN_QUERIES_ALL && q.kept[q.position])
                attend(s, inputs, &q, outputs, q.row);
            if (s->queries != KILN_QUERIES_ALL &&
                q.position == (s->queries == KILN_QUERIES_FIRST ? 0 : q.length - 1))
                attend(s, inputs, &q, outputs, q.batch);
        }
    }
}
