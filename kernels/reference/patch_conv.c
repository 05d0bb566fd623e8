#include "kernels/reference/patch_conv.h"

#include "common/memory.h"
#include "kernels/quantise/hadamard.h"

static bool weight_fits(const kiln_patch_conv_spec *s, const kiln_tensor *weight)
{
    for (int axis = 0; axis < s->rank; axis++)
        if (weight->dims[axis + 2] != s->kernel[axis])
            return false;
    return s->form != KILN_PATCH_DEPTHWISE ||
           (weight->dims[0] == s->groups && weight->dims[1] == 1);
}

kiln_status kiln_patch_shape_find(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                  kiln_patch_shape *shape, kiln_error *err)
{
    const kiln_patch_conv_spec *s = &spec->patch;
    const kiln_tensor *x = &inputs[KILN_PATCH_X];
    if (x->rank != s->rank + 2)
        return kiln_fail_shape(spec, inputs, KILN_PATCH_X, "[batch, sizes..., channels]", err);
    kiln_tensor planes = {.rank = x->rank, .dims = {x->dims[0], x->dims[x->rank - 1]}}, y;
    for (int axis = 0; axis < s->rank; axis++)
        planes.dims[axis + 2] = x->dims[axis + 1];
    kiln_conv_spec window = kiln_patch_window(s);
    KILN_TRY(
        kiln_conv_geometry_find(&window, &planes, &inputs[KILN_PATCH_WEIGHT], &shape->g, &y, err));
    if (!weight_fits(s, &inputs[KILN_PATCH_WEIGHT]))
        return kiln_fail_shape(spec, inputs, KILN_PATCH_WEIGHT, "as the attributes say", err);

    shape->sums = (kiln_tensor){.dtype = KILN_FLOAT32, .rank = x->rank, .dims = {x->dims[0]}};
    shape->sums.dims[x->rank - 1] = y.dims[1];
    shape->padded[0] = shape->padded[1] = 1;
    for (int axis = 0; axis < s->rank; axis++) {
        shape->sums.dims[axis + 1] = y.dims[axis + 2];
        planes.dims[axis + 2] += (int64_t)s->pads_before[axis] + s->pads_after[axis];
        shape->padded[axis + KILN_CONV_MAX_RANK - s->rank] = planes.dims[axis + 2];
    }
    size_t count;
    if (!kiln_dims_checked_count(planes.dims, (size_t)planes.rank, &count))
        return kiln_fail_shape(spec, inputs, KILN_PATCH_X, "small enough to pad", err);
    return KILN_OK;
}

kiln_status kiln_patch_conv_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                    kiln_tensor *outputs, kiln_error *err)
{
    static const size_t by_output[] = {KILN_PATCH_WEIGHT_SCALE, KILN_PATCH_BIAS, KILN_PATCH_GAIN,
                                       KILN_PATCH_SHIFT};
    kiln_dtype weight_dtype = kiln_patch_is_int8(&spec->patch) ? KILN_INT8 : KILN_FLOAT32;
    kiln_patch_shape shape;
    KILN_TRY(kiln_expect_dtype(spec, inputs, KILN_PATCH_X, KILN_FLOAT32, err));
    KILN_TRY(kiln_expect_dtype(spec, inputs, KILN_PATCH_WEIGHT, weight_dtype, err));
    KILN_TRY(kiln_expect_dtype(spec, inputs, KILN_PATCH_RESIDUAL, KILN_FLOAT32, err));
    KILN_TRY(kiln_patch_shape_find(spec, inputs, &shape, err));
    if (spec->patch.rotation &&
        !kiln_rotation_fits(spec->patch.rotation, (size_t)shape.g.in_channels))
        return kiln_fail_shape(spec, inputs, KILN_PATCH_X, "whole runs of its rotation", err);
    KILN_TRY(kiln_expect_vector(spec, inputs, KILN_PATCH_SMOOTH, shape.g.in_channels, err));
    for (size_t i = 0; i < KILN_COUNT(by_output); i++)
        KILN_TRY(kiln_expect_vector(spec, inputs, by_output[i], shape.g.out_channels, err));

    const kiln_tensor *residual = &inputs[KILN_PATCH_RESIDUAL];
    outputs[0] = shape.sums;
    if (spec->patch.has_residual && !kiln_broadcast_shape(&outputs[0], residual))
        return kiln_fail_shape(spec, inputs, KILN_PATCH_RESIDUAL, "one that broadcasts with y",
                               err);
    return KILN_OK;
}

typedef struct {
    float low, range;
} grid;

static grid grid_of(const float *v, int64_t count, bool has_zero)
{
    float low = has_zero ? 0 : INFINITY, high = -low;
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(v[i]))
            return (grid){NAN, NAN};
        low = fminf(low, v[i]), high = fmaxf(high, v[i]);
    }
    return (grid){low, fmaxf(high - low, KILN_LEAST_RANGE)};
}

static double rounded(float v, grid on)
{
    return on.low + (double)rintf((v - on.low) * (255 / on.range)) * (on.range / 255);
}

/* The pixel of the image under `tap` of the window `position`, or −1 in the pads. */
static int64_t pixel_under(const kiln_conv_geometry *g, int64_t position, int64_t tap)
{
    int64_t pixel = 0, pitch = 1;
    for (int axis = KILN_CONV_MAX_RANK - 1; axis >= 0; axis--) {
        int64_t at = position % g->out[axis] * g->stride[axis] +
                     tap % g->kernel[axis] * g->dilation[axis] - g->pad[axis];
        if (at < 0 || at >= g->in[axis])
            return -1;
        pixel += at * pitch;
        pitch *= g->in[axis], position /= g->out[axis], tap /= g->kernel[axis];
    }
    return pixel;
}

/* `on` is NULL for the fp32 forms. */
static double convolve(const kiln_conv_geometry *g, const kiln_tensor *inputs, const float *image,
                       const grid *on, int64_t position, int64_t m)
{
    int64_t taps = kiln_conv_volume(g->kernel), count = g->in_channels / g->groups;
    double sum = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t pixel = pixel_under(g, position, tap);
        for (int64_t i = 0; i < count; i++) {
            float x = pixel < 0 ? 0 : image[pixel * g->in_channels + (g->groups > 1 ? m : i)];
            sum += (on ? rounded(x, *on) : x) *
                   kiln_tensor_get(&inputs[KILN_PATCH_WEIGHT], (m * count + i) * taps + tap);
        }
    }
    return sum * (on ? kiln_tensor_get(&inputs[KILN_PATCH_WEIGHT_SCALE], m) : 1) +
           kiln_tensor_get(&inputs[KILN_PATCH_BIAS], m);
}

static void convolve_image(const kiln_patch_conv_spec *s, const kiln_conv_geometry *g,
                           const kiln_tensor *inputs, const float *image, double *sums)
{
    int64_t channels = g->in_channels;
    grid on = {0};
    if (s->form == KILN_PATCH_INT8_BY_IMAGE)
        on = grid_of(image, kiln_conv_volume(g->in) * channels, kiln_patch_has_pads(s));
    for (int64_t position = 0; position < kiln_conv_volume(g->out); position++) {
        if (s->form == KILN_PATCH_INT8_BY_PIXEL)
            on = grid_of(image + pixel_under(g, position, 0) * channels, channels, false);
        for (int64_t m = 0; m < g->out_channels; m++)
            *sums++ = convolve(g, inputs, image, kiln_patch_is_int8(s) ? &on : NULL, position, m);
    }
}

/* v, which is x itself for the fp32 forms. Free it. */
static float *transform(const kiln_patch_conv_spec *s, const kiln_tensor *inputs, size_t channels)
{
    const float *x = inputs[KILN_PATCH_X].data, *smooth = inputs[KILN_PATCH_SMOOTH].data;
    size_t count = kiln_tensor_count(&inputs[KILN_PATCH_X]);
    float *v = kiln_alloc(count, sizeof *v);
    for (size_t i = 0; i < count; i++)
        v[i] = smooth ? x[i] * smooth[i % channels] : x[i];
    for (size_t i = 0; s->rotation && i < count; i += (size_t)s->rotation)
        kiln_hadamard(v + i, (size_t)s->rotation, 1);
    return v;
}

void kiln_patch_conv_reference(const kiln_op_spec *spec, const kiln_tensor *inputs,
                               kiln_tensor *outputs)
{
    const kiln_patch_conv_spec *s = &spec->patch;
    const kiln_tensor *residual = &inputs[KILN_PATCH_RESIDUAL];
    kiln_patch_shape shape;
    kiln_error unused;
    if (kiln_patch_shape_find(spec, inputs, &shape, &unused) != KILN_OK)
        return;
    const kiln_conv_geometry *g = &shape.g;
    float *v = transform(s, inputs, (size_t)g->in_channels);
    double *sums = kiln_alloc(kiln_tensor_count(&shape.sums), sizeof *sums);
    for (int64_t n = 0; n < g->batch; n++)
        convolve_image(s, g, inputs, v + n * kiln_conv_volume(g->in) * g->in_channels,
                       sums + n * kiln_conv_volume(g->out) * g->out_channels);
    free(v);

    for (size_t i = 0, count = kiln_tensor_count(outputs); i < count; i++) {
        size_t m = i % (size_t)g->out_channels;
        double y = sums[kiln_broadcast_index(&shape.sums, outputs, i)];
        if (s->has_residual)
            y += kiln_tensor_get(residual, kiln_broadcast_index(residual, outputs, i));
        y = kiln_activate(s->activation, y);
        if (s->has_gain)
            y = y * kiln_tensor_get(&inputs[KILN_PATCH_GAIN], m) +
                kiln_tensor_get(&inputs[KILN_PATCH_SHIFT], m);
        kiln_tensor_set(outputs, i, y);
    }
    free(sums);
}
