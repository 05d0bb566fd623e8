/* Convolutions in fp32, in tiles of FLOAT_TILE pixels by one or two vectors. */
#ifndef KILN_KERNELS_CPU_LOOPS_CONVOLVE_FLOATS_H
#define KILN_KERNELS_CPU_LOOPS_CONVOLVE_FLOATS_H

#include "kernels/cpu/loops/vector.h"
#include "kernels/cpu/net/loops.h"

enum { FLOAT_TILE = LANES == 16 ? 8 : 6, FLOAT_PANEL = 2 * LANES };

typedef floats float_sums[FLOAT_TILE][2];

/* In these, `left` is the number of channels from the tile's first on. */

INLINE void begin_tile(const kiln_convolution *c, size_t column, int vectors, float_sums sums)
{
    UNROLLED_FOR (int p = 0; p < FLOAT_TILE; p++)
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            sums[p][v] = load(c->bias + column + v * LANES, LANES);
}

INLINE void store_tile(const kiln_convolution *c, size_t pixel, size_t count, size_t column,
                       size_t left, int vectors, float_sums sums)
{
    UNROLLED_FOR (int p = 0; p < FLOAT_TILE; p++) {
        if (pixel + p == count)
            break;
        float *y = (float *)(c->y.data + (pixel + p) * c->y.stride_bytes) + (column - c->first);
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            store(y + v * LANES, left - v * LANES,
                  smaller(splat(c->high), larger(splat(c->low), sums[p][v])));
    }
}

INLINE void make_dense_panel(const kiln_convolution *c, size_t column, size_t left, int vectors)
{
    const kiln_windows *windows = &c->windows;
    const size_t length = windows->run_bytes / sizeof(float);
    const size_t *runs_end = windows->runs + windows->run_count;
    for (size_t pixel = 0; pixel < windows->count; pixel += FLOAT_TILE) {
        const float *weights = (const float *)c->weights + column * windows->run_count * length;
        const float *x[FLOAT_TILE];
        float_sums sums;
        begin_tile(c, column, vectors, sums);
        UNROLLED_FOR (int p = 0; p < FLOAT_TILE; p++)
            x[p] = (const float *)(windows->data + windows->starts[pixel + p]);
        for (const size_t *run = windows->runs; run < runs_end; run++) {
            size_t at = *run / sizeof(float);
            for (size_t end = at + length; at < end; at++, weights += FLOAT_PANEL)
                UNROLLED_FOR (int p = 0; p < FLOAT_TILE; p++)
                    UNROLLED_FOR (int v = 0; v < vectors; v++)
                        sums[p][v] = multiply_add(splat(x[p][at]), load(weights + v * LANES, LANES),
                                                  sums[p][v]);
        }
        store_tile(c, pixel, windows->count, column, left, vectors, sums);
    }
}

static void convolve_floats(const kiln_convolution *given)
{
    const kiln_convolution c = *given;
    for (size_t column = c.first; column < c.end; column += FLOAT_PANEL)
        if (c.end - column > LANES)
            make_dense_panel(&c, column, c.end - column, 2);
        else
            make_dense_panel(&c, column, c.end - column, 1);
}

INLINE void make_depthwise_tile(const kiln_convolution *c, const kiln_taps *taps, size_t pixel,
                                size_t column, size_t left, int vectors)
{
    const float *weights = (const float *)c->weights + column * taps->tap_count;
    const uint8_t *const *x = taps->pixels + pixel;
    float_sums sums;
    begin_tile(c, column, vectors, sums);
    for (size_t tap = 0; tap < taps->tap_count; tap++, x += taps->pitch, weights += FLOAT_PANEL)
        UNROLLED_FOR (int p = 0; p < FLOAT_TILE; p++)
            UNROLLED_FOR (int v = 0; v < vectors; v++)
                sums[p][v] =
                    multiply_add(load((const float *)x[p] + column + v * LANES, left - v * LANES),
                                 load(weights + v * LANES, LANES), sums[p][v]);
    store_tile(c, pixel, taps->count, column, left, vectors, sums);
}

/* Pixel by pixel, so that reads and writes go through memory in order. */
static void convolve_floats_depthwise(const kiln_convolution *given, const kiln_taps *given_taps)
{
    const kiln_convolution c = *given;
    const kiln_taps taps = *given_taps;
    for (size_t pixel = 0; pixel < taps.count; pixel += FLOAT_TILE) {
        size_t column = c.first;
        for (; column + FLOAT_PANEL <= c.end; column += FLOAT_PANEL)
            make_depthwise_tile(&c, &taps, pixel, column, FLOAT_PANEL, 2);
        if (column + LANES < c.end)
            make_depthwise_tile(&c, &taps, pixel, column, c.end - column, 2);
        else if (column + LANES == c.end)
            make_depthwise_tile(&c, &taps, pixel, column, LANES, 1);
        else if (column < c.end)
            make_depthwise_tile(&c, &taps, pixel, column, c.end - column, 1);
    }
}

#endif
