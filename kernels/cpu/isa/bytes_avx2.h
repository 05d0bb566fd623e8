/* The primitives of loops/net.h in AVX2. */
#ifndef KILN_KERNELS_CPU_ISA_BYTES_AVX2_H
#define KILN_KERNELS_CPU_ISA_BYTES_AVX2_H

#include "kernels/cpu/isa/avx2.h"
#include "kernels/cpu/loops/vector.h"

/* Each half has four bytes of v[0], then of v[1], and so on. A NaN, and all that is too low for
 * int32, converts to its least value. */
INLINE __m256i round_by_halves(const floats v[4], int zero)
{
    __m256i whole[4], zeros = _mm256_set1_epi16((short)zero);
    UNROLLED_FOR (int i = 0; i < 4; i++)
        whole[i] = _mm256_cvtps_epi32(smaller(splat(INT16_MAX), v[i]));
    return _mm256_packus_epi16(_mm256_adds_epi16(_mm256_packs_epi32(whole[0], whole[1]), zeros),
                               _mm256_adds_epi16(_mm256_packs_epi32(whole[2], whole[3]), zeros));
}

INLINE ints round_to_bytes(const floats v[4], int zero)
{
    return (ints)_mm256_permutevar8x32_epi32(round_by_halves(v, zero),
                                             _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

INLINE ints round_and_interleave(const floats v[4], int zero)
{
    ints order = 0x0C080400 + (lane_numbers() & 3) * 0x01010101;
    return (ints)_mm256_shuffle_epi8(round_by_halves(v, zero), (__m256i)order);
}

INLINE ints load_unsigned(const uint8_t *from)
{
    int64_t eight;
    memcpy(&eight, from, sizeof eight);
    return (ints)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(eight));
}

INLINE void store_some(uint8_t *to, size_t size_bytes, ints v)
{
    if (__builtin_expect(size_bytes >= sizeof v, 1)) {
        memcpy(to, &v, sizeof v);
        return;
    }
    __m128i half = _mm256_castsi256_si128((__m256i)v);
    if (size_bytes & 16) {
        memcpy(to, &half, sizeof half);
        to += sizeof half, half = _mm256_extracti128_si256((__m256i)v, 1);
    }
    uint64_t rest = (uint64_t)half[0];
    if (size_bytes & 8) {
        memcpy(to, &rest, sizeof rest);
        to += sizeof rest, rest = (uint64_t)half[1];
    }
    for (size_t left = size_bytes & 7; left; left--, rest >>= 8)
        *to++ = (uint8_t)rest;
}

INLINE ints larger_bytes(ints a, ints b)
{
    return (ints)_mm256_max_epu8((__m256i)a, (__m256i)b);
}

/* A shuffle looks in 16 entries, and gives zero for an index of 128 or more. */
INLINE ints look_up_bytes(const uint8_t *table, ints v)
{
    __m256i result = _mm256_setzero_si256(), index = (__m256i)v;
    UNROLLED_FOR (int part = 0; part < 16; part++) {
        __m256i entries =
            _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table + part));
        result |= _mm256_shuffle_epi8(entries, _mm256_adds_epu8(index, _mm256_set1_epi8(0x70)));
        index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
    }
    return (ints)result;
}

#endif
