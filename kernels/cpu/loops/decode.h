/* A step of decoding waits for memory, so each key and value is fetched once, well ahead, and
 * serves all its heads while it is in the first cache. */
#ifndef KILN_KERNELS_CPU_LOOPS_DECODE_H
#define KILN_KERNELS_CPU_LOOPS_DECODE_H

#include "kernels/cpu/loops/functions.h"

enum { KEY_VECTORS = KILN_DECODE_KEYS / LANES, DECODE_AHEAD_BYTES = 8192, HELD_SUMS = 4 };

#define ALTERNATE(lane, first) (2 * (lane) + (first))

/* Lane i is the sum of the lanes of parts[i]. */
INLINE floats sum_each(floats parts[LANES])
{
    UNROLLED_FOR (int round = 1; round <= __builtin_ctz(LANES); round++)
        UNROLLED_FOR (int i = 0; i < LANES >> round; i++)
            parts[i] = SHUFFLE(parts[2 * i], parts[2 * i + 1], ALTERNATE, 0) +
                       SHUFFLE(parts[2 * i], parts[2 * i + 1], ALTERNATE, 1);
    return parts[0];
}

/* Head `head` of `heads` asks for its share of what lies ahead of `count` floats from `at`. Where
 * that is past `end`, it asks for the start of `then`. */
INLINE void fetch_share(const float *at, size_t count, const float *end, const float *then,
                        size_t head, size_t heads)
{
    uintptr_t ahead = (uintptr_t)at + DECODE_AHEAD_BYTES;
    if (ahead >= (uintptr_t)end)
        ahead += (uintptr_t)then - (uintptr_t)end;
    size_t lines = KILN_CEIL_DIV(count * sizeof *at, KILN_CACHE_LINE_BYTES);
    for (size_t line = head * lines / heads; line < (head + 1) * lines / heads; line++)
        prefetch_far(ahead + line * KILN_CACHE_LINE_BYTES);
}

INLINE floats dot_keys(const float *q, const float *k, size_t size, size_t count)
{
    floats parts[LANES] = {0};
    for (size_t c = 0; c < size; c += LANES) {
        floats own = load(q + c, size - c);
        UNROLLED_FOR (size_t i = 0; i < LANES; i++)
            parts[i] =
                multiply_add(own, load(k + KILN_MIN(i, count - 1) * size + c, size - c), parts[i]);
    }
    return sum_each(parts);
}

static void score_keys(const kiln_decode_step *s, floats scores[][KEY_VECTORS])
{
    const size_t size = s->head_size;
    for (size_t key = 0; key < s->keys; key += LANES) {
        size_t count = KILN_MIN(s->keys - key, LANES);
        const float *k = s->k + key * size;
        for (size_t head = 0; head < s->heads; head++) {
            const float *q = s->q + head * s->q_stride;
            fetch_share(k, LANES * size, s->k + s->keys * size, s->v, head, s->heads);
            floats score = count == LANES && size % LANES == 0
                               ? dot_keys(q, k, size / LANES * LANES, LANES)
                               : dot_keys(q, k, size, count);
            score *= s->scale;
            if (s->mask)
                score += load(s->mask + head * s->mask_stride + key, count);
            scores[head][key / LANES] = keep_first(score, count, splat(-INFINITY));
        }
    }
}

static void weigh_keys(floats *scores, size_t vectors, float *partial)
{
    floats high = splat(-INFINITY), total = splat(0);
    for (size_t i = 0; i < vectors; i++)
        high = larger(scores[i], high);
    float highest = partial[KILN_PARTIAL_HIGH] = largest_lane(high);
    for (size_t i = 0; i < vectors; i++)
        total += scores[i] = decay(scores[i] - (highest == -INFINITY ? 0 : highest));
    partial[KILN_PARTIAL_TOTAL] = sum_of_lanes(total);
}

/* `width` of the columns, in that many vectors. */
INLINE void add_values(const float *weights, const float *v, size_t size, size_t count, int vectors,
                       size_t width, float *sums)
{
    floats sum[HELD_SUMS];
    UNROLLED_FOR (int j = 0; j < vectors; j++)
        sum[j] = load(sums + j * LANES, width - j * LANES);
    for (size_t i = 0; i < count; i++, v += size)
        UNROLLED_FOR (int j = 0; j < vectors; j++)
            sum[j] =
                multiply_add(splat(weights[i]), load(v + j * LANES, width - j * LANES), sum[j]);
    UNROLLED_FOR (int j = 0; j < vectors; j++)
        store(sums + j * LANES, width - j * LANES, sum[j]);
}

static void decode(const kiln_decode_step *s)
{
    const size_t size = s->value_size, held = HELD_SUMS * LANES;
    floats weights[KILN_DECODE_HEADS][KEY_VECTORS];
    score_keys(s, weights);
    for (size_t head = 0; head < s->heads; head++) {
        float *partial = s->partials + head * s->partial_stride;
        weigh_keys(weights[head], KILN_CEIL_DIV(s->keys, LANES), partial);
        memset(partial + KILN_PARTIAL_SUMS, 0, size * sizeof *partial);
    }
    for (size_t key = 0; key < s->keys; key += LANES) {
        size_t count = KILN_MIN(s->keys - key, LANES);
        const float *v = s->v + key * size;
        for (size_t head = 0; head < s->heads; head++) {
            const float *own = (const float *)&weights[head][key / LANES];
            float *sums = s->partials + head * s->partial_stride + KILN_PARTIAL_SUMS;
            fetch_share(v, LANES * size, s->v + s->keys * size, s->k + s->keys * s->head_size, head,
                        s->heads);
            size_t c = 0;
            for (; c + held <= size; c += held)
                add_values(own, v + c, size, count, HELD_SUMS, held, sums + c);
            for (; c < size; c += LANES)
                add_values(own, v + c, size, count, 1, size - c, sums + c);
        }
    }
}

#endif
