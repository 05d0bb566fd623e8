/* The primitives of loops/net.h in plain C, for any number of lanes. */
#ifndef KILN_KERNELS_CPU_ISA_BYTES_PLAIN_H
#define KILN_KERNELS_CPU_ISA_BYTES_PLAIN_H

#include "kernels/cpu/loops/vector.h"

typedef uint8_t octets __attribute__((vector_size(4 * LANES)));
typedef uint8_t few_octets __attribute__((vector_size(LANES)));

INLINE ints to_byte(floats v, int zero)
{
    floats within = smaller(larger(v, splat((float)-zero)), splat((float)(UINT8_MAX - zero)));
    return ((ints)(within + ROUNDER) + zero) & 0xFF;
}

INLINE ints round_to_bytes(const floats v[4], int zero)
{
    union {
        bytes parts[4];
        ints whole;
    } result;
    UNROLLED_FOR (int i = 0; i < 4; i++)
        result.parts[i] = narrow(to_byte(v[i], zero));
    return result.whole;
}

INLINE ints round_and_interleave(const floats v[4], int zero)
{
    words result = {0};
    UNROLLED_FOR (int i = 0; i < 4; i++)
        result |= (words)to_byte(v[i], zero) << 8 * i;
    return (ints)result;
}

INLINE ints load_unsigned(const uint8_t *from)
{
    few_octets v;
    memcpy(&v, from, sizeof v);
    return __builtin_convertvector(v, ints);
}

INLINE void store_some(uint8_t *to, size_t size_bytes, ints v)
{
    if (size_bytes >= sizeof v)
        memcpy(to, &v, sizeof v);
    else
        memcpy(to, &v, size_bytes);
}

INLINE ints larger_bytes(ints a, ints b)
{
    ints is_larger = (ints)((octets)a > (octets)b);
    return (is_larger & a) | (~is_larger & b);
}

INLINE ints look_up_bytes(const uint8_t *table, ints v)
{
    octets result = (octets)v;
    for (size_t i = 0; i < sizeof result; i++)
        result[i] = table[result[i]];
    return (ints)result;
}

#endif
