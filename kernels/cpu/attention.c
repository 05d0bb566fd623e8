/* Attention in fp32. A task is one block of one head's queries. */
#include "kernels/cpu/kernels.h"

typedef struct {
    const kiln_float_loops *loops;
    kiln_attention attention;
    size_t blocks; /* A head. */
} job;

static void attend_block(void *context, size_t task)
{
    const job *j = context;
    size_t heads = (size_t)j->attention.spec->heads, head = task / j->blocks;
    size_t most = j->loops->attention_queries, first = task % j->blocks * most;
    j->loops->attend(&j->attention, head / heads, head % heads, first,
                     KILN_MIN(most, j->attention.shape.queries - first));
}

static kiln_status run(const kiln_call *call, kiln_error *err)
{
    (void)err;
    const kiln_tensor *inputs = call->inputs;
    job j = {
        .loops = ((kiln_cpu_session *)call->session)->isa->floats,
        .attention = {.spec = &call->spec->attention,
                      .shape = kiln_attention_shape_of(call->spec, inputs),
                      .q = inputs[KILN_ATTENTION_Q].data,
                      .k = inputs[KILN_ATTENTION_K].data,
                      .v = inputs[KILN_ATTENTION_V].data,
                      .keep = inputs[KILN_ATTENTION_KEEP].data,
                      .mask = inputs[KILN_ATTENTION_MASK].data,
                      .y = call->outputs[0].data},
    };
    const kiln_attention_shape *shape = &j.attention.shape;
    j.blocks = KILN_CEIL_DIV(shape->queries, j.loops->attention_queries);
    call->parallel_for(call, attend_block, &j,
                       shape->batch * (size_t)j.attention.spec->heads * j.blocks);
    return KILN_OK;
}

const kiln_kernel kiln_cpu_attention = {
    .family = KILN_FAMILY_ATTENTION,
    .resolve = kiln_attention_resolve,
    .run = run,
};
