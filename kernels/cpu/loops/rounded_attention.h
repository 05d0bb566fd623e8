/* Attention without masks in 16-bit integers, whose products take half the instructions of fp32's.
 *
 * The instruction set gives add_pair_products(sum, a, b): for each lane, `sum` plus the products of
 * its two int16. As in attention.h, each lane is a query. Each row of q and k is scaled to one
 * length, so that no dot product can overflow. Each column of v has a scale, and the weights of a
 * block of keys are scaled by their highest. */
#ifndef KILN_KERNELS_CPU_LOOPS_ROUNDED_ATTENTION_H
#define KILN_KERNELS_CPU_LOOPS_ROUNDED_ATTENTION_H

#include "kernels/cpu/loops/queries.h"

enum {
    TILE_KEYS = KILN_ROUNDED_KEY_STEP,
    ROUNDED_BLOCK_KEYS = 11 * TILE_KEYS,
    ROW_LENGTH = 32000,
    WEIGHT_BITS = 13,
    LARGEST_VALUE = INT32_MAX / (ROUNDED_BLOCK_KEYS << WEIGHT_BITS),
    /* Rounding moves a score by some 2⁻¹⁶ of |q|·|k|. Past this, fp32 does the work. */
    LARGEST_SCORE_BOUND = 512,
};

/* So that the gain of a row or a column of zeros is finite. */
#define LEAST_SIZE 1e-15F

typedef ints pair_row[QUERY_VECTORS];

/* Rounds each lane of both, and puts `low` in its low half. */
INLINE ints pair_up(floats low, floats high)
{
    return (ints)(((words)(low + ROUNDER) & 0xFFFF) | (words)(high + ROUNDER) << 16);
}

static float round_key(const float *k, size_t size, int16_t *to)
{
    typedef int16_t halves __attribute__((vector_size(2 * LANES)));
    floats squares = {0};
    for (size_t i = 0; i < size; i += LANES)
        squares = multiply_add(load(k + i, LANES), load(k + i, LANES), squares);
    float length = sqrtf(sum_of_lanes(squares)) + LEAST_SIZE, gain = ROW_LENGTH / length;
    for (size_t i = 0; i < size; i += LANES) {
        halves codes = __builtin_convertvector((ints)(load(k + i, LANES) * gain + ROUNDER), halves);
        memcpy(to + i, &codes, sizeof codes);
    }
    return length;
}

static bool round_values(const kiln_attention *a, kiln_rounded_head *r)
{
    size_t size = (size_t)a->spec->value_size, keys = a->shape.keys, stride = a->shape.v.row;
    floats gains[size / LANES], poison = {0};
    for (size_t j = 0; j < size / LANES; j++)
        gains[j] = splat(LEAST_SIZE);
    for (size_t key = 0; key < keys; key++) {
        floats zeros = {0};
        for (size_t j = 0; j < size / LANES; j++) {
            const float *v = a->v + key * stride + j * LANES;
            prefetch_far((uintptr_t)v + ROWS_AHEAD * stride * sizeof *v);
            gains[j] = larger(magnitude(load(v, LANES)), gains[j]);
            zeros = multiply_add(load(v, LANES), splat(0), zeros);
        }
        poison += zeros;
    }
    for (size_t j = 0; j < size / LANES; j++) {
        store(r->v_steps + j * LANES, LANES, gains[j] / (float)LARGEST_VALUE);
        gains[j] = (float)LARGEST_VALUE / gains[j];
    }
    for (size_t key = 0; key < keys; key += 2) {
        const float *v = a->v + key * stride, *next = key + 1 < keys ? v + stride : v;
        for (size_t j = 0; j < size / LANES; j++) {
            ints pairs = pair_up(load(v + j * LANES, LANES) * gains[j],
                                 load(next + j * LANES, LANES) * gains[j]);
            memcpy(r->v + key * size + 2 * j * LANES, &pairs, sizeof pairs);
        }
    }
    return sum_of_lanes(poison) == 0;
}

static bool round_head(const kiln_attention *a, kiln_rounded_head *r)
{
    size_t size = (size_t)a->spec->head_size, keys = a->shape.keys, stride = a->shape.k.row;
    float poison = 0;
    r->longest_key = 0;
    for (size_t key = 0; key < keys; key++) {
        for (size_t i = 0; i < size; i += LANES)
            prefetch_far((uintptr_t)a->k + ((key + ROWS_AHEAD) * stride + i) * sizeof(float));
        float length = round_key(a->k + key * stride, size, r->k + key * size);
        r->k_steps[key] = length * (1.0F / ROW_LENGTH);
        r->longest_key = KILN_MAX(r->longest_key, length);
        poison += length * 0;
    }
    size_t spare = KILN_ROUND_UP(keys, TILE_KEYS) - keys;
    memset(r->k + keys * size, 0, spare * size * sizeof *r->k);
    memset(r->k_steps + keys, 0, spare * sizeof *r->k_steps);
    return poison == 0 && round_values(a, r);
}

/* sum[r] = Σᵢ a[r·row_stride + i·step] · b[i], where the strides count pairs. */
INLINE void sum_pairs(const int16_t *a, size_t row_stride, size_t step, pair_row *b, size_t depth,
                      int rows, int vectors, ints sum[][QUERY_VECTORS])
{
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int j = 0; j < vectors; j++)
            sum[r][j] = (ints){0};
    for (pair_row *end = b + depth; b < end; b++, a += 2 * step) {
        UNROLLED_FOR (int r = 0; r < rows; r++) {
            int32_t pair;
            memcpy(&pair, a + 2 * r * row_stride, sizeof pair);
            UNROLLED_FOR (int j = 0; j < vectors; j++)
                sum[r][j] = add_pair_products(sum[r][j], pair + (ints){0}, (*b)[j]);
        }
    }
}

/* A block of keys on its way. Scores lack their query's step, and `gains` makes exponents of them.
 */
typedef struct {
    const kiln_rounded_head *head;
    size_t head_size, value_size, key, count;
    pair_row *q, *weights;
    query_row *scores, *sums;
    query_row gains, high, total;
    query_row carry, share; /* The factors of the sums so far, and of the block's. */
} rounded_block;

INLINE void score_keys(const rounded_block *b, int vectors)
{
    for (size_t i = 0; i < b->count; i += TILE_KEYS) {
        ints sum[TILE_KEYS][QUERY_VECTORS];
        const float *steps = b->head->k_steps + b->key + i;
        query_row *scores = b->scores + i;
        sum_pairs(b->head->k + (b->key + i) * b->head_size, b->head_size / 2, 1, b->q,
                  b->head_size / 2, TILE_KEYS, vectors, sum);
        UNROLLED_FOR (int r = 0; r < TILE_KEYS; r++)
            UNROLLED_FOR (int j = 0; j < vectors; j++)
                scores[r][j] = __builtin_convertvector(sum[r][j], floats) * steps[r];
    }
}

INLINE floats weight_of(floats score, floats gain, floats offset)
{
    return power_of_two_from(multiply_add(score, gain, offset), -2);
}

INLINE void weigh_keys(rounded_block *b, int vectors)
{
    query_row high, offset, total, gains;
    query_row *scores = b->scores;
    pair_row *weights = b->weights;
    size_t count = b->count;
    UNROLLED_FOR (int j = 0; j < vectors; j++)
        high[j] = scores[0][j], total[j] = splat(0), gains[j] = b->gains[j];
    for (size_t i = 1; i < count; i++)
        UNROLLED_FOR (int j = 0; j < vectors; j++)
            high[j] = larger(scores[i][j], high[j]);
    UNROLLED_FOR (int j = 0; j < vectors; j++) {
        high[j] *= gains[j];
        offset[j] = (float)WEIGHT_BITS - high[j];
        scores[count][j] = splat(-INFINITY); /* To make up a pair. */
    }
    for (size_t i = 0; i < count; i += 2) {
        UNROLLED_FOR (int j = 0; j < vectors; j++) {
            floats low = weight_of(scores[i][j], gains[j], offset[j]);
            floats next = weight_of(scores[i + 1][j], gains[j], offset[j]);
            weights[i / 2][j] = pair_up(low, next);
            total[j] += low + next;
        }
    }
    UNROLLED_FOR (int j = 0; j < vectors; j++) {
        floats top = larger(high[j], b->high[j]);
        b->carry[j] = power_of_two_from(b->high[j] - top, -60);
        b->share[j] = power_of_two_from(high[j] - top, -60);
        b->total[j] = multiply_add(b->total[j], b->carry[j], total[j] * b->share[j]);
        b->high[j] = top;
    }
}

INLINE void add_values(const rounded_block *b, size_t column, int rows, int vectors)
{
    ints sum[TILE_KEYS][QUERY_VECTORS];
    query_row *sums = b->sums + column;
    sum_pairs(b->head->v + b->key * b->value_size + 2 * column, 1, b->value_size, b->weights,
              KILN_CEIL_DIV(b->count, 2), rows, vectors, sum);
    UNROLLED_FOR (int j = 0; j < vectors; j++) {
        floats share = b->share[j], carry = b->carry[j];
        UNROLLED_FOR (int r = 0; r < rows; r++)
            sums[r][j] =
                multiply_add(__builtin_convertvector(sum[r][j], floats), share, sums[r][j] * carry);
    }
}

INLINE void add_keys_of(rounded_block *b, int vectors)
{
    score_keys(b, vectors);
    weigh_keys(b, vectors);
    size_t column = 0;
    for (; column + TILE_KEYS <= b->value_size; column += TILE_KEYS)
        add_values(b, column, TILE_KEYS, vectors);
    for (; column < b->value_size; column += 2)
        add_values(b, column, 2, vectors);
}

static __attribute__((noinline)) void add_keys(rounded_block *b, size_t vectors)
{
    if (vectors == 1)
        add_keys_of(b, 1);
    else if (vectors == 2)
        add_keys_of(b, 2);
    else if (vectors == 3)
        add_keys_of(b, 3);
    else
        add_keys_of(b, QUERY_VECTORS);
}

/* False if a query is too long beside the keys, or not finite. */
static bool round_queries(rounded_block *b, size_t vector, query_row *q)
{
    floats squares = {0}, lengths;
    for (size_t i = 0; i < b->head_size; i++)
        squares = multiply_add(q[i][vector], q[i][vector], squares);
    for (int lane = 0; lane < LANES; lane++)
        lengths[lane] = sqrtf(squares[lane]) + LEAST_SIZE;
    floats gain = (float)ROW_LENGTH / lengths;
    for (size_t i = 0; i < b->head_size; i += 2)
        b->q[i / 2][vector] = pair_up(q[i][vector] * gain, q[i + 1][vector] * gain);
    b->gains[vector] = lengths * (float)(M_LOG2E / ROW_LENGTH);
    b->high[vector] = splat(-INFINITY);
    return !any_lane(~(lengths * b->head->longest_key <= (float)LARGEST_SCORE_BOUND));
}

static bool attend_rounded(const kiln_attention *a, const kiln_rounded_head *head,
                           size_t first_query, size_t count)
{
    size_t head_size = (size_t)a->spec->head_size, value_size = (size_t)a->spec->value_size;
    size_t vectors = KILN_CEIL_DIV(count, LANES);
    head_part h = {.spec = a->spec,
                   .shape = &a->shape,
                   .q = a->q + first_query * a->shape.q.row,
                   .y = a->y + first_query * a->shape.y.row,
                   .queries = count};
    query_row sums[KILN_MAX(head_size, value_size)], scores[ROUNDED_BLOCK_KEYS + 1];
    pair_row q[head_size / 2], weights[ROUNDED_BLOCK_KEYS / 2];
    rounded_block b = {
        head, head_size, value_size, .q = q, .weights = weights, .scores = scores, .sums = sums};
    for (size_t j = 0; j < vectors; j++) {
        read_queries(&h, j, sums);
        if (!round_queries(&b, j, sums))
            return false;
    }
    memset(sums, 0, value_size * sizeof *sums);
    for (; b.key < a->shape.keys; b.key += ROUNDED_BLOCK_KEYS) {
        b.count = KILN_MIN(a->shape.keys - b.key, ROUNDED_BLOCK_KEYS);
        add_keys(&b, vectors);
    }
    for (size_t j = 0; j < vectors; j++) {
        for (size_t i = 0; i < value_size; i++)
            sums[i][j] *= head->v_steps[i];
        write_results(&h, j, sums, b.total[j]);
    }
    return true;
}

#endif
