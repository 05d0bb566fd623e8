/* The primitives that plain.h lacks, for Arm with the dot-product extension. */
#ifndef KILN_KERNELS_CPU_ISA_NEON_DOT_H
#define KILN_KERNELS_CPU_ISA_NEON_DOT_H

#include <arm_neon.h>

#include "kernels/cpu/isa/plain.h"

enum { MAX_GROUP = 1, ACTIVATION_SHIFT = 128 };

INLINE floats multiply_add(floats a, floats b, floats c)
{
    return (floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

/* Both operands must be signed, and flipping the top bit takes 128 off a byte. */
INLINE ints add_products(ints sum, const ints *a, const ints *b, int group)
{
    (void)group;
    return (ints)vdotq_s32((int32x4_t)sum, (int8x16_t)((words)*a ^ 0x80808080), (int8x16_t)*b);
}

#endif
