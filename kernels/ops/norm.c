/* The definition of Norm. */
#include <math.h>

#include "kernels/ops/families.h"
#include "kernels/reference/norm.h"

static const kiln_op_field fields[] = {
    KILN_FIELD(norm, dtype, KILN_FIELD_INT),
    KILN_FIELD(norm, quantised_dtype, KILN_FIELD_INT),
    KILN_FIELD(norm, epsilon, KILN_FIELD_FLOAT),
    KILN_FIELD(norm, rms, KILN_FIELD_BOOL),
    KILN_FIELD(norm, has_bias, KILN_FIELD_BOOL),
    KILN_FIELD(norm, has_residual, KILN_FIELD_BOOL),
    KILN_FIELD(norm, has_smooth, KILN_FIELD_BOOL),
};

static const kiln_op_input inputs[KILN_NORM_INPUT_COUNT] = {
    {.name = "x", .follows_dtype = true},    {.name = "gain", .is_constant = true},
    {.name = "bias", .is_constant = true},   {.name = "residual", .follows_dtype = true},
    {.name = "smooth", .is_constant = true},
};

static const char *const outputs[] = {"y", "q", "q_scale"};

static size_t output_count(const kiln_op_spec *spec)
{
    return spec->norm.quantised_dtype == KILN_DTYPE_UNKNOWN ? 1 : KILN_COUNT(outputs);
}

static bool has_input(const kiln_op_spec *spec, size_t slot)
{
    switch (slot) {
    case KILN_NORM_BIAS:
        return spec->norm.has_bias;
    case KILN_NORM_RESIDUAL:
        return spec->norm.has_residual;
    case KILN_NORM_SMOOTH:
        return spec->norm.has_smooth;
    default:
        return true;
    }
}

static bool is_valid(const kiln_op_spec *spec)
{
    const kiln_norm_spec *s = &spec->norm;
    if (!kiln_op_dtype_is_valid(s->dtype) || !isfinite(s->epsilon) || s->epsilon < 0 ||
        !kiln_body_can_hold(s->epsilon))
        return false;
    if (s->quantised_dtype == KILN_DTYPE_UNKNOWN)
        return !s->has_smooth;
    return s->quantised_dtype == KILN_UINT8 || s->quantised_dtype == KILN_FLOAT8_E4M3;
}

/* Spelled the way that ONNX Runtime turns into one kernel of its own. */
static void write_rms(const kiln_norm_spec *s, kiln_buffer *text)
{
    kiln_body_float(text, "two", 2);
    kiln_body_float(text, "least", s->epsilon);
    kiln_buffer_printf(text,
                       "axis = Constant <value_ints = [-1]> ()\n"
                       "squares = Pow (v, two)\n"
                       "mean = ReduceMean (squares, axis)\n"
                       "padded = Add (mean, least)\n"
                       "root = Sqrt (padded)\n"
                       "unit = Div (v, root)\n"
                       "gained = Mul (unit, gain)\n"
                       "normal = %s\n",
                       s->has_bias ? "Add (gained, bias)" : "Identity (gained)");
}

static void write_body(const kiln_op_spec *spec, kiln_buffer *text)
{
    const kiln_norm_spec *s = &spec->norm;
    kiln_body_cast(text, s->has_residual ? "main" : "v", KILN_FLOAT32, "x", s->dtype);
    if (s->has_residual) {
        kiln_body_cast(text, "skip", KILN_FLOAT32, "residual", s->dtype);
        kiln_buffer_printf(text, "v = Add (main, skip)\n");
    }
    if (s->rms)
        write_rms(s, text);
    else
        kiln_buffer_printf(text, "normal = LayerNormalization <epsilon = %.8e> (v, gain%s)\n",
                           s->epsilon, s->has_bias ? ", bias" : "");
    kiln_body_cast(text, "y", s->dtype, "normal", KILN_FLOAT32);

    if (s->has_smooth)
        kiln_buffer_printf(text, "smoothed = Mul (normal, smooth)\n");
    if (s->quantised_dtype != KILN_DTYPE_UNKNOWN)
        kiln_body_quantise_rows(text, s->has_smooth ? "smoothed" : "normal", s->quantised_dtype,
                                "q", "q_scale");
}

static bool cpu_runs(const kiln_op_spec *spec)
{
    return spec->norm.dtype == KILN_FLOAT32 && spec->norm.quantised_dtype != KILN_FLOAT8_E4M3;
}

static bool cuda_runs(const kiln_op_spec *spec)
{
    return kiln_op_sets_only(spec, KILN_OP_NAMES("dtype", "quantised_dtype", "epsilon", "rms",
                                                 "has_bias", "has_residual", "has_smooth"));
}

const kiln_op_family kiln_norm_family = {
    .name = "Norm",
    .fields = fields,
    .field_count = KILN_COUNT(fields),
    .inputs = inputs,
    .input_count = KILN_COUNT(inputs),
    .outputs = outputs,
    .output_count = output_count,
    .has_input = has_input,
    .is_valid = is_valid,
    .write_body = write_body,
    .resolve = kiln_norm_resolve,
    .reference = kiln_norm_reference,
    .runs_on = {[KILN_DEVICE_CPU] = cpu_runs, [KILN_DEVICE_CUDA] = cuda_runs},
};
