/* The Hadamard transform of a run of vectors: rotate_lanes on each, and then butterflies. */
#ifndef KILN_KERNELS_CPU_LOOPS_ROTATE_H
#define KILN_KERNELS_CPU_LOOPS_ROTATE_H

#include "kernels/cpu/loops/vector.h"

/* Pairs the lanes that are WIDTH apart: the first gets their sum, the second their difference. */
#define BUTTERFLY(v, width)                                                                        \
    multiply_add(v, choose((lane_numbers() & (width)) == 0, splat(1), splat(-1)),                  \
                 EXCHANGE(v, width))

INLINE floats rotate_lanes(floats v)
{
    v = BUTTERFLY(v, 1);
    v = BUTTERFLY(v, 2);
    v = LANES > 4 ? BUTTERFLY(v, 4) : v;
    return LANES > 8 ? BUTTERFLY(v, 8) : v;
}

INLINE void butterflies(floats *v, int count)
{
    UNROLLED_FOR (int apart = 1; apart < count; apart *= 2)
        UNROLLED_FOR (int i = 0; i < count; i++)
            if (!(i & apart)) {
                floats sum = v[i] + v[i + apart];
                v[i + apart] = v[i] - v[i + apart];
                v[i] = sum;
            }
}

#endif
