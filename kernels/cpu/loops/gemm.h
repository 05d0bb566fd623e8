/* The int8 GEMM and its epilogue, in tiles of TILE_ROWS rows by one panel.
 *
 * The instruction set gives add_products(sum, a, b, group): for each lane, `sum` plus the products
 * of the unsigned bytes of a[0..group) with the signed bytes of b[0..group), wrapping. It may take
 * ACTIVATION_SHIFT off each activation first. With FEW_REGISTERS, it gives that function's two
 * halves as well: pair_products(a, b) in 16 bits, and add_pairs(sum, pairs). */
#ifndef KILN_KERNELS_CPU_LOOPS_GEMM_H
#define KILN_KERNELS_CPU_LOOPS_GEMM_H

#include "kernels/cpu/loops/blocks.h"
#include "kernels/cpu/loops/functions.h"
#include "kernels/cpu/loops/pack.h"

enum { QUAD_BYTES = STRIPS * sizeof(ints) }; /* Of a panel. */

typedef struct {
    const kiln_int8_gemm *gemm;
    size_t row, panel;

    /* Weights come from memory, since no cache holds a whole model. The tiles of one panel share
     * the work of fetching the next: each moves on `ahead_bytes` for each quad of its own. */
    uintptr_t ahead;
    size_t ahead_bytes;
} tile;

INLINE ints broadcast_quad(const uint8_t *q)
{
    int32_t quad;
    memcpy(&quad, q, sizeof quad);
    return quad + (ints){0};
}

INLINE void prefetch_weights(const ints *next, uintptr_t ahead, int quad, int rows)
{
    /* Full tiles are short of issue slots, and ask for every other line: lines come in pairs. */
    size_t step_bytes = rows < TILE_ROWS ? KILN_CACHE_LINE_BYTES : 2 * KILN_CACHE_LINE_BYTES;
    UNROLLED_FOR (size_t i = 0; i < QUAD_BYTES; i += KILN_CACHE_LINE_BYTES)
        if ((quad * QUAD_BYTES + i) % step_bytes == 0)
            prefetch_far(ahead + i);
    /* The hardware's prefetch into L1 keeps up with narrower vectors. */
    UNROLLED_FOR (size_t s = 0; s < STRIPS; s++)
        if (LANES == 16)
            prefetch_near((uintptr_t)(next + s) + 8 * QUAD_BYTES);
}

/* Where a tile has got to. add_group adds one group of quads to `sum`. */
typedef struct {
    const uint8_t *q;
    const ints *vectors;
    uintptr_t ahead;
} cursor;

INLINE void load_quad(const tile *t, cursor *at, int quad, int rows, ints b[STRIPS][MAX_GROUP])
{
    UNROLLED_FOR (int s = 0; s < STRIPS; s++)
        b[s][quad] = *at->vectors++;
    prefetch_weights(at->vectors, at->ahead, quad, rows);
    at->ahead += t->ahead_bytes;
}

INLINE void add_row_by_row(const tile *t, cursor *at, size_t stride, int rows, int group,
                           ints sum[][STRIPS])
{
    ints a[MAX_GROUP], b[STRIPS][MAX_GROUP];
    UNROLLED_FOR (int g = 0; g < group; g++)
        load_quad(t, at, g, rows, b);
    UNROLLED_FOR (int r = 0; r < rows; r++) {
        UNROLLED_FOR (int g = 0; g < group; g++)
            a[g] = broadcast_quad(at->q + r * stride + 4 * g);
        UNROLLED_FOR (int s = 0; s < STRIPS; s++)
            sum[r][s] = add_products(sum[r][s], a, b[s], group);
    }
}

#ifdef FEW_REGISTERS
/* Four quads' weights would fill the registers, and loading them again for each row takes longer
 * than the multiplying. So the 16-bit sums get the registers, and the 32-bit ones may spill. */
INLINE void add_group(const tile *t, cursor *at, size_t stride, int rows, int group,
                      ints sum[][STRIPS])
{
    if (group < 4) {
        add_row_by_row(t, at, stride, rows, group, sum);
        return;
    }
    shorts pairs[TILE_ROWS][STRIPS];
    ints b[STRIPS][MAX_GROUP];
    UNROLLED_FOR (int g = 0; g < group; g++) {
        load_quad(t, at, g, rows, b);
        UNROLLED_FOR (int r = 0; r < rows; r++) {
            ints a = broadcast_quad(at->q + r * stride + 4 * g);
            UNROLLED_FOR (int s = 0; s < STRIPS; s++) {
                pairs[r][s] = pair_products(a, b[s][g]) + (g ? pairs[r][s] : (shorts){0});
                if (g < group - 1)
                    SETTLE(pairs[r][s]);
                else
                    sum[r][s] = add_pairs(sum[r][s], pairs[r][s]);
            }
        }
    }
}
#else
#define add_group add_row_by_row
#endif

INLINE void sum_tile(const tile *t, int rows, int group, ints sums[][STRIPS])
{
    const kiln_packed_weights *w = t->gemm->weights;
    size_t stride = t->gemm->q_stride;
    const uint8_t *first_q = t->gemm->q + t->row * stride;
    ints sum[TILE_ROWS][STRIPS];
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int s = 0; s < STRIPS; s++)
            sum[r][s] = (ints){0};

    cursor at = {first_q, strip_start(w, t->panel * STRIPS), t->ahead};
    for (const uint8_t *end = first_q + 4 * w->quads; at.q < end; at.q += 4 * group)
        add_group(t, &at, stride, rows, group, sum);

    UNROLLED_FOR (int s = 0; s < STRIPS; s++) {
        const size_t *range = w->first_extra + t->panel * STRIPS + s;
        for (size_t i = range[0]; MAX_GROUP > 1 && i < range[1]; i++) {
            ints b = ((const ints *)w->extra_vectors)[i];
            const uint8_t *q = first_q + 4 * (size_t)w->extra_quads[i];
            UNROLLED_FOR (int r = 0; r < rows; r++) {
                ints a = broadcast_quad(q + r * stride);
                sum[r][s] = add_products(sum[r][s], &a, &b, 1);
            }
        }
        UNROLLED_FOR (int r = 0; r < rows; r++)
            sums[r][s] = sum[r][s];
    }
}

INLINE void sum_tile_of_rows(const tile *t, int rows, ints sums[][STRIPS])
{
    int group = t->gemm->weights->group;
    if (MAX_GROUP >= 4 && group == 4)
        sum_tile(t, rows, KILN_MIN(4, MAX_GROUP), sums);
    else if (MAX_GROUP >= 2 && group == 2)
        sum_tile(t, rows, KILN_MIN(2, MAX_GROUP), sums);
    else
        sum_tile(t, rows, 1, sums);
}

/* Does as many of `left` rows as one tile can, and returns how many. */
static __attribute__((noinline)) size_t sum_rows(const tile *t, size_t left, ints sums[][STRIPS])
{
    if (left >= TILE_ROWS)
        return sum_tile_of_rows(t, TILE_ROWS, sums), TILE_ROWS;
    if (TILE_ROWS > 4 && left >= 4)
        return sum_tile_of_rows(t, 4, sums), 4;
    if (left >= 2)
        return sum_tile_of_rows(t, 2, sums), 2;
    return sum_tile_of_rows(t, 1, sums), 1;
}

/* Rounds step by step as the op's body does, so that both give the same bits up to the activation.
 */
INLINE void finish_strip(const kiln_int8_gemm *p, kiln_activation activation, size_t first_row,
                         size_t rows, size_t column, const ints *sums)
{
    size_t columns = p->weights->columns, count = columns - column;
    ints column_sums = load_ints(p->weights->column_sums + column);
    words excess_sums = (words)column_sums * (uint32_t)(p->zero - ACTIVATION_SHIFT);
    floats scales = load(p->weight_scales + column, count);
    floats totals = __builtin_convertvector(column_sums, floats) * scales;
    floats bias = p->bias ? load(p->bias + column, count) : splat(0);
    const kiln_row_scale *row_scales = p->row_scales + first_row;
    const float *residual = p->residual;
    float *y = p->y;
    bool has_middle = p->has_middle;
    for (size_t r = 0, at = first_row * columns + column; r < rows; r++, at += columns) {
        ints exact = (ints)((words)sums[r * STRIPS] - excess_sums);
        floats v = __builtin_convertvector(exact, floats) * scales * row_scales[r].step;
        if (has_middle)
            v += row_scales[r].middle * totals;
        v = activate(activation, v + bias);
        if (residual)
            v += load(residual + at, count);
        store(y + at, count, v);
    }
}

static void finish_tile(const tile *t, size_t rows, ints sums[][STRIPS])
{
    const kiln_int8_gemm *p = t->gemm;
    for (size_t s = 0; s < STRIPS; s++) {
        size_t column = t->panel * PANEL_COLUMNS + s * LANES;
        if (column >= p->weights->columns)
            break;
        /* The two commonest get loops of their own. */
        if (p->activation == KILN_ACTIVATION_NONE)
            finish_strip(p, KILN_ACTIVATION_NONE, t->row, rows, column, &sums[0][s]);
        else if (p->activation == KILN_ACTIVATION_GELU)
            finish_strip(p, KILN_ACTIVATION_GELU, t->row, rows, column, &sums[0][s]);
        else
            finish_strip(p, p->activation, t->row, rows, column, &sums[0][s]);
    }
}

/* A tile's rows of y lie far apart, where the hardware does not look ahead. This must be inlined:
 * GCC drops the calls of a function that only prefetches. */
INLINE void prefetch_rows(const float *matrix, const tile *t, size_t rows)
{
    size_t columns = t->gemm->weights->columns;
    for (size_t r = 0; matrix && r < rows; r++) {
        uintptr_t start = (uintptr_t)(matrix + (t->row + r) * columns + t->panel * PANEL_COLUMNS);
        for (size_t i = 0; i < sizeof(float) * PANEL_COLUMNS; i += KILN_CACHE_LINE_BYTES)
            prefetch_far(start + i);
    }
}

/* With few rows, waiting for these would be a good part of a panel's time. */
INLINE void prefetch_columns(const kiln_int8_gemm *p, size_t panel)
{
    const kiln_packed_weights *w = p->weights;
    for (size_t i = 0; i < PANEL_COLUMNS * sizeof(float); i += KILN_CACHE_LINE_BYTES) {
        size_t offset_bytes = panel * PANEL_COLUMNS * sizeof(float) + i;
        prefetch_far((uintptr_t)w->column_sums + offset_bytes);
        prefetch_far((uintptr_t)p->weight_scales + offset_bytes);
        if (p->bias)
            prefetch_far((uintptr_t)p->bias + offset_bytes);
    }
    for (size_t i = w->first_extra[panel * STRIPS]; i < w->first_extra[(panel + 1) * STRIPS]; i++)
        prefetch_far((uintptr_t)w->extra_vectors + i * sizeof(ints));
}

static void multiply(const kiln_int8_gemm *gemm, size_t first_row, size_t end_row, size_t panel)
{
    const kiln_packed_weights *w = gemm->weights;
    size_t tiles = KILN_CEIL_DIV(end_row - first_row, TILE_ROWS);
    tile t = {.gemm = gemm,
              .row = first_row,
              .panel = panel,
              .ahead = (uintptr_t)strip_start(w, (panel + 1) * STRIPS),
              .ahead_bytes = KILN_CEIL_DIV(QUAD_BYTES, tiles)};
    prefetch_columns(gemm, panel);
    while (t.row < end_row) {
        ints sums[TILE_ROWS][STRIPS];
        size_t left = end_row - t.row;
        prefetch_rows(gemm->y, &t, KILN_MIN(left, TILE_ROWS));
        prefetch_rows(gemm->residual, &t, KILN_MIN(left, TILE_ROWS));
        size_t rows = sum_rows(&t, left, sums);
        finish_tile(&t, rows, sums);
        t.row += rows;
        t.ahead += t.ahead_bytes * w->quads;
    }
}

#define INT8_LOOPS {TILE_ROWS, PANEL_COLUMNS, pack, multiply, &block_loops}

#endif
