/* libkiln_cuda.so: the table that the provider glue works from. */
#include <stdio.h>

#include "kernels/cuda/check/check.h"
#include "kernels/cuda/ops/fused.h"
#include "kernels/cuda/provider/nodes.h"
#include "kernels/cuda/runtime/gpu.h"

static kiln_status probe(int index, char description[KILN_DEVICE_DESCRIPTION_BYTES],
                         kiln_error *err)
{
    kiln_gpu_info info;
    KILN_TRY(kiln_gpu_describe(index, &info, err));
    snprintf(description, KILN_DEVICE_DESCRIPTION_BYTES, "%.160s (sm_%d, %zu GiB, cuBLASLt %zu)",
             info.name, info.architecture, info.memory_bytes >> 30, cublasLtGetVersion());
    return KILN_OK;
}

/* Enough cases to reach every kernel, and every kind of GEMM. */
static kiln_status self_check(int index, char paths[KILN_DEVICE_DESCRIPTION_BYTES], kiln_error *err)
{
    kiln_buffer text = {0};
    kiln_status status = kiln_cuda_check(index, KILN_CUDA_CHECK_ROUND, NULL, &text, err);
    snprintf(paths, KILN_DEVICE_DESCRIPTION_BYTES, "%s", kiln_buffer_text(&text));
    kiln_buffer_free(&text);
    return status;
}

static kiln_status pack(void *session, void *state, const kiln_op_spec *spec, size_t slot,
                        const kiln_tensor *constant, bool *taken, kiln_error *err)
{
    kiln_work work;
    kiln_cuda_node_begin(session, &work);
    *taken = kiln_cuda_ops[spec->family].pack &&
             kiln_cuda_ops[spec->family].pack(&work, state, spec, slot, constant);
    return kiln_cuda_node_end(session, &work, err);
}

static kiln_status run(const kiln_call *call, kiln_error *err)
{
    kiln_work own, *work = call->group ? call->group : &own;
    if (!call->group)
        kiln_cuda_node_begin(call->session, work);
    for (size_t i = 0; i < kiln_op_family_of(call->spec->family)->output_count(call->spec); i++)
        kiln_cuda_expect_memory(work, &call->outputs[i]);
    kiln_cuda_ops[call->spec->family].run(work, call->state, call->spec, call->inputs,
                                          call->outputs);
    kiln_cuda_note_slow_path(call->session, work);
    return call->group ? KILN_OK : kiln_cuda_node_end(call->session, work, err);
}

static void release(void *session, void *state)
{
    kiln_work work;
    kiln_cuda_node_begin(session, &work);
    kiln_cuda_constants_release(&work, state);
    kiln_cuda_node_end(session, &work, NULL);
}

static const kiln_kernel *kernel_for(kiln_family family)
{
    static const kiln_kernel kernel = {sizeof(kiln_cuda_constants), pack, run, release};
    return kiln_cuda_ops[family].run ? &kernel : NULL;
}

const kiln_provider kiln_this_provider = {
    .name = KILN_CUDA_PROVIDER_NAME,
    .device = KILN_DEVICE_CUDA,
    .kernel_for = kernel_for,
    .probe = probe,
    .self_check = self_check,
    .open = kiln_cuda_session_open,
    .close = kiln_cuda_session_close,
    .grouping = &kiln_cuda_grouping,
    .extend_factory = kiln_cuda_extend_factory,
    .extend_device = kiln_cuda_extend_device,
    .extend_ep = kiln_cuda_extend_ep,
    .add_standard_kernels = kiln_cuda_add_standard_kernels,
    .claim_standard_nodes = kiln_cuda_claim_standard_nodes,
};
