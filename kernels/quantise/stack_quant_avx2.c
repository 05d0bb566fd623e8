/* A block is read from memory once, into a tile that stays in cache and is padded with zeros, so
 * the arithmetic never meets a ragged edge. */
#include "kernels/quantise/stack_block.h"

#if defined(__x86_64__)

#include <immintrin.h>
#include <math.h>

#define AVX2 __attribute__((target("avx2,fma,f16c")))
#define INLINE AVX2 __attribute__((always_inline)) static inline

enum { SIDE = KILN_STACK_BLOCK, VECTOR_BYTES = 32, LINE_BYTES = 64 };

typedef uint8_t quant_tile[SIDE][SIDE];

INLINE size_t element_bytes(kiln_dtype dtype)
{
    return dtype == KILN_FLOAT32 ? 4 : 2;
}

INLINE __m256i load(const void *from)
{
    return _mm256_loadu_si256(from);
}

INLINE __m256 load_floats(const uint8_t *row, size_t column, kiln_dtype dtype)
{
    const void *from = row + column * element_bytes(dtype);
    if (dtype == KILN_FLOAT32)
        return _mm256_loadu_ps(from);
    if (dtype == KILN_FLOAT16)
        return _mm256_cvtph_ps(_mm_loadu_si128(from));
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(from)), 16));
}

/* Magnitudes order as their bits do, with infinity and NaN on top. */
INLINE __m256i larger_magnitude(__m256i most, __m256i next, kiln_dtype dtype)
{
    if (dtype == KILN_FLOAT32)
        return _mm256_max_epu32(most, _mm256_and_si256(next, _mm256_set1_epi32(0x7FFFFFFF)));
    return _mm256_max_epu16(most, _mm256_and_si256(next, _mm256_set1_epi16(0x7FFF)));
}

/* Copies the block into `tile` and returns its largest magnitude, which may not be finite. */
INLINE float stage(const kiln_stack_block *block, uint8_t *tile, kiln_dtype dtype)
{
    size_t row_bytes = SIDE * element_bytes(dtype);
    __m256i most = _mm256_setzero_si256();
    for (size_t row = 0; row < block->rows; row++) {
        const uint8_t *from =
            (const uint8_t *)block->data + row * block->stride * element_bytes(dtype);
        uint8_t *to = tile + row * row_bytes;
        if (block->columns < SIDE) {
            memset(to, 0, row_bytes);
            from = memcpy(to, from, block->columns * element_bytes(dtype));
        }
#pragma GCC unroll 16
        for (size_t at = 0; at < row_bytes; at += VECTOR_BYTES) {
            __m256i next = load(from + at);
            _mm256_store_si256((__m256i *)(to + at), next);
            most = larger_magnitude(most, next, dtype);
        }
    }

    most = larger_magnitude(most, _mm256_permute2x128_si256(most, most, 1), dtype);
    most = larger_magnitude(most, _mm256_srli_si256(most, 8), dtype);
    most = larger_magnitude(most, _mm256_srli_si256(most, 4), dtype);
    if (dtype != KILN_FLOAT32)
        most = larger_magnitude(most, _mm256_srli_si256(most, 2), dtype);
    return _mm256_cvtss_f32(load_floats((const uint8_t *)&most, 0, dtype));
}

/* With p the power of two at or below y, and no less than e4m3's least normal, the last place of
 * y + p·2^20 is e4m3's step at y. So the hardware does the rounding, and leaves the count of steps
 * in the sum's low half and the exponent in its high half. The result is 16·(q + QUANT_BIAS). */
enum { QUANT_BIAS = (127 - 6 + 20) * 8 };

INLINE __m256i encode_magnitudes(__m256 x, __m256 gain)
{
    __m256 y = _mm256_mul_ps(_mm256_andnot_ps(_mm256_set1_ps(-0.0F), x), gain);
    __m256 power =
        _mm256_max_ps(_mm256_and_ps(y, _mm256_set1_ps(INFINITY)), _mm256_set1_ps(0x1p-6F));
    __m256 sum = _mm256_fmadd_ps(power, _mm256_set1_ps(0x1p20F), y);
    return _mm256_madd_epi16(_mm256_castps_si256(sum), _mm256_set1_epi32(1 << 16 | 16));
}

INLINE __m256i encode_pair(__m256 a, __m256 b, __m256 gain)
{
    __m256i both = _mm256_packs_epi32(encode_magnitudes(a, gain), encode_magnitudes(b, gain));
    return _mm256_sub_epi16(_mm256_srli_epi16(both, 4), _mm256_set1_epi16(QUANT_BIAS));
}

/* Nothing exceeds the block's absmax, so nothing needs to saturate. */
INLINE __m256i encode_32(const uint8_t *row, size_t column, __m256 gain, kiln_dtype dtype)
{
    __m256 a = load_floats(row, column, dtype), b = load_floats(row, column + 8, dtype);
    __m256 c = load_floats(row, column + 16, dtype), d = load_floats(row, column + 24, dtype);
    __m256i sizes = _mm256_packs_epi16(encode_pair(a, b, gain), encode_pair(c, d, gain));
    __m256i signs =
        _mm256_packs_epi16(_mm256_packs_epi32(_mm256_castps_si256(a), _mm256_castps_si256(b)),
                           _mm256_packs_epi32(_mm256_castps_si256(c), _mm256_castps_si256(d)));
    __m256i quants = _mm256_or_si256(sizes, _mm256_and_si256(signs, _mm256_set1_epi8(INT8_MIN)));
    return _mm256_permutevar8x32_epi32(quants, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

/* Rows this short defeat the hardware's prefetcher. The address is an integer because it may lie
 * past the matrix, where a prefetch is harmless but a pointer is not allowed. */
INLINE void prefetch(const void *base, size_t offset_bytes, size_t size_bytes)
{
#pragma GCC unroll 8
    for (size_t at = 0; at < size_bytes; at += LINE_BYTES)
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        _mm_prefetch((const char *)((uintptr_t)base + offset_bytes + at), _MM_HINT_T0);
}

/* Meanwhile fetches the block to the right, and the lines that the quantised values will go to. */
INLINE void encode_tile(const kiln_stack_block *block, const uint8_t *tile, float gain,
                        quant_tile quants, kiln_dtype dtype)
{
    size_t size_bytes = element_bytes(dtype);
    for (size_t row = 0; row < block->rows; row++) {
        prefetch(block->data, (row * block->stride + SIDE) * size_bytes, SIDE * size_bytes);
        prefetch(block->quants, row * block->quant_stride, SIDE + 1);
        for (size_t column = 0; column < SIDE; column += VECTOR_BYTES)
            _mm256_store_si256(
                (__m256i *)&quants[row][column],
                encode_32(tile + row * SIDE * size_bytes, column, _mm256_set1_ps(gain), dtype));
    }
}

/* Four perfect shuffles of 16 rows transpose the 16×16 bytes in each half of the registers. */
INLINE void transpose_32x16(quant_tile from, size_t top, size_t left, quant_tile to)
{
    __m256i rows[16], mixed[16];
#pragma GCC unroll 16
    for (size_t i = 0; i < 16; i++)
        rows[i] = _mm256_loadu2_m128i((const __m128i *)&from[top + 16 + i][left],
                                      (const __m128i *)&from[top + i][left]);
#pragma GCC unroll 4
    for (int round = 0; round < 4; round++) {
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; i++) {
            mixed[2 * i] = _mm256_unpacklo_epi8(rows[i], rows[i + 8]);
            mixed[2 * i + 1] = _mm256_unpackhi_epi8(rows[i], rows[i + 8]);
        }
#pragma GCC unroll 16
        for (size_t i = 0; i < 16; i++)
            rows[i] = mixed[i];
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < 16; i++)
        _mm256_store_si256((__m256i *)&to[left + i][top], rows[i]);
}

INLINE void copy_out(const kiln_stack_block *block, quant_tile quants, size_t rows, size_t columns)
{
    for (size_t row = 0; row < rows; row++) {
        uint8_t *to = block->quants + row * block->quant_stride;
        if (columns < SIDE) {
            memcpy(to, quants[row], columns);
            continue;
        }
#pragma GCC unroll 4
        for (size_t at = 0; at < SIDE; at += VECTOR_BYTES)
            _mm256_storeu_si256((__m256i *)(to + at), load(&quants[row][at]));
    }
}

AVX2 static void write_transposed(const kiln_stack_block *block, quant_tile quants)
{
    _Alignas(LINE_BYTES) quant_tile turned;
    memset((uint8_t *)quants + block->rows * SIDE, 0, (SIDE - block->rows) * SIDE);
    for (size_t top = 0; top < block->rows; top += 32)
        for (size_t left = 0; left < block->columns; left += 16)
            transpose_32x16(quants, top, left, turned);
    copy_out(block, turned, block->columns, block->rows);
}

INLINE float quantise(const kiln_stack_block *block, kiln_dtype dtype)
{
    _Alignas(LINE_BYTES) uint8_t tile[SIDE * SIDE * sizeof(float)];
    _Alignas(LINE_BYTES) quant_tile quants;
    float absmax = stage(block, tile, dtype);
    if (!isfinite(absmax))
        return kiln_stack_block_scalar(block);
    float gain = kiln_stack_gain(absmax, block->power_of_two);
    encode_tile(block, tile, gain, quants, dtype);
    if (block->transpose)
        write_transposed(block, quants);
    else
        copy_out(block, quants, block->rows, block->columns);
    return gain;
}

AVX2 float kiln_stack_block_avx2(const kiln_stack_block *block)
{
    const kiln_stack_block copy = *block; /* Which stores of bytes cannot alias. */
    if (copy.dtype == KILN_FLOAT32)
        return quantise(&copy, KILN_FLOAT32);
    if (copy.dtype == KILN_FLOAT16)
        return quantise(&copy, KILN_FLOAT16);
    return quantise(&copy, KILN_BFLOAT16);
}

#endif
