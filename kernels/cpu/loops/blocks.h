/* BlockLinear's loops, over gemm.h's add_products. Here the weights are the unsigned operand. */
#ifndef KILN_KERNELS_CPU_LOOPS_BLOCKS_H
#define KILN_KERNELS_CPU_LOOPS_BLOCKS_H

#include "kernels/cpu/loops/functions.h"
#include "kernels/cpu/loops/rotate.h"

enum {
    BLOCK_QUADS = KILN_BLOCK_SIZE / 4,
    BLOCK_VECTORS = KILN_BLOCK_SIZE / LANES,
    BLOCK_TILE_ROWS = LANES == 16 ? 6 : 4,
    BLOCK_AHEAD_BYTES = 4096,
};

/* A NaN or an infinity makes the block's step NaN. */
static void quantise_blocks(const float *row, size_t depth, const kiln_linear_spec *spec,
                            kiln_x_block *block)
{
    int zero = (spec->weight_dtype == KILN_INT4 ? 8 : 128) - ACTIVATION_SHIFT;
    for (size_t first = 0; first < depth; first += KILN_BLOCK_SIZE, block++) {
        floats v[BLOCK_VECTORS], peak = splat(KILN_LEAST_RANGE), poison = splat(0), sum = splat(0);
        UNROLLED_FOR (size_t i = 0; i < BLOCK_VECTORS; i++) {
            size_t at = first + i * LANES;
            v[i] = at < depth ? load(row + at, depth - at) : splat(0);
            v[i] = spec->rotation ? rotate_lanes(v[i]) : v[i];
        }
        if (spec->rotation)
            butterflies(v, BLOCK_VECTORS);
        UNROLLED_FOR (size_t i = 0; i < BLOCK_VECTORS; i++) {
            peak = larger(magnitude(v[i]), peak);
            poison += v[i] * 0;
        }
        float range = largest_lane(peak), gain = INT8_MAX / range;
        UNROLLED_FOR (size_t i = 0; i < BLOCK_VECTORS; i++) {
            floats shifted = v[i] * gain + ROUNDER;
            store_bytes((uint8_t *)block->q + i * LANES, LANES, (ints)shifted);
            sum += shifted - ROUNDER;
        }
        float total = sum_of_lanes(sum + poison);
        block->step = isnan(total) ? total : range / INT8_MAX;
        block->excess = isnan(total) ? 0 : -zero * (int32_t)total;
    }
}

INLINE floats load_halves(const uint8_t *from)
{
#if LANES == 16 && defined(__AVX512F__)
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)from));
#elif LANES == 8 && defined(__F16C__)
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
#else
    uint16_t __attribute__((vector_size(2 * LANES))) halves;
    memcpy(&halves, from, sizeof halves);
    words bits = __builtin_convertvector(halves, words), size = bits & 0x7FFF;
    floats wide = choose((ints)size < 0x400, __builtin_convertvector((ints)size, floats) * 0x1p-24F,
                         (floats)((size << 13) + (112 << 23)));
    wide = choose((ints)size >= 0x7C00, (floats)(size << 13 | 0x7F800000), wide);
    return (floats)((words)wide | (bits & 0x8000) << 16);
#endif
}

INLINE floats strip_scales(const uint8_t *block, int strip)
{
    return load_halves(block + KILN_BLOCK_STRIPS * BLOCK_QUADS / 2 * sizeof(ints) +
                       strip * LANES * sizeof(uint16_t));
}

INLINE ints quad_of(const kiln_x_block *x, int index)
{
    int32_t quad;
    memcpy(&quad, x->q + 4 * index, sizeof quad);
    return quad + (ints){0};
}

/* Adds the products of a block of x with a strip's. Bytes above 15 need MAX_GROUP to be 1: the
 * others sum a whole block in 16 bits. */
INLINE ints add_block(ints sum, const ints w[BLOCK_QUADS], const kiln_x_block *x)
{
    enum { GROUP = MAX_GROUP > 1 ? BLOCK_QUADS : 1 };
    ints q[BLOCK_QUADS];
    UNROLLED_FOR (int i = 0; i < BLOCK_QUADS; i++)
        q[i] = quad_of(x, i);
    UNROLLED_FOR (int i = 0; i < BLOCK_QUADS; i += GROUP)
        sum = add_products(sum, w + i, q + i, GROUP);
    return sum;
}

INLINE ints nibbles(ints v, int shift)
{
    return (ints)((words)v >> shift) & 0x0F0F0F0F;
}

INLINE void add_int4_strip(const uint8_t *block, int strip, const kiln_x_block *x, size_t stride,
                           int rows, floats *sums)
{
    const ints *vectors = (const ints *)block + strip * BLOCK_QUADS / 2;
    floats scales = strip_scales(block, strip);
    ints w[BLOCK_QUADS];
    UNROLLED_FOR (int i = 0; i < BLOCK_QUADS / 2; i++)
        w[i] = nibbles(vectors[i], 0), w[i + BLOCK_QUADS / 2] = nibbles(vectors[i], 4);
    UNROLLED_FOR (int r = 0; r < rows; r++, x += stride) {
        ints sum = add_block(x->excess + (ints){0}, w, x);
        sums[r] = multiply_add(__builtin_convertvector(sum, floats), scales * x->step, sums[r]);
    }
}

INLINE void add_int8_strip(const uint8_t *block, int strip, const kiln_x_block *x, size_t stride,
                           int rows, floats *sums)
{
    const ints *vectors = (const ints *)block + strip * BLOCK_QUADS;
    ints low[BLOCK_QUADS], high[BLOCK_QUADS];
    UNROLLED_FOR (int i = 0; i < BLOCK_QUADS; i++)
        low[i] = MAX_GROUP > 1 ? nibbles(vectors[i], 0) : vectors[i],
        high[i] = nibbles(vectors[i], 4);
    UNROLLED_FOR (int r = 0; r < rows; r++, x += stride) {
        ints sum = add_block(x->excess + (ints){0}, low, x);
        if (MAX_GROUP > 1)
            sum += add_block((ints){0}, high, x) * 16;
        sums[r] = multiply_add(__builtin_convertvector(sum, floats), splat(x->step), sums[r]);
    }
}

typedef floats block_sums[KILN_BLOCK_STRIPS][BLOCK_TILE_ROWS];

/* With a dot-product instruction and several rows, the quads go outermost: each sum then waits for
 * no other, and each quad of x is loaded once. */
INLINE void add_by_quads(const uint8_t *block, kiln_dtype dtype, const kiln_x_block *x,
                         size_t stride, int rows, block_sums sums)
{
    const int height = dtype == KILN_INT4 ? BLOCK_QUADS / 2 : BLOCK_QUADS;
    const ints *vectors = (const ints *)block;
    ints whole[KILN_BLOCK_STRIPS][BLOCK_TILE_ROWS];
    UNROLLED_FOR (int s = 0; s < KILN_BLOCK_STRIPS; s++)
        UNROLLED_FOR (int r = 0; r < rows; r++)
            whole[s][r] = x[r * stride].excess + (ints){0};
    UNROLLED_FOR (int i = 0; i < BLOCK_QUADS; i++) {
        ints w[KILN_BLOCK_STRIPS];
        UNROLLED_FOR (int s = 0; s < KILN_BLOCK_STRIPS; s++) {
            w[s] = vectors[s * height + i % height];
            w[s] = dtype == KILN_INT4 ? nibbles(w[s], i / height * 4) : w[s];
        }
        UNROLLED_FOR (int r = 0; r < rows; r++) {
            ints q = quad_of(x + r * stride, i);
            UNROLLED_FOR (int s = 0; s < KILN_BLOCK_STRIPS; s++) {
                whole[s][r] = add_products(whole[s][r], &w[s], &q, 1);
#if defined(__AVX512F__) /* Left to itself, the compiler goes back to one sum at a time. */
                __asm__ volatile("" : "+v"(whole[s][r]));
#endif
            }
        }
    }
    UNROLLED_FOR (int s = 0; s < KILN_BLOCK_STRIPS; s++) {
        floats scales = dtype == KILN_INT4 ? strip_scales(block, s) : splat(1);
        UNROLLED_FOR (int r = 0; r < rows; r++)
            sums[s][r] = multiply_add(__builtin_convertvector(whole[s][r], floats),
                                      scales * x[r * stride].step, sums[s][r]);
    }
}

/* A panel's first tile takes its weights from memory, and asks for them well ahead. */
INLINE void sum_block_tile(const kiln_block_gemm *p, kiln_dtype dtype, size_t panel, size_t row,
                           int rows, block_sums result)
{
    const size_t block_bytes = kiln_block_bytes(dtype, LANES), blocks = p->blocks;
    const uint8_t *block = p->panels + panel * blocks * block_bytes;
    const kiln_x_block *x = p->x + row * blocks;
    block_sums sums;
    UNROLLED_FOR (int s = 0; s < KILN_BLOCK_STRIPS; s++)
        UNROLLED_FOR (int r = 0; r < rows; r++)
            sums[s][r] = splat(0);
    for (const kiln_x_block *end = x + blocks; x < end; x++, block += block_bytes) {
        UNROLLED_FOR (size_t i = 0; i < block_bytes; i += KILN_CACHE_LINE_BYTES)
            if (rows < BLOCK_TILE_ROWS)
                prefetch_far((uintptr_t)block + BLOCK_AHEAD_BYTES + i);
        if (MAX_GROUP == 1 && rows > 1) {
            add_by_quads(block, dtype, x, blocks, rows, sums);
            continue;
        }
        UNROLLED_FOR (int s = 0; s < KILN_BLOCK_STRIPS; s++)
            if (dtype == KILN_INT4)
                add_int4_strip(block, s, x, blocks, rows, sums[s]);
            else
                add_int8_strip(block, s, x, blocks, rows, sums[s]);
    }
    UNROLLED_FOR (int s = 0; s < KILN_BLOCK_STRIPS; s++)
        UNROLLED_FOR (int r = 0; r < rows; r++)
            result[s][r] = sums[s][r];
}

/* Does as many of `left` rows as one tile can, and returns how many. */
INLINE size_t sum_block_rows(const kiln_block_gemm *p, kiln_dtype dtype, size_t panel, size_t row,
                             size_t left, block_sums sums)
{
    if (left >= BLOCK_TILE_ROWS)
        return sum_block_tile(p, dtype, panel, row, BLOCK_TILE_ROWS, sums), BLOCK_TILE_ROWS;
    if (left >= 2)
        return sum_block_tile(p, dtype, panel, row, 2, sums), 2;
    return sum_block_tile(p, dtype, panel, row, 1, sums), 1;
}

static void finish_block_strip(const kiln_block_gemm *p, size_t row, size_t rows, size_t column,
                               const floats *sums)
{
    size_t count = p->columns - column;
    floats scales = p->column_scales ? load(p->column_scales + column, count) : splat(1);
    floats bias = p->bias ? load(p->bias + column, count) : splat(0);
    for (size_t r = 0, at = row * p->columns + column; r < rows; r++, at += p->columns) {
        floats v = activate(p->spec->activation, sums[r] * scales + bias);
        if (p->residual) {
            floats other = load(p->residual + at, count);
            v = p->spec->gated ? v * other : v + other;
        }
        store(p->y + at, count, v);
    }
}

/* A tile's rows of y lie far apart, where the hardware does not look ahead. */
INLINE void fetch_tile(const kiln_block_gemm *p, const float *matrix, size_t row, size_t end_row,
                       size_t panel)
{
    for (size_t r = row; matrix && r < KILN_MIN(row + BLOCK_TILE_ROWS, end_row); r++)
        UNROLLED_FOR (size_t s = 0; s < KILN_BLOCK_STRIPS; s++)
            prefetch_far((uintptr_t)matrix +
                         sizeof(float) *
                             (r * p->columns + (panel * KILN_BLOCK_STRIPS + s) * LANES));
}

static void multiply_blocks(const kiln_block_gemm *p, size_t row, size_t end_row, size_t panel)
{
    for (size_t rows; row < end_row; row += rows) {
        block_sums sums;
        fetch_tile(p, p->y, row, end_row, panel);
        fetch_tile(p, p->residual, row, end_row, panel);
        rows = p->spec->weight_dtype == KILN_INT4
                   ? sum_block_rows(p, KILN_INT4, panel, row, end_row - row, sums)
                   : sum_block_rows(p, KILN_INT8, panel, row, end_row - row, sums);
        for (size_t s = 0; s < KILN_BLOCK_STRIPS; s++) {
            size_t column = (panel * KILN_BLOCK_STRIPS + s) * LANES;
            if (column < p->columns)
                finish_block_strip(p, row, rows, column, sums[s]);
        }
    }
}

static const kiln_block_loops block_loops = {LANES, BLOCK_TILE_ROWS, quantise_blocks,
                                             multiply_blocks};

#endif
