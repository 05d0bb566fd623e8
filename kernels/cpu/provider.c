/* libkiln_cpu.so: the CPU kernels as an ONNX Runtime provider. */
#include "kernels/provider/provider.h"

#include <stdio.h>

#include "kernels/cpu/check.h"
#include "kernels/cpu/decline.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/regions/regions.h"

enum { SELF_CHECK_CASES = 8 };

/* Asking takes microseconds under a hypervisor, and every node of a model would ask. */
static unsigned features(void)
{
    static _Atomic unsigned known;
    if (!known)
        known = kiln_cpu_features();
    return known;
}

static kiln_status choose(int index, kiln_cpu_policy *policy, kiln_error *err)
{
    const kiln_cpu_isa *isa;
    if (kiln_cpu_isa_select(features(), getenv("KILN_CPU_ISA"), &isa, err) != KILN_OK)
        return kiln_fail_within(err, "KILN_CPU_ISA");
    if (kiln_cpu_policy_choose(isa, features(), getenv("KILN_CPU_DECLINE"), policy, err) != KILN_OK)
        return kiln_fail_within(err, "KILN_CPU_DECLINE");
    if (index != 0)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "there is no CPU device %d: only 0", index);
    return KILN_OK;
}

/* Leaves `name` as it is where Linux gives none, as on Arm. */
static void read_model_name(char name[128])
{
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (!file)
        return;
    char line[256];
    while (fgets(line, sizeof line, file) && sscanf(line, "model name : %127[^\n]", name) != 1)
        continue;
    fclose(file);
}

static kiln_status probe(int index, char description[KILN_DEVICE_DESCRIPTION_BYTES],
                         kiln_error *err)
{
    kiln_cpu_policy policy = {0};
    KILN_TRY(choose(index, &policy, err));
    char name[128] = "CPU";
    read_model_name(name);
    snprintf(description, KILN_DEVICE_DESCRIPTION_BYTES, "%s (%s%s)", name, policy.isa->name,
             policy.leaves_int8 ? "; int8 products are left to the runtime" : "");
    return KILN_OK;
}

static kiln_status self_check(int index, char paths[KILN_DEVICE_DESCRIPTION_BYTES], kiln_error *err)
{
    kiln_cpu_policy policy = {0};
    KILN_TRY(choose(index, &policy, err));
    snprintf(paths, KILN_DEVICE_DESCRIPTION_BYTES, "the %s kernels", policy.isa->name);
    return kiln_cpu_check(policy.isa, SELF_CHECK_CASES, err);
}

static bool declines(kiln_family family)
{
    kiln_cpu_policy policy;
    kiln_error ignored;
    return choose(0, &policy, &ignored) == KILN_OK && kiln_cpu_declines_family(&policy, family);
}

static bool declines_node(const kiln_op_spec *spec, const kiln_tensor *inputs)
{
    kiln_cpu_policy policy;
    kiln_error ignored;
    return choose(0, &policy, &ignored) == KILN_OK && kiln_cpu_declines_node(&policy, spec, inputs);
}

static bool has_dot_product(void)
{
    kiln_cpu_policy policy;
    kiln_error ignored;
    return choose(0, &policy, &ignored) == KILN_OK && !policy.leaves_int8 &&
           policy.isa->needs & (KILN_CPU_AVX512_VNNI | KILN_CPU_AVX_VNNI | KILN_CPU_NEON_DOT);
}

static kiln_status open_session(int index, const OrtSessionOptions *options, void **session,
                                kiln_error *err)
{
    (void)options;
    kiln_cpu_policy policy = {0};
    KILN_TRY(choose(index, &policy, err));
    *session = kiln_cpu_session_create(policy.isa);
    return *session ? KILN_OK : kiln_fail(err, KILN_ERR_FULL, "out of memory");
}

static void close_session(void *session)
{
    kiln_cpu_session_destroy(session);
}

const kiln_provider kiln_this_provider = {
    .name = KILN_CPU_PROVIDER_NAME,
    .device = KILN_DEVICE_CPU,
    .kernel_for = kiln_cpu_kernel_for,
    .probe = probe,
    .self_check = self_check,
    .open = open_session,
    .close = close_session,
    .has_dot_product = has_dot_product,
    .declines = declines,
    .declines_node = declines_node,
    .claim_regions = kiln_claim_regions,
    .extend_ep = kiln_regions_extend_ep,
};
