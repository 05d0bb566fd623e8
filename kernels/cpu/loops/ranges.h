/* Quantising pixels on grids that are found at run time, step by step as PatchConv's body does. */
#ifndef KILN_KERNELS_CPU_LOOPS_RANGES_H
#define KILN_KERNELS_CPU_LOOPS_RANGES_H

#include "kernels/cpu/loops/elementwise.h"
#include "kernels/cpu/loops/rotate.h"

/* `poison` is zero, or NaN once a value is not finite. */
typedef struct {
    floats low, high, poison;
} extremes;

INLINE extremes no_extremes(void)
{
    return (extremes){splat(INFINITY), splat(-INFINITY), splat(0)};
}

INLINE floats highs_of(extremes e)
{
    return smaller(e.high + e.poison, splat(INFINITY));
}

/* With a rotation, `vectors` make one run of it, and v is aligned. */
INLINE void smooth_pixel(const kiln_smoothing *s, int vectors, const float *x, float *v,
                         extremes *e)
{
    size_t at = 0;
    for (; vectors && at < s->channels; at += (size_t)vectors * LANES) {
        floats run[KILN_MAX_ROTATION / LANES];
        UNROLLED_FOR (int i = 0; i < vectors; i++)
            run[i] = rotate_lanes(load(x + at + i * LANES, LANES) *
                                  load(s->smooth + at + i * LANES, LANES));
        butterflies(run, vectors);
        UNROLLED_FOR (int i = 0; i < vectors; i++) {
            store(v + at + i * LANES, LANES, run[i]);
            e->low = smaller(e->low, run[i]), e->high = larger(e->high, run[i]);
        }
        /* What is not finite reaches the whole run. */
        e->poison = multiply_add(run[0], splat(0), e->poison);
    }
    for (; !vectors && at < s->channels; at += LANES) {
        size_t count = s->channels - at;
        floats value = load(x + at, count) * load(s->smooth + at, LANES);
        store(v + at, count, value);
        e->low = smaller(e->low, keep_first(value, count, e->low));
        e->high = larger(e->high, keep_first(value, count, e->high));
        e->poison = multiply_add(value, splat(0), e->poison);
    }
}

INLINE void quantise_vectors(const float *v, size_t count, int vectors, float low, float gain,
                             uint8_t *y)
{
    floats above[4];
    UNROLLED_FOR (int i = 0; i < vectors; i++)
        above[i] = (load(v + i * LANES, count_of(i, vectors, count)) - low) * gain;
    store_rounded(y, count, vectors, above, 0);
}

INLINE void quantise_pixel(const float *v, size_t channels, float low, float gain, uint8_t *y)
{
    size_t at = 0;
    for (; at + 4 * LANES <= channels; at += 4 * LANES)
        quantise_vectors(v + at, 4 * LANES, 4, low, gain, y + at);
    for (; at < channels; at += LANES)
        quantise_vectors(v + at, channels - at, 1, low, gain, y + at);
}

/* Lane i becomes the least, or the greatest, of the lanes of rows[i]. */
INLINE floats reduce_rows(const floats *rows, bool greatest)
{
    floats v[LANES];
    UNROLLED_FOR (int i = 0; i < LANES; i++)
        v[i] = rows[i];
    UNROLLED_FOR (int round = 1; round <= __builtin_ctz(LANES); round++) {
        UNROLLED_FOR (int i = 0; i < LANES >> round; i++) {
            floats a = SHUFFLE(v[i], v[i + (LANES >> round)], ZIPPED, 0);
            floats b = SHUFFLE(v[i], v[i + (LANES >> round)], ZIPPED, 1);
            v[i] = greatest ? larger(a, b) : smaller(a, b);
        }
    }
    return v[0];
}

/* Runs `statement` with `vectors` as a constant. */
#define WITH_ROTATION(rotation, statement)                                                         \
    switch (rotation) {                                                                            \
        ROTATION_CASE(0, statement)                                                                \
        ROTATION_CASE(16, statement)                                                               \
        ROTATION_CASE(32, statement)                                                               \
        ROTATION_CASE(64, statement)                                                               \
        ROTATION_CASE(128, statement)                                                              \
    default:                                                                                       \
        break;                                                                                     \
    }
#define ROTATION_CASE(size, statement)                                                             \
    case size: {                                                                                   \
        enum { vectors = (size) / LANES };                                                         \
        statement;                                                                                 \
    } break;
_Static_assert(KILN_MIN_ROTATION == 16 && KILN_MAX_ROTATION == 128, "each rotation needs a case");

INLINE void smooth_batch(kiln_smoothing s, int vectors, const kiln_windows *x, size_t first,
                         size_t count, float *work, floats *lows, floats *highs)
{
    for (size_t i = 0; i < count; i++, work += KILN_ROUND_UP(s.channels, LANES)) {
        extremes e = no_extremes();
        smooth_pixel(&s, vectors, (const float *)(x->data + x->starts[first + i]), work, &e);
        lows[i] = e.low, highs[i] = highs_of(e);
    }
}

/* A pixel's grid is a long chain of dependent instructions, so those of a batch are found at once.
 */
static void quantise_pixels(const kiln_smoothing *smoothing, const kiln_windows *x, kiln_pixels y,
                            size_t grid_at, float *work)
{
    size_t channels = smoothing->channels, padded = KILN_ROUND_UP(channels, LANES);
    size_t batch = KILN_MIN(KILN_CEIL_DIV(KILN_NET_BATCH_BYTES, padded * sizeof *work), LANES);
    floats lows[LANES] = {0}, highs[LANES] = {0};
    for (size_t first = 0; first < x->count; first += batch) {
        size_t count = KILN_MIN(x->count - first, batch);
        WITH_ROTATION(smoothing->rotation,
                      smooth_batch(*smoothing, vectors, x, first, count, work, lows, highs))
        floats low = reduce_rows(lows, false), high = reduce_rows(highs, true);
        floats span = larger(splat(KILN_LEAST_RANGE), high - low + high * 0);
        floats gain = 255 / span, step = span / 255, middle = low + step * 128;
        for (size_t i = 0; i < count; i++) {
            uint8_t *pixel = y.data + (first + i) * y.stride_bytes;
            quantise_pixel(work + i * padded, channels, low[i], gain[i], pixel);
            memcpy(pixel + grid_at, &(kiln_found_grid){step[i], middle[i]},
                   sizeof(kiln_found_grid));
        }
    }
}

INLINE extremes smooth_run(kiln_smoothing s, int vectors, kiln_pixels x, kiln_pixels v,
                           size_t count, extremes all)
{
    for (size_t i = 0; i < count; i++) {
        extremes e = no_extremes();
        smooth_pixel(&s, vectors, (const float *)(x.data + i * x.stride_bytes),
                     (float *)(v.data + i * v.stride_bytes), &e);
        all = (extremes){smaller(all.low, e.low), larger(all.high, e.high), all.poison + e.poison};
    }
    return all;
}

static void smooth_pixels(const kiln_smoothing *smoothing, kiln_pixels x, kiln_pixels v,
                          size_t count, float *low, float *high)
{
    extremes all = no_extremes();
    size_t size_bytes = smoothing->channels * sizeof(float), together = LANES;
    /* A first layer's narrow pixels go several at a time, since `smooth` repeats. */
    if (smoothing->channels <= 4 && x.stride_bytes == size_bytes && v.stride_bytes == size_bytes) {
        kiln_smoothing wide = {smoothing->smooth, together * smoothing->channels, 0};
        all =
            smooth_run(wide, 0, grouped(x, together), grouped(v, together), count / together, all);
        size_t done_bytes = (count - count % together) * size_bytes;
        x.data += done_bytes, v.data += done_bytes, count %= together;
    }
    WITH_ROTATION(smoothing->rotation, all = smooth_run(*smoothing, vectors, x, v, count, all))
    *low = -largest_lane(-all.low);
    *high = largest_lane(highs_of(all));
}

/* Spreads pixels of three channels over four lanes each. */
#define THREE_TO_FOUR(lane, unused) ((lane) - ((lane) + 1) / 4)

static void quantise_image(kiln_pixels v, kiln_pixels y, size_t count, size_t channels, float low,
                           float gain)
{
    if (v.stride_bytes == channels * sizeof(float) && y.stride_bytes == channels)
        channels *= count, count = 1;
    size_t i = 0;
    bool is_colour = channels == 3 && v.stride_bytes == 3 * sizeof(float) && y.stride_bytes == 4;
    for (; is_colour && i + LANES <= count; i += LANES) {
        floats above[4];
        UNROLLED_FOR (int part = 0; part < 4; part++) {
            floats some = load((const float *)v.data + 3 * (i + part * LANES / 4), LANES);
            above[part] = (SHUFFLE(some, some, THREE_TO_FOUR, 0) - low) * gain;
        }
        store_some(y.data + 4 * i, sizeof(ints), round_to_bytes(above, 0));
    }
    for (; i < count; i++)
        quantise_pixel((const float *)(v.data + i * v.stride_bytes), channels, low, gain,
                       y.data + i * y.stride_bytes);
}

#endif
