/* CachedAttention: the new keys and values go into the present, and attention reads them there. */
#include <float.h>
#include <math.h>

#include "kernels/cpu/kernels.h"
#include "kernels/reference/cached_attention.h"

typedef struct {
    const kiln_call *call;
    const kiln_float_loops *loops;
    kiln_attention attention;

    /* Of a step: a task is one run of keys, for some of the heads that share them. */
    size_t group, group_parts, runs;
    float *partials; /* [batch, heads, runs] */
} job;

static void append(void *context, size_t task)
{
    const kiln_call *call = context;
    size_t heads = (size_t)call->spec->attention.kv_heads;
    kiln_cached_attention_append(call->spec, call->inputs, call->outputs, task / heads,
                                 task % heads);
}

/* How many keys these queries need. A causal mask arrives as numbers, and hides half of them. */
static size_t count_seen_keys(const kiln_attention *a, size_t batch, size_t head, size_t first,
                              size_t count)
{
    const kiln_attention_shape *shape = &a->shape;
    if (!a->mask || a->keep || a->spec->causal || !shape->mask.column)
        return shape->keys;
    size_t seen = 0;
    for (size_t query = first + count; query-- > first;) {
        const float *mask = a->mask + kiln_attention_index(&shape->mask, batch, head, query, 0);
        size_t end = shape->keys;
        while (end && mask[end - 1] <= -FLT_MAX / 2)
            end--;
        if (!end || !(mask[end - 1] > -FLT_MAX / 4)) /* Nothing outweighs the hidden ones. */
            return shape->keys;
        seen = KILN_MAX(seen, end);
    }
    return seen;
}

/* A task is one block of the queries of the heads that share keys. */
static void attend_block(void *context, size_t task)
{
    const job *j = context;
    kiln_attention a = j->attention;
    size_t most = j->loops->attention_queries, blocks = KILN_CEIL_DIV(a.shape.queries, most);
    size_t first = task % blocks * most, count = KILN_MIN(most, a.shape.queries - first);
    size_t kv_heads = (size_t)a.spec->kv_heads, batch = task / blocks / kv_heads;
    for (size_t i = 0, head = task / blocks % kv_heads * j->group; i < j->group; i++, head++) {
        if (!i || a.shape.mask.head)
            a.shape.keys = count_seen_keys(&j->attention, batch, head, first, count);
        j->loops->attend(&a, batch, head, first, count);
    }
}

static size_t partial_size(const job *j)
{
    return KILN_PARTIAL_SUMS + (size_t)j->attention.spec->value_size;
}

static void decode_run(void *context, size_t task)
{
    const job *j = context;
    const kiln_attention *a = &j->attention;
    size_t run = task % j->runs, member = task / j->runs % j->group_parts * KILN_DECODE_HEADS;
    size_t kv_head = task / j->runs / j->group_parts % (size_t)a->spec->kv_heads;
    size_t batch = task / j->runs / j->group_parts / (size_t)a->spec->kv_heads;
    size_t head = kv_head * j->group + member, key = run * KILN_DECODE_KEYS;
    j->loops->decode(&(kiln_decode_step){
        .heads = KILN_MIN(j->group - member, KILN_DECODE_HEADS),
        .keys = KILN_MIN(a->shape.keys - key, KILN_DECODE_KEYS),
        .head_size = (size_t)a->spec->head_size,
        .value_size = (size_t)a->spec->value_size,
        .q = a->q + kiln_attention_index(&a->shape.q, batch, head, 0, 0),
        .mask =
            a->mask ? a->mask + kiln_attention_index(&a->shape.mask, batch, head, 0, key) : NULL,
        .q_stride = a->shape.q.head,
        .mask_stride = a->shape.mask.head,
        .k = a->k + kiln_attention_index(&a->shape.k, batch, kv_head, key, 0),
        .v = a->v + kiln_attention_index(&a->shape.v, batch, kv_head, key, 0),
        .scale = a->spec->scale,
        .partials = j->partials +
                    ((batch * (size_t)a->spec->heads + head) * j->runs + run) * partial_size(j),
        .partial_stride = j->runs * partial_size(j),
    });
}

static void join_runs(const job *j, const float *partials, float *restrict y)
{
    const float *end = partials + j->runs * partial_size(j);
    size_t size = (size_t)j->attention.spec->value_size;
    float high = -INFINITY, total = 0;
    for (const float *p = partials; p < end; p += partial_size(j))
        high = fmaxf(high, p[KILN_PARTIAL_HIGH]);
    for (size_t i = 0; i < size; i++)
        y[i] = 0;
    for (const float *p = partials; p < end; p += partial_size(j)) {
        float weight = expf(p[KILN_PARTIAL_HIGH] - (high == -INFINITY ? 0 : high));
        total += weight * p[KILN_PARTIAL_TOTAL];
        for (size_t i = 0; i < size; i++)
            y[i] += weight * p[KILN_PARTIAL_SUMS + i];
    }
    float factor = total != 0 ? 1 / total : j->attention.spec->zero_empty_rows ? 0 : NAN;
    for (size_t i = 0; i < size; i++)
        y[i] *= factor;
}

static kiln_status decode(job *j, kiln_error *err)
{
    const kiln_attention *a = &j->attention;
    size_t heads = (size_t)a->spec->heads, rows = a->shape.batch * heads;
    j->group_parts = KILN_CEIL_DIV(j->group, KILN_DECODE_HEADS);
    j->runs = KILN_CEIL_DIV(a->shape.keys, KILN_DECODE_KEYS);
    void *scratch;
    KILN_TRY(kiln_scratch_take(j->call->session, rows * j->runs * partial_size(j) * sizeof(float),
                               &scratch, err));
    j->partials = scratch;
    j->call->parallel_for(j->call, decode_run, j, rows / j->group * j->group_parts * j->runs);
    for (size_t row = 0; row < rows; row++)
        join_runs(j, j->partials + row * j->runs * partial_size(j),
                  a->y + kiln_attention_index(&a->shape.y, row / heads, row % heads, 0, 0));
    kiln_scratch_give_back(j->call->session, scratch);
    return KILN_OK;
}

static kiln_status run(const kiln_call *call, kiln_error *err)
{
    const kiln_tensor *inputs = call->inputs, *present = &call->outputs[KILN_CACHED_PRESENT_K];
    size_t cached_heads = (size_t)(present->dims[0] * present->dims[1]);
    if (present->data == inputs[KILN_CACHED_PAST_K].data)
        kiln_serial_for(call, append, (void *)call, cached_heads);
    else
        call->parallel_for(call, append, (void *)call, cached_heads);

    kiln_attention_spec spec;
    job j = {.call = call,
             .loops = ((kiln_cpu_session *)call->session)->isa->floats,
             .attention = {.spec = &spec,
                           .q = inputs[KILN_ATTENTION_Q].data,
                           .k = present->data,
                           .v = call->outputs[KILN_CACHED_PRESENT_V].data,
                           .keep = inputs[KILN_ATTENTION_KEEP].data,
                           .mask = inputs[KILN_ATTENTION_MASK].data,
                           .y = call->outputs[KILN_CACHED_Y].data}};
    const kiln_attention_shape *shape = &j.attention.shape;
    kiln_cached_attention_view(call->spec, inputs, call->outputs, &spec, &j.attention.shape);
    j.group = (size_t)(spec.heads / spec.kv_heads);
    if (shape->queries == 1 && shape->keys > 1 && shape->k.row && !spec.has_keep &&
        (!spec.has_mask || shape->mask.column))
        return decode(&j, err);
    call->parallel_for(call, attend_block, &j,
                       shape->batch * (size_t)spec.kv_heads *
                           KILN_CEIL_DIV(shape->queries, j.loops->attention_queries));
    return KILN_OK;
}

const kiln_kernel kiln_cpu_cached_attention = {
    .run = run,
};
