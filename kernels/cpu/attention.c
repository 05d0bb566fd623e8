/* Attention in fp32. A task is one block of one head's queries. */
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "kernels/cpu/kernels.h"

/* Each block of queries reads all of a head's keys and values. With this many queries it pays to
 * gather those first: rows that lie far apart share a few cache sets. */
enum { LEAST_QUERIES_TO_GATHER = 96 };

typedef struct {
    const kiln_float_loops *loops;
    kiln_attention attention;
    size_t blocks; /* A head. */
    atomic_bool has_nan;
} job;

static void attend_block(void *context, size_t task)
{
    const job *j = context;
    size_t heads = (size_t)j->attention.spec->heads, head = task / j->blocks;
    size_t most = j->loops->attention_queries, first = task % j->blocks * most;
    j->loops->attend(&j->attention, head / heads, head % heads, first,
                     KILN_MIN(most, j->attention.shape.queries - first));
}

/* Copies an operand into [batch, heads, keys, size]. A task is one head. */
typedef struct {
    const float *from;
    kiln_attention_strides strides;
    size_t heads, keys, size;
    float *to;
} gathering;

static void gather_head(void *context, size_t task)
{
    const gathering *g = context;
    const float *from =
        g->from + kiln_attention_index(&g->strides, task / g->heads, task % g->heads, 0, 0);
    for (size_t key = 0; key < g->keys; key++)
        memcpy(g->to + (task * g->keys + key) * g->size, from + key * g->strides.row,
               g->size * sizeof *from);
}

/* Returns the end of the copy. */
static float *gather(const kiln_call *call, const kiln_attention *a, size_t size,
                     const float **operand, kiln_attention_strides *strides, float *to)
{
    const kiln_attention_shape *shape = &a->shape;
    size_t heads = (size_t)a->spec->kv_heads, head_size = shape->keys * size;
    gathering g = {*operand, *strides, heads, shape->keys, size, to};
    call->parallel_for(call, gather_head, &g, shape->batch * heads);
    *operand = to;
    *strides = (kiln_attention_strides){
        .batch = heads * head_size, .head = head_size, .row = size, .column = 1};
    return to + shape->batch * heads * head_size;
}

static kiln_status gather_keys_and_values(const kiln_call *call, kiln_attention *a, void **scratch,
                                          kiln_error *err)
{
    kiln_attention_shape *shape = &a->shape;
    size_t head_size = (size_t)a->spec->head_size, value_size = (size_t)a->spec->value_size;
    size_t rows = shape->batch * (size_t)a->spec->kv_heads * shape->keys;
    KILN_TRY(kiln_scratch_take(call->session, rows * (head_size + value_size) * sizeof(float),
                               scratch, err));
    float *rest = gather(call, a, head_size, &a->k, &shape->k, *scratch);
    gather(call, a, value_size, &a->v, &shape->v, rest);
    return KILN_OK;
}

static void check_head(void *context, size_t task)
{
    job *j = context;
    const kiln_attention *a = &j->attention;
    size_t heads = (size_t)a->spec->kv_heads, size = (size_t)a->spec->value_size;
    size_t rows = a->shape.v.row == size ? a->shape.keys : 1;
    for (size_t key = 0; key < a->shape.keys; key += rows) {
        float low, high;
        const float *v =
            a->v + kiln_attention_index(&a->shape.v, task / heads, task % heads, key, 0);
        j->loops->find_range(v, NULL, rows * size, &low, &high);
        if (isnan(low))
            j->has_nan = true;
    }
}

/* A weight of zero does not hide a NaN or an infinity from the body's sum. */
static bool values_are_finite(const kiln_call *call, job *j)
{
    call->parallel_for(call, check_head, j,
                       j->attention.shape.batch * (size_t)j->attention.spec->kv_heads);
    return !j->has_nan;
}

static kiln_status run(const kiln_call *call, kiln_error *err)
{
    const kiln_tensor *inputs = call->inputs;
    kiln_attention_spec spec = kiln_attention_spec_of(call->spec, inputs);
    job j = {
        .loops = ((kiln_cpu_session *)call->session)->isa->floats,
        .attention = {.spec = &spec,
                      .shape = kiln_attention_shape_of(call->spec, inputs),
                      .q = inputs[KILN_ATTENTION_Q].data,
                      .k = inputs[KILN_ATTENTION_K].data,
                      .v = inputs[KILN_ATTENTION_V].data,
                      .keep = inputs[KILN_ATTENTION_KEEP].data,
                      .mask = inputs[KILN_ATTENTION_MASK].data,
                      .y = call->outputs[0].data},
    };
    const kiln_attention_shape *shape = &j.attention.shape;
    void *scratch = NULL;
    if (shape->queries >= LEAST_QUERIES_TO_GATHER && shape->keys &&
        shape->k.row > (size_t)j.attention.spec->head_size)
        KILN_TRY(gather_keys_and_values(call, &j.attention, &scratch, err));
    j.attention.may_skip_hidden =
        spec.causal && shape->queries > j.loops->attention_queries && values_are_finite(call, &j);
    j.blocks = KILN_CEIL_DIV(shape->queries, j.loops->attention_queries);
    call->parallel_for(call, attend_block, &j,
                       shape->batch * (size_t)j.attention.spec->heads * j.blocks);
    if (scratch)
        kiln_scratch_give_back(call->session, scratch);
    return KILN_OK;
}

const kiln_kernel kiln_cpu_attention = {
    .run = run,
};
