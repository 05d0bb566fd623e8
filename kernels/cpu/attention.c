/* Attention in fp32. */
#include <stdatomic.h>

#include "kernels/cpu/attention_head.h"
#include "kernels/cpu/kernels.h"

typedef struct {
    kiln_cpu_session *session;
    kiln_attention attention;
    size_t task_queries, tasks_per_head;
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
    j.task_queries = kiln_attention_task_queries(j.session, heads, queries);
    j.tasks_per_head = KILN_CEIL_DIV(queries, j.task_queries);
    call->parallel_for(call, attend_part, &j, heads * j.tasks_per_head);
    return j.lacks_memory ? kiln_fail(err, KILN_ERR_FULL, "no memory for Attention's keys")
                          : KILN_OK;
}

const kiln_kernel kiln_cpu_attention = {
    .run = run,
};
