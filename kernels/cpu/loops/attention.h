/* Attention for a few queries of one head, over blocks of keys, with a running softmax.
 *
 * Each lane is a query. The softmax then needs no step across lanes, and k and v are read in place,
 * one element at a time, whatever their layout and size. Only q, y and the masks are transposed.
 * Decoding has too few queries to fill the lanes, and gets a path of its own. */
#ifndef KILN_KERNELS_CPU_LOOPS_ATTENTION_H
#define KILN_KERNELS_CPU_LOOPS_ATTENTION_H

#include "kernels/cpu/loops/queries.h"

enum { BLOCK_KEYS = 48, BLOCK_QUERIES = QUERY_VECTORS * LANES, GEMM_ROWS = 6 };

/* For keys, c[r] = Σᵢ a[r·stride + i] · b[i]. For values, which are read across their rows,
 * c[r] = c[r] · carry + Σᵢ a[i·stride + r] · b[i]. */
typedef struct {
    const float *a;
    size_t stride, depth;
    query_row *b, *c;
    const floats *carry;
} float_gemm;

INLINE void multiply_rows(const float_gemm *p, size_t first, int rows, int vectors, bool is_across)
{
    floats sum[GEMM_ROWS][QUERY_VECTORS];
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int j = 0; j < vectors; j++)
            sum[r][j] = is_across ? p->c[first + r][j] * p->carry[j] : splat(0);
    size_t row_stride = is_across ? 1 : p->stride, step = is_across ? p->stride : 1;
    const float *a = p->a + first * row_stride;
    for (query_row *b = p->b, *end = b + p->depth; b < end; b++, a += step) {
        UNROLLED_FOR (int r = 0; r < rows; r++)
            UNROLLED_FOR (int j = 0; j < vectors; j++)
                sum[r][j] = multiply_add(splat(a[r * row_stride]), (*b)[j], sum[r][j]);
    }
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int j = 0; j < vectors; j++)
            p->c[first + r][j] = sum[r][j];
}

INLINE void multiply_all_rows(const float_gemm *p, size_t rows, int vectors, bool is_across)
{
    size_t r = 0;
    for (; r + GEMM_ROWS <= rows; r += GEMM_ROWS)
        multiply_rows(p, r, GEMM_ROWS, vectors, is_across);
    for (; r + 4 <= rows; r += 4)
        multiply_rows(p, r, 4, vectors, is_across);
    for (; r < rows; r++)
        multiply_rows(p, r, 1, vectors, is_across);
}

INLINE void multiply_floats(const float_gemm *p, size_t rows, size_t vectors, bool is_across)
{
    if (vectors == 1)
        multiply_all_rows(p, rows, 1, is_across);
    else if (QUERY_VECTORS == 2 || vectors == 2)
        multiply_all_rows(p, rows, 2, is_across);
    else if (QUERY_VECTORS == 3 || vectors == 3)
        multiply_all_rows(p, rows, KILN_MIN(3, QUERY_VECTORS), is_across);
    else
        multiply_all_rows(p, rows, QUERY_VECTORS, is_across);
}

static __attribute__((noinline)) void multiply_keys(float_gemm p, size_t rows, size_t vectors)
{
    multiply_floats(&p, rows, vectors, false);
}

static __attribute__((noinline)) void multiply_values(float_gemm p, size_t rows, size_t vectors)
{
    multiply_floats(&p, rows, vectors, true);
}

/* `count` values of one query's mask, or of its `keep` as 0 and 1, from `key` on. */
INLINE floats load_mask(const head_part *h, bool is_keep, size_t query, size_t key, size_t count)
{
    const kiln_attention_strides *strides = is_keep ? &h->shape->keep : &h->shape->mask;
    size_t at = query * strides->row + key * strides->column;
    if (!strides->column)
        return splat(is_keep ? (float)h->keep[at] : h->mask[at]);
    return is_keep ? __builtin_convertvector(load_bytes(h->keep + at, count), floats)
                   : load(h->mask + at, count);
}

/* The same for LANES queries from `query` on: square[i] is for key + i. */
INLINE void load_mask_square(const head_part *h, bool is_keep, size_t query, size_t key,
                             size_t count, floats square[LANES])
{
    if (!(is_keep ? h->shape->keep.row : h->shape->mask.row)) {
        floats row = load_mask(h, is_keep, 0, key, count);
        UNROLLED_FOR (int i = 0; i < LANES; i++)
            square[i] = splat(row[i]);
        return;
    }
    for (size_t i = 0; i < LANES; i++)
        square[i] = load_mask(h, is_keep, KILN_MIN(query + i, h->queries - 1), key, count);
    transpose(square);
}

/* From dot products to scores, for one vector of queries and up to LANES keys. Returns the highest.
 */
static floats finish_scores(const head_part *h, size_t vector, size_t key, size_t count,
                            query_row *scores)
{
    floats keep[LANES], mask[LANES];
    bool has_keep = h->keep, has_mask = h->mask, causal = h->spec->causal;
    if (has_keep)
        load_mask_square(h, true, vector * LANES, key, count, keep);
    if (has_mask)
        load_mask_square(h, false, vector * LANES, key, count, mask);
    int64_t lead = h->last_seen + (int64_t)(vector * LANES) - (int64_t)key;
    ints last_seen = lane_numbers() + (int)KILN_MAX(-LANES, KILN_MIN(lead, LANES));

    floats fill = splat(h->spec->fill), high = splat(-INFINITY);
    for (size_t i = 0; i < count; i++) {
        floats score = scores[i][vector];
        if (has_keep)
            score = choose(keep[i] == 0, fill, score);
        if (causal)
            score = choose((int)i > last_seen, fill, score);
        if (has_mask)
            score += mask[i];
        scores[i][vector] = score;
        high = larger(score, high);
    }
    return high;
}

/* The weights so far are exp(score − high), and add up to `total`. */
typedef struct {
    query_row high, total;
} softmax;

/* What to take off the scores: 0 while they are all −infinity, whose weights are then 0. */
INLINE floats origin_of(floats high)
{
    return choose(high == -INFINITY, splat(0), high);
}

/* Of a block that no mask touches. */
INLINE floats highest_score(size_t vector, size_t count, query_row *scores)
{
    floats highs[4] = {splat(-INFINITY), splat(-INFINITY), splat(-INFINITY), splat(-INFINITY)};
    size_t i = 0;
    for (; i + 4 <= count; i += 4)
        UNROLLED_FOR (size_t c = 0; c < 4; c++)
            highs[c] = larger(scores[i + c][vector], highs[c]);
    for (; i < count; i++)
        highs[0] = larger(scores[i][vector], highs[0]);
    return larger(larger(highs[0], highs[1]), larger(highs[2], highs[3]));
}

/* Turns a block's dot products into weights. Returns the factor for what was summed before. */
static floats weigh(const head_part *h, size_t vector, size_t key, size_t count, query_row *scores,
                    softmax *state)
{
    floats high = state->high[vector];
    if (h->keep || h->mask || (h->spec->causal && (int64_t)(key + count) > h->last_seen))
        for (size_t i = 0; i < count; i += LANES)
            high = larger(
                high, finish_scores(h, vector, key + i, KILN_MIN(count - i, LANES), scores + i));
    else
        high = larger(high, highest_score(vector, count, scores));
    floats origin = origin_of(high), carry = decay(state->high[vector] - origin), total = {0};
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        floats weights[4];
        UNROLLED_FOR (size_t c = 0; c < 4; c++)
            scores[i + c][vector] = weights[c] = decay(scores[i + c][vector] - origin);
        total += (weights[0] + weights[1]) + (weights[2] + weights[3]);
    }
    for (; i < count; i++) {
        scores[i][vector] = decay(scores[i][vector] - origin);
        total += scores[i][vector];
    }
    state->high[vector] = high;
    state->total[vector] = multiply_add(state->total[vector], carry, total);
    return carry;
}

/* Do the keys from `key` on all weigh nothing, for every query? A finite fill can still count: in
 * a row that has nothing else, or under a mask that lifts it. */
static bool rest_is_hidden(const head_part *h, size_t key, size_t vectors, const softmax *state)
{
    if (!h->may_skip_hidden || (int64_t)key < h->last_seen + (int64_t)h->queries)
        return false;
    if (h->spec->fill == -INFINITY)
        return true;
    for (size_t j = 0; j < vectors; j++)
        if (h->mask || any_lane(decay(smaller(splat(0), h->spec->fill - state->high[j])) != 0))
            return false;
    return true;
}

static void attend_across_lanes(const head_part *h)
{
    const kiln_attention_shape *shape = h->shape;
    size_t head_size = (size_t)h->spec->head_size, value_size = (size_t)h->spec->value_size;
    size_t vectors = KILN_CEIL_DIV(h->queries, LANES);
    query_row q[KILN_ROUND_UP(head_size, LANES)], sums[KILN_ROUND_UP(value_size, LANES)];
    query_row scores[BLOCK_KEYS], carry;
    softmax state = {0};
    memset(sums, 0, sizeof sums);
    for (size_t j = 0; j < vectors; j++) {
        read_queries(h, j, q);
        state.high[j] = splat(-INFINITY);
    }

    for (size_t key = 0; key < shape->keys && !rest_is_hidden(h, key, vectors, &state);
         key += BLOCK_KEYS) {
        size_t count = KILN_MIN(shape->keys - key, BLOCK_KEYS);
        const float *k = h->k + key * shape->k.row, *v = h->v + key * shape->v.row;
        multiply_keys((float_gemm){k, shape->k.row, head_size, q, scores, NULL}, count, vectors);
        for (size_t j = 0; j < vectors; j++)
            carry[j] = weigh(h, j, key, count, scores, &state);
        multiply_values((float_gemm){v, shape->v.row, count, scores, sums, carry}, value_size,
                        vectors);
    }
    for (size_t j = 0; j < vectors; j++)
        write_results(h, j, sums, state.total[j]);
}

/* One query's scores for up to LANES keys, and −infinity in the other lanes. */
static floats score_one_query(const head_part *h, size_t query, size_t key, size_t count)
{
    size_t size = (size_t)h->spec->head_size;
    const float *q = h->q + query * h->shape->q.row;
    floats parts[LANES], scores = {0}, fill = splat(h->spec->fill);
    for (size_t i = 0; i < LANES; i++) {
        const float *k = h->k + (key + KILN_MIN(i, count - 1)) * h->shape->k.row;
        parts[i] = splat(0);
        for (size_t c = 0; c < size; c += LANES)
            parts[i] = multiply_add(load(q + c, size - c), load(k + c, size - c), parts[i]);
    }
    transpose(parts);
    UNROLLED_FOR (size_t i = 0; i < LANES; i++)
        scores += parts[i];
    scores *= h->spec->scale;

    if (h->keep)
        scores = choose(load_mask(h, true, query, key, count) == 0, fill, scores);
    int64_t seen = h->last_seen + (int64_t)query + 1 - (int64_t)key;
    if (h->spec->causal)
        scores = keep_first(scores, (size_t)KILN_MAX(seen, 0), fill);
    if (h->mask)
        scores += load_mask(h, false, query, key, count);
    return keep_first(scores, count, splat(-INFINITY));
}

static void attend_one_query(const head_part *h, size_t query)
{
    size_t size = (size_t)h->spec->value_size, vectors = KILN_CEIL_DIV(size, LANES);
    floats sums[vectors], high = splat(-INFINITY), totals = {0};
    memset(sums, 0, sizeof sums);
    for (size_t key = 0; key < h->shape->keys; key += LANES) {
        size_t count = KILN_MIN(h->shape->keys - key, LANES);
        floats scores = score_one_query(h, query, key, count), before = high;
        high = splat(largest_lane(larger(scores, high)));
        floats carry = decay(before - origin_of(high)), weights = decay(scores - origin_of(high));
        totals = multiply_add(totals, carry, weights);
        for (size_t j = 0; j < vectors; j++) {
            const float *v = h->v + key * h->shape->v.row + j * LANES;
            floats sum = {0};
            for (size_t i = 0; i < count; i++)
                sum = multiply_add(splat(weights[i]),
                                   load(v + i * h->shape->v.row, size - j * LANES), sum);
            sums[j] = multiply_add(sums[j], carry, sum);
        }
    }
    floats factor = reciprocal_of(h, splat(sum_of_lanes(totals)));
    for (size_t j = 0; j < vectors; j++)
        store(h->y + query * h->shape->y.row + j * LANES, size - j * LANES, sums[j] * factor);
}

static void gather_rows(const float *from, size_t stride, const uint32_t *which, size_t rows,
                        size_t size, float *to)
{
    for (size_t r = 0; r < rows; r++, to += size) {
        const float *row = from + (which ? which[r] : r) * stride;
        for (size_t i = 0; i < size; i += LANES) {
            prefetch_far((uintptr_t)(row + i) + ROWS_AHEAD * stride * sizeof *row);
            store(to + i, size - i, load(row + i, size - i));
        }
    }
}

static float largest_magnitude(const float *row, size_t stride, size_t rows, size_t size)
{
    floats largest = {0}, poison = {0};
    for (size_t r = 0; r < rows; r++, row += stride) {
        floats own = {0}, zeros = {0};
        for (size_t i = 0; i < size; i += LANES) {
            prefetch_far((uintptr_t)(row + i) + ROWS_AHEAD * stride * sizeof *row);
            floats v = load(row + i, size - i);
            own = larger(magnitude(v), own);
            zeros = multiply_add(v, splat(0), zeros);
        }
        largest = larger(own, largest);
        poison += zeros;
    }
    return largest_lane(largest) + sum_of_lanes(poison);
}

static void attend(const kiln_attention *a, size_t batch, size_t head, size_t first_query,
                   size_t count)
{
    const kiln_attention_shape *shape = &a->shape;
    size_t kv_head = head / (size_t)(a->spec->heads / a->spec->kv_heads);
    head_part h = {
        .spec = a->spec,
        .shape = shape,
        .q = a->q + kiln_attention_index(&shape->q, batch, head, first_query, 0),
        .y = a->y + kiln_attention_index(&shape->y, batch, head, first_query, 0),
        .queries = count,
        .may_skip_hidden = a->may_skip_hidden,
        .last_seen = (int64_t)(first_query + shape->keys) - (int64_t)shape->queries,
    };
    if (shape->keys) {
        h.k = a->k + kiln_attention_index(&shape->k, batch, kv_head, 0, 0);
        h.v = a->v + kiln_attention_index(&shape->v, batch, kv_head, 0, 0);
    }
    if (a->keep)
        h.keep = a->keep + kiln_attention_index(&shape->keep, batch, head, first_query, 0);
    if (a->mask)
        h.mask = a->mask + kiln_attention_index(&shape->mask, batch, head, first_query, 0);

    if (count > KILN_CEIL_DIV(LANES, 8))
        attend_across_lanes(&h);
    else
        for (size_t query = 0; query < count; query++)
            attend_one_query(&h, query);
}

#endif
