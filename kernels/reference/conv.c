/* Written to be believed, not to be fast: one output at a time, quantising as it goes. */
#include "kernels/reference/conv.h"

float kiln_conv_absmax(size_t count, const float *values)
{
    float absmax = KILN_LEAST_RANGE;
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(values[i]))
            return NAN;
        if (fabsf(values[i]) > absmax)
            absmax = fabsf(values[i]);
    }
    return absmax;
}

/* Real values with their absmax, or else quantised ones. */
typedef struct {
    const float *values;
    float absmax;
    const void *quants;
} operand;

static operand real_operand(int64_t count, const float *values)
{
    return (operand){.values = values, .absmax = kiln_conv_absmax((size_t)count, values)};
}

static int64_t quant_at(kiln_precision mode, const operand *from, int64_t index)
{
    if (!from->quants)
        return kiln_conv_quantise(mode, from->values[index], from->absmax);
    if (mode == KILN_PRECISION_INT8)
        return ((const int8_t *)from->quants)[index];
    if (mode == KILN_PRECISION_INT16)
        return ((const int16_t *)from->quants)[index];
    return ((const int32_t *)from->quants)[index];
}

static void add_product(kiln_precision mode, int64_t a, int64_t b, kiln_conv_sums *sums)
{
    if (mode == KILN_PRECISION_INT8 || mode == KILN_PRECISION_INT16) {
        sums->low += a * b;
        return;
    }
    int64_t a_high = a / KILN_CONV_HALF, a_low = a % KILN_CONV_HALF;
    int64_t b_high = b / KILN_CONV_HALF, b_low = b % KILN_CONV_HALF;
    sums->high += a_high * b_high;
    sums->middle += a_high * b_low + a_low * b_high;
    if (mode == KILN_PRECISION_INT_WITH_LL)
        sums->low += a_low * b_low;
}

/* The position in x that `tap` joins to `position` in y, all three flat; −1 if there is none. */
static int64_t source_of(const kiln_conv_geometry *g, int64_t position, int64_t tap)
{
    int64_t source = 0, pitch = 1;
    for (int axis = KILN_CONV_MAX_RANK - 1; axis >= 0; axis--) {
        int64_t o = position % g->out[axis];
        int64_t shift = tap % g->kernel[axis] * g->dilation[axis] - g->pad[axis];
        if (g->transposed && (o - shift) % g->stride[axis] != 0)
            return -1;
        int64_t i = g->transposed ? (o - shift) / g->stride[axis] : o * g->stride[axis] + shift;
        if (i < 0 || i >= g->in[axis])
            return -1;
        source += i * pitch;
        pitch *= g->in[axis];
        position /= g->out[axis];
        tap /= g->kernel[axis];
    }
    return source;
}

/* Where the taps start that join input channel `c` to output channel `m` of the same group. */
static int64_t first_tap(const kiln_conv_geometry *g, int64_t m, int64_t c)
{
    int64_t ins = g->in_channels / g->groups, outs = g->out_channels / g->groups;
    return (g->transposed ? c * outs + m % outs : m * ins + c % ins) * kiln_conv_volume(g->kernel);
}

/* The sums of element `index` of y. */
static kiln_conv_sums sum_output(const kiln_conv_geometry *g, const operand *x,
                                 const operand *weight, int64_t index)
{
    int64_t positions = kiln_conv_volume(g->out), ins = g->in_channels / g->groups;
    int64_t m = index / positions % g->out_channels, n = index / positions / g->out_channels;
    int64_t first = m / (g->out_channels / g->groups) * ins;
    kiln_conv_sums sums = {0};
    for (int64_t tap = 0; tap < kiln_conv_volume(g->kernel); tap++) {
        int64_t source = source_of(g, index % positions, tap);
        for (int64_t c = first; source >= 0 && c < first + ins; c++) {
            int64_t at = (n * g->in_channels + c) * kiln_conv_volume(g->in) + source;
            add_product(g->mode, quant_at(g->mode, x, at),
                        quant_at(g->mode, weight, first_tap(g, m, c) + tap), &sums);
        }
    }
    return sums;
}

static int64_t sum_bytes(const kiln_conv_geometry *g, const kiln_tensor *inputs, int64_t index)
{
    const uint8_t *x = inputs[KILN_QUANT_CONV_X].data;
    const int8_t *weight = inputs[KILN_QUANT_CONV_WEIGHT].data;
    int64_t zero = kiln_tensor_get_int(&inputs[KILN_QUANT_CONV_X_ZERO], 0), sum = 0;
    int64_t positions = kiln_conv_volume(g->out), ins = g->in_channels / g->groups;
    int64_t m = index / positions % g->out_channels, n = index / positions / g->out_channels;
    int64_t first = m / (g->out_channels / g->groups) * ins;
    for (int64_t tap = 0; tap < kiln_conv_volume(g->kernel); tap++) {
        int64_t source = source_of(g, index % positions, tap);
        for (int64_t c = first; source >= 0 && c < first + ins; c++)
            sum += (x[(n * g->in_channels + c) * kiln_conv_volume(g->in) + source] - zero) *
                   weight[first_tap(g, m, c) + tap];
    }
    return sum;
}

void kiln_quant_conv_reference(const kiln_op_spec *spec, const kiln_tensor *inputs,
                               kiln_tensor *outputs)
{
    kiln_conv_geometry g;
    kiln_error unused;
    if (kiln_conv_geometry_find(&spec->conv, &inputs[KILN_QUANT_CONV_X],
                                &inputs[KILN_QUANT_CONV_WEIGHT], &g, outputs, &unused) != KILN_OK)
        return;
    float x_scale = (float)kiln_tensor_get(&inputs[KILN_QUANT_CONV_X_SCALE], 0);
    float y_scale = (float)kiln_tensor_get(&inputs[KILN_QUANT_CONV_Y_SCALE], 0);
    float y_zero = (float)kiln_tensor_get(&inputs[KILN_QUANT_CONV_Y_ZERO], 0);
    for (int64_t i = 0; i < kiln_conv_y_count(&g); i++) {
        size_t m = (size_t)(i / kiln_conv_volume(g.out) % g.out_channels);
        int64_t bias =
            spec->conv.has_bias ? kiln_tensor_get_int(&inputs[KILN_QUANT_CONV_BIAS], m) : 0;
        float scale =
            x_scale * (float)kiln_tensor_get(&inputs[KILN_QUANT_CONV_WEIGHT_SCALE], m) / y_scale;
        float steps = rintf((float)(sum_bytes(&g, inputs, i) + bias) * scale) + y_zero;
        kiln_tensor_set(outputs, (size_t)i, fminf(fmaxf(steps, 0), UINT8_MAX));
    }
}

void kiln_int_conv_reference(const kiln_conv_geometry *g, const float *x, const void *weight,
                             const float *weight_max, const float *bias, float *y)
{
    operand a = real_operand(kiln_conv_x_count(g), x), b = {.quants = weight};
    for (int64_t i = 0; i < kiln_conv_y_count(g); i++) {
        int64_t m = i / kiln_conv_volume(g->out) % g->out_channels;
        y[i] =
            kiln_conv_result(sum_output(g, &a, &b, i),
                             kiln_conv_step(g->mode, a.absmax, weight_max[m]), bias ? bias[m] : 0);
    }
}

void kiln_int_conv_input_gradient_reference(const kiln_conv_geometry *g, const float *y_gradient,
                                            const float *weight, float *x_gradient)
{
    kiln_conv_geometry reverse = kiln_conv_geometry_reverse(g);
    operand a = real_operand(kiln_conv_y_count(g), y_gradient);
    operand b = real_operand(kiln_conv_weight_count(g), weight);
    double step = kiln_conv_step(g->mode, a.absmax, b.absmax);
    for (int64_t i = 0; i < kiln_conv_x_count(g); i++)
        x_gradient[i] = kiln_conv_result(sum_output(&reverse, &a, &b, i), step, 0);
}

/* The sums of the weight at `tap` between the channels `c` and `m`. */
static kiln_conv_sums sum_weight(const kiln_conv_geometry *g, const operand *x, const operand *y,
                                 int64_t m, int64_t c, int64_t tap)
{
    kiln_conv_sums sums = {0};
    for (int64_t position = 0; position < kiln_conv_volume(g->out); position++) {
        int64_t source = source_of(g, position, tap);
        for (int64_t n = 0; source >= 0 && n < g->batch; n++) {
            int64_t from = (n * g->in_channels + c) * kiln_conv_volume(g->in) + source;
            int64_t to = (n * g->out_channels + m) * kiln_conv_volume(g->out) + position;
            add_product(g->mode, quant_at(g->mode, x, from), quant_at(g->mode, y, to), &sums);
        }
    }
    return sums;
}

void kiln_int_conv_weight_gradient_reference(const kiln_conv_geometry *g, const float *x,
                                             const float *y_gradient, float *weight_gradient)
{
    operand a = real_operand(kiln_conv_x_count(g), x);
    operand b = real_operand(kiln_conv_y_count(g), y_gradient);
    double step = kiln_conv_step(g->mode, a.absmax, b.absmax);
    int64_t ins = g->in_channels / g->groups, outs = g->out_channels / g->groups;
    for (int64_t m = 0; m < g->out_channels; m++)
        for (int64_t c = m / outs * ins; c < (m / outs + 1) * ins; c++)
            for (int64_t tap = 0; tap < kiln_conv_volume(g->kernel); tap++)
                weight_gradient[first_tap(g, m, c) + tap] =
                    kiln_conv_result(sum_weight(g, &a, &b, m, c, tap), step, 0);
}
