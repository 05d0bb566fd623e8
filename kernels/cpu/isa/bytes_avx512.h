/* The primitives of loops/net.h in AVX-512. */
#ifndef KILN_KERNELS_CPU_ISA_BYTES_AVX512_H
#define KILN_KERNELS_CPU_ISA_BYTES_AVX512_H

#include "kernels/cpu/isa/avx512.h"
#include "kernels/cpu/loops/vector.h"

#if !defined(__AVX512F__) /* Emulation lacks most of these instructions. */
#include "kernels/cpu/isa/bytes_plain.h"
#else

/* Each quarter has four bytes of v[0], then of v[1], and so on. A NaN, and all that is too low for
 * int32, converts to its least value. */
INLINE __m512i round_by_quarters(const floats v[4], int zero)
{
    __m512i whole[4], zeros = _mm512_set1_epi16((short)zero);
    UNROLLED_FOR (int i = 0; i < 4; i++)
        whole[i] = _mm512_cvtps_epi32(smaller(splat(INT16_MAX), v[i]));
    return _mm512_packus_epi16(_mm512_adds_epi16(_mm512_packs_epi32(whole[0], whole[1]), zeros),
                               _mm512_adds_epi16(_mm512_packs_epi32(whole[2], whole[3]), zeros));
}

INLINE ints round_to_bytes(const floats v[4], int zero)
{
    ints order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return (ints)_mm512_permutexvar_epi32((__m512i)order, round_by_quarters(v, zero));
}

INLINE ints round_and_interleave(const floats v[4], int zero)
{
    __m512i order = _mm512_set4_epi32(0x0F0B0703, 0x0E0A0602, 0x0D090501, 0x0C080400);
    return (ints)_mm512_shuffle_epi8(round_by_quarters(v, zero), order);
}

INLINE ints load_unsigned(const uint8_t *from)
{
    return (ints)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)from));
}

/* A masked store pays for crossing a cache line even where it writes nothing. */
INLINE void store_some(uint8_t *to, size_t size_bytes, ints v)
{
    if (__builtin_expect(size_bytes >= sizeof v, 1))
        _mm512_storeu_si512(to, (__m512i)v);
    else if (size_bytes == 32)
        _mm256_storeu_si256((__m256i *)to, _mm512_castsi512_si256((__m512i)v));
    else if (size_bytes == 16)
        _mm_storeu_si128((__m128i *)to, _mm512_castsi512_si128((__m512i)v));
    else
        _mm512_mask_storeu_epi8(to, (UINT64_C(1) << size_bytes) - 1, (__m512i)v);
}

INLINE ints larger_bytes(ints a, ints b)
{
    return (ints)_mm512_max_epu8((__m512i)a, (__m512i)b);
}

/* With VBMI, which the file is not compiled for: 128 entries by the low 7 bits of each byte. */
INLINE __m512i look_up_half(const uint8_t *table, __m512i index)
{
    __m512i result = _mm512_loadu_si512(table);
    __asm__ volatile("vpermt2b %2, %1, %0"
                     : "+v"(result)
                     : "v"(index), "v"(_mm512_loadu_si512(table + 64)));
    return result;
}

/* A shuffle looks in 16 entries. Each higher bit of the byte then chooses between two results. */
INLINE ints look_up_bytes(const uint8_t *table, ints v)
{
    __m512i index = (__m512i)v, found[16];
    if (__builtin_cpu_supports("avx512vbmi"))
        return (ints)_mm512_mask_blend_epi8(_mm512_movepi8_mask(index), look_up_half(table, index),
                                            look_up_half(table + 128, index));
    UNROLLED_FOR (int part = 0; part < 16; part++)
        found[part] = _mm512_shuffle_epi8(
            _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)table + part)),
            index & _mm512_set1_epi8(15));
    UNROLLED_FOR (int bit = 0; bit < 4; bit++) {
        __mmask64 is_set = _mm512_test_epi8_mask(index, _mm512_set1_epi8((char)(16 << bit)));
        UNROLLED_FOR (int i = 0; i < 8 >> bit; i++)
            found[i] = _mm512_mask_blend_epi8(is_set, found[2 * i], found[2 * i + 1]);
    }
    return (ints)found[0];
}

#endif
#endif
