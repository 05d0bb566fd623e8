/* PatchConv in fp32, in tiles of PATCH_TILE pixels by one or two vectors, and its epilogue. */
#ifndef KILN_KERNELS_CPU_LOOPS_PATCHES_H
#define KILN_KERNELS_CPU_LOOPS_PATCHES_H

#include "kernels/cpu/loops/functions.h"
#include "kernels/cpu/loops/rows.h"

enum { PATCH_TILE = 6, PATCH_PANEL = 2 * LANES };

typedef floats patch_sums[PATCH_TILE][2];

/* `left` is the number of channels from the tile's first on, and at least vectors · LANES unless
 * the tile `is_ragged`. */
INLINE void add_depthwise(patch_sums sums, const float *const pixels[], size_t at,
                          const float *weights, size_t left, int vectors, bool is_ragged)
{
    UNROLLED_FOR (int v = 0; v < vectors; v++) {
        floats w = load(weights + v * LANES, LANES);
        size_t count = is_ragged ? left - v * LANES : LANES;
        UNROLLED_FOR (int p = 0; p < PATCH_TILE; p++)
            sums[p][v] = multiply_add(load(pixels[p] + at + v * LANES, count), w, sums[p][v]);
    }
}

INLINE void add_dense(patch_sums sums, const float *const pixels[], size_t at, const float *weights,
                      int vectors)
{
    floats w[2];
    UNROLLED_FOR (int v = 0; v < vectors; v++)
        w[v] = load(weights + v * LANES, LANES);
    UNROLLED_FOR (int p = 0; p < PATCH_TILE; p++)
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            sums[p][v] = multiply_add(splat(pixels[p][at]), w[v], sums[p][v]);
}

INLINE void convolve_panel(const kiln_patch_block *block, const kiln_patch_windows *windows,
                           const float *x, const float *panel, const float *bias, size_t column,
                           int vectors, bool is_depthwise, bool is_ragged)
{
    const size_t columns = block->columns, rows = block->rows, length = windows->run_length;
    const size_t left = is_ragged ? columns - column : PATCH_PANEL;
    const size_t *runs_end = windows->runs + windows->run_count;
    for (size_t row = 0; row < rows; row += PATCH_TILE) {
        const float *pixels[PATCH_TILE], *weights = panel;
        patch_sums sums;
        UNROLLED_FOR (int p = 0; p < PATCH_TILE; p++) {
            pixels[p] = x + windows->starts[row + p] + (is_depthwise ? column : 0);
            UNROLLED_FOR (int v = 0; v < vectors; v++)
                sums[p][v] = load(bias + column + v * LANES, left - v * LANES);
        }
        for (const size_t *run = windows->runs; run < runs_end; run++) {
            if (is_depthwise) {
                add_depthwise(sums, pixels, *run, weights, left, vectors, is_ragged);
                weights += PATCH_PANEL;
                continue;
            }
            for (size_t at = *run, end = at + length; at < end; at++, weights += PATCH_PANEL)
                add_dense(sums, pixels, at, weights, vectors);
        }
        float *y = block->y + row * columns + column;
        UNROLLED_FOR (int p = 0; p < PATCH_TILE; p++)
            UNROLLED_FOR (int v = 0; v < vectors; v++)
                if (row + p < rows)
                    store(y + p * columns + v * LANES, left - v * LANES, sums[p][v]);
    }
}

INLINE void convolve_block(const kiln_patch_block *block, const kiln_patch_windows *windows,
                           const float *x, const float *weights, const float *bias,
                           bool is_depthwise)
{
    size_t depth = windows->run_count * (is_depthwise ? 1 : windows->run_length);
    for (size_t column = block->first_column; column < block->end_column; column += PATCH_PANEL) {
        const float *panel = weights + column * depth;
        size_t left = block->columns - column;
        if (left >= PATCH_PANEL)
            convolve_panel(block, windows, x, panel, bias, column, 2, is_depthwise, false);
        else if (left > LANES)
            convolve_panel(block, windows, x, panel, bias, column, 2, is_depthwise, true);
        else if (left == LANES)
            convolve_panel(block, windows, x, panel, bias, column, 1, is_depthwise, false);
        else
            convolve_panel(block, windows, x, panel, bias, column, 1, is_depthwise, true);
    }
}

static void convolve_dense(const kiln_patch_block *block, const kiln_patch_windows *windows,
                           const float *x, const float *weights, const float *bias)
{
    convolve_block(block, windows, x, weights, bias, false);
}

static void convolve_depthwise(const kiln_patch_block *block, const kiln_patch_windows *windows,
                               const float *x, const float *weights, const float *bias)
{
    convolve_block(block, windows, x, weights, bias, true);
}

INLINE void finish_rows(const kiln_patch_block *block, const float *residual,
                        kiln_activation activation, const float *gain, const float *shift)
{
    const kiln_patch_block b = *block;
    for (size_t at = 0; at < b.rows * b.columns; at += b.columns) {
        for (size_t column = b.first_column; column < b.end_column; column += LANES) {
            size_t count = b.end_column - column;
            floats v = load(b.y + at + column, count);
            if (residual)
                v += load(residual + at + column, count);
            v = activate(activation, v);
            if (gain)
                v = multiply_add(v, load(gain + column, count), load(shift + column, count));
            store(b.y + at + column, count, v);
        }
    }
}

static void finish_patches(const kiln_patch_block *block, const float *residual,
                           kiln_activation activation, const float *gain, const float *shift)
{
    /* The two commonest get loops of their own. */
    if (activation == KILN_ACTIVATION_RELU && !residual && !gain)
        finish_rows(block, NULL, KILN_ACTIVATION_RELU, NULL, NULL);
    else if (activation == KILN_ACTIVATION_HARD_SWISH && !residual)
        finish_rows(block, NULL, KILN_ACTIVATION_HARD_SWISH, gain, shift);
    else if (activation != KILN_ACTIVATION_NONE || residual || gain)
        finish_rows(block, residual, activation, gain, shift);
}

static void rotate_line(const float *x, const float *smooth, size_t count, int rotation, float *v)
{
    UNROLLED_FOR (int size = KILN_MIN_ROTATION; size <= KILN_MAX_ROTATION; size *= 2)
        if (size == rotation)
            rotate_runs(x, smooth, count, size / LANES, (floats *)v);
}

static const kiln_patch_loops patch_loops = {PATCH_TILE,         PATCH_PANEL,    convolve_dense,
                                             convolve_depthwise, finish_patches, rotate_line,
                                             find_range,         quantise_within};

#endif
