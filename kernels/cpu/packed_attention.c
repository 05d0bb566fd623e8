/* PackedAttention: each sequence is an Attention of its own, on its part of the masks. */
#include <stdatomic.h>

#include "kernels/cpu/attention_head.h"
#include "kernels/cpu/kernels.h"

typedef struct {
    size_t first_row, count;
} sequence;

typedef struct {
    const kiln_call *call;
    kiln_attention_spec spec;
    kiln_attention padded; /* Only its masks, and their strides. */
    size_t batch, length;
    sequence *sequences;
    uint32_t *positions; /* Of each row of x, in its sequence. */
    size_t task_queries, tasks_per_head;
    atomic_bool lacks_memory;
} job;

static bool find_sequences(job *j)
{
    const uint8_t *kept = j->call->inputs[KILN_PACKED_KEPT].data;
    size_t rows = (size_t)j->call->inputs[KILN_PACKED_X].dims[0], row = 0;
    for (size_t b = 0; b < j->batch; b++, kept += j->length) {
        size_t first_row = row;
        for (size_t i = 0; i < j->length; i++) {
            if (kept[i] ? row == rows : i == 0)
                return false;
            if (kept[i])
                j->positions[row++] = (uint32_t)i;
        }
        j->sequences[b] = (sequence){first_row, .count = row - first_row};
    }
    return row == rows;
}

/* The positions of a sequence's queries and keys. */
typedef struct {
    const uint32_t *queries, *keys;
    size_t query_count, key_count;
} selection;

static bool is_contiguous(const selection *s)
{
    return s->keys[s->key_count - 1] == s->key_count - 1;
}

static size_t narrowed_count(const kiln_attention_strides *strides, const selection *s)
{
    return (strides->row ? s->query_count : 1) * s->key_count;
}

/* One head's mask between the selected tokens. It is copied into `room` only if they have gaps. */
static const void *narrow_mask(const void *mask, size_t element_bytes, size_t batch, size_t head,
                               const selection *s, kiln_attention_strides *strides, void *room)
{
    const kiln_attention_strides old = *strides;
    const uint8_t *from = mask;
    if (!mask)
        return NULL;
    from += element_bytes * kiln_attention_index(&old, batch, head, 0, 0);
    if (is_contiguous(s)) {
        *strides = (kiln_attention_strides){.row = old.row, .column = old.column};
        return from + element_bytes * s->queries[0] * old.row;
    }
    size_t filled = 0;
    for (size_t q = 0; q < (old.row ? s->query_count : 1); q++) {
        for (size_t k = 0; k < s->key_count; k++, filled++) {
            size_t at = s->queries[q] * old.row + s->keys[k] * old.column;
            if (element_bytes == 1)
                ((uint8_t *)room)[filled] = from[at];
            else
                ((float *)room)[filled] = ((const float *)from)[at];
        }
    }
    *strides = (kiln_attention_strides){.row = old.row ? s->key_count : 0, .column = 1};
    return room;
}

static bool attend_selection(job *j, size_t batch, size_t head, size_t q_row, size_t y_row,
                             const selection *s)
{
    kiln_cpu_session *session = j->call->session;
    const kiln_tensor *x = &j->call->inputs[KILN_PACKED_X];
    size_t width = (size_t)x->dims[1], size = (size_t)j->spec.head_size;
    size_t y_width = (size_t)j->spec.heads * size;
    kiln_attention a = j->padded;
    a.q = (const float *)x->data + q_row * width;
    a.k = a.v = (const float *)x->data + j->sequences[batch].first_row * width;
    a.y = (float *)j->call->outputs[0].data + y_row * y_width;
    a.shape.queries = s->query_count, a.shape.keys = s->key_count;
    a.shape.q = a.shape.k = a.shape.v = (kiln_attention_strides){0, 0, size, width, 1};
    a.shape.k.offset = (size_t)j->spec.k_offset, a.shape.v.offset = (size_t)j->spec.v_offset;
    a.shape.y = (kiln_attention_strides){0, 0, size, y_width, 1};

    void *room = NULL;
    kiln_error unused;
    size_t mask_bytes = narrowed_count(&a.shape.mask, s) * sizeof(float);
    if (!is_contiguous(s) &&
        kiln_scratch_take(session, mask_bytes + narrowed_count(&a.shape.keep, s), &room, &unused) !=
            KILN_OK)
        return false;
    a.mask = narrow_mask(a.mask, sizeof(float), batch, head, s, &a.shape.mask, room);
    a.keep = narrow_mask(a.keep, 1, batch, head, s, &a.shape.keep,
                         room ? (char *)room + mask_bytes : NULL);
    bool is_done = kiln_attend_head(session, &a, 0, head, 0, s->query_count);
    if (room)
        kiln_scratch_give_back(session, room);
    return is_done;
}

static void attend_part(void *context, size_t task)
{
    job *j = context;
    size_t heads = (size_t)j->spec.heads, head = task / j->tasks_per_head % heads;
    size_t batch = task / j->tasks_per_head / heads;
    size_t first = task % j->tasks_per_head * j->task_queries;
    const sequence *own = &j->sequences[batch];
    if (first >= own->count)
        return;
    const uint32_t *positions = j->positions + own->first_row, last = (uint32_t)j->length - 1;
    selection s = {positions + first, positions, 1, own->count};
    size_t q_row = own->first_row + first, y_row = batch;
    if (j->call->spec->packed.queries == KILN_QUERIES_ALL)
        s.query_count = KILN_MIN(j->task_queries, own->count - first), y_row = q_row;
    else if (j->call->spec->packed.queries == KILN_QUERIES_LAST)
        s.queries = &last, q_row += own->count - 1;
    if (!attend_selection(j, batch, head, q_row, y_row, &s))
        j->lacks_memory = true;
}

static kiln_status attend_all(job *j, kiln_error *err)
{
    const kiln_call *call = j->call;
    const kiln_tensor *keep = &call->inputs[KILN_PACKED_KEEP],
                      *mask = &call->inputs[KILN_PACKED_MASK];
    if (j->length > UINT32_MAX || !find_sequences(j))
        return kiln_fail(err, KILN_ERR_INPUT,
                         "PackedAttention's 'kept' must keep one token for each row of 'x', and "
                         "the first of each sequence");
    j->padded = (kiln_attention){.spec = &j->spec, .keep = keep->data, .mask = mask->data};
    j->padded.shape.keep = kiln_broadcast_strides(keep);
    j->padded.shape.mask = kiln_broadcast_strides(mask);

    size_t heads = j->batch * (size_t)j->spec.heads;
    j->tasks_per_head = 1;
    if (call->spec->packed.queries == KILN_QUERIES_ALL) {
        kiln_attention_share_mask_rows(&j->padded, keep, mask);
        j->task_queries = kiln_attention_task_queries(call->session, &j->spec, heads, j->length);
        j->tasks_per_head = KILN_CEIL_DIV(j->length, j->task_queries);
    }
    call->parallel_for(call, attend_part, j, heads * j->tasks_per_head);
    return j->lacks_memory ? kiln_fail(err, KILN_ERR_FULL, "no memory for PackedAttention's keys")
                           : KILN_OK;
}

static kiln_status run(const kiln_call *call, kiln_error *err)
{
    const int64_t *grid = call->inputs[KILN_PACKED_KEPT].dims;
    job j = {.call = call,
             .spec = kiln_packed_as_attention(&call->spec->packed),
             .batch = (size_t)grid[0],
             .length = (size_t)grid[1]};
    size_t rows = (size_t)call->inputs[KILN_PACKED_X].dims[0];
    j.batch *= j.length > 0;
    void *scratch;
    KILN_TRY(kiln_scratch_take(
        call->session, j.batch * sizeof(sequence) + rows * sizeof *j.positions, &scratch, err));
    j.sequences = scratch;
    j.positions = (uint32_t *)(j.sequences + j.batch);
    kiln_status status = attend_all(&j, err);
    kiln_scratch_give_back(call->session, scratch);
    return status;
}

const kiln_kernel kiln_cpu_packed_attention = {
    .run = run,
};
