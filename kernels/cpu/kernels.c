#include "kernels/cpu/kernels.h"

const kiln_kernel *kiln_cpu_kernel_for(kiln_family family)
{
    static const kiln_kernel *const kernels[KILN_FAMILY_COUNT] = {
        [KILN_FAMILY_QUANT_LINEAR] = &kiln_cpu_quant_linear,
        [KILN_FAMILY_BLOCK_LINEAR] = &kiln_cpu_block_linear,
        [KILN_FAMILY_ATTENTION] = &kiln_cpu_attention,
        [KILN_FAMILY_ROTARY] = &kiln_cpu_rotary,
        [KILN_FAMILY_CACHED_ATTENTION] = &kiln_cpu_cached_attention,
        [KILN_FAMILY_PACKED_ATTENTION] = &kiln_cpu_packed_attention,
        [KILN_FAMILY_NORM] = &kiln_cpu_norm,
        [KILN_FAMILY_QUANT_RECURRENT] = &kiln_cpu_quant_recurrent,
        [KILN_FAMILY_INT_CONV] = &kiln_cpu_int_conv,
        [KILN_FAMILY_QUANT_CONV] = &kiln_cpu_lone_conv,
        [KILN_FAMILY_PATCH_CONV] = &kiln_cpu_lone_conv,
    };
    return kernels[family];
}
