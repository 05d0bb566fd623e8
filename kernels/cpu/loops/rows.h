/* Quantising and normalising one row. */
#ifndef KILN_KERNELS_CPU_LOOPS_ROWS_H
#define KILN_KERNELS_CPU_LOOPS_ROWS_H

#include "kernels/cpu/loops/rotate.h"

INLINE floats load_smoothed(const float *x, const float *smooth, size_t i, size_t left)
{
    floats v = load(x + i, left);
    return smooth ? v * load(smooth + i, left) : v;
}

/* Runs the statements for each vector of a row, with `i` at its start and `left` elements from
 * there on. `chain` goes round, so that a reduction can keep several sums and wait for none. */
enum { CHAINS = 4 };
#define EACH_VECTOR(count, ...)                                                                    \
    do {                                                                                           \
        size_t i = 0;                                                                              \
        while (i + CHAINS * LANES <= (count)) {                                                    \
            ONE_VECTOR(0, LANES, __VA_ARGS__);                                                     \
            ONE_VECTOR(1, LANES, __VA_ARGS__);                                                     \
            ONE_VECTOR(2, LANES, __VA_ARGS__);                                                     \
            ONE_VECTOR(3, LANES, __VA_ARGS__);                                                     \
        }                                                                                          \
        while (i < (count))                                                                        \
            ONE_VECTOR(0, (count) - i, __VA_ARGS__);                                               \
    } while (0)
#define ONE_VECTOR(which, elements, ...)                                                           \
    do {                                                                                           \
        enum { chain = (which) };                                                                  \
        size_t left = (elements);                                                                  \
        __VA_ARGS__;                                                                               \
        i += LANES;                                                                                \
    } while (0)

/* Both are NaN if the row holds a NaN or an infinity. */
static void find_range(const float *x, const float *smooth, size_t count, float *low, float *high)
{
    floats lows[CHAINS], highs[CHAINS], poison[CHAINS];
    UNROLLED_FOR (int c = 0; c < CHAINS; c++)
        lows[c] = splat(INFINITY), highs[c] = splat(-INFINITY), poison[c] = splat(0);
    EACH_VECTOR(count, {
        floats v = load_smoothed(x, smooth, i, left);
        lows[chain] = smaller(lows[chain], keep_first(v, left, lows[chain]));
        highs[chain] = larger(highs[chain], keep_first(v, left, highs[chain]));
        poison[chain] = multiply_add(v, splat(0), poison[chain]);
    });
    UNROLLED_FOR (int c = 1; c < CHAINS; c++) {
        lows[0] = smaller(lows[0], lows[c]), highs[0] = larger(highs[0], highs[c]);
        poison[0] += poison[c];
    }
    bool is_finite = sum_of_lanes(poison[0]) == 0;
    *low = !is_finite ? NAN : count ? -largest_lane(-lows[0]) : 0;
    *high = !is_finite ? NAN : count ? largest_lane(highs[0]) : 0;
}

/* q = round((v − origin) · gain) + zero, where that is known to fit. */
static void quantise_within(const float *x, const float *smooth, size_t count, float origin,
                            float gain, float zero, uint8_t *q)
{
    EACH_VECTOR(count, {
        prefetch_far((uintptr_t)(x + i) + count * sizeof *x); /* The next row. */
        floats scaled = (load_smoothed(x, smooth, i, left) - origin) * gain;
        store_bytes(q + i, left, (ints)(scaled + (ROUNDER + zero)));
    });
}

static void quantise_static(const kiln_linear_spec *spec, const float *x, const float *smooth,
                            float scale, size_t count, uint8_t *q)
{
    floats low = splat((float)(spec->min - spec->zero));
    floats high = splat((float)(spec->max - spec->zero));
    int zero = spec->zero + 128;
    bool ties_away = spec->ties_away;
    for (size_t i = 0; i < count; i += LANES) {
        floats v = smaller(larger(load_smoothed(x, smooth, i, count - i) / scale, low), high);
        ints whole = ties_away
                         ? __builtin_convertvector(v + v, ints) - __builtin_convertvector(v, ints)
                         : (ints)(v + ROUNDER);
        store_bytes(q + i, count - i, whole + zero);
    }
}

static kiln_row_scale quantise_dynamic(const kiln_linear_spec *spec, const float *x,
                                       const float *smooth, size_t count, uint8_t *q)
{
    float low, high;
    find_range(x, smooth, count, &low, &high);
    bool is_affine = spec->scaling == KILN_SCALING_ROW_AFFINE;
    float range = is_affine ? high - low : KILN_MAX(high, -low), steps = is_affine ? 255 : 127;
    if (range < KILN_LEAST_RANGE)
        range = KILN_LEAST_RANGE;
    quantise_within(x, smooth, count, is_affine ? low : 0, steps / range, is_affine ? 0 : 128, q);
    float step = range / steps;
    return (kiln_row_scale){step, is_affine ? low + step * 128 : 0};
}

INLINE void rotate_runs(const float *x, const float *smooth, size_t count, int vectors, floats *out)
{
    for (size_t at = 0; at < count; out += vectors) {
        floats run[KILN_MAX_ROTATION / LANES];
        UNROLLED_FOR (int i = 0; i < vectors; i++, at += LANES) {
            prefetch_far((uintptr_t)(x + at) + count * sizeof *x); /* The next row. */
            run[i] = rotate_lanes(load_smoothed(x, smooth, at, LANES));
        }
        butterflies(run, vectors);
        UNROLLED_FOR (int i = 0; i < vectors; i++)
            out[i] = run[i];
    }
}

static __attribute__((noinline)) kiln_row_scale quantise_rotated(const kiln_linear_spec *spec,
                                                                 const float *x,
                                                                 const float *smooth, size_t count,
                                                                 uint8_t *q)
{
    floats v[KILN_MAX_ROTATED_DEPTH / LANES];
    UNROLLED_FOR (int rotation = KILN_MIN_ROTATION; rotation <= KILN_MAX_ROTATION; rotation *= 2)
        if (spec->rotation == rotation)
            rotate_runs(x, smooth, count, rotation / LANES, v);
    return quantise_dynamic(spec, (const float *)v, NULL, count, q);
}

static kiln_row_scale quantise(const kiln_linear_spec *spec, const float *x, const float *smooth,
                               float x_scale, size_t count, uint8_t *q)
{
    if (spec->rotation)
        return quantise_rotated(spec, x, smooth, count, q);
    if (spec->scaling != KILN_SCALING_STATIC)
        return quantise_dynamic(spec, x, smooth, count, q);
    quantise_static(spec, x, smooth, x_scale, count, q);
    return (kiln_row_scale){x_scale, 0};
}

INLINE float sum_of_chains(const floats sums[CHAINS])
{
    return sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static void normalise(const kiln_norm_spec *spec, const float *x, const float *residual,
                      const float *gain, const float *bias, size_t count, float *y)
{
    floats sums[CHAINS] = {0}, squares[CHAINS] = {0};
    EACH_VECTOR(count, {
        prefetch_near((uintptr_t)(y + i) + count * sizeof *y); /* The next row. */
        floats v = load(x + i, left);
        if (residual)
            v += load(residual + i, left);
        store(y + i, left, v);
        sums[chain] += v;
    });
    /* A second pass, since the mean of the squares cancels badly when the mean is large. */
    float mean = spec->rms ? 0 : sum_of_chains(sums) / (float)count;
    EACH_VECTOR(count, {
        floats centred = keep_first(load(y + i, left) - mean, left, splat(0));
        squares[chain] = multiply_add(centred, centred, squares[chain]);
    });
    float factor = 1 / sqrtf(sum_of_chains(squares) / (float)count + spec->epsilon);
    EACH_VECTOR(count, {
        prefetch_far((uintptr_t)(x + i) + count * sizeof *x);
        floats unit = (load(y + i, left) - mean) * factor;
        floats offset = bias ? load(bias + i, left) : splat(0);
        store(y + i, left, multiply_add(unit, load(gain + i, left), offset));
    });
}

#endif
