#include <immintrin.h>

#include "kernels/cpu/conv_tile.h"

enum { LANES = 8 };

static inline __m256i load(const void *from)
{
    return _mm256_loadu_si256((const __m256i *)from);
}

static inline __m256i broadcast(const kiln_conv_pair *pair)
{
    return _mm256_broadcastd_epi32(_mm_loadu_si32(pair));
}

/* Adds eight 32-bit lanes, each shifted left by `shift`, to 64-bit sums. */
static inline void add_lanes(int64_t *sums, __m256i lanes, int shift)
{
    __m256i first = _mm256_cvtepi32_epi64(_mm256_castsi256_si128(lanes));
    __m256i second = _mm256_cvtepi32_epi64(_mm256_extracti128_si256(lanes, 1));
    _mm256_storeu_si256((__m256i *)sums,
                        _mm256_add_epi64(load(sums), _mm256_slli_epi64(first, shift)));
    _mm256_storeu_si256((__m256i *)(sums + 4),
                        _mm256_add_epi64(load(sums + 4), _mm256_slli_epi64(second, shift)));
}

static void multiply_bytes(size_t depth, const kiln_conv_pair *a, const kiln_conv_pair *b,
                           int64_t sums[KILN_CONV_ROWS][KILN_CONV_COLUMNS])
{
    __m256i left[KILN_CONV_ROWS] = {0}, right[KILN_CONV_ROWS] = {0};
    for (size_t k = 0; k < depth; k++, a += KILN_CONV_ROWS, b += KILN_CONV_COLUMNS) {
        __m256i b_left = load(b), b_right = load(b + LANES);
#pragma GCC unroll 4
        for (int r = 0; r < KILN_CONV_ROWS; r++) {
            __m256i weights = broadcast(a + r);
            left[r] = _mm256_add_epi32(left[r], _mm256_madd_epi16(weights, b_left));
            right[r] = _mm256_add_epi32(right[r], _mm256_madd_epi16(weights, b_right));
        }
    }
#pragma GCC unroll 4
    for (int r = 0; r < KILN_CONV_ROWS; r++) {
        add_lanes(sums[r], left[r], 0);
        add_lanes(sums[r] + LANES, right[r], 0);
    }
}

/* One pair of products fills 32 bits. So a lane keeps the sum of their upper 16 bits, and their
 * whole sum modulo 2³², and the two together give the sum of their lower 16 bits. */
static void multiply_words(size_t depth, const kiln_conv_pair *a, const kiln_conv_pair *b,
                           int64_t sums[KILN_CONV_ROWS][KILN_CONV_COLUMNS])
{
    for (int column = 0; column < KILN_CONV_COLUMNS; column += LANES) {
        __m256i upper[KILN_CONV_ROWS] = {0}, wrapped[KILN_CONV_ROWS] = {0};
        for (size_t k = 0; k < depth; k++) {
            __m256i values = load(b + k * KILN_CONV_COLUMNS + column);
#pragma GCC unroll 4
            for (int r = 0; r < KILN_CONV_ROWS; r++) {
                __m256i products = _mm256_madd_epi16(broadcast(a + k * KILN_CONV_ROWS + r), values);
                upper[r] = _mm256_add_epi32(upper[r], _mm256_srai_epi32(products, 16));
                wrapped[r] = _mm256_add_epi32(wrapped[r], products);
            }
        }
#pragma GCC unroll 4
        for (int r = 0; r < KILN_CONV_ROWS; r++) {
            __m256i lower = _mm256_sub_epi32(wrapped[r], _mm256_slli_epi32(upper[r], 16));
            add_lanes(sums[r] + column, upper[r], 16);
            add_lanes(sums[r] + column, lower, 0);
        }
    }
}

const kiln_conv_tiles kiln_avx2_conv = {multiply_bytes, multiply_words};
