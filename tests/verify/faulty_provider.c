/* A CPU provider that passes its self-check, and whose QuantLinear either forgets the last column
 * of its result or, with KERNEL_IS_ABSENT, is not registered at all. With DECLINES_BY_SHAPE it
 * is right, and leaves the layers that narrow their rows to the runtime. */
#include <stdio.h>

#include "kernels/cpu/kernels.h"
#include "kernels/provider/provider.h"

#ifdef DECLINES_BY_SHAPE
static const bool is_choosy = true;
#else
static const bool is_choosy = false;
#endif

static kiln_kernel broken_linear;

static kiln_status run_broken(const kiln_call *call, kiln_error *err)
{
    KILN_TRY(kiln_cpu_quant_linear.run(call, err));
    kiln_tensor *y = &call->outputs[0];
    size_t width = (size_t)y->dims[y->rank - 1];
    for (size_t i = width - 1; i < kiln_tensor_count(y); i += width)
        kiln_tensor_set(y, i, 0);
    return KILN_OK;
}

__attribute__((constructor)) static void break_kernel(void)
{
    broken_linear = kiln_cpu_quant_linear;
    broken_linear.run = is_choosy ? kiln_cpu_quant_linear.run : run_broken;
}

static bool declines_node(const kiln_op_spec *spec, const kiln_tensor *inputs)
{
    const kiln_tensor *weight = &inputs[KILN_LINEAR_WEIGHT];
    return is_choosy && spec->family == KILN_FAMILY_QUANT_LINEAR && weight->rank == 2 &&
           weight->dims[1] < weight->dims[0];
}

static kiln_status probe(int index, char description[KILN_DEVICE_DESCRIPTION_BYTES],
                         kiln_error *err)
{
    snprintf(description, KILN_DEVICE_DESCRIPTION_BYTES, "faulty");
    return index ? kiln_fail(err, KILN_ERR_UNAVAILABLE, "there is only device 0") : KILN_OK;
}

static kiln_status self_check(int index, char paths[KILN_DEVICE_DESCRIPTION_BYTES], kiln_error *err)
{
    (void)index, (void)err;
    paths[0] = '\0';
    return KILN_OK;
}

static kiln_status open_session(int index, const OrtSessionOptions *options, void **session,
                                kiln_error *err)
{
    (void)index, (void)options;
    const kiln_cpu_isa *isa;
    KILN_TRY(kiln_cpu_isa_select(kiln_cpu_features(), NULL, &isa, err));
    *session = kiln_cpu_session_create(isa);
    return KILN_OK;
}

static void close_session(void *session)
{
    kiln_cpu_session_destroy(session);
}

static const kiln_kernel *kernel_for(kiln_family family)
{
#ifndef KERNEL_IS_ABSENT
    if (family == KILN_FAMILY_QUANT_LINEAR)
        return &broken_linear;
#endif
    return family == KILN_FAMILY_NORM ? &kiln_cpu_norm : NULL;
}

const kiln_provider kiln_this_provider = {
    .name = KILN_CPU_PROVIDER_NAME,
    .device = KILN_DEVICE_CPU,
    .kernel_for = kernel_for,
    .probe = probe,
    .self_check = self_check,
    .open = open_session,
    .close = close_session,
    .declines_node = declines_node,
};
