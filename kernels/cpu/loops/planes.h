/* Between channels first and channels last, by squares of 32-bit words. A pixel's word is one float
 * or four bytes. */
#ifndef KILN_KERNELS_CPU_LOOPS_PLANES_H
#define KILN_KERNELS_CPU_LOOPS_PLANES_H

#include "kernels/cpu/loops/vector.h"
#include "kernels/cpu/net/loops.h"

/* The word that is `at` bytes into each of `count` pixels. */
INLINE floats load_words(kiln_pixels planes, size_t element_bytes, size_t size_bytes, size_t at,
                         size_t count)
{
    if (element_bytes == sizeof(float))
        return load((const float *)(planes.data + at / 4 * planes.stride_bytes), count);
    words v = {0};
    UNROLLED_FOR (size_t i = 0; i < 4; i++)
        if (at + i < size_bytes)
            v |= ((words)load_bytes(planes.data + (at + i) * planes.stride_bytes, count) & 0xFF)
                 << 8 * i;
    return (floats)v;
}

/* In these two, a square has `count` pixels of `size_bytes`. Whole ones get loops of their own. */

INLINE void square_from_planes(kiln_pixels planes, size_t element_bytes, size_t size_bytes,
                               size_t count, kiln_pixels y)
{
    floats square[LANES];
    for (size_t i = 0; i < LANES; i++)
        square[i] = 4 * i < size_bytes ? load_words(planes, element_bytes, size_bytes, 4 * i, count)
                                       : splat(0);
    transpose(square);
    for (size_t i = 0; i < count; i++)
        store_some(y.data + i * y.stride_bytes, size_bytes, (ints)square[i]);
}

INLINE void square_to_planes(kiln_pixels x, size_t element_bytes, size_t size_bytes, size_t count,
                             kiln_pixels planes)
{
    floats square[LANES];
    UNROLLED_FOR (size_t i = 0; i < LANES; i++)
        square[i] = (floats)load_ints(x.data + KILN_MIN(i, count - 1) * x.stride_bytes);
    transpose(square);
    for (size_t i = 0; i < size_bytes; i += element_bytes, planes.data += planes.stride_bytes)
        if (element_bytes == 1)
            store_bytes(planes.data, count, (ints)square[i / 4] >> 8 * (i % 4));
        else
            store((float *)planes.data, count, square[i / 4]);
}

INLINE kiln_pixels moved(kiln_pixels pixels, size_t rows, size_t size_bytes)
{
    return (kiln_pixels){pixels.data + rows * pixels.stride_bytes + size_bytes,
                         pixels.stride_bytes};
}

/* Where pixels are single words, it writes their padding too. */
static void from_planes(kiln_pixels planes, size_t element_bytes, size_t channels, size_t count,
                        kiln_pixels y)
{
    size_t size_bytes = channels * element_bytes;
    for (size_t at = 0; at < size_bytes; at += sizeof(floats)) {
        size_t left_bytes = KILN_MIN(size_bytes - at, sizeof(floats));
        for (size_t pixel = 0; pixel < count; pixel += LANES) {
            size_t left = KILN_MIN(count - pixel, (size_t)LANES);
            kiln_pixels from = moved(planes, at / element_bytes, pixel * element_bytes);
            kiln_pixels to = moved(y, pixel, at);
            if (y.stride_bytes == sizeof(float))
                store((float *)to.data, left, load_words(from, element_bytes, left_bytes, 0, left));
            else if (element_bytes == 1 && left == LANES && left_bytes == sizeof(floats))
                square_from_planes(from, 1, sizeof(floats), LANES, to);
            else
                square_from_planes(from, element_bytes, left_bytes, left, to);
        }
    }
}

static void to_planes(kiln_pixels x, size_t element_bytes, size_t channels, size_t count,
                      kiln_pixels planes)
{
    size_t size_bytes = channels * element_bytes;
    for (size_t at = 0; at < size_bytes; at += sizeof(floats)) {
        size_t left_bytes = KILN_MIN(size_bytes - at, sizeof(floats));
        for (size_t pixel = 0; pixel < count; pixel += LANES) {
            size_t left = KILN_MIN(count - pixel, (size_t)LANES);
            kiln_pixels from = moved(x, pixel, at);
            kiln_pixels to = moved(planes, at / element_bytes, pixel * element_bytes);
            if (element_bytes == sizeof(float) && left == LANES && left_bytes == sizeof(floats))
                square_to_planes(from, sizeof(float), sizeof(floats), LANES, to);
            else
                square_to_planes(from, element_bytes, left_bytes, left, to);
        }
    }
}

#endif
