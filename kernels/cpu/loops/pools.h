/* Loops that choose among pixels, or average them. */
#ifndef KILN_KERNELS_CPU_LOOPS_POOLS_H
#define KILN_KERNELS_CPU_LOOPS_POOLS_H

#include "kernels/cpu/loops/elementwise.h"

typedef enum { POOL_FIRST, POOL_LARGEST_BYTE, POOL_LARGEST_FLOAT, POOL_AVERAGE } pooling;

INLINE ints pooled(pooling how, ints so_far, ints v)
{
    if (how == POOL_LARGEST_BYTE)
        return larger_bytes(so_far, v);
    if (how == POOL_AVERAGE)
        return (ints)((floats)so_far + (floats)v);
    return (ints)larger((floats)v, (floats)so_far) | (v & ~((floats)v <= INFINITY)); /* Or NaN. */
}

INLINE void pool_vectors(const kiln_windows *w, pooling how, const float *divisors, size_t pixel,
                         size_t at, int vectors, uint8_t *y)
{
    const uint8_t *x = w->data + w->starts[pixel] + at;
    ints v[4];
    UNROLLED_FOR (int i = 0; i < vectors; i++)
        v[i] = load_ints(x + w->runs[0] + i * sizeof(ints));
    for (size_t run = 1; how != POOL_FIRST && run < w->run_count; run++)
        UNROLLED_FOR (int i = 0; i < vectors; i++)
            v[i] = pooled(how, v[i], load_ints(x + w->runs[run] + i * sizeof(ints)));
    UNROLLED_FOR (int i = 0; i < vectors; i++, at += sizeof(ints))
        store_some(y + at, vectors > 1 ? sizeof(ints) : w->run_bytes - at,
                   how == POOL_AVERAGE ? (ints)((floats)v[i] / divisors[pixel]) : v[i]);
}

INLINE void pool_windows(kiln_windows w, pooling how, const float *divisors, kiln_pixels y)
{
    for (size_t pixel = 0; pixel < w.count; pixel++) {
        size_t at = 0;
        for (; at + 4 * sizeof(ints) <= w.run_bytes; at += 4 * sizeof(ints))
            pool_vectors(&w, how, divisors, pixel, at, 4, y.data + pixel * y.stride_bytes);
        for (; at < w.run_bytes; at += sizeof(ints))
            pool_vectors(&w, how, divisors, pixel, at, 1, y.data + pixel * y.stride_bytes);
    }
}

static void gather(const kiln_windows *windows, kiln_pixels y)
{
    pool_windows(*windows, POOL_FIRST, NULL, y);
}

static void find_largest(const kiln_windows *windows, bool is_float, kiln_pixels y)
{
    if (is_float)
        pool_windows(*windows, POOL_LARGEST_FLOAT, NULL, y);
    else
        pool_windows(*windows, POOL_LARGEST_BYTE, NULL, y);
}

static void average(const kiln_windows *windows, const float *divisors, kiln_pixels y)
{
    pool_windows(*windows, POOL_AVERAGE, divisors, y);
}

/* Sums go by parts, so that a large image loses few digits. */
INLINE void find_mean_of(kiln_pixels x, kiln_byte_grid grid, size_t count, size_t at, size_t left,
                         int vectors, float *y)
{
    enum { PART = 256 };
    floats total[4] = {0};
    for (size_t first = 0; first < count; first += PART) {
        floats part[4] = {0}, v[4];
        for (size_t pixel = first; pixel < KILN_MIN(first + PART, count); pixel++) {
            load_operand(grid, x.data + pixel * x.stride_bytes, at, left, vectors, v);
            UNROLLED_FOR (int i = 0; i < vectors; i++)
                part[i] += v[i];
        }
        UNROLLED_FOR (int i = 0; i < vectors; i++)
            total[i] += part[i];
    }
    UNROLLED_FOR (int i = 0; i < vectors; i++)
        store(y + at + i * LANES, count_of(i, vectors, left), total[i] / (float)count);
}

static void find_mean(kiln_pixels x, kiln_byte_grid grid, size_t count, size_t channels, float *y)
{
    size_t at = 0;
    for (; at + 4 * LANES <= channels; at += 4 * LANES)
        find_mean_of(x, grid, count, at, 4 * LANES, 4, y);
    for (; at < channels; at += LANES)
        find_mean_of(x, grid, count, at, channels - at, 1, y);
}

#endif
