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

/* A step is the quads that a tile adds between two looks ahead. */
enum { STEP_QUADS = KILN_MAX_GROUP, STEP_BYTES = STEP_QUADS * STRIPS * sizeof(ints) };

enum {
    ROW_LINES = KILN_CEIL_DIV(STRIPS * sizeof(floats), KILN_CACHE_LINE_BYTES), /* Of a tile's y. */
    TILE_LINES = TILE_ROWS * ROW_LINES > 8 ? 32 : 8,                           /* Or more. */
};

typedef struct {
    const kiln_int8_gemm *gemm;
    size_t row, panel;
    size_t strips; /* That hold columns. */

    /* Weights come from memory, since no cache holds a whole model. The tiles of one panel share
     * the work of fetching the next: each moves on `ahead_bytes` for each step of its own. */
    uintptr_t ahead;
    size_t ahead_bytes;

    /* The rows of y and of the residual lie far apart, where the hardware does not look ahead, and
     * asking for all at once would stall the sums. So each step asks for one of these lines. */
    size_t line_offsets[TILE_LINES];

    /* By strip. A sum that begins at `starts` ends without the zero point's share. */
    ints starts[STRIPS];
    floats scales[STRIPS], totals[STRIPS], bias[STRIPS];
} tile;

INLINE ints broadcast_quad(const uint8_t *q)
{
    int32_t quad;
    memcpy(&quad, q, sizeof quad);
    return quad + (ints){0};
}

/* The part of a tile that one loop sums. All are constants once inlined. */
typedef struct {
    int rows, strips, group;
    bool is_one_of_many; /* Then a line a step is its share of the next panel. */
} tile_shape;

/* Where a tile has got to. add_group adds one group of quads to `sum`. */
typedef struct {
    const uint8_t *q;
    const ints *vectors;
    uintptr_t ahead;
} cursor;

INLINE void load_quad(cursor *at, int quad, int strips, ints b[STRIPS][MAX_GROUP])
{
    UNROLLED_FOR (int s = 0; s < strips; s++)
        b[s][quad] = at->vectors[s];
    at->vectors += STRIPS;
}

INLINE void add_row_by_row(cursor *at, size_t stride, tile_shape shape, ints sum[][STRIPS])
{
    ints a[MAX_GROUP], b[STRIPS][MAX_GROUP];
    UNROLLED_FOR (int g = 0; g < shape.group; g++)
        load_quad(at, g, shape.strips, b);
    UNROLLED_FOR (int r = 0; r < shape.rows; r++) {
        UNROLLED_FOR (int g = 0; g < shape.group; g++)
            a[g] = broadcast_quad(at->q + r * stride + 4 * g);
        UNROLLED_FOR (int s = 0; s < shape.strips; s++)
            sum[r][s] = add_products(sum[r][s], a, b[s], shape.group);
    }
}

#ifdef FEW_REGISTERS
/* Four quads' weights would fill the registers, and loading them again for each row takes longer
 * than the multiplying. So the 16-bit sums get the registers, and the 32-bit ones may spill. */
INLINE void add_group(cursor *at, size_t stride, tile_shape shape, ints sum[][STRIPS])
{
    if (shape.group < 4) {
        add_row_by_row(at, stride, shape, sum);
        return;
    }
    shorts pairs[TILE_ROWS][STRIPS];
    ints b[STRIPS][MAX_GROUP];
    UNROLLED_FOR (int g = 0; g < shape.group; g++) {
        load_quad(at, g, shape.strips, b);
        UNROLLED_FOR (int r = 0; r < shape.rows; r++) {
            ints a = broadcast_quad(at->q + r * stride + 4 * g);
            UNROLLED_FOR (int s = 0; s < shape.strips; s++) {
                pairs[r][s] = pair_products(a, b[s][g]) + (g ? pairs[r][s] : (shorts){0});
                if (g < shape.group - 1)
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

INLINE void prefetch_weights(uintptr_t ahead, size_t size_bytes)
{
    for (size_t i = 0; i < size_bytes; i += KILN_CACHE_LINE_BYTES)
        prefetch_far(ahead + i);
}

INLINE void sum_tile(const tile *t, size_t strip, tile_shape shape, ints sums[][STRIPS])
{
    const kiln_packed_weights *w = t->gemm->weights;
    size_t stride = t->gemm->q_stride, ahead_bytes = t->ahead_bytes;
    const uint8_t *first_q = t->gemm->q + t->row * stride;
    ints sum[TILE_ROWS][STRIPS];
    UNROLLED_FOR (int r = 0; r < shape.rows; r++)
        UNROLLED_FOR (int s = 0; s < shape.strips; s++)
            sum[r][s] = t->starts[strip + s];

    size_t corner = (t->row * w->columns + t->panel * PANEL_COLUMNS) * sizeof(float);
    uintptr_t y = (uintptr_t)t->gemm->y + corner;
    uintptr_t residual = t->gemm->residual ? (uintptr_t)t->gemm->residual + corner : y;
    cursor at = {first_q, strip_start(w, t->panel * STRIPS + strip), t->ahead};
    for (size_t step = 0; step < w->quads / STEP_QUADS; step++, at.ahead += ahead_bytes) {
        prefetch_weights(at.ahead, shape.is_one_of_many ? KILN_CACHE_LINE_BYTES : ahead_bytes);
        if (shape.rows > 1) {
            prefetch_near(y + t->line_offsets[step % TILE_LINES]);
            prefetch_near(residual + t->line_offsets[step % TILE_LINES]);
        }
        UNROLLED_FOR (int quad = 0; quad < STEP_QUADS; quad += shape.group) {
            add_group(&at, stride, shape, sum);
            at.q += 4 * shape.group;
        }
    }

    UNROLLED_FOR (int s = 0; s < shape.strips; s++) {
        const size_t *range = w->first_extra + t->panel * STRIPS + strip + s;
        for (size_t i = range[0]; MAX_GROUP > 1 && i < range[1]; i++) {
            ints b = ((const ints *)w->extra_vectors)[i];
            const uint8_t *q = first_q + 4 * (size_t)w->extra_quads[i];
            UNROLLED_FOR (int r = 0; r < shape.rows; r++) {
                ints a = broadcast_quad(q + r * stride);
                sum[r][s] = add_products(sum[r][s], &a, &b, 1);
            }
        }
        UNROLLED_FOR (int r = 0; r < shape.rows; r++)
            sums[r][strip + s] = sum[r][s];
    }
}

INLINE void sum_tile_of_rows(const tile *t, int rows, bool is_one_of_many, ints sums[][STRIPS])
{
    int group = t->gemm->weights->group;
    tile_shape shape = {rows, STRIPS, 1, is_one_of_many};
    if (MAX_GROUP >= 4 && group == 4) {
        shape.group = KILN_MIN(4, MAX_GROUP);
        sum_tile(t, 0, shape, sums);
    } else if (MAX_GROUP >= 2 && group == 2) {
        shape.group = KILN_MIN(2, MAX_GROUP);
        sum_tile(t, 0, shape, sums);
    } else if (STRIPS > 2 && is_one_of_many && t->strips < STRIPS) {
        shape.strips = 1;
        for (size_t strip = 0; strip < t->strips; strip++)
            sum_tile(t, strip, shape, sums);
    } else {
        sum_tile(t, 0, shape, sums);
    }
}

/* Nearly all the time goes here, so it has the registers to itself. */
static __attribute__((noinline)) void sum_tile_among_many(const tile *t, ints sums[][STRIPS])
{
    sum_tile_of_rows(t, TILE_ROWS, true, sums);
}

/* Does as many of `left` rows as one tile can, and returns how many. */
static __attribute__((noinline)) size_t sum_rows(const tile *t, size_t left, ints sums[][STRIPS])
{
    if (left >= TILE_ROWS && t->ahead_bytes <= KILN_CACHE_LINE_BYTES)
        return sum_tile_among_many(t, sums), TILE_ROWS;
    if (left >= TILE_ROWS)
        return sum_tile_of_rows(t, TILE_ROWS, false, sums), TILE_ROWS;
    if (TILE_ROWS > 4 && left >= 4)
        return sum_tile_of_rows(t, 4, false, sums), 4;
    if (MAX_GROUP == 1 && left == 3) /* One pass over the weights, where the code is short. */
        return sum_tile_of_rows(t, 3, false, sums), 3;
    if (left >= 2)
        return sum_tile_of_rows(t, 2, false, sums), 2;
    return sum_tile_of_rows(t, 1, false, sums), 1;
}

/* Rounds step by step as the op's body does, so that both give the same bits up to the activation.
 * `count` is the panel's columns. */
INLINE void finish_sums(const tile *t, kiln_activation activation, size_t rows, size_t count,
                        ints sums[][STRIPS])
{
    const kiln_int8_gemm *p = t->gemm;
    size_t columns = p->weights->columns, at = t->row * columns + t->panel * PANEL_COLUMNS;
    const kiln_row_scale *row_scales = p->row_scales + t->row;
    const float *residual = p->residual;
    float *y = p->y;
    bool has_middle = p->has_middle;
    for (size_t r = 0; r < rows; r++, at += columns) {
        kiln_row_scale scale = row_scales[r];
        UNROLLED_FOR (size_t s = 0; s < STRIPS; s++) {
            if (s * LANES >= count)
                break;
            floats v = __builtin_convertvector(sums[r][s], floats) * t->scales[s] * scale.step;
            if (has_middle)
                v += scale.middle * t->totals[s];
            v = activate(activation, v + t->bias[s]);
            if (residual)
                v += load(residual + at + s * LANES, count - s * LANES);
            store(y + at + s * LANES, count - s * LANES, v);
        }
    }
}

/* The commonest cases get loops of their own. */
static void finish_tile(const tile *t, size_t rows, ints sums[][STRIPS])
{
    kiln_activation activation = t->gemm->activation;
    size_t count = t->gemm->weights->columns - t->panel * PANEL_COLUMNS;
    if (count >= PANEL_COLUMNS && activation == KILN_ACTIVATION_NONE)
        finish_sums(t, KILN_ACTIVATION_NONE, rows, PANEL_COLUMNS, sums);
    else if (count >= PANEL_COLUMNS && activation == KILN_ACTIVATION_GELU)
        finish_sums(t, KILN_ACTIVATION_GELU, rows, PANEL_COLUMNS, sums);
    else
        finish_sums(t, activation, rows, count, sums);
}

static void read_columns(tile *t)
{
    const kiln_int8_gemm *p = t->gemm;
    size_t columns = p->weights->columns, column = t->panel * PANEL_COLUMNS;
    for (size_t s = 0; s < STRIPS && column < columns; s++, column += LANES, t->strips++) {
        ints column_sums = load_ints(p->weights->column_sums + column);
        t->starts[s] = (ints)((words)column_sums * (uint32_t)(ACTIVATION_SHIFT - p->zero));
        t->scales[s] = load(p->weight_scales + column, columns - column);
        t->totals[s] = __builtin_convertvector(column_sums, floats) * t->scales[s];
        t->bias[s] = p->bias ? load(p->bias + column, columns - column) : splat(0);
    }
}

/* This panel's extras, and the next one's columns. With few rows, waiting for these would be a good
 * part of a panel's time. This must be inlined: GCC drops the calls of a function that only
 * prefetches. */
INLINE void prefetch_columns(const kiln_int8_gemm *p, size_t panel)
{
    const kiln_packed_weights *w = p->weights;
    for (size_t i = 0; i < PANEL_COLUMNS * sizeof(float); i += KILN_CACHE_LINE_BYTES) {
        size_t offset_bytes = (panel + 1) * PANEL_COLUMNS * sizeof(float) + i;
        prefetch_far((uintptr_t)w->column_sums + offset_bytes);
        prefetch_far((uintptr_t)p->weight_scales + offset_bytes);
        if (p->bias)
            prefetch_far((uintptr_t)p->bias + offset_bytes);
    }
    for (size_t i = w->first_extra[panel * STRIPS]; i < w->first_extra[(panel + 1) * STRIPS]; i++)
        prefetch_far((uintptr_t)w->extra_vectors + i * sizeof(ints));
}

/* One row by a cached panel takes no longer than setting up the looks ahead would. */
static void multiply_cached_row(const kiln_int8_gemm *gemm, size_t row, size_t panel)
{
    tile t;
    t.gemm = gemm, t.row = row, t.panel = panel;
    t.strips = t.ahead = t.ahead_bytes = 0;
    memset(t.starts, 0, sizeof t.starts);
    read_columns(&t);
    ints sums[1][STRIPS];
    sum_tile_of_rows(&t, 1, false, sums);
    finish_tile(&t, 1, sums);
}

static void multiply(const kiln_int8_gemm *gemm, size_t first_row, size_t end_row, size_t panel)
{
    if (gemm->is_cached && end_row - first_row == 1) {
        multiply_cached_row(gemm, first_row, panel);
        return;
    }
    const kiln_packed_weights *w = gemm->weights;
    size_t tiles = KILN_CEIL_DIV(end_row - first_row, TILE_ROWS);
    tile t = {.gemm = gemm,
              .row = first_row,
              .panel = panel,
              .ahead = (uintptr_t)strip_start(w, (panel + 1) * STRIPS),
              .ahead_bytes = gemm->is_cached ? 0 : KILN_CEIL_DIV(STEP_BYTES, tiles)};
    prefetch_columns(gemm, panel);
    read_columns(&t);
    for (size_t i = 0; i < TILE_LINES; i++)
        t.line_offsets[i] = i / ROW_LINES % TILE_ROWS * w->columns * sizeof(float) +
                            i % ROW_LINES * KILN_CACHE_LINE_BYTES;
    while (t.row < end_row) {
        ints sums[TILE_ROWS][STRIPS];
        size_t rows = sum_rows(&t, end_row - t.row, sums);
        finish_tile(&t, rows, sums);
        t.row += rows;
        t.ahead += t.ahead_bytes * (w->quads / STEP_QUADS);
    }
}

#define INT8_LOOPS {TILE_ROWS, PANEL_COLUMNS, pack, multiply, &block_loops}

#endif
