/* Convolutions in fp32, in tiles of FLOAT_TILE pixels by one or two vectors. */
#ifndef KILN_KERNELS_CPU_LOOPS_CONVOLVE_FLOATS_H
#define KILN_KERNELS_CPU_LOOPS_CONVOLVE_FLOATS_H

#include "kernels/cpu/loops/vector.h"
#include "kernels/cpu/net/loops.h"

enum { FLOAT_TILE = LANES == 16 ? 8 : 6, FLOAT_PANEL = 2 * LANES };

typedef floats float_sums[FLOAT_TILE][2];

/* `left` is the number of channels from the tile's first on. */
INLINE void add_depthwise(float_sums sums, const float *const pixels[], size_t at,
                          const float *weights, size_t left, int vectors)
{
    UNROLLED_FOR (int v = 0; v < vectors; v++) {
        floats w = load(weights + v * LANES, LANES);
        UNROLLED_FOR (int p = 0; p < FLOAT_TILE; p++)
            sums[p][v] =
                multiply_add(load(pixels[p] + at + v * LANES, left - v * LANES), w, sums[p][v]);
    }
}

INLINE void add_dense(float_sums sums, const float *const pixels[], size_t at, const float *weights,
                      int vectors)
{
    floats w[2];
    UNROLLED_FOR (int v = 0; v < vectors; v++)
        w[v] = load(weights + v * LANES, LANES);
    UNROLLED_FOR (int p = 0; p < FLOAT_TILE; p++)
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            sums[p][v] = multiply_add(splat(pixels[p][at]), w[v], sums[p][v]);
}

INLINE void make_float_panel(const kiln_convolution *c, size_t column, size_t left, int vectors,
                             bool is_depthwise)
{
    const kiln_windows *windows = &c->windows;
    const size_t length = is_depthwise ? 1 : windows->run_bytes / sizeof(float);
    const size_t *runs_end = windows->runs + windows->run_count;
    for (size_t pixel = 0; pixel < windows->count; pixel += FLOAT_TILE) {
        const float *weights = (const float *)c->weights + column * windows->run_count * length;
        const float *pixels[FLOAT_TILE];
        float_sums sums;
        UNROLLED_FOR (int p = 0; p < FLOAT_TILE; p++) {
            pixels[p] = (const float *)(windows->data + windows->starts[pixel + p]) +
                        (is_depthwise ? column : 0);
            UNROLLED_FOR (int v = 0; v < vectors; v++)
                sums[p][v] = load(c->bias + column + v * LANES, LANES);
        }
        for (const size_t *run = windows->runs; run < runs_end; run++) {
            size_t at = *run / sizeof(float);
            for (size_t end = at + length; at < end; at++, weights += FLOAT_PANEL)
                if (is_depthwise)
                    add_depthwise(sums, pixels, at, weights, left, vectors);
                else
                    add_dense(sums, pixels, at, weights, vectors);
        }
        UNROLLED_FOR (int p = 0; p < FLOAT_TILE; p++) {
            if (pixel + p == windows->count)
                break;
            float *y = (float *)(c->y.data + (pixel + p) * c->y.stride_bytes) + (column - c->first);
            UNROLLED_FOR (int v = 0; v < vectors; v++)
                store(y + v * LANES, left - v * LANES,
                      smaller(splat(c->high), larger(splat(c->low), sums[p][v])));
        }
    }
}

INLINE void make_float_panels(kiln_convolution c, bool is_depthwise)
{
    for (size_t column = c.first; column < c.end; column += FLOAT_PANEL) {
        size_t left = c.end - column;
        if (left >= FLOAT_PANEL)
            make_float_panel(&c, column, FLOAT_PANEL, 2, is_depthwise);
        else if (left > LANES)
            make_float_panel(&c, column, left, 2, is_depthwise);
        else if (left == LANES)
            make_float_panel(&c, column, LANES, 1, is_depthwise);
        else
            make_float_panel(&c, column, left, 1, is_depthwise);
    }
}

static void convolve_floats(const kiln_convolution *c)
{
    make_float_panels(*c, false);
}

static void convolve_floats_depthwise(const kiln_convolution *c)
{
    make_float_panels(*c, true);
}

#endif
