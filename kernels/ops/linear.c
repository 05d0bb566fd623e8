/* The definitions of Linear and QuantLinear. */
#include "kernels/reference/linear.h"
#include "kernels/ops/families.h"

const char *const kiln_scaling_names[] = {"none",   "row",   "row-affine", "static",
                                          "tensor", "block", "given",      NULL};
const char *const kiln_granularity_names[] = {"channel", "tensor", "block", NULL};

enum { LINEAR_FIELD_COUNT = 5 };

static const kiln_op_field fields[] = {
    KILN_FIELD(linear, dtype, KILN_FIELD_INT),
    KILN_FIELD(linear, weight_dtype, KILN_FIELD_INT),
    KILN_NAMED_FIELD(linear, activation, kiln_activation_names),
    KILN_FIELD(linear, has_bias, KILN_FIELD_BOOL),
    KILN_FIELD(linear, has_residual, KILN_FIELD_BOOL),
    KILN_NAMED_FIELD(linear, scaling, kiln_scaling_names),
    KILN_NAMED_FIELD_AS("weight_grain", linear, weight_granularity, kiln_granularity_names),
    KILN_NAMED_FIELD(linear, x_activation, kiln_activation_names),
    KILN_FIELD(linear, has_smooth, KILN_FIELD_BOOL),
    KILN_FIELD(linear, rotation, KILN_FIELD_INT),
    KILN_FIELD_AS("wide", linear, full_range, KILN_FIELD_BOOL),
    KILN_FIELD(linear, ties_away, KILN_FIELD_BOOL),
    KILN_FIELD(linear, zero, KILN_FIELD_INT),
    KILN_FIELD(linear, min, KILN_FIELD_INT),
    KILN_FIELD(linear, max, KILN_FIELD_INT),
    KILN_ADDED_FIELD(linear, keeps_nan, KILN_FIELD_BOOL),
};

static const kiln_op_input slots[KILN_LINEAR_INPUT_COUNT] = {
    {.name = "x", .follows_dtype = true},
    {.name = "weight", .is_constant = true, .follows_dtype = true},
    {.name = "weight_scale", .is_constant = true},
    {.name = "x_scale"},
    {.name = "smooth", .is_constant = true},
    {.name = "bias", .is_constant = true},
    {.name = "residual", .follows_dtype = true},
};

static const char *const outputs[] = {"y"};

static bool has_input(const kiln_op_spec *spec, size_t slot)
{
    const kiln_linear_spec *s = &spec->linear;
    switch (slot) {
    case KILN_LINEAR_WEIGHT_SCALE:
        return spec->family == KILN_FAMILY_QUANT_LINEAR;
    case KILN_LINEAR_X_SCALE:
        return s->scaling == KILN_SCALING_STATIC || s->scaling == KILN_SCALING_GIVEN;
    case KILN_LINEAR_SMOOTH:
        return s->has_smooth;
    case KILN_LINEAR_BIAS:
        return s->has_bias;
    case KILN_LINEAR_RESIDUAL:
        return s->has_residual;
    default:
        return true;
    }
}

static bool has_known_activations(const kiln_linear_spec *s)
{
    return s->activation <= KILN_ACTIVATION_SILU && s->x_activation <= KILN_ACTIVATION_SILU;
}

static bool linear_is_valid(const kiln_op_spec *spec)
{
    return has_known_activations(&spec->linear) && kiln_op_dtype_is_valid(spec->linear.dtype) &&
           kiln_op_dtype_is_valid(spec->linear.weight_dtype);
}

static bool quant_linear_is_valid(const kiln_op_spec *spec)
{
    const kiln_linear_spec *s = &spec->linear;
    if (!has_known_activations(s) || !kiln_op_dtype_is_valid(s->dtype) ||
        s->scaling == KILN_SCALING_NONE || (s->scaling == KILN_SCALING_GIVEN && s->has_smooth))
        return false;
    if (s->rotation && !kiln_rotation_fits(s->rotation, 0))
        return false;
    if ((s->rotation || s->keeps_nan) &&
        (s->weight_dtype != KILN_INT8 ||
         (s->scaling != KILN_SCALING_ROW && s->scaling != KILN_SCALING_ROW_AFFINE)))
        return false;
    if (s->x_activation && (s->weight_dtype != KILN_FLOAT8_E4M3 || s->scaling != KILN_SCALING_ROW))
        return false;
    if (s->weight_dtype == KILN_FLOAT8_E4M3)
        return s->scaling != KILN_SCALING_ROW_AFFINE &&
               (s->scaling == KILN_SCALING_BLOCK) ==
                   (s->weight_granularity == KILN_GRANULARITY_BLOCK);
    if (s->scaling == KILN_SCALING_STATIC &&
        !(INT8_MIN <= s->min && s->min <= s->zero && s->zero <= s->max && s->max <= INT8_MAX))
        return false;
    return s->weight_dtype == KILN_INT8 && s->weight_granularity == KILN_GRANULARITY_CHANNEL &&
           s->scaling != KILN_SCALING_TENSOR && s->scaling != KILN_SCALING_BLOCK;
}

static void write_activation(kiln_buffer *text, const char *to, kiln_activation activation,
                             const char *from)
{
    static const char *const ops[] = {
        [KILN_ACTIVATION_NONE] = "Identity",
        [KILN_ACTIVATION_RELU] = "Relu",
        [KILN_ACTIVATION_GELU] = "Gelu",
        [KILN_ACTIVATION_GELU_TANH] = "Gelu <approximate = \"tanh\">",
    };
    if (activation == KILN_ACTIVATION_SILU)
        kiln_buffer_printf(text, "%s_gate = Sigmoid (%s)\n%s = Mul (%s, %s_gate)\n", to, from, to,
                           from, to);
    else
        kiln_buffer_printf(text, "%s = %s (%s)\n", to, ops[activation], from);
}

void kiln_body_linear_epilogue(const kiln_linear_spec *s, kiln_buffer *text)
{
    kiln_buffer_printf(text, "biased = %s\n",
                       s->has_bias ? "Add (product, bias)" : "Identity (product)");
    write_activation(text, "active", s->activation, "biased");
    if (s->has_residual) {
        kiln_body_cast(text, "skip", KILN_FLOAT32, "residual", s->dtype);
        kiln_buffer_printf(text, "sum = %s (active, skip)\n", s->gated ? "Mul" : "Add");
    }
    kiln_body_cast(text, "y", s->dtype, s->has_residual ? "sum" : "active", KILN_FLOAT32);
}

static void write_linear(const kiln_op_spec *spec, kiln_buffer *text)
{
    kiln_body_cast(text, "v", KILN_FLOAT32, "x", spec->linear.dtype);
    kiln_body_cast(text, "w", KILN_FLOAT32, "weight", spec->linear.weight_dtype);
    kiln_buffer_printf(text, "product = MatMul (v, w)\n");
    kiln_body_linear_epilogue(&spec->linear, text);
}

static void write_affine_rows(kiln_buffer *text)
{
    kiln_body_float(text, "least", KILN_LEAST_RANGE);
    kiln_body_float(text, "steps", 255);
    kiln_body_float(text, "half_way", 128);
    kiln_body_float(text, "one", 1);
    kiln_body_reduce_rows(text, "high", "ReduceMax", "v");
    kiln_body_reduce_rows(text, "low", "ReduceMin", "v");
    kiln_buffer_printf(text, "span = Sub (high, low)\n"
                             "range = Max (span, least)\n"
                             "gain = Div (steps, range)\n"
                             "step = Div (range, steps)\n"
                             "above = Sub (v, low)\n"
                             "scaled = Mul (above, gain)\n"
                             "no_zero = Constant <value = uint8 {0}> ()\n"
                             "q = QuantizeLinear (scaled, one, no_zero)\n"
                             "rise = Mul (step, half_way)\n"
                             "middle = Add (low, rise)\n");
}

static void write_static(const kiln_linear_spec *s, kiln_buffer *text)
{
    if (s->ties_away) {
        /* Not floor(|t| + 0.5), whose sum can round up from just under a half. */
        kiln_body_float(text, "one", 1);
        kiln_buffer_printf(text, "scaled = Div (v, x_scale)\n"
                                 "size = Abs (scaled)\n"
                                 "doubled = Add (size, size)\n"
                                 "halves = Floor (doubled)\n"
                                 "wholes = Floor (size)\n"
                                 "nearest = Sub (halves, wholes)\n"
                                 "sign = Sign (scaled)\n"
                                 "whole = Mul (nearest, sign)\n"
                                 "free = QuantizeLinear (whole, one, x_zero)\n");
    } else {
        kiln_buffer_printf(text, "free = QuantizeLinear (v, x_scale, x_zero)\n");
    }
    if (s->min == INT8_MIN && s->max == INT8_MAX)
        kiln_buffer_printf(text, "q = Identity (free)\n");
    else
        kiln_buffer_printf(text,
                           "q_min = Constant <value = uint8 {%d}> ()\n"
                           "q_max = Constant <value = uint8 {%d}> ()\n"
                           "q = Clip (free, q_min, q_max)\n",
                           s->min + 128, s->max + 128);
    kiln_buffer_printf(text, "step = Identity (x_scale)\n");
}

/* From v, or from x when that is already quantised, to `product`. */
static void write_int8_gemm(const kiln_linear_spec *s, kiln_buffer *text)
{
    kiln_buffer_printf(text, "x_zero = Constant <value = uint8 {%d}> ()\n",
                       128 + (s->scaling == KILN_SCALING_STATIC ? s->zero : 0));
    if (s->scaling == KILN_SCALING_ROW)
        kiln_body_quantise_rows(text, "v", KILN_UINT8, "q", "step");
    else if (s->scaling == KILN_SCALING_ROW_AFFINE)
        write_affine_rows(text);
    else if (s->scaling == KILN_SCALING_STATIC)
        write_static(s, text);
    else
        kiln_buffer_printf(text, "q = Identity (x)\nstep = Identity (x_scale)\n");

    /* uint8 times full-range int8 saturates on AVX2, and uint8 times uint8 does not. The runtime
     * folds the shift when it loads the model. */
    if (s->full_range)
        kiln_buffer_printf(text, "w_signed = Cast <to = 6> (weight)\n"
                                 "w_shift = Constant <value = int32 {128}> ()\n"
                                 "w_shifted = Add (w_signed, w_shift)\n"
                                 "w = Cast <to = 2> (w_shifted)\n"
                                 "w_zero = Constant <value = uint8 {128}> ()\n"
                                 "sums = MatMulInteger (q, w, x_zero, w_zero)\n");
    else
        kiln_buffer_printf(text, "w_zero = Constant <value = int8 {0}> ()\n"
                                 "sums = MatMulInteger (q, weight, x_zero, w_zero)\n");
    /* ONNX Runtime scales the sums within its GEMM, which saves two passes over them, if the
     * scale is itself a product that it cannot fold. `unit` is 1 wherever there is a sum. */
    kiln_buffer_printf(text, "count = Size (step)\n"
                             "real_count = Cast <to = 1> (count)\n"
                             "unit = Sign (real_count)\n"
                             "column_scale = Mul (unit, weight_scale)\n"
                             "real = Cast <to = 1> (sums)\n"
                             "by_column = Mul (real, column_scale)\n");
    bool is_affine = s->scaling == KILN_SCALING_ROW_AFFINE;
    if (s->keeps_nan)
        kiln_body_reduce_rows(text, "v_sum", "ReduceSum", "v");
    kiln_body_scale_rows(text, is_affine ? "by_row" : "product", s->keeps_nan ? "v_sum" : NULL);
    if (is_affine)
        kiln_buffer_printf(text, "w_real = Cast <to = 1> (weight)\n"
                                 "down = Constant <value_ints = [0]> ()\n"
                                 "w_sums = ReduceSum <keepdims = 0> (w_real, down)\n"
                                 "w_totals = Mul (w_sums, weight_scale)\n"
                                 "offset = Mul (middle, w_totals)\n"
                                 "product = Add (by_row, offset)\n");
}

/* The runtime builds the matrix once, when it loads the model. */
void kiln_body_rotate(int rotation, kiln_buffer *text)
{
    kiln_buffer_printf(text, "h1 = Constant <value = float[1, 1] {1}> ()\n");
    for (int size = 1; size < rotation; size *= 2)
        kiln_buffer_printf(text,
                           "h%1$d_opposite = Neg (h%1$d)\n"
                           "h%1$d_upper = Concat <axis = 1> (h%1$d, h%1$d)\n"
                           "h%1$d_lower = Concat <axis = 1> (h%1$d, h%1$d_opposite)\n"
                           "h%2$d = Concat <axis = 0> (h%1$d_upper, h%1$d_lower)\n",
                           size, 2 * size);
    kiln_buffer_printf(text,
                       "run_shape = Constant <value_ints = [-1, %1$d]> ()\n"
                       "runs = Reshape (smoothed, run_shape)\n"
                       "rotated = MatMul (runs, h%1$d)\n"
                       "x_shape = Shape (smoothed)\n"
                       "v = Reshape <allowzero = 1> (rotated, x_shape)\n",
                       rotation);
}

static void write_v(const kiln_linear_spec *s, kiln_buffer *text)
{
    kiln_body_cast(text, "raw", KILN_FLOAT32, "x", s->dtype);
    write_activation(text, "rough", s->x_activation, "raw");
    kiln_buffer_printf(text, "%s = %s\n", s->rotation ? "smoothed" : "v",
                       s->has_smooth ? "Mul (rough, smooth)" : "Identity (rough)");
    if (s->rotation)
        kiln_body_rotate(s->rotation, text);
}

static void write_quant_linear(const kiln_op_spec *spec, kiln_buffer *text)
{
    const kiln_linear_spec *s = &spec->linear;
    if (s->scaling != KILN_SCALING_GIVEN)
        write_v(s, text);
    if (s->weight_dtype == KILN_FLOAT8_E4M3)
        kiln_body_fp8_gemm(s, text);
    else
        write_int8_gemm(s, text);
    kiln_body_linear_epilogue(s, text);
}

static double multiply_adds(const kiln_op_spec *spec, const kiln_tensor *inputs)
{
    (void)spec;
    return (double)inputs[KILN_LINEAR_WEIGHT].dims[0];
}

static bool is_lowered(const kiln_op_spec *spec)
{
    return spec->linear.weight_dtype != KILN_FLOAT32;
}

static bool cpu_runs(const kiln_op_spec *spec)
{
    return spec->linear.dtype == KILN_FLOAT32 && spec->linear.weight_dtype == KILN_INT8;
}

/* On any card: one that lacks a mode takes a slower path. */
static bool cuda_runs(const kiln_op_spec *spec)
{
    const kiln_linear_spec *s = &spec->linear;
    return s->scaling <= KILN_SCALING_GIVEN && s->activation <= KILN_ACTIVATION_SILU &&
           s->x_activation <= KILN_ACTIVATION_SILU &&
           (s->weight_dtype == KILN_INT8 ? s->weight_granularity == KILN_GRANULARITY_CHANNEL &&
                                               s->scaling != KILN_SCALING_TENSOR &&
                                               s->scaling != KILN_SCALING_BLOCK && !s->x_activation
                                         : kiln_dtype_is_float(s->weight_dtype)) &&
           kiln_op_sets_only(spec, KILN_OP_NAMES("dtype", "weight_dtype", "activation", "has_bias",
                                                 "has_residual", "scaling", "weight_grain",
                                                 "x_activation", "has_smooth", "rotation", "wide",
                                                 "ties_away", "zero", "min", "max", "keeps_nan"));
}

const kiln_op_family kiln_linear_family = {
    .name = "Linear",
    .fields = fields,
    .field_count = LINEAR_FIELD_COUNT,
    .inputs = slots,
    .input_count = KILN_COUNT(slots),
    .outputs = outputs,
    .output_count = kiln_op_one_output,
    .has_input = has_input,
    .is_valid = linear_is_valid,
    .write_body = write_linear,
    .resolve = kiln_linear_resolve,
    .reference = kiln_linear_reference,
    .multiply_adds = multiply_adds,
    .is_lowered = is_lowered,
    .runs_on = {[KILN_DEVICE_CUDA] = cuda_runs},
};

const kiln_op_family kiln_quant_linear_family = {
    .name = "QuantLinear",
    .fields = fields,
    .field_count = KILN_COUNT(fields),
    .inputs = slots,
    .input_count = KILN_COUNT(slots),
    .outputs = outputs,
    .output_count = kiln_op_one_output,
    .has_input = has_input,
    .is_valid = quant_linear_is_valid,
    .write_body = write_quant_linear,
    .resolve = kiln_linear_resolve,
    .reference = kiln_linear_reference,
    .multiply_adds = multiply_adds,
    .is_lowered = is_lowered,
    .runs_on = {[KILN_DEVICE_CPU] = cpu_runs, [KILN_DEVICE_CUDA] = cuda_runs},
};
