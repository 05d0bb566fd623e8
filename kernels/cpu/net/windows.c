#include "kernels/cpu/net/windows.h"

#include <string.h>

enum { AXES = KILN_CONV_MAX_RANK };

/* Larger than any memory, and small enough to add up. */
static const double beyond_reason = 0x1p46;

static bool is_one_tap(const kiln_step *step)
{
    const kiln_conv_spec *w = &step->window;
    for (int axis = 0; axis < w->rank; axis++)
        if (step->kernel[axis] > 1 || w->pads_before[axis] || w->pads_after[axis])
            return false;
    return true;
}

void kiln_step_set_window(kiln_step *step, const kiln_conv_spec *window, const int *kernel)
{
    step->window = *window;
    memcpy(step->kernel, kernel, (size_t)window->rank * sizeof *kernel);
    bool skips = false;
    for (int axis = 0; axis < window->rank; axis++)
        skips |= window->strides[axis] > 1;
    if (skips || !is_one_tap(step))
        step->reads_around |= 1;
    else
        step->window.rank = 0;
}

kiln_status kiln_windows_resolve(kiln_sized_step *sized, kiln_error *err)
{
    kiln_conv_spec window = sized->step->window;
    int rank = window.rank + 2;
    kiln_tensor x = {.rank = rank, .dims = {sized->shape.sizes[0], 1}};
    kiln_tensor kernel = {.rank = rank, .dims = {1, 1}}, y;
    for (int axis = 0; axis < window.rank; axis++) {
        x.dims[axis + 2] = sized->shape.sizes[KILN_NET_AXES - window.rank + axis];
        kernel.dims[axis + 2] = sized->step->kernel[axis];
    }
    window.groups = 1;
    if (kiln_conv_geometry_find(&window, &x, &kernel, &sized->windows, &y, err) != KILN_OK)
        return kiln_fail(err, KILN_ERR_INPUT, "a window of %s does not fit an image of %s",
                         kiln_dims_text(kernel.dims + 2, window.rank).text,
                         kiln_dims_text(x.dims + 2, window.rank).text);
    memcpy(sized->shape.sizes + 1, sized->windows.out, sizeof sized->windows.out);
    return KILN_OK;
}

/* Along one axis, each tap reads `span` places, and in the band the taps are `pitch` apart: a
 * dilation that is longer than the span is cut down to it. */
typedef struct {
    int64_t span, pitch, size;
} band_axis;

static band_axis band_axis_of(const kiln_conv_geometry *g, int axis, size_t outputs)
{
    int64_t span = ((int64_t)outputs - 1) * g->stride[axis] + 1;
    int64_t pitch = KILN_MIN(g->dilation[axis], span);
    return (band_axis){span, pitch, (g->kernel[axis] - 1) * pitch + span};
}

static size_t list_bytes(size_t count)
{
    return KILN_ROUND_UP((count + KILN_NET_MAX_TILE) * sizeof(size_t), KILN_CACHE_LINE_BYTES);
}

static size_t *take_list(uint8_t **work, size_t count)
{
    size_t *list = (size_t *)*work;
    *work += list_bytes(count);
    return list;
}

size_t kiln_windows_bytes(const kiln_sized_step *sized, size_t lines, size_t width,
                          size_t pixel_bytes)
{
    const kiln_conv_geometry *g = &sized->windows;
    if (is_one_tap(sized->step))
        return list_bytes(lines * width);
    double band_bytes = (double)g->kernel[0] * (double)band_axis_of(g, 1, lines).size *
                        (double)band_axis_of(g, 2, width).size * (double)pixel_bytes;
    if (band_bytes > beyond_reason)
        return SIZE_MAX;
    return list_bytes(lines * width) + list_bytes((size_t)kiln_conv_volume(g->kernel)) +
           KILN_ROUND_UP((size_t)band_bytes, KILN_CACHE_LINE_BYTES) + KILN_NET_SLACK_BYTES;
}

static void fill(uint8_t *to, size_t size_bytes, uint32_t pad)
{
    if (pad == (pad & 0xFF) * 0x01010101) {
        memset(to, (int)(pad & 0xFF), size_bytes);
        return;
    }
    for (size_t at = 0; at < size_bytes; at += sizeof pad)
        memcpy(to + at, &pad, sizeof pad);
}

typedef struct {
    const kiln_net_block *block;
    const kiln_conv_geometry *g;
    size_t image, lines, width, pixel_bytes;
    int64_t corner[AXES]; /* Of the first window in x. It may lie in the pads. */
    band_axis axes[AXES];
    uint32_t pad;
} band;

static int64_t place_in_x(const band *b, int axis, int64_t index)
{
    const band_axis *a = &b->axes[axis];
    int64_t dilation = b->g->dilation[axis];
    return b->corner[axis] +
           (a->pitch == dilation ? index : index / a->span * dilation + index % a->span);
}

/* `count` pixels from `column` on, of the line that starts at pixel `line` of x. */
static void copy_piece(const band *b, size_t line, int64_t column, int64_t count, uint8_t *to)
{
    const kiln_net_view *x = &b->block->inputs[0];
    size_t before = (size_t)KILN_MIN(KILN_MAX(-column, 0), count);
    size_t within =
        (size_t)KILN_MAX(KILN_MIN(column + count, b->g->in[2]) - KILN_MAX(column, 0), 0);
    fill(to, before * b->pixel_bytes, b->pad);
    to += before * b->pixel_bytes;
    if (within) {
        kiln_pixels from = kiln_net_at(x, line + (size_t)KILN_MAX(column, 0), 0);
        b->block->loops->look_up(NULL, from, (kiln_pixels){to, b->pixel_bytes}, within,
                                 b->pixel_bytes);
    }
    fill(to + within * b->pixel_bytes, ((size_t)count - before - within) * b->pixel_bytes, b->pad);
}

static void fill_band(const band *b, uint8_t *to)
{
    const int64_t *in = b->g->in;
    const band_axis *along = &b->axes[2];
    size_t line_bytes = (size_t)along->size * b->pixel_bytes;
    int64_t piece = along->pitch == b->g->dilation[2] ? along->size : along->span;
    for (int64_t i = 0; i < b->axes[0].size; i++) {
        for (int64_t j = 0; j < b->axes[1].size; j++, to += line_bytes) {
            int64_t depth = place_in_x(b, 0, i), row = place_in_x(b, 1, j);
            if (depth < 0 || depth >= in[0] || row < 0 || row >= in[1]) {
                fill(to, line_bytes, b->pad);
                continue;
            }
            size_t line = (size_t)((((int64_t)b->image * in[0] + depth) * in[1] + row) * in[2]);
            for (int64_t k = 0; k < along->size; k += piece)
                copy_piece(b, line, place_in_x(b, 2, k), piece, to + (size_t)k * b->pixel_bytes);
        }
    }
}

static size_t list_runs(const band *b, size_t joined, size_t *runs)
{
    const int64_t *kernel = b->g->kernel;
    size_t count = 0;
    for (int64_t i = 0; i < kernel[0]; i++) {
        for (int64_t j = 0; j < kernel[1]; j++) {
            int64_t line = (i * b->axes[1].size + j * b->axes[1].pitch) * b->axes[2].size;
            for (int64_t k = 0; k < kernel[2]; k += (int64_t)joined)
                runs[count++] = (size_t)(line + k * b->axes[2].pitch) * b->pixel_bytes;
        }
    }
    return count;
}

static kiln_windows with_starts(const uint8_t *data, size_t *starts, size_t count, size_t run_bytes)
{
    static const size_t only_run = 0;
    memset(starts + count, 0, KILN_NET_MAX_TILE * sizeof *starts);
    return (kiln_windows){data, count, starts, &only_run, 1, run_bytes};
}

static void list_starts(size_t *starts, size_t lines, size_t line_bytes, size_t width,
                        size_t step_bytes)
{
    for (size_t line = 0; line < lines; line++)
        for (size_t i = 0; i < width; i++)
            *starts++ = line * line_bytes + i * step_bytes;
}

static band band_of(const kiln_net_block *block, uint32_t pad, size_t pixel_bytes)
{
    const kiln_conv_geometry *g = &block->sized->windows;
    band b = {block, g, .pixel_bytes = pixel_bytes, .pad = pad};
    b.width = KILN_MIN(block->count, (size_t)g->out[2] - block->first % (size_t)g->out[2]);
    b.lines = block->count / b.width;
    b.image = block->first;
    for (int axis = AXES - 1; axis >= 0; axis--) {
        b.corner[axis] = (int64_t)b.image % g->out[axis] * g->stride[axis] - g->pad[axis];
        b.image /= (size_t)g->out[axis];
        b.axes[axis] = band_axis_of(g, axis, (size_t[]){1, b.lines, b.width}[axis]);
    }
    return b;
}

kiln_windows kiln_windows_find(const kiln_net_block *block, uint32_t pad, bool joins,
                               uint8_t **work)
{
    const kiln_net_view *x = &block->inputs[0];
    size_t size_bytes = x->channels * x->element_bytes, stride = x->pixels.stride_bytes;
    size_t *starts = take_list(work, block->count);
    if (!block->sized->step->window.rank) {
        list_starts(starts, 1, 0, block->count, stride);
        return with_starts(kiln_net_at(x, block->first, 0).data, starts, block->count, size_bytes);
    }
    band b = band_of(block, pad, KILN_ROUND_UP(size_bytes, 4));
    const kiln_conv_geometry *g = b.g;
    if (is_one_tap(block->sized->step)) {
        int64_t line = ((int64_t)b.image * g->in[0] + b.corner[0]) * g->in[1] + b.corner[1];
        list_starts(starts, b.lines, (size_t)(g->stride[1] * g->in[2]) * stride, b.width,
                    (size_t)g->stride[2] * stride);
        return with_starts(kiln_net_at(x, (size_t)(line * g->in[2] + b.corner[2]), 0).data, starts,
                           block->count, size_bytes);
    }

    size_t *runs = take_list(work, (size_t)kiln_conv_volume(g->kernel));
    size_t line_bytes = (size_t)b.axes[2].size * b.pixel_bytes;
    size_t joined = joins ? (size_t)g->kernel[2] : 1;
    list_starts(starts, b.lines, (size_t)g->stride[1] * line_bytes, b.width,
                (size_t)g->stride[2] * b.pixel_bytes);
    kiln_windows windows =
        with_starts(*work, starts, block->count, (joined - 1) * b.pixel_bytes + size_bytes);
    windows.runs = runs;
    windows.run_count = list_runs(&b, joined, runs);
    fill_band(&b, *work);
    *work += KILN_ROUND_UP((size_t)(b.axes[0].size * b.axes[1].size) * line_bytes,
                           KILN_CACHE_LINE_BYTES) +
             KILN_NET_SLACK_BYTES;
    return windows;
}

static size_t count_taps(const kiln_sized_step *sized)
{
    return sized->step->window.rank ? (size_t)kiln_conv_volume(sized->windows.kernel) : 1;
}

size_t kiln_taps_bytes(const kiln_sized_step *sized, size_t count, size_t pixel_bytes)
{
    return list_bytes(count) * count_taps(sized) + pixel_bytes;
}

/* Where one tap of each window of a line lies. `line` is that of x, or NULL in the pads. */
static void point_at_line(const band *b, const uint8_t *line, int64_t column, const uint8_t *zeros,
                          const uint8_t **pixels)
{
    size_t stride = b->block->inputs[0].pixels.stride_bytes;
    uint64_t width = line ? (uint64_t)b->g->in[2] : 0;
    int64_t step = b->g->stride[2];
    for (const uint8_t **end = pixels + b->width; pixels < end; column += step)
        *pixels++ = (uint64_t)column < width ? line + (size_t)column * stride : zeros;
}

static void point_at_tap(const band *b, int64_t tap, const uint8_t *zeros, const uint8_t **pixels)
{
    const kiln_conv_geometry *g = b->g;
    int64_t at[AXES];
    for (int axis = AXES - 1; axis >= 0; tap /= g->kernel[axis--])
        at[axis] = b->corner[axis] + tap % g->kernel[axis] * g->dilation[axis];
    for (size_t i = 0; i < b->lines; i++, at[1] += g->stride[1], pixels += b->width) {
        bool is_within = at[0] >= 0 && at[0] < g->in[0] && at[1] >= 0 && at[1] < g->in[1];
        int64_t line = (((int64_t)b->image * g->in[0] + at[0]) * g->in[1] + at[1]) * g->in[2];
        point_at_line(b, is_within ? kiln_net_at(&b->block->inputs[0], (size_t)line, 0).data : NULL,
                      at[2], zeros, pixels);
    }
}

kiln_taps kiln_taps_find(const kiln_net_block *block, uint8_t *work)
{
    const kiln_net_view *x = &block->inputs[0];
    const uint8_t **pixels = (const uint8_t **)work;
    kiln_taps taps = {pixels, block->count, count_taps(block->sized),
                      list_bytes(block->count) / sizeof *pixels};
    const uint8_t *zeros =
        memset((void *)(pixels + taps.tap_count * taps.pitch), 0, x->channels * sizeof(float));
    bool has_window = block->sized->step->window.rank;
    band b = has_window ? band_of(block, 0, 0) : (band){0};
    for (size_t tap = 0; tap < taps.tap_count; tap++, pixels += taps.pitch) {
        if (has_window)
            point_at_tap(&b, (int64_t)tap, zeros, pixels);
        for (size_t i = has_window ? block->count : 0; i < block->count + KILN_NET_MAX_TILE; i++)
            pixels[i] = i < block->count ? kiln_net_at(x, block->first + i, 0).data : zeros;
    }
    return taps;
}

size_t kiln_windows_lines(const kiln_conv_geometry *g, size_t lines)
{
    int64_t reach = (g->kernel[1] - 1) * g->dilation[1] + 1;
    return (size_t)KILN_MIN(((int64_t)lines - 1) * g->stride[1] + reach, g->in[1]);
}

void kiln_windows_cover(const kiln_conv_geometry *g, kiln_net_block *block)
{
    int64_t line = (int64_t)block->first / g->out[2], lines = (int64_t)block->count / g->out[2];
    int64_t first = line % g->out[1] * g->stride[1] - g->pad[1];
    int64_t end = first + (lines - 1) * g->stride[1] + (g->kernel[1] - 1) * g->dilation[1] + 1;
    first = KILN_MAX(first, 0), end = KILN_MIN(end, g->in[1]);
    block->first = (size_t)((line / g->out[1] * g->in[1] + first) * g->in[2]);
    block->count = (size_t)(KILN_MAX(end - first, 0) * g->in[2]);
}

kiln_windows kiln_windows_repeating(const kiln_net_block *block, const kiln_net_view *x,
                                    uint8_t **work)
{
    const int64_t *out = block->sized->shape.sizes, *in = x->shape->sizes;
    size_t *starts = take_list(work, block->count), stride = x->pixels.stride_bytes;
    size_t width = (size_t)out[AXES], times = width / (size_t)in[AXES];
    for (size_t done = 0; done < block->count;) {
        size_t rest = block->first + done, column = rest % width, start = 0, pitch = stride;
        for (int axis = AXES; axis >= 0; axis--) {
            start += rest % (size_t)out[axis] / (size_t)(out[axis] / in[axis]) * pitch;
            rest /= (size_t)out[axis], pitch *= (size_t)in[axis];
        }
        for (size_t made = column % times; column < width && done < block->count; column++) {
            starts[done++] = start;
            if (++made == times)
                made = 0, start += stride;
        }
    }
    return with_starts(kiln_net_at(x, 0, block->low).data, starts, block->count,
                       (block->high - block->low) * x->element_bytes);
}
