/* Which variants each provider runs. The others run as their bodies. */
#include "kernels/ops/op.h"

/* The CPU's attention keeps a block of queries on the stack. */
enum { CPU_MAX_HEAD_SIZE = 256 };

static bool cpu_runs(const kiln_op_spec *spec)
{
    switch (spec->family) {
    case KILN_FAMILY_QUANT_LINEAR:
        return spec->linear.dtype == KILN_FLOAT32 && spec->linear.weight_dtype == KILN_INT8;
    case KILN_FAMILY_ATTENTION:
        return spec->attention.dtype == KILN_FLOAT32 &&
               spec->attention.head_size <= CPU_MAX_HEAD_SIZE &&
               spec->attention.value_size <= CPU_MAX_HEAD_SIZE;
    case KILN_FAMILY_NORM:
        return spec->norm.dtype == KILN_FLOAT32 && spec->norm.quantised_dtype != KILN_FLOAT8_E4M3;
    case KILN_FAMILY_INT_CONV:
        return true;
    default:
        return false;
    }
}

bool kiln_op_has_kernel(const kiln_op_spec *spec, kiln_device device)
{
    /* On any card: one that lacks a mode takes a slower path. */
    if (device == KILN_DEVICE_CUDA)
        return spec->family != KILN_FAMILY_QUANT_LINEAR || !spec->linear.rotation;
    return device == KILN_DEVICE_CPU && cpu_runs(spec);
}
