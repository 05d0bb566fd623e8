/* A line is the pixels of an image along its last spatial axis. */
#include "kernels/cpu/patch_source.h"

#include <string.h>

#include "kernels/cpu/kernels.h"

enum { PIXELS_AT_ONCE = 64 };

typedef struct {
    float low, high;
} extremes;

typedef struct {
    const kiln_patch_shape *shape;
    const kiln_float_loops *floats;
    const float *x;
    const float *smooth; /* By image, repeated for a whole line. NULL for fp32. */
    int rotation;
    float *rotated; /* By image, with a rotation: all of v. */
    size_t channels, line_length, row_bytes;
    size_t count, per_task; /* Of the lines or rows that tasks are working on. */
    extremes *line_ranges, *image_ranges;
    kiln_row_scale *scales;
    uint8_t *data;
} maker;

void kiln_patch_find_starts(const kiln_patch_shape *shape, size_t first, size_t count,
                            size_t *starts)
{
    const kiln_conv_geometry *g = &shape->g;
    size_t width = (size_t)g->out[2], pitch = (size_t)(g->stride[2] * g->in_channels);
    int64_t line = (int64_t)(first / width);
    for (size_t column = first % width; count; column = 0, line++) {
        int64_t plane = line / g->out[1];
        int64_t depth = plane / g->out[0] * shape->padded[0] + plane % g->out[0] * g->stride[0];
        int64_t source_line = depth * shape->padded[1] + line % g->out[1] * g->stride[1];
        for (; column < width && count; column++, count--)
            *starts++ = (size_t)(source_line * shape->padded[2] * g->in_channels) + column * pitch;
    }
}

static kiln_patch_windows find_runs(const kiln_patch_shape *shape, bool may_join, size_t *runs)
{
    const kiln_conv_geometry *g = &shape->g;
    int64_t joined = may_join && g->dilation[2] == 1 ? g->kernel[2] : 1;
    size_t count = 0;
    for (int64_t i = 0; i < g->kernel[0]; i++) {
        for (int64_t j = 0; j < g->kernel[1]; j++) {
            int64_t line = i * g->dilation[0] * shape->padded[1] + j * g->dilation[1];
            for (int64_t k = 0; k < g->kernel[2]; k += joined)
                runs[count++] =
                    (size_t)((line * shape->padded[2] + k * g->dilation[2]) * g->in_channels);
        }
    }
    return (kiln_patch_windows){NULL, runs, count, (size_t)(joined * g->in_channels)};
}

static void run_tasks(const kiln_call *call, maker *m, kiln_task *task, size_t count, size_t size)
{
    m->count = count;
    m->per_task = KILN_CEIL_DIV(KILN_TASK_ELEMENTS, size);
    call->parallel_for(call, task, m, KILN_CEIL_DIV(count, m->per_task));
}

static size_t end_of_task(const maker *m, size_t task)
{
    return KILN_MIN((task + 1) * m->per_task, m->count);
}

static void quantise_pixels(void *context, size_t task)
{
    const maker *m = context;
    const kiln_linear_spec affine = {.scaling = KILN_SCALING_ROW_AFFINE, .rotation = m->rotation};
    for (size_t row = task * m->per_task, end = end_of_task(m, task); row < end;) {
        size_t starts[PIXELS_AT_ONCE], count = KILN_MIN(end - row, (size_t)PIXELS_AT_ONCE);
        kiln_patch_find_starts(m->shape, row, count, starts);
        for (size_t i = 0; i < count; i++, row++)
            m->scales[row] = m->floats->quantise(&affine, m->x + starts[i], m->smooth, 0,
                                                 m->channels, m->data + row * m->row_bytes);
    }
}

static void measure_lines(void *context, size_t task)
{
    const maker *m = context;
    const kiln_patch_loops *loops = m->floats->patches;
    for (size_t line = task * m->per_task; line < end_of_task(m, task); line++) {
        size_t at = line * m->line_length;
        if (m->rotated)
            loops->rotate(m->x + at, m->smooth, m->line_length, m->rotation, m->rotated + at);
        loops->find_range((m->rotated ? m->rotated : m->x) + at, m->rotated ? NULL : m->smooth,
                          m->line_length, &m->line_ranges[line].low, &m->line_ranges[line].high);
    }
}

static float span_of(extremes range)
{
    return range.high - range.low < KILN_LEAST_RANGE ? KILN_LEAST_RANGE : range.high - range.low;
}

static void measure_images(const kiln_call *call, maker *m)
{
    const kiln_conv_geometry *g = &m->shape->g;
    size_t lines = (size_t)(g->in[0] * g->in[1]);
    run_tasks(call, m, measure_lines, (size_t)g->batch * lines, m->line_length);
    for (size_t image = 0; image < (size_t)g->batch; image++) {
        const extremes *line = m->line_ranges + image * lines;
        extremes all = kiln_patch_has_pads(&call->spec->patch) ? (extremes){0} : *line;
        for (const extremes *end = line + lines; line < end && !isnan(all.low); line++)
            all = isnan(line->low)
                      ? *line
                      : (extremes){KILN_MIN(all.low, line->low), KILN_MAX(all.high, line->high)};
        m->image_ranges[image] = all;
        float step = span_of(all) / 255;
        m->scales[image] = (kiln_row_scale){step, all.low + step * 128};
    }
}

/* The line of x, or of v if that is made, that padded line `line` holds, or NULL. */
static const float *line_within(const maker *m, size_t line, size_t *image)
{
    const kiln_conv_geometry *g = &m->shape->g;
    const int64_t *padded = m->shape->padded, plane = (int64_t)line / padded[1];
    int64_t row = (int64_t)line % padded[1] - g->pad[1], depth = plane % padded[0] - g->pad[0];
    *image = (size_t)(plane / padded[0]);
    if (row < 0 || row >= g->in[1] || depth < 0 || depth >= g->in[0])
        return NULL;
    return (m->rotated ? m->rotated : m->x) +
           (size_t)(((int64_t)*image * g->in[0] + depth) * g->in[1] + row) * m->line_length;
}

static void pad_lines(void *context, size_t task)
{
    const maker *m = context;
    size_t pixel_bytes = m->channels * (m->smooth ? 1 : sizeof(float));
    size_t line_bytes = (size_t)m->shape->padded[2] * pixel_bytes;
    size_t before = (size_t)m->shape->g.pad[2] * pixel_bytes;
    size_t after = before + (size_t)m->shape->g.in[2] * pixel_bytes;
    for (size_t line = task * m->per_task, image; line < end_of_task(m, task); line++) {
        const float *x = line_within(m, line, &image);
        uint8_t *to = m->data + line * line_bytes, zero = 0;
        if (m->smooth) {
            float low = m->image_ranges[image].low, gain = 255 / span_of(m->image_ranges[image]);
            m->floats->patches->quantise(&(float){0}, NULL, 1, low, gain, 0, &zero);
            if (x)
                m->floats->patches->quantise(x, m->rotated ? NULL : m->smooth, m->line_length, low,
                                             gain, 0, to + before);
        } else if (x) {
            memcpy(to + before, x, after - before);
        }
        memset(to, zero, x ? before : after);
        memset(to + after, zero, line_bytes - after);
    }
}

/* Hands out the next part of a block that is being laid out, and returns its offset. */
static size_t reserve(size_t *total_bytes, size_t count, size_t size_bytes)
{
    size_t offset = *total_bytes, room = PTRDIFF_MAX - KILN_MIN(offset, (size_t)PTRDIFF_MAX);
    *total_bytes = size_bytes && count > room / size_bytes
                       ? PTRDIFF_MAX
                       : offset + KILN_ROUND_UP(count * size_bytes, KILN_CACHE_LINE_BYTES);
    return offset;
}

kiln_status kiln_patch_source_make(const kiln_call *call, const kiln_patch_shape *shape,
                                   size_t row_bytes, kiln_patch_source *source, kiln_error *err)
{
    const kiln_patch_conv_spec *s = &call->spec->patch;
    const kiln_conv_geometry *g = &shape->g;
    kiln_cpu_session *session = call->session;
    maker m = {.shape = shape,
               .floats = session->isa->floats,
               .x = call->inputs[KILN_PATCH_X].data,
               .smooth = call->inputs[KILN_PATCH_SMOOTH].data,
               .rotation = s->rotation,
               .channels = (size_t)g->in_channels,
               .line_length = (size_t)(g->in[2] * g->in_channels),
               .row_bytes = row_bytes};
    bool by_pixel = s->form == KILN_PATCH_INT8_BY_PIXEL;
    bool by_image = s->form == KILN_PATCH_INT8_BY_IMAGE, pads = by_image || kiln_patch_has_pads(s);
    size_t images = (size_t)g->batch, rows = kiln_tensor_rows(&shape->sums);
    size_t lines = pads ? images * (size_t)(shape->padded[0] * shape->padded[1]) : 0;
    size_t padded_length = (size_t)shape->padded[2] * m.channels;

    size_t total_bytes = 0;
    if (by_pixel)
        reserve(&total_bytes, rows, row_bytes);
    else
        reserve(&total_bytes, lines * padded_length, by_image ? 1 : sizeof(float));
    size_t runs_at = reserve(&total_bytes, (size_t)kiln_conv_volume(g->kernel), sizeof(size_t));
    size_t scales_at = reserve(&total_bytes, by_pixel ? rows : images, sizeof *m.scales);
    size_t ranges_at = reserve(&total_bytes, images + lines, sizeof(extremes));
    size_t smooth_at = reserve(&total_bytes, by_image ? m.line_length : 0, sizeof(float));
    size_t rotated_count =
        by_image && s->rotation ? kiln_tensor_count(&call->inputs[KILN_PATCH_X]) : 0;
    size_t rotated_at = reserve(&total_bytes, rotated_count, sizeof(float));
    KILN_TRY(kiln_scratch_take(session, total_bytes, &source->scratch, err));
    m.data = source->scratch;
    source->data = by_pixel || pads ? source->scratch : m.x;
    source->scales = m.scales = (kiln_row_scale *)(m.data + scales_at);
    source->windows =
        find_runs(shape, s->form != KILN_PATCH_DEPTHWISE, (size_t *)(m.data + runs_at));

    if (by_image) {
        float *repeated = (float *)(m.data + smooth_at);
        for (size_t at = 0; at < m.line_length; at += m.channels)
            memcpy(repeated + at, m.smooth, m.channels * sizeof(float));
        m.smooth = repeated;
        m.rotated = rotated_count ? (float *)(m.data + rotated_at) : NULL;
        m.image_ranges = (extremes *)(m.data + ranges_at);
        m.line_ranges = m.image_ranges + images;
        measure_images(call, &m);
    }
    if (by_pixel)
        run_tasks(call, &m, quantise_pixels, rows, m.channels);
    else if (pads)
        run_tasks(call, &m, pad_lines, lines, padded_length);
    return KILN_OK;
}
