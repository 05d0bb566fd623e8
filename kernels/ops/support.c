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
    case KILN_FAMILY_PATCH_CONV:
        return true;
    default:
        return false;
    }
}

/* Is every field of `spec` among `known`, or zero? */
static bool sets_only(const kiln_op_spec *spec, const char *const *known)
{
    const kiln_op_family *family = kiln_op_family_of(spec->family);
    for (const kiln_op_field *f = family->fields; f < family->fields + family->field_count; f++) {
        size_t size_bytes = f->kind == KILN_FIELD_BOOL   ? sizeof(bool)
                            : f->kind == KILN_FIELD_INTS ? f->count * sizeof(int)
                                                         : sizeof(int);
        for (size_t i = 0; i < size_bytes; i++)
            if (((const char *)spec)[f->offset + i] && kiln_name_index(known, f->name) < 0)
                return false;
    }
    return true;
}

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static bool cuda_runs_linear(const kiln_op_spec *spec)
{
    const kiln_linear_spec *s = &spec->linear;
    const char *const *scalings =
        NAMES("none", "row", "row-affine", "static", "tensor", "block", "given");
    const char *const *activations = NAMES("none", "relu", "gelu", "gelu-tanh", "silu");
    return kiln_name_index(scalings, kiln_scaling_names[s->scaling]) >= 0 &&
           kiln_name_index(activations, kiln_activation_names[s->activation]) >= 0 &&
           kiln_name_index(activations, kiln_activation_names[s->x_activation]) >= 0 &&
           (s->weight_dtype == KILN_INT8 ? s->weight_granularity == KILN_GRANULARITY_CHANNEL &&
                                               s->scaling != KILN_SCALING_TENSOR &&
                                               s->scaling != KILN_SCALING_BLOCK && !s->x_activation
                                         : kiln_dtype_is_float(s->weight_dtype)) &&
           sets_only(spec, NAMES("dtype", "weight_dtype", "activation", "has_bias", "has_residual",
                                 "scaling", "weight_grain", "x_activation", "has_smooth",
                                 "rotation", "wide", "ties_away", "zero", "min", "max"));
}

/* On any card: one that lacks a mode takes a slower path. Most builds never compile these kernels,
 * so what they know is spelt out, and a variant that is added to an op runs as its body. */
static bool cuda_runs(const kiln_op_spec *spec)
{
    switch (spec->family) {
    case KILN_FAMILY_LINEAR:
    case KILN_FAMILY_QUANT_LINEAR:
        return cuda_runs_linear(spec);
    case KILN_FAMILY_ATTENTION:
        return sets_only(spec, NAMES("dtype", "heads", "kv_heads", "head_size", "value_size",
                                     "q_layout", "k_layout", "v_layout", "y_layout", "q_offset",
                                     "k_offset", "v_offset", "scale", "fill", "has_keep",
                                     "has_mask", "causal", "zero_empty_rows"));
    case KILN_FAMILY_NORM:
        return sets_only(spec, NAMES("dtype", "quantised_dtype", "epsilon", "rms", "has_bias",
                                     "has_residual", "has_smooth"));
    case KILN_FAMILY_INT_CONV:
    case KILN_FAMILY_QUANT_CONV:
        return sets_only(spec, NAMES("mode", "rank", "groups", "strides", "dilations", "padding",
                                     "pads_before", "pads_after", "has_bias", "transposed",
                                     "output_padding", "output_shape", "wide"));
    default:
        return false;
    }
}

bool kiln_op_has_kernel(const kiln_op_spec *spec, kiln_device device)
{
    if (device == KILN_DEVICE_CUDA) /* PatchConv is made only for CPUs. */
        return spec->family != KILN_FAMILY_PATCH_CONV && cuda_runs(spec);
    return device == KILN_DEVICE_CPU && cpu_runs(spec);
}
