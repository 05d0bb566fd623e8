/* A block of attention's queries, transposed so that each lane is one of them, and back. */
#ifndef KILN_KERNELS_CPU_LOOPS_QUERIES_H
#define KILN_KERNELS_CPU_LOOPS_QUERIES_H

#include "kernels/cpu/loops/functions.h"

/* Rows of k and v lie too far apart for the hardware to foresee. */
enum { ROWS_AHEAD = 8 };

typedef floats query_row[QUERY_VECTORS];

/* Some queries of one head. The pointers are at the first of them, and at key 0. */
typedef struct {
    const kiln_attention_spec *spec;
    const kiln_attention_shape *shape;
    const float *q, *k, *v, *mask;
    const uint8_t *keep;
    float *y;
    size_t queries;
    bool may_skip_hidden;
    int64_t last_seen; /* The last key that causality lets the first query see. */
} head_part;

/* An empty row has the total 0, and its sums of 0 become NaN unless they are to stay 0. */
INLINE floats reciprocal_of(const head_part *h, floats total)
{
    bool stays_zero = h->spec->zero_empty_rows || h->shape->keys == 0;
    return choose(total == 0, splat(stays_zero ? 0 : NAN), 1 / total);
}

/* Scales them too. */
static void read_queries(const head_part *h, size_t vector, query_row *q)
{
    size_t size = (size_t)h->spec->head_size, stride = h->shape->q.row;
    size_t last = h->queries - 1 - vector * LANES;
    const float *first = h->q + vector * LANES * stride;
    for (size_t column = 0; column < size; column += LANES) {
        floats square[LANES];
        UNROLLED_FOR (size_t i = 0; i < LANES; i++) {
            const float *row = first + KILN_MIN(i, last) * stride + column;
            prefetch_far((uintptr_t)row + LANES * stride * sizeof *row);
            square[i] = load(row, size - column) * h->spec->scale;
        }
        transpose(square);
        UNROLLED_FOR (size_t i = 0; i < LANES; i++)
            q[column + i][vector] = square[i];
    }
}

static void write_results(const head_part *h, size_t vector, query_row *sums, floats total)
{
    size_t size = (size_t)h->spec->value_size, first = vector * LANES;
    size_t rows = h->queries - first, stride = h->shape->y.row;
    float *y = h->y + first * stride;
    floats factor = reciprocal_of(h, total);
    for (size_t column = 0; column < size; column += LANES) {
        floats square[LANES];
        UNROLLED_FOR (size_t i = 0; i < LANES; i++)
            square[i] = sums[column + i][vector] * factor;
        transpose(square);
        UNROLLED_FOR (size_t i = 0; i < LANES; i++)
            if (i < rows)
                store(y + i * stride + column, size - column, square[i]);
    }
}

#endif
