/* Attention in fp32. */
#include <stdatomic.h>

#include "kernels/cpu/attention_head.h"
#include "kernels/cpu/kernels.h"

typedef struct {
    kiln_cpu_session *session;
    kiln_attention attention;
    size_t task_queries, tasks_per_head;
    float *gathered; /* For each key and value head, its keys and then its values. */
    atomic_bool lacks_memory;
} job;

static void attend_part(void *context, size_t task)
{
    job *j = context;
    size_t heads = (size_t)j->attention.spec->heads, head = task / j->tasks_per_head;
    size_t first = task % j->tasks_per_head * j->task_queries;
    if (!kiln_attend_head(j->session, &j->attention, head / heads, head % heads, first,
                          KILN_MIN(j->task_queries, j->attention.shape.queries - first)))
        j->lacks_memory = true;
}

static void gather_head(void *context, size_t task)
{
    const job *j = context;
    const kiln_attention *a = &j->attention;
    const kiln_float_loops *loops = j->session->isa->floats;
    size_t heads = (size_t)a->spec->kv_heads, batch = task / heads, head = task % heads;
    size_t head_size = (size_t)a->spec->head_size, value_size = (size_t)a->spec->value_size;
    float *to = j->gathered + task * a->shape.keys * (head_size + value_size);
    loops->gather_rows(a->k + kiln_attention_index(&a->shape.k, batch, head, 0, 0), a->shape.k.row,
                       NULL, a->shape.keys, head_size, to);
    loops->gather_rows(a->v + kiln_attention_index(&a->shape.v, batch, head, 0, 0), a->shape.v.row,
                       NULL, a->shape.keys, value_size, to + a->shape.keys * head_size);
}

/* Where several tasks share a head, so that each need not gather it again. */
static kiln_status gather_heads(const kiln_call *call, job *j, kiln_error *err)
{
    kiln_attention *a = &j->attention;
    size_t head_size = (size_t)a->spec->head_size, value_size = (size_t)a->spec->value_size;
    size_t heads = (size_t)a->spec->kv_heads, stride = a->shape.keys * (head_size + value_size);
    void *scratch;
    KILN_TRY(kiln_scratch_take(j->session, a->shape.batch * heads * stride * sizeof(float),
                               &scratch, err));
    j->gathered = scratch;
    call->parallel_for(call, gather_head, j, a->shape.batch * heads);
    a->k = a->v = j->gathered;
    a->shape.k = (kiln_attention_strides){0, heads * stride, stride, head_size, 1};
    a->shape.v =
        (kiln_attention_strides){a->shape.keys * head_size, heads * stride, stride, value_size, 1};
    return KILN_OK;
}

static kiln_status run(const kiln_call *call, kiln_error *err)
{
    const kiln_tensor *inputs = call->inputs;
    kiln_attention_spec spec = kiln_attention_spec_of(call->spec, inputs);
    job j = {
        .session = call->session,
        .attention = {.spec = &spec,
                      .shape = kiln_attention_shape_of(call->spec, inputs),
                      .q = inputs[KILN_ATTENTION_Q].data,
                      .k = inputs[KILN_ATTENTION_K].data,
                      .v = inputs[KILN_ATTENTION_V].data,
                      .keep = inputs[KILN_ATTENTION_KEEP].data,
                      .mask = inputs[KILN_ATTENTION_MASK].data,
                      .y = call->outputs[0].data},
    };
    kiln_attention_share_mask_rows(&j.attention, &inputs[KILN_ATTENTION_KEEP],
                                   &inputs[KILN_ATTENTION_MASK]);
    size_t heads = j.attention.shape.batch * (size_t)spec.heads,
           queries = j.attention.shape.queries;
    j.task_queries = kiln_attention_task_queries(j.session, &spec, heads, queries);
    j.tasks_per_head = KILN_CEIL_DIV(queries, j.task_queries);
    if (j.tasks_per_head > 1 && j.attention.shape.keys &&
        j.attention.shape.k.row > (size_t)spec.head_size)
        KILN_TRY(gather_heads(call, &j, err));
    call->parallel_for(call, attend_part, &j, heads * j.tasks_per_head);
    if (j.gathered)
        kiln_scratch_give_back(j.session, j.gathered);
    return j.lacks_memory ? kiln_fail(err, KILN_ERR_FULL, "no memory for Attention's keys")
                          : KILN_OK;
}

const kiln_kernel kiln_cpu_attention = {
    .run = run,
};
