/* The primitives of loops/types.h that four lanes do well enough in plain C. */
#ifndef KILN_KERNELS_CPU_ISA_PLAIN_H
#define KILN_KERNELS_CPU_ISA_PLAIN_H

#define LANES 4
#include "kernels/cpu/loops/types.h"

INLINE floats larger(floats a, floats b)
{
    return (floats)(((a > b) & (ints)a) | (~(a > b) & (ints)b));
}

INLINE floats smaller(floats a, floats b)
{
    return (floats)(((a < b) & (ints)a) | (~(a < b) & (ints)b));
}

INLINE floats load_first(const float *from, size_t count)
{
    floats v = {0};
    for (size_t lane = 0; lane < count; lane++)
        v[lane] = from[lane];
    return v;
}

INLINE void store_first(float *to, size_t count, floats v)
{
    for (size_t lane = 0; lane < count; lane++)
        to[lane] = v[lane];
}

INLINE ints widen(bytes v)
{
    return __builtin_convertvector(v, ints);
}

INLINE bytes narrow(ints v)
{
    return __builtin_convertvector(v, bytes);
}

#endif
