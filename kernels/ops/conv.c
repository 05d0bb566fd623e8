/* The definitions of IntConv and QuantConv. */
#include <stdio.h>

#include "kernels/ops/families.h"
#include "kernels/reference/conv.h"

static const char *const padding_names[] = {"explicit", "same-upper", "same-lower", NULL};

#define SHARED_FIELDS                                                                              \
    KILN_NAMED_FIELD(conv, mode, kiln_precision_names), KILN_FIELD(conv, rank, KILN_FIELD_INT),    \
        KILN_FIELD(conv, groups, KILN_FIELD_INT), KILN_AXES_FIELD(conv, strides),                  \
        KILN_AXES_FIELD(conv, dilations), KILN_NAMED_FIELD(conv, padding, padding_names),          \
        KILN_AXES_FIELD(conv, pads_before), KILN_AXES_FIELD(conv, pads_after),                     \
        KILN_FIELD(conv, has_bias, KILN_FIELD_BOOL)

static const kiln_op_field int_conv_fields[] = {
    SHARED_FIELDS,
    KILN_FIELD(conv, transposed, KILN_FIELD_BOOL),
    KILN_AXES_FIELD(conv, output_padding),
    KILN_AXES_FIELD(conv, output_shape),
    KILN_ADDED_FIELD(conv, per_item, KILN_FIELD_BOOL),
};

static const kiln_op_field quant_conv_fields[] = {
    SHARED_FIELDS,
    KILN_FIELD_AS("wide", conv, full_range, KILN_FIELD_BOOL),
};

static const kiln_op_input int_conv_inputs[KILN_INT_CONV_INPUT_COUNT] = {
    {.name = "x"},
    {.name = "weight", .is_constant = true},
    {.name = "weight_max", .is_constant = true},
    {.name = "bias", .is_constant = true},
};

static const kiln_op_input quant_conv_inputs[KILN_QUANT_CONV_INPUT_COUNT] = {
    {.name = "x"},
    {.name = "x_scale", .is_constant = true},
    {.name = "x_zero", .is_constant = true},
    {.name = "weight", .is_constant = true},
    {.name = "weight_scale", .is_constant = true},
    {.name = "y_scale", .is_constant = true},
    {.name = "y_zero", .is_constant = true},
    {.name = "bias", .is_constant = true},
};

static const char *const outputs[] = {"y"};

static bool has_input(const kiln_op_spec *spec, size_t slot)
{
    size_t bias = spec->family == KILN_FAMILY_INT_CONV ? (size_t)KILN_INT_CONV_BIAS
                                                       : (size_t)KILN_QUANT_CONV_BIAS;
    return slot != bias || spec->conv.has_bias;
}

static bool axis_is_valid(const kiln_conv_spec *s, int axis)
{
    int before = s->pads_before[axis], after = s->pads_after[axis];
    int extra = s->output_padding[axis], size = s->output_shape[axis];
    if (axis >= s->rank)
        return !(s->strides[axis] | s->dilations[axis] | before | after | extra | size);
    if ((extra || size) && !s->transposed)
        return false;
    if ((before || after) && (s->padding != KILN_PADDING_EXPLICIT || size))
        return false;
    return s->strides[axis] > 0 && s->dilations[axis] > 0 && (before | after | extra | size) >= 0 &&
           !size == !s->output_shape[0];
}

static bool int_conv_is_valid(const kiln_op_spec *spec)
{
    const kiln_conv_spec *s = &spec->conv;
    return kiln_conv_mode_is_valid(s->mode) && s->rank >= 1 && s->rank <= KILN_CONV_MAX_RANK &&
           s->groups > 0 && axis_is_valid(s, 0) && axis_is_valid(s, 1) && axis_is_valid(s, 2);
}

static bool quant_conv_is_valid(const kiln_op_spec *spec)
{
    return int_conv_is_valid(spec) && spec->conv.mode == KILN_PRECISION_INT8 &&
           !spec->conv.transposed;
}

static void write_axes(kiln_buffer *text, const char *opening, int rank, const int *values,
                       const char *closing)
{
    for (int axis = 0; axis < rank; axis++)
        kiln_buffer_printf(text, "%s%d", axis ? ", " : opening, values[axis]);
    kiln_buffer_printf(text, "%s", closing);
}

void kiln_body_conv_attributes(const kiln_conv_spec *s, kiln_buffer *text)
{
    kiln_buffer_printf(text, "<group = %d", s->groups);
    write_axes(text, ", strides = [", s->rank, s->strides, "]");
    write_axes(text, ", dilations = [", s->rank, s->dilations, "]");
    if (s->padding != KILN_PADDING_EXPLICIT) {
        kiln_buffer_printf(text, ", auto_pad = \"SAME_%s\"",
                           s->padding == KILN_PADDING_SAME_UPPER ? "UPPER" : "LOWER");
    } else if (!s->output_shape[0]) {
        write_axes(text, ", pads = [", s->rank, s->pads_before, "");
        write_axes(text, ", ", s->rank, s->pads_after, "]");
    }
    if (s->transposed)
        write_axes(text, ", output_padding = [", s->rank, s->output_padding, "]");
    if (s->output_shape[0])
        write_axes(text, ", output_shape = [", s->rank, s->output_shape, "]");
    kiln_buffer_printf(text, ">");
}

static void write_double(kiln_buffer *text, const char *name, int32_t value)
{
    kiln_buffer_printf(text, "%s = Constant <value = double {%d}> ()\n", name, value);
}

/* Convolves two fp32 tensors into the double `to`: ONNX Runtime has no wider convolution. */
static void write_convolution(const kiln_conv_spec *s, kiln_buffer *text, const char *to,
                              const char *a, const char *b)
{
    kiln_buffer_printf(text, "%s_single = %s ", to, s->transposed ? "ConvTranspose" : "Conv");
    kiln_body_conv_attributes(s, text);
    kiln_buffer_printf(text, " (%s, %s)\n%s = Cast <to = 11> (%s_single)\n", a, b, to, to);
}

/* Cuts the quantised values `v` into halves, and each half into two fp32 digits within ±128:
 * high = v3 · 256 + v2 and low = v1 · 256 + v0. */
static void write_digits(kiln_buffer *text, char v)
{
    static const char nodes[] = "@_ratio = Div (@, half)\n"
                                "@_whole = Cast <to = 6> (@_ratio)\n"
                                "@_high = Cast <to = 1> (@_whole)\n"
                                "@_top = Cast <to = 11> (@_whole)\n"
                                "@_taken = Mul (@_top, half)\n"
                                "@_rest = Sub (@, @_taken)\n"
                                "@_low = Cast <to = 1> (@_rest)\n"
                                "@_high_ratio = Div (@_high, base)\n"
                                "@3 = Round (@_high_ratio)\n"
                                "@_high_taken = Mul (@3, base)\n"
                                "@2 = Sub (@_high, @_high_taken)\n"
                                "@_low_ratio = Div (@_low, base)\n"
                                "@1 = Round (@_low_ratio)\n"
                                "@_low_taken = Mul (@1, base)\n"
                                "@0 = Sub (@_low, @_low_taken)\n";
    for (const char *c = nodes; *c; c++)
        kiln_buffer_append(text, *c == '@' ? &v : c, 1);
}

/* Convolves the half of q whose lower digit is `i` with the half of w whose lower digit is `j`. */
static void write_half_convolution(const kiln_conv_spec *s, kiln_buffer *text, const char *to,
                                   int i, int j)
{
    for (int part = 0; part < 4; part++) {
        char name[32], a[16], b[16];
        snprintf(name, sizeof name, "%s_%d", to, part);
        snprintf(a, sizeof a, "q%d", i + part / 2);
        snprintf(b, sizeof b, "w%d", j + part % 2);
        write_convolution(s, text, name, a, b);
    }
    kiln_buffer_printf(text, "%s_4 = Mul (%s_3, wide_base)\n", to, to);
    kiln_buffer_printf(text, "%s_5 = Sum (%s_4, %s_2, %s_1)\n", to, to, to, to);
    kiln_buffer_printf(text, "%s_6 = Mul (%s_5, wide_base)\n", to, to);
    kiln_buffer_printf(text, "%s = Add (%s_6, %s_0)\n", to, to, to);
}

/* An fp32 convolution of digits is exact, in any order, while its sums stay within 2²⁴. */
static void write_exact_total(const kiln_conv_spec *s, kiln_buffer *text)
{
    write_double(text, "half", KILN_CONV_HALF);
    write_double(text, "wide_base", 256);
    kiln_body_float(text, "base", 256);
    kiln_buffer_printf(text, "w = Cast <to = 11> (weight)\n");
    write_digits(text, 'q');
    write_digits(text, 'w');
    write_half_convolution(s, text, "high", 2, 2);
    write_half_convolution(s, text, "high_low", 2, 0);
    write_half_convolution(s, text, "low_high", 0, 2);
    write_half_convolution(s, text, "low", 0, 0);
    kiln_buffer_printf(text, "middle = Add (high_low, low_high)\n"
                             "high_raised = Mul (high, half)\n"
                             "upper = Add (high_raised, middle)\n"
                             "upper_raised = Mul (upper, half)\n"
                             "total = Add (upper_raised, low)\n");
}

static void write_int_conv(const kiln_op_spec *spec, kiln_buffer *text)
{
    static const int inner_axes[1 + KILN_CONV_MAX_RANK] = {1, 2, 3, 4};
    const kiln_conv_spec *s = &spec->conv;
    write_double(text, "bound", kiln_conv_quant_max(s->mode));
    kiln_body_float(text, "least", KILN_LEAST_RANGE);
    write_axes(text, "spatial = Constant <value_ints = [", s->rank, inner_axes, "]> ()\n");
    if (s->per_item)
        write_axes(text, "item = Constant <value_ints = [", 1 + s->rank, inner_axes, "]> ()\n");
    const char *over = s->per_item ? ", item" : "";
    /* `poison` is zero, or NaN if x is not finite: ReduceMax alone may skip a NaN. */
    kiln_buffer_printf(text,
                       "size = Abs (x)\n"
                       "peak = ReduceMax <keepdims = %d> (size%s)\n"
                       "floored = Max (peak, least)\n"
                       "nothing = Sub (x, x)\n"
                       "poison = ReduceSum <keepdims = %d> (nothing%s)\n"
                       "absmax = Add (floored, poison)\n"
                       "m = Cast <to = 11> (absmax)\n"
                       "v = Cast <to = 11> (x)\n"
                       "stretched = Mul (v, bound)\n"
                       "scaled = Div (stretched, m)\n"
                       "q = Round (scaled)\n",
                       s->per_item, over, s->per_item, over);
    if (s->mode == KILN_PRECISION_INT_WITH_LL) {
        write_exact_total(s, text);
    } else {
        kiln_buffer_printf(text, "a = Cast <to = 1> (q)\nb = Cast <to = 1> (weight)\n");
        write_convolution(s, text, "total", "a", "b");
    }
    kiln_buffer_printf(text,
                       "w_max = Cast <to = 11> (weight_max)\n%s"
                       "once = Div (both, bound)\n%s"
                       "real = Mul (total, step)\n",
                       s->per_item ? "column = Unsqueeze (w_max, spatial)\nboth = Mul (m, column)\n"
                                   : "both = Mul (m, w_max)\n",
                       s->per_item
                           ? "step = Div (once, bound)\n"
                           : "twice = Div (once, bound)\nstep = Unsqueeze (twice, spatial)\n");
    if (s->has_bias)
        kiln_buffer_printf(text, "wide_bias = Cast <to = 11> (bias)\n"
                                 "offset = Unsqueeze (wide_bias, spatial)\n"
                                 "biased = Add (real, offset)\n");
    kiln_body_cast(text, "y", KILN_FLOAT32, s->has_bias ? "biased" : "real", KILN_FLOAT64);
}

static void write_quant_conv(const kiln_op_spec *spec, kiln_buffer *text)
{
    const kiln_conv_spec *s = &spec->conv;
    /* uint8 times full-range int8 saturates on AVX2, and uint8 times uint8 does not. The runtime
     * folds the shift when it loads the model. */
    if (s->full_range)
        kiln_buffer_printf(text, "w_signed = Cast <to = 6> (weight)\n"
                                 "w_shift = Constant <value = int32 {128}> ()\n"
                                 "w_shifted = Add (w_signed, w_shift)\n"
                                 "w = Cast <to = 2> (w_shifted)\n"
                                 "w_zero = Constant <value = uint8 {128}> ()\n");
    else
        kiln_buffer_printf(text, "w_zero = Constant <value = int8 {0}> ()\n");
    kiln_buffer_printf(text, "y = QLinearConv ");
    kiln_body_conv_attributes(s, text);
    kiln_buffer_printf(text, " (x, x_scale, x_zero, %s, weight_scale, w_zero, y_scale, y_zero%s)\n",
                       s->full_range ? "w" : "weight", s->has_bias ? ", bias" : "");
}

double kiln_conv_multiply_adds(const kiln_conv_spec *spec, const kiln_tensor *weight)
{
    double count = (double)kiln_tensor_count(weight);
    if (count == 0 || weight->rank < 2)
        return 0;
    count /= spec->transposed ? (double)weight->dims[1] * spec->groups : (double)weight->dims[0];
    for (int axis = 0; spec->transposed && axis < spec->rank; axis++)
        count /= spec->strides[axis];
    return count;
}

static double int_conv_multiply_adds(const kiln_op_spec *spec, const kiln_tensor *inputs)
{
    return kiln_conv_multiply_adds(&spec->conv, &inputs[KILN_INT_CONV_WEIGHT]);
}

static double quant_conv_multiply_adds(const kiln_op_spec *spec, const kiln_tensor *inputs)
{
    return kiln_conv_multiply_adds(&spec->conv, &inputs[KILN_QUANT_CONV_WEIGHT]);
}

static bool cuda_runs(const kiln_op_spec *spec)
{
    return kiln_op_sets_only(spec,
                             KILN_OP_NAMES("mode", "rank", "groups", "strides", "dilations",
                                           "padding", "pads_before", "pads_after", "has_bias",
                                           "transposed", "output_padding", "output_shape", "wide"));
}

const kiln_op_family kiln_int_conv_family = {
    .name = "IntConv",
    .fields = int_conv_fields,
    .field_count = KILN_COUNT(int_conv_fields),
    .inputs = int_conv_inputs,
    .input_count = KILN_COUNT(int_conv_inputs),
    .outputs = outputs,
    .output_count = kiln_op_one_output,
    .has_input = has_input,
    .is_valid = int_conv_is_valid,
    .write_body = write_int_conv,
    .resolve = kiln_int_conv_resolve,
    .multiply_adds = int_conv_multiply_adds,
    .is_lowered = kiln_op_always,
    .runs_on = {[KILN_DEVICE_CPU] = kiln_op_always, [KILN_DEVICE_CUDA] = cuda_runs},
};

const kiln_op_family kiln_quant_conv_family = {
    .name = "QuantConv",
    .fields = quant_conv_fields,
    .field_count = KILN_COUNT(quant_conv_fields),
    .inputs = quant_conv_inputs,
    .input_count = KILN_COUNT(quant_conv_inputs),
    .outputs = outputs,
    .output_count = kiln_op_one_output,
    .has_input = has_input,
    .is_valid = quant_conv_is_valid,
    .write_body = write_quant_conv,
    .resolve = kiln_quant_conv_resolve,
    .reference = kiln_quant_conv_reference,
    .multiply_adds = quant_conv_multiply_adds,
    .is_lowered = kiln_op_always,
    .runs_on = {[KILN_DEVICE_CPU] = kiln_op_always, [KILN_DEVICE_CUDA] = cuda_runs},
};
