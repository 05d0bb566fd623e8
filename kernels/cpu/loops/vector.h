/* Loads, stores and reductions that every instruction set shares. */
#ifndef KILN_KERNELS_CPU_LOOPS_VECTOR_H
#define KILN_KERNELS_CPU_LOOPS_VECTOR_H

#include <math.h>

#include "kernels/cpu/loops/types.h"

INLINE floats splat(float value)
{
    return value - (floats){0};
}

INLINE ints lane_numbers(void)
{
    ints numbers;
    UNROLLED_FOR (int lane = 0; lane < LANES; lane++)
        numbers[lane] = lane;
    return numbers;
}

/* `condition` is a comparison's result. */
INLINE floats choose(ints condition, floats yes, floats no)
{
    return (floats)((condition & (ints)yes) | (~condition & (ints)no));
}

INLINE floats magnitude(floats v)
{
    return (floats)((ints)v & 0x7FFFFFFF);
}

INLINE ints load_ints(const void *from)
{
    ints v;
    memcpy(&v, from, sizeof v);
    return v;
}

/* Into L2, and into L1. The address need not be valid, and so is no pointer. */
INLINE void prefetch_far(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

INLINE void prefetch_near(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 3); /* NOLINT(performance-no-int-to-ptr) */
}

/* In these, `count` is how many elements there are from the pointer on. It may exceed LANES. */

INLINE floats load(const float *from, size_t count)
{
    return __builtin_expect(count >= LANES, 1) ? (floats)load_ints(from) : load_first(from, count);
}

INLINE void store(float *to, size_t count, floats v)
{
    if (__builtin_expect(count >= LANES, 1))
        memcpy(to, &v, sizeof v);
    else
        store_first(to, count, v);
}

INLINE ints load_bytes(const void *from, size_t count)
{
    bytes v = {0};
    if (__builtin_expect(count >= LANES, 1)) {
        memcpy(&v, from, sizeof v);
        return widen(v);
    }
    for (size_t lane = 0; lane < count; lane++)
        v[lane] = ((const int8_t *)from)[lane];
    return widen(v);
}

/* Keeps each lane's lowest byte. */
INLINE void store_bytes(uint8_t *to, size_t count, ints v)
{
    bytes low = narrow(v);
    if (__builtin_expect(count >= LANES, 1))
        memcpy(to, &low, sizeof low);
    else
        for (size_t lane = 0; lane < count; lane++)
            to[lane] = (uint8_t)v[lane];
}

/* `v` with `rest` in the lanes from `count` on. */
INLINE floats keep_first(floats v, size_t count, floats rest)
{
    return __builtin_expect(count >= LANES, 1) ? v : choose(lane_numbers() < (int)count, v, rest);
}

/* Lane i takes lane i ^ WIDTH, for the butterflies of a reduction. */
#define EXCHANGE(v, width) SHUFFLE(v, v, PARTNER, width)
#define PARTNER(lane, width) (((lane) ^ (width)) % LANES)

/* Lane i takes lane INDEX(i, argument) of a followed by b. */
#define SHUFFLE(a, b, INDEX, argument) __builtin_shufflevector(a, b, EACH_LANE(INDEX, argument))
#define FOUR_LANES(F, x, from) F(from, x), F((from) + 1, x), F((from) + 2, x), F((from) + 3, x)
#define EIGHT_LANES(F, x, from) FOUR_LANES(F, x, from), FOUR_LANES(F, x, (from) + 4)
#if LANES == 16
#define EACH_LANE(F, x) EIGHT_LANES(F, x, 0), EIGHT_LANES(F, x, 8)
#elif LANES == 8
#define EACH_LANE(F, x) EIGHT_LANES(F, x, 0)
#else
#define EACH_LANE(F, x) FOUR_LANES(F, x, 0)
#endif

INLINE float sum_of_lanes(floats v)
{
    if (LANES > 8)
        v += EXCHANGE(v, 8);
    if (LANES > 4)
        v += EXCHANGE(v, 4);
    v += EXCHANGE(v, 2);
    return v[0] + v[1];
}

/* For lanes that hold no NaN. */
INLINE float largest_lane(floats v)
{
    if (LANES > 8)
        v = larger(v, EXCHANGE(v, 8));
    if (LANES > 4)
        v = larger(v, EXCHANGE(v, 4));
    v = larger(v, EXCHANGE(v, 2));
    return larger(v, EXCHANGE(v, 1))[0];
}

INLINE bool any_lane(ints condition)
{
    return sum_of_lanes(choose(condition, splat(1), splat(0))) > 0;
}

#define ZIPPED(lane, half) ((half) * LANES / 2 + (lane) / 2 + (lane) % 2 * LANES)

/* Interleaving row i with row i + LANES / 2, log2(LANES) times over, transposes a square. */
INLINE void transpose(floats rows[LANES])
{
    UNROLLED_FOR (int round = 0; round < __builtin_ctz(LANES); round++) {
        floats next[LANES];
        UNROLLED_FOR (int i = 0; i < LANES / 2; i++) {
            next[2 * i] = SHUFFLE(rows[i], rows[i + LANES / 2], ZIPPED, 0);
            next[2 * i + 1] = SHUFFLE(rows[i], rows[i + LANES / 2], ZIPPED, 1);
        }
        UNROLLED_FOR (int i = 0; i < LANES; i++)
            rows[i] = next[i];
    }
}

/* Adding this to a float below 2²² rounds it, ties to even, into the sum's low bits. */
#define ROUNDER 0x1.8p23F

#endif
