/* The primitives that plain.h lacks, in plain C. */
#ifndef KILN_KERNELS_CPU_ISA_PORTABLE_H
#define KILN_KERNELS_CPU_ISA_PORTABLE_H

#include "kernels/cpu/isa/plain.h"

enum { MAX_GROUP = 1, ACTIVATION_SHIFT = 0 };

INLINE floats multiply_add(floats a, floats b, floats c)
{
    return a * b + c;
}

/* Each lane's two 16-bit halves, added. */
INLINE words add_halves(shorts v)
{
    return (words)((ints)((words)v << 16) >> 16) + (words)((ints)v >> 16);
}

INLINE ints add_products(ints sum, const ints *a, const ints *b, int group)
{
    (void)group;
    /* One product always fits in 16 bits. */
    shorts even = ((shorts)*a & 0xFF) * ((shorts)((words)*b << 8) >> 8);
    shorts odd = ((shorts)((words)*a >> 8) & 0xFF) * ((shorts)*b >> 8);
    return (ints)((words)sum + add_halves(even) + add_halves(odd));
}

#endif
