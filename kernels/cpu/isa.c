#include "kernels/cpu/isa.h"

#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

const kiln_cpu_isa kiln_cpu_isas[] = {
#if defined(__x86_64__)
    {"avx512-vnni", KILN_CPU_AVX512 | KILN_CPU_AVX512_VNNI, &kiln_avx512_vnni_int8,
     &kiln_avx512_floats, &kiln_avx2_conv, &kiln_avx512_vnni_net, &kiln_avx512_vnni_rounded},
    {"avx512", KILN_CPU_AVX512, &kiln_avx512_int8, &kiln_avx512_floats, &kiln_avx2_conv,
     &kiln_avx512_net, NULL},
    {"avx-vnni", KILN_CPU_AVX2 | KILN_CPU_AVX_VNNI, &kiln_avx_vnni_int8, &kiln_avx2_floats,
     &kiln_avx2_conv, &kiln_avx_vnni_net, NULL},
    {"avx2", KILN_CPU_AVX2, &kiln_avx2_int8, &kiln_avx2_floats, &kiln_avx2_conv, &kiln_avx2_net,
     NULL},
#elif defined(__aarch64__)
    {"neon-dot", KILN_CPU_NEON_DOT, &kiln_neon_dot_int8, &kiln_neon_floats, &kiln_portable_conv,
     &kiln_neon_dot_net, NULL},
#endif
    {"portable", 0, &kiln_portable_int8, &kiln_portable_floats, &kiln_portable_conv,
     &kiln_portable_net, NULL},
};
const size_t kiln_cpu_isa_count = KILN_COUNT(kiln_cpu_isas);

#if defined(__x86_64__)
/* The runtime uses AMX only where Linux would grant it the tiles. Older headers lack these names.
 */
static bool has_amx(void)
{
    enum { AMX_INT8_BIT = 25, GET_SUPPORTED_STATE = 0x1021, TILE_DATA_BIT = 18 };
    unsigned eax, ebx, ecx, edx;
    uint64_t supported = 0;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && edx >> AMX_INT8_BIT & 1 &&
           syscall(SYS_arch_prctl, GET_SUPPORTED_STATE, &supported) == 0 &&
           supported >> TILE_DATA_BIT & 1;
}
#endif

unsigned kiln_cpu_features(void)
{
    unsigned features = 0;
#if defined(__x86_64__)
    /* Not every compiler's builtin knows F16C and AVX-VNNI. */
    unsigned eax, ebx, ecx, edx;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !(ecx & bit_F16C))
        return 0;
    features = KILN_CPU_AVX2;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        features |= KILN_CPU_AVX512;
    if (__builtin_cpu_supports("avx512vnni"))
        features |= KILN_CPU_AVX512_VNNI;
    if (__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI))
        features |= KILN_CPU_AVX_VNNI;
    if (has_amx())
        features |= KILN_CPU_AMX;
#elif defined(__aarch64__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
        features = KILN_CPU_NEON_DOT;
    if (getauxval(AT_HWCAP2) & HWCAP2_I8MM)
        features |= KILN_CPU_I8MM;
#endif
    return features;
}

kiln_status kiln_cpu_isa_select(unsigned features, const char *name, const kiln_cpu_isa **isa,
                                kiln_error *err)
{
    for (size_t i = 0; i < kiln_cpu_isa_count; i++) {
        *isa = &kiln_cpu_isas[i];
        if (!((*isa)->needs & ~features) && (!name || !name[0] || strcmp(name, (*isa)->name) == 0))
            return KILN_OK;
    }
    kiln_fail(err, KILN_ERR_USAGE, "'%s' is no instruction set of this CPU, which has:", name);
    for (size_t i = 0; i < kiln_cpu_isa_count; i++)
        if (!(kiln_cpu_isas[i].needs & ~features))
            kiln_fail(err, KILN_ERR_USAGE, "%s %s", err->message, kiln_cpu_isas[i].name);
    return KILN_ERR_USAGE;
}
