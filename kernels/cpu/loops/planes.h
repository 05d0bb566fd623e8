/* Between channels first and channels last, by squares of 32-bit words. A pixel's word is one float
 * or four bytes. */
#ifndef KILN_KERNELS_CPU_LOOPS_PLANES_H
#define KILN_KERNELS_CPU_LOOPS_PLANES_H

#include "kernels/cpu/loops/vector.h"
#include "kernels/cpu/net/loops.h"

/* The word that is `at` bytes into each of `count` pixels, from `pixel` on. */
INLINE floats load_words(kiln_pixels planes, size_t element_bytes, size_t size_bytes, size_t at,
                         size_t pixel, size_t count)
{
    if (element_bytes == sizeof(float))
        return load((const float *)(planes.data + at / 4 * planes.stride_bytes) + pixel, count);
    words v = {0};
    for (size_t i = 0; i < 4 && at + i < size_bytes; i++)
        v |= ((words)load_bytes(planes.data + (at + i) * planes.stride_bytes + pixel, count) & 0xFF)
             << 8 * i;
    return (floats)v;
}

/* Where pixels are single words, it writes their padding too. */
static void from_planes(kiln_pixels planes, size_t element_bytes, size_t channels, size_t count,
                        kiln_pixels y)
{
    size_t size_bytes = channels * element_bytes;
    for (size_t pixel = 0; pixel < count; pixel += LANES) {
        size_t left = KILN_MIN(count - pixel, (size_t)LANES);
        uint8_t *to = y.data + pixel * y.stride_bytes;
        if (y.stride_bytes == sizeof(float)) {
            store((float *)to, left, load_words(planes, element_bytes, size_bytes, 0, pixel, left));
            continue;
        }
        for (size_t at = 0; at < size_bytes; at += sizeof(floats)) {
            floats square[LANES];
            for (size_t i = 0; i < LANES; i++)
                square[i] = at + 4 * i < size_bytes ? load_words(planes, element_bytes, size_bytes,
                                                                 at + 4 * i, pixel, left)
                                                    : splat(0);
            transpose(square);
            for (size_t i = 0; i < left; i++)
                store_some(to + i * y.stride_bytes + at, size_bytes - at, (ints)square[i]);
        }
    }
}

static void to_planes(kiln_pixels x, size_t element_bytes, size_t channels, size_t count,
                      kiln_pixels planes)
{
    size_t size_bytes = channels * element_bytes;
    for (size_t at = 0; at < size_bytes; at += sizeof(floats)) {
        size_t end = KILN_MIN(size_bytes - at, sizeof(floats));
        for (size_t pixel = 0; pixel < count; pixel += LANES) {
            size_t left = KILN_MIN(count - pixel, (size_t)LANES);
            floats square[LANES];
            for (size_t i = 0; i < LANES; i++)
                square[i] = (floats)load_ints(
                    x.data + (pixel + KILN_MIN(i, left - 1)) * x.stride_bytes + at);
            transpose(square);
            uint8_t *to =
                planes.data + at / element_bytes * planes.stride_bytes + pixel * element_bytes;
            for (size_t i = 0; i < end; i += element_bytes, to += planes.stride_bytes)
                if (element_bytes == 1)
                    store_bytes(to, left, (ints)square[i / 4] >> 8 * (i % 4));
                else
                    store((float *)to, left, square[i / 4]);
        }
    }
}

#endif
