/* Which variants each provider runs. The others run as their bodies. */
#include "kernels/ops/op.h"

static bool cpu_runs(const kiln_op_spec *spec)
{
    return spec->family == KILN_FAMILY_QUANT_LINEAR && spec->linear.weight_dtype == KILN_INT8 &&
           spec->linear.dtype == KILN_FLOAT32;
}

bool kiln_op_has_kernel(const kiln_op_spec *spec, kiln_device device)
{
    return device == KILN_DEVICE_CPU && cpu_runs(spec);
}
