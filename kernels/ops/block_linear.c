/* The definition of BlockLinear. linear.h describes it. */
#include "kernels/ops/families.h"
#include "kernels/reference/linear.h"

static const kiln_op_field fields[] = {
    KILN_FIELD(linear, dtype, KILN_FIELD_INT),
    KILN_FIELD(linear, weight_dtype, KILN_FIELD_INT),
    KILN_NAMED_FIELD(linear, activation, kiln_activation_names),
    KILN_FIELD(linear, has_bias, KILN_FIELD_BOOL),
    KILN_FIELD(linear, has_residual, KILN_FIELD_BOOL),
    KILN_FIELD(linear, gated, KILN_FIELD_BOOL),
    KILN_ADDED_FIELD(linear, rotation, KILN_FIELD_INT),
};

static const kiln_op_input slots[KILN_LINEAR_INPUT_COUNT] = {
    {.name = "x"},
    {.name = "weight", .is_constant = true},
    {.name = "weight_scale", .is_constant = true},
    {.name = "x_scale"},
    {.name = "smooth"},
    {.name = "bias", .is_constant = true},
    {.name = "residual"},
};

static const char *const outputs[] = {"y"};

static bool has_input(const kiln_op_spec *spec, size_t slot)
{
    return slot <= KILN_LINEAR_WEIGHT_SCALE ||
           (slot == KILN_LINEAR_BIAS && spec->linear.has_bias) ||
           (slot == KILN_LINEAR_RESIDUAL && spec->linear.has_residual);
}

static bool is_valid(const kiln_op_spec *spec)
{
    const kiln_linear_spec *s = &spec->linear;
    return s->dtype == KILN_FLOAT32 && s->activation <= KILN_ACTIVATION_SILU &&
           (s->weight_dtype == KILN_INT4 || s->weight_dtype == KILN_INT8) &&
           (s->has_residual || !s->gated) && (!s->rotation || s->rotation == KILN_BLOCK_SIZE);
}

/* ONNX Runtime turns just this spelling into its MatMulNBits. */
static void write_int4_gemm(const char *v, kiln_buffer *text)
{
    kiln_buffer_printf(text,
                       "scales = Cast <to = 1> (weight_scale)\n"
                       "w = DequantizeLinear <axis = 0, block_size = %d> (weight, scales)\n"
                       "product = MatMul (%s, w)\n",
                       KILN_BLOCK_SIZE, v);
}

/* ONNX Runtime 1.24 would dequantise an int8 weight whole in every run, and MatMulInteger knows no
 * blocks. So a row is rounded to 16 bits, as two rows of bytes, which is finer than any kernel's
 * blocks. Both operands are unsigned, since uint8 times int8 saturates on AVX2. */
static void write_int8_gemm(const char *v, kiln_buffer *text)
{
    kiln_body_quantise_rows(text, v, KILN_UINT8, "coarse", "step");
    kiln_body_float(text, "fine_step", 1.0F / 254);
    kiln_buffer_printf(text, "taken = DequantizeLinear (coarse, row_one, row_zero)\n"
                             "rest = Sub (row_scaled, taken)\n"
                             "fine = QuantizeLinear (rest, fine_step, row_zero)\n"
                             "front = Constant <value_ints = [0]> ()\n"
                             "upper = Unsqueeze (coarse, front)\n"
                             "lower = Unsqueeze (fine, front)\n"
                             "both = Concat <axis = 0> (upper, lower)\n"
                             "w_signed = Cast <to = 6> (weight)\n"
                             "w_shift = Constant <value = int32 {128}> ()\n"
                             "w_shifted = Add (w_signed, w_shift)\n"
                             "w = Cast <to = 2> (w_shifted)\n"
                             "sums = MatMulInteger (both, w, row_zero, row_zero)\n"
                             "real = Cast <to = 1> (sums)\n"
                             "first = Constant <value_int = 0> ()\n"
                             "second = Constant <value_int = 1> ()\n"
                             "coarse_sums = Gather (real, first)\n"
                             "fine_sums = Gather (real, second)\n"
                             "fine_part = Mul (fine_sums, fine_step)\n"
                             "total = Add (coarse_sums, fine_part)\n"
                             "by_column = Mul (total, weight_scale)\n");
    kiln_body_reduce_rows(text, "x_sum", "ReduceSum", "x");
    kiln_body_scale_rows(text, "product", "x_sum");
}

static void write_body(const kiln_op_spec *spec, kiln_buffer *text)
{
    const char *v = spec->linear.rotation ? "v" : "x";
    if (spec->linear.rotation) {
        kiln_buffer_printf(text, "smoothed = Identity (x)\n");
        kiln_body_rotate(spec->linear.rotation, text);
    }
    if (spec->linear.weight_dtype == KILN_INT4)
        write_int4_gemm(v, text);
    else
        write_int8_gemm(v, text);
    kiln_body_linear_epilogue(&spec->linear, text);
}

static double multiply_adds(const kiln_op_spec *spec, const kiln_tensor *inputs)
{
    (void)spec;
    return (double)inputs[KILN_LINEAR_WEIGHT].dims[0];
}

const kiln_op_family kiln_block_linear_family = {
    .name = "BlockLinear",
    .fields = fields,
    .field_count = KILN_COUNT(fields),
    .inputs = slots,
    .input_count = KILN_COUNT(slots),
    .outputs = outputs,
    .output_count = kiln_op_one_output,
    .has_input = has_input,
    .is_valid = is_valid,
    .write_body = write_body,
    .resolve = kiln_linear_resolve,
    .reference = kiln_linear_reference,
    .multiply_adds = multiply_adds,
    .is_lowered = kiln_op_always,
    .runs_on = {[KILN_DEVICE_CPU] = kiln_op_always},
};
