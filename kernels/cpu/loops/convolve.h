/* Convolutions with int8 weights. They read each window in place, and finish a tile of pixels while
 * its sums are still in registers. */
#ifndef KILN_KERNELS_CPU_LOOPS_CONVOLVE_H
#define KILN_KERNELS_CPU_LOOPS_CONVOLVE_H

#include "kernels/cpu/loops/pack.h"
#include "kernels/cpu/net/loops.h"

typedef ints tile_sums[KILN_NET_MAX_TILE][4];

/* The tiles of one panel share the work of fetching what comes next: each moves `ahead` on by
 * `ahead_bytes` for each group of quads. */
typedef struct {
    const kiln_convolution *c;
    size_t column;
    uintptr_t ahead;
    size_t ahead_bytes;
} panel;

INLINE ints quad_everywhere(const uint8_t *from)
{
    int32_t quad;
    memcpy(&quad, from, sizeof quad);
    return quad + (ints){0};
}

INLINE void add_extras(const panel *p, const uint8_t *const *x, int rows, int strip, tile_sums sums)
{
    const kiln_packed_weights *w = p->c->weights;
    const size_t *range = w->first_extra + p->column / LANES + strip, *run = p->c->windows.runs;
    size_t run_bytes = p->c->windows.run_bytes, passed_bytes = 0;
    for (size_t i = range[0]; i < range[1]; i++) {
        size_t at = 4 * (size_t)w->extra_quads[i];
        for (; at >= passed_bytes + run_bytes; run++)
            passed_bytes += run_bytes;
        ints b = ((const ints *)w->extra_vectors)[i];
        UNROLLED_FOR (int r = 0; r < rows; r++) {
            ints a = quad_everywhere(x[r] + *run + at - passed_bytes);
            sums[r][strip] = add_products(sums[r][strip], &a, &b, 1);
        }
    }
}

INLINE void sum_windows(panel *p, size_t pixel, int rows, int strips, int group, tile_sums sums)
{
    const kiln_windows *windows = &p->c->windows;
    const uint8_t *x[KILN_NET_MAX_TILE];
    UNROLLED_FOR (int r = 0; r < rows; r++) {
        x[r] = windows->data + windows->starts[pixel + r];
        UNROLLED_FOR (int s = 0; s < strips; s++)
            sums[r][s] = load_ints(p->c->offsets + p->column + s * LANES);
    }
    const ints *weights = strip_start(p->c->weights, p->column / LANES);
    const size_t *run = windows->runs, *runs_end = run + windows->run_count;
    uintptr_t ahead = p->ahead;
    do {
        size_t at = *run, end = at + windows->run_bytes;
        do {
            ints a[MAX_GROUP], b[STRIPS][MAX_GROUP];
            UNROLLED_FOR (int g = 0; g < group; g++, weights += STRIPS)
                UNROLLED_FOR (int s = 0; s < strips; s++)
                    b[s][g] = weights[s];
            prefetch_far(ahead);
            ahead += p->ahead_bytes;
            UNROLLED_FOR (int r = 0; r < rows; r++) {
                UNROLLED_FOR (int g = 0; g < group; g++)
                    a[g] = quad_everywhere(x[r] + at + 4 * g);
                UNROLLED_FOR (int s = 0; s < strips; s++)
                    sums[r][s] = add_products(sums[r][s], a, b[s], group);
            }
        } while ((at += 4 * group) < end);
    } while (++run < runs_end);
    p->ahead = ahead;
    UNROLLED_FOR (int s = 0; s < strips; s++)
        if (MAX_GROUP > 1)
            add_extras(p, x, rows, s, sums);
}

INLINE floats scaled(ints sum, const float *scales)
{
    return __builtin_convertvector(sum, floats) * load(scales, LANES);
}

INLINE void finish_bytes(const panel *p, size_t pixel, int rows, int strips, tile_sums sums)
{
    const kiln_convolution *c = p->c;
    const float *scales = c->scales + p->column;
    size_t stride = c->y.stride_bytes, count = KILN_MIN(c->end - p->column, (size_t)strips * LANES);
    uint8_t *y = c->y.data + pixel * stride + (p->column - c->first);
    int zero = c->y_zero;
    floats v[4];
    /* Narrow pixels that lie end to end fill a vector together. */
    if (strips <= 2 && rows * strips % 4 == 0 && stride == count &&
        count == (size_t)strips * LANES) {
        UNROLLED_FOR (int first = 0; first < rows * strips; first += 4, y += sizeof(ints)) {
            UNROLLED_FOR (int i = 0; i < 4; i++)
                v[i] = scaled(sums[(first + i) / strips][i % strips], scales + i % strips * LANES);
            store_some(y, sizeof(ints), round_to_bytes(v, zero));
        }
        return;
    }
    UNROLLED_FOR (int r = 0; r < rows; r++, y += stride) {
        UNROLLED_FOR (int s = 0; s < 4; s++)
            v[s] = s < strips ? scaled(sums[r][s], scales + s * LANES) : v[s % strips];
        store_some(y, count, round_to_bytes(v, zero));
    }
}

INLINE uint8_t *floats_at(const panel *p, kiln_pixels pixels, size_t pixel)
{
    return pixels.data + pixel * pixels.stride_bytes + (p->column - p->c->first) * sizeof(float);
}

INLINE void finish_floats(const panel *p, size_t pixel, int rows, int strips, tile_sums sums)
{
    const kiln_convolution c = *p->c;
    size_t column = p->column, last_count = c.end - column - (size_t)(strips - 1) * LANES;
    uint8_t *y = floats_at(p, c.y, pixel);
    const uint8_t *residual = c.residual.data ? floats_at(p, c.residual, pixel) : NULL;
    UNROLLED_FOR (int r = 0; r < rows; r++, y += c.y.stride_bytes) {
        kiln_found_grid grid;
        memcpy(&grid, c.grids.data + (pixel + r) * c.grids.stride_bytes, sizeof grid);
        UNROLLED_FOR (int s = 0; s < strips; s++) {
            size_t at = (size_t)s * LANES, count = s + 1 < strips ? LANES : last_count;
            floats v = multiply_add(splat(grid.middle), load(c.totals + column + at, LANES),
                                    load(c.bias + column + at, LANES));
            v = multiply_add(scaled(sums[r][s], c.scales + column + at), splat(grid.step), v);
            if (residual)
                v += load((const float *)(residual + r * c.residual.stride_bytes) + at, count);
            store((float *)y + at, count, smaller(splat(c.high), larger(splat(c.low), v)));
        }
    }
}

/* A tile's pixels of fp32 lie far apart, where the hardware does not look ahead. */
INLINE void prefetch_floats(const panel *p, kiln_pixels pixels, size_t pixel, int rows, int strips)
{
    uintptr_t at = (uintptr_t)floats_at(p, pixels, pixel);
    for (int r = 0; r < rows; r++, at += pixels.stride_bytes)
        UNROLLED_FOR (size_t i = 0; i < strips * sizeof(floats); i += KILN_CACHE_LINE_BYTES)
            prefetch_near(at + i);
}

INLINE void make_tile(panel *p, size_t pixel, int rows, int strips, int group)
{
    const kiln_convolution *c = p->c;
    if (c->totals)
        prefetch_floats(p, c->y, pixel, rows, strips);
    if (c->residual.data && c->residual.data != c->y.data)
        prefetch_floats(p, c->residual, pixel, rows, strips);
    tile_sums sums;
    sum_windows(p, pixel, rows, strips, group, sums);
    if (c->totals)
        finish_floats(p, pixel, rows, strips, sums);
    else
        finish_bytes(p, pixel, rows, strips, sums);
}

static panel begin_panel(const kiln_convolution *c, size_t column, size_t tiles, size_t group)
{
    const kiln_packed_weights *w = c->weights;
    uintptr_t from = (uintptr_t)strip_start(w, column / LANES + STRIPS);
    size_t size_bytes = w->quads * STRIPS * sizeof(ints);
    if (c->upcoming.data) {
        size_bytes = c->upcoming.size_bytes / KILN_CEIL_DIV(c->end - c->first, PANEL_COLUMNS);
        from = (uintptr_t)c->upcoming.data + (column - c->first) / PANEL_COLUMNS * size_bytes;
    }
    size_t step_bytes = KILN_CEIL_DIV(size_bytes * group, tiles * w->quads);
    return (panel){c, column, from, KILN_MIN(step_bytes, (size_t)2 * KILN_CACHE_LINE_BYTES)};
}

INLINE void make_panel(const kiln_convolution *c, size_t column, int strips, int group)
{
    const int rows = KILN_MIN(ACCUMULATORS / strips, KILN_NET_MAX_TILE);
    size_t count = c->windows.count, pixel = 0;
    panel p = begin_panel(c, column, KILN_CEIL_DIV(count, (size_t)rows), (size_t)group);
    for (; pixel + rows <= count; pixel += rows)
        make_tile(&p, pixel, rows, strips, group);
    if (rows > 4 && pixel + 4 <= count)
        make_tile(&p, pixel, 4, strips, group), pixel += 4;
    if (pixel + 2 <= count)
        make_tile(&p, pixel, 2, strips, group), pixel += 2;
    if (pixel < count)
        make_tile(&p, pixel, 1, strips, group);
}

#define PANEL_OF(strips)                                                                           \
    static void make_panel_of_##strips(const kiln_convolution *c, size_t column)                   \
    {                                                                                              \
        if ((strips) > STRIPS)                                                                     \
            return;                                                                                \
        if (((const kiln_packed_weights *)c->weights)->group == MAX_GROUP || MAX_GROUP == 1)       \
            make_panel(c, column, KILN_MIN(strips, STRIPS), MAX_GROUP);                            \
        else                                                                                       \
            make_panel(c, column, KILN_MIN(strips, STRIPS), 1);                                    \
    }
PANEL_OF(1)
PANEL_OF(2)
PANEL_OF(3)
PANEL_OF(4)
_Static_assert(MAX_GROUP <= 2 && STRIPS <= 4, "there is no panel for these");

static void convolve(const kiln_convolution *c)
{
    static void (*const panels[])(const kiln_convolution *, size_t) = {
        make_panel_of_1, make_panel_of_2, make_panel_of_3, make_panel_of_4};
    for (size_t column = c->first; column < c->end; column += PANEL_COLUMNS)
        panels[(KILN_MIN(c->end - column, (size_t)PANEL_COLUMNS) - 1) / LANES](c, column);
}

enum { DEPTHWISE_TILE = ACCUMULATORS / 4, CHUNK = 4 * LANES };

/* Each of four vectors of weights picks one byte of every lane, so nothing needs widening. */
INLINE void sum_depthwise(const kiln_convolution *c, size_t pixel, size_t channel, tile_sums sums)
{
    const kiln_windows *windows = &c->windows;
    const ints *weights = (const ints *)c->weights + channel / LANES * windows->run_count;
    const uint8_t *x[DEPTHWISE_TILE];
    UNROLLED_FOR (int r = 0; r < DEPTHWISE_TILE; r++) {
        x[r] = windows->data + windows->starts[pixel + r] + channel;
        UNROLLED_FOR (int j = 0; j < 4; j++)
            sums[r][j] = load_ints(c->offsets + channel + j * LANES);
    }
    const size_t *run = windows->runs, *runs_end = run + windows->run_count;
    do {
        ints b[4];
        UNROLLED_FOR (int j = 0; j < 4; j++)
            b[j] = *weights++;
        UNROLLED_FOR (int r = 0; r < DEPTHWISE_TILE; r++) {
            ints a = load_ints(x[r] + *run);
            UNROLLED_FOR (int j = 0; j < 4; j++)
                sums[r][j] = add_products(sums[r][j], &a, &b[j], 1);
        }
    } while (++run < runs_end);
}

static void convolve_depthwise(const kiln_convolution *given)
{
    const kiln_convolution c = *given;
    for (size_t channel = c.first; channel < c.end; channel += CHUNK) {
        for (size_t pixel = 0; pixel < c.windows.count; pixel += DEPTHWISE_TILE) {
            tile_sums sums;
            sum_depthwise(&c, pixel, channel, sums);
            uint8_t *y = c.y.data + pixel * c.y.stride_bytes + (channel - c.first);
            UNROLLED_FOR (int r = 0; r < DEPTHWISE_TILE; r++) {
                if (pixel + r == c.windows.count)
                    break;
                floats v[4];
                UNROLLED_FOR (int j = 0; j < 4; j++)
                    v[j] = scaled(sums[r][j], c.scales + channel + j * LANES);
                store_some(y + r * c.y.stride_bytes, c.end - channel,
                           round_and_interleave(v, c.y_zero));
            }
        }
    }
}

#endif
