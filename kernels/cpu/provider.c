/* libkiln_cpu.so: the CPU kernels as an ONNX Runtime provider. */
#include "kernels/provider/provider.h"

#include <stdio.h>

#include "kernels/cpu/check.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/regions/regions.h"

enum { SELF_CHECK_CASES = 8 };

static kiln_status select_isa(int index, const kiln_cpu_isa **isa, kiln_error *err)
{
    if (kiln_cpu_isa_select(kiln_cpu_features(), getenv("KILN_CPU_ISA"), isa, err) != KILN_OK)
        return kiln_fail_within(err, "KILN_CPU_ISA");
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
    const kiln_cpu_isa *isa;
    KILN_TRY(select_isa(index, &isa, err));
    char name[128] = "CPU";
    read_model_name(name);
    snprintf(description, KILN_DEVICE_DESCRIPTION_BYTES, "%s (%s)", name, isa->name);
    return KILN_OK;
}

static kiln_status self_check(int index, char paths[KILN_DEVICE_DESCRIPTION_BYTES], kiln_error *err)
{
    const kiln_cpu_isa *isa;
    KILN_TRY(select_isa(index, &isa, err));
    snprintf(paths, KILN_DEVICE_DESCRIPTION_BYTES, "the %s kernels", isa->name);
    return kiln_cpu_check(isa, SELF_CHECK_CASES, err);
}

/* The runtime has vector code for the CPUs that get plain C here, but no exact IntConv. */
static bool declines(kiln_family family)
{
    const kiln_cpu_isa *isa;
    kiln_error ignored;
    return family != KILN_FAMILY_INT_CONV && select_isa(0, &isa, &ignored) == KILN_OK &&
           !isa->needs;
}

static kiln_status open_session(int index, const OrtSessionOptions *options, void **session,
                                kiln_error *err)
{
    (void)options;
    const kiln_cpu_isa *isa;
    KILN_TRY(select_isa(index, &isa, err));
    *session = kiln_cpu_session_create(isa);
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
    .declines = declines,
    .claim_regions = kiln_claim_regions,
    .extend_ep = kiln_regions_extend_ep,
};
