/* The definition of PatchConv. */
#include <inttypes.h>
#include <string.h>

#include "kernels/ops/families.h"
#include "kernels/reference/patch_conv.h"

static const char *const form_names[] = {"dense", "depthwise", "int8-by-image", "int8-by-pixel",
                                         NULL};

static const kiln_op_field fields[] = {
    KILN_NAMED_FIELD(patch, form, form_names),
    KILN_FIELD(patch, rank, KILN_FIELD_INT),
    KILN_FIELD(patch, groups, KILN_FIELD_INT),
    KILN_AXES_FIELD(patch, kernel),
    KILN_AXES_FIELD(patch, strides),
    KILN_AXES_FIELD(patch, dilations),
    KILN_AXES_FIELD(patch, pads_before),
    KILN_AXES_FIELD(patch, pads_after),
    KILN_NAMED_FIELD(patch, activation, kiln_activation_names),
    KILN_FIELD(patch, has_residual, KILN_FIELD_BOOL),
    KILN_FIELD(patch, has_gain, KILN_FIELD_BOOL),
    KILN_FIELD(patch, rotation, KILN_FIELD_INT),
    KILN_FIELD_AS("wide", patch, full_range, KILN_FIELD_BOOL),
    KILN_ADDED_FIELD(patch, keeps_nan, KILN_FIELD_BOOL),
};

static const kiln_op_input slots[KILN_PATCH_INPUT_COUNT] = {
    {.name = "x"},
    {.name = "weight", .is_constant = true},
    {.name = "weight_scale", .is_constant = true},
    {.name = "smooth", .is_constant = true},
    {.name = "bias", .is_constant = true},
    {.name = "residual"},
    {.name = "gain", .is_constant = true},
    {.name = "shift", .is_constant = true},
};

static const char *const outputs[] = {"y"};

bool kiln_patch_has_pads(const kiln_patch_conv_spec *spec)
{
    for (int axis = 0; axis < spec->rank; axis++)
        if (spec->pads_before[axis] || spec->pads_after[axis])
            return true;
    return false;
}

kiln_conv_spec kiln_patch_window(const kiln_patch_conv_spec *spec)
{
    kiln_conv_spec window = {
        .mode = KILN_PRECISION_INT8, .rank = spec->rank, .groups = spec->groups};
    memcpy(window.strides, spec->strides, sizeof window.strides);
    memcpy(window.dilations, spec->dilations, sizeof window.dilations);
    memcpy(window.pads_before, spec->pads_before, sizeof window.pads_before);
    memcpy(window.pads_after, spec->pads_after, sizeof window.pads_after);
    return window;
}

static bool has_input(const kiln_op_spec *spec, size_t slot)
{
    switch (slot) {
    case KILN_PATCH_WEIGHT_SCALE:
    case KILN_PATCH_SMOOTH:
        return kiln_patch_is_int8(&spec->patch);
    case KILN_PATCH_RESIDUAL:
        return spec->patch.has_residual;
    case KILN_PATCH_GAIN:
    case KILN_PATCH_SHIFT:
        return spec->patch.has_gain;
    default:
        return true;
    }
}

/* From `sum` to `active`, for the activations that PatchConv has. */
static const char *const activations[KILN_ACTIVATION_COUNT] = {
    [KILN_ACTIVATION_NONE] = "active = Identity (sum)\n",
    [KILN_ACTIVATION_RELU] = "active = Relu (sum)\n",
    [KILN_ACTIVATION_RELU6] = ("floor = Constant <value_float: float = 0.0> ()\n"
                               "ceiling = Constant <value_float: float = 6.0> ()\n"
                               "active = Clip (sum, floor, ceiling)\n"),
    [KILN_ACTIVATION_HARD_SWISH] = ("gate = HardSigmoid <alpha = 0.166666672, beta = 0.5> (sum)\n"
                                    "active = Mul (sum, gate)\n"),
    [KILN_ACTIVATION_SILU] = "gate = Sigmoid (sum)\nactive = Mul (sum, gate)\n",
};

static bool is_valid(const kiln_op_spec *spec)
{
    const kiln_patch_conv_spec *s = &spec->patch;
    kiln_op_spec plain = {KILN_FAMILY_INT_CONV, .conv = kiln_patch_window(s)};
    bool by_pixel = s->form == KILN_PATCH_INT8_BY_PIXEL;
    if (!kiln_int_conv_family.is_valid(&plain) || (by_pixel && kiln_patch_has_pads(s)))
        return false;
    for (int axis = 0; axis < KILN_CONV_MAX_RANK; axis++) {
        int least = axis < s->rank, most = least && !by_pixel ? KILN_PATCH_MAX_KERNEL : least;
        if (s->kernel[axis] < least || s->kernel[axis] > most)
            return false;
    }
    return activations[s->activation] && (s->groups == 1 || s->form == KILN_PATCH_DEPTHWISE) &&
           (!(s->full_range || s->rotation || s->keeps_nan) || kiln_patch_is_int8(s)) &&
           (!s->rotation || kiln_rotation_fits(s->rotation, 0));
}

/* Appends the numbers from `first` to `last`, with commas between. */
static void write_run(kiln_buffer *text, int first, int last)
{
    for (int number = first; number <= last; number++)
        kiln_buffer_printf(text, "%s%d", number > first ? ", " : "", number);
}

static void write_integer(kiln_buffer *text, const char *name, int axis, int tap, int64_t value)
{
    kiln_buffer_printf(text, "%s%d_%d = Constant <value = int64[1] {%" PRId64 "}> ()\n", name, axis,
                       tap, value);
}

static void write_fp32_sum(const kiln_patch_conv_spec *s, kiln_buffer *text)
{
    kiln_conv_spec window = kiln_patch_window(s);
    kiln_buffer_printf(text, "planes = Transpose <perm = [0, %d, ", s->rank + 1);
    write_run(text, 1, s->rank);
    kiln_buffer_printf(text, "]> (x)\nconvolved = Conv ");
    kiln_body_conv_attributes(&window, text);
    kiln_buffer_printf(text, " (planes, weight, bias)\nbiased = Transpose <perm = [0, ");
    write_run(text, 2, s->rank + 1);
    kiln_buffer_printf(text, ", 1]> (convolved)\n");
}

/* From `from` to `to`, whose channels are the taps of each window, in order, with their channels.
 * Taking one axis at a time needs the sum of the kernel's sizes in slices, and not the product. */
static void write_patches(const kiln_patch_conv_spec *s, kiln_buffer *text, const char *to,
                          const char *from)
{
    kiln_buffer_printf(text, "unfolded%d = Identity (%s)\n", s->rank, from);
    for (int axis = s->rank - 1; axis >= 0; axis--) {
        int taps = s->kernel[axis];
        if (taps == 1 && s->strides[axis] == 1) {
            kiln_buffer_printf(text, "unfolded%d = Identity (unfolded%d)\n", axis, axis + 1);
            continue;
        }
        write_integer(text, "along", axis, 0, axis + 1);
        write_integer(text, "stride", axis, 0, s->strides[axis]);
        for (int tap = 0; tap < taps; tap++) {
            int64_t dilation = s->dilations[axis], after = (taps - 1 - tap) * dilation;
            write_integer(text, "start", axis, tap, tap * dilation);
            write_integer(text, "end", axis, tap, after ? -after : INT64_MAX);
            kiln_buffer_printf(text,
                               "tap%1$d_%2$d = Slice (unfolded%3$d, start%1$d_%2$d, end%1$d_%2$d, "
                               "along%1$d_0, stride%1$d_0)\n",
                               axis, tap, axis + 1);
        }
        kiln_buffer_printf(text, "unfolded%d = Concat <axis = %d> (", axis, s->rank + 1);
        for (int tap = 0; tap < taps; tap++)
            kiln_buffer_printf(text, "tap%d_%d%s", axis, tap, tap + 1 < taps ? ", " : ")\n");
    }
    kiln_buffer_printf(text, "%s = Identity (unfolded0)\n", to);
}

/* From x to v. */
static void write_smoothed(const kiln_patch_conv_spec *s, kiln_buffer *text)
{
    if (s->form == KILN_PATCH_INT8_BY_PIXEL) {
        write_patches(s, text, "rough", "x");
    } else if (kiln_patch_has_pads(s)) {
        kiln_buffer_printf(text, "pads = Constant <value = int64[%d] {0", 2 * (s->rank + 2));
        for (int side = 0; side < 2; side++) {
            for (int axis = 0; axis < s->rank; axis++)
                kiln_buffer_printf(text, ", %d", (side ? s->pads_after : s->pads_before)[axis]);
            kiln_buffer_printf(text, side ? ", 0}> ()\nrough = Pad (x, pads)\n" : ", 0, 0");
        }
    } else {
        kiln_buffer_printf(text, "rough = Identity (x)\n");
    }
    kiln_buffer_printf(text, "%s = Mul (rough, smooth)\n", s->rotation ? "smoothed" : "v");
    if (s->rotation)
        kiln_body_rotate(s->rotation, text);
}

static void write_int8_sum(const kiln_patch_conv_spec *s, kiln_buffer *text)
{
    bool by_pixel = s->form == KILN_PATCH_INT8_BY_PIXEL;
    write_smoothed(s, text);
    kiln_body_float(text, "least", KILN_LEAST_RANGE);
    kiln_body_float(text, "steps", 255);
    kiln_body_float(text, "half_way", 128);
    kiln_body_float(text, "one", 1);
    kiln_buffer_printf(text, "within = Constant <value_ints = [");
    write_run(text, by_pixel ? s->rank + 1 : 1, s->rank + 1);
    kiln_buffer_printf(text, "]> ()\n"
                             "high = ReduceMax (v, within)\n"
                             "low = ReduceMin (v, within)\n"
                             "span = Sub (high, low)\n"
                             "range = Max (span, least)\n"
                             "stretch = Div (steps, range)\n"
                             "step = Div (range, steps)\n"
                             "above = Sub (v, low)\n"
                             "scaled = Mul (above, stretch)\n"
                             "no_zero = Constant <value = uint8 {0}> ()\n"
                             "q = QuantizeLinear (scaled, one, no_zero)\n"
                             "rise = Mul (step, half_way)\n"
                             "middle = Add (low, rise)\n");
    if (!by_pixel)
        write_patches(s, text, "patches", "q");

    /* The runtime folds all that is done to the weight when it loads the model. */
    kiln_buffer_printf(text, "w_taps = Transpose <perm = [");
    write_run(text, 2, s->rank + 1);
    kiln_buffer_printf(text, ", 1, 0]> (weight)\nw_matrix = Flatten <axis = -1> (w_taps)\n");
    kiln_buffer_printf(text, s->full_range ? "w_signed = Cast <to = 6> (w_matrix)\n"
                                             "w_shift = Constant <value = int32 {128}> ()\n"
                                             "w_shifted = Add (w_signed, w_shift)\n"
                                             "w = Cast <to = 2> (w_shifted)\n"
                                             "w_zero = Constant <value = uint8 {128}> ()\n"
                                           : "w = Identity (w_matrix)\n"
                                             "w_zero = Constant <value = int8 {0}> ()\n");
    kiln_buffer_printf(text,
                       "x_zero = Constant <value = uint8 {128}> ()\n"
                       "sums = MatMulInteger (%s, w, x_zero, w_zero)\n"
                       "real = Cast <to = 1> (sums)\n"
                       "by_column = Mul (real, weight_scale)\n",
                       by_pixel ? "q" : "patches");
    if (s->keeps_nan)
        kiln_buffer_printf(text, "v_sum = ReduceSum (v, within)\n");
    kiln_body_scale_rows(text, "by_row", s->keeps_nan ? "v_sum" : NULL);
    kiln_buffer_printf(text, "w_real = Cast <to = 1> (w_matrix)\n"
                             "down = Constant <value_ints = [0]> ()\n"
                             "w_sums = ReduceSum <keepdims = 0> (w_real, down)\n"
                             "w_totals = Mul (w_sums, weight_scale)\n"
                             "offset = Mul (middle, w_totals)\n"
                             "product = Add (by_row, offset)\n"
                             "biased = Add (product, bias)\n");
}

static void write_body(const kiln_op_spec *spec, kiln_buffer *text)
{
    const kiln_patch_conv_spec *s = &spec->patch;
    (kiln_patch_is_int8(s) ? write_int8_sum : write_fp32_sum)(s, text);
    kiln_buffer_printf(text, "sum = %s\n%s%s",
                       s->has_residual ? "Add (biased, residual)" : "Identity (biased)",
                       activations[s->activation],
                       s->has_gain ? "gained = Mul (active, gain)\ny = Add (gained, shift)\n"
                                   : "y = Identity (active)\n");
}

static double multiply_adds(const kiln_op_spec *spec, const kiln_tensor *inputs)
{
    kiln_conv_spec window = kiln_patch_window(&spec->patch);
    return kiln_conv_multiply_adds(&window, &inputs[KILN_PATCH_WEIGHT]);
}

static bool is_lowered(const kiln_op_spec *spec)
{
    return kiln_patch_is_int8(&spec->patch);
}

const kiln_op_family kiln_patch_conv_family = {
    .name = "PatchConv",
    .fields = fields,
    .field_count = KILN_COUNT(fields),
    .inputs = slots,
    .input_count = KILN_COUNT(slots),
    .outputs = outputs,
    .output_count = kiln_op_one_output,
    .has_input = has_input,
    .is_valid = is_valid,
    .write_body = write_body,
    .resolve = kiln_patch_conv_resolve,
    .reference = kiln_patch_conv_reference,
    .multiply_adds = multiply_adds,
    .is_lowered = is_lowered,
    .runs_on = {[KILN_DEVICE_CPU] = kiln_op_always},
};
