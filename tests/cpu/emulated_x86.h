/* Put before a file of kernels/cpu/isa/, this compiles it for plain AVX2: SIMDe supplies the newer
 * instructions, and the few that its older releases lack are written here from Intel's manual. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

typedef union {
    simde__m512i whole;
    simde__m512 real;
    int32_t ints[16];
    float floats[16];
} emulated_lanes;

typedef union {
    simde__m128i whole;
    int8_t bytes[16];
} emulated_bytes;

static inline simde__m512 emulated_masked_load(unsigned mask, const float *from)
{
    emulated_lanes v;
    for (int i = 0; i < 16; i++)
        v.floats[i] = mask >> i & 1 ? from[i] : 0;
    return v.real;
}

static inline void emulated_masked_store(float *to, unsigned mask, simde__m512 v)
{
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1)
            to[i] = (emulated_lanes){.real = v}.floats[i];
}

static inline simde__m512i emulated_widen(simde__m128i from)
{
    emulated_lanes v;
    for (int i = 0; i < 16; i++)
        v.ints[i] = (emulated_bytes){from}.bytes[i];
    return v.whole;
}

static inline simde__m128i emulated_narrow(simde__m512i from)
{
    emulated_bytes v;
    for (int i = 0; i < 16; i++)
        v.bytes[i] = (int8_t)(emulated_lanes){from}.ints[i];
    return v.whole;
}

#undef _mm512_maskz_loadu_ps
#undef _mm512_mask_storeu_ps
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtepi32_epi8
#undef _mm256_dpbusd_avx_epi32
#undef _mm512_madd_epi16
#define _mm512_maskz_loadu_ps emulated_masked_load
#define _mm512_mask_storeu_ps emulated_masked_store
#define _mm512_cvtepi8_epi32 emulated_widen
#define _mm512_cvtepi32_epi8 emulated_narrow
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm512_madd_epi16 simde_mm512_madd_epi16 /* Its alias is wrong in SIMDe 0.7. */
