/* 64-bit Arm with the dot-product extension. */
#include <arm_neon.h>

#include "kernels/cpu/isa/plain.h"

enum { TILE_ROWS = 4, STRIPS = 4, MAX_GROUP = 1, ACTIVATION_SHIFT = 128, QUERY_VECTORS = 4 };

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

#include "kernels/cpu/loops/attention.h"
#include "kernels/cpu/loops/cells.h"
#include "kernels/cpu/loops/gemm.h"
#include "kernels/cpu/loops/patches.h"
#include "kernels/cpu/loops/rows.h"

const kiln_int8_loops kiln_neon_dot_int8 = INT8_LOOPS;
const kiln_float_loops kiln_neon_floats = {step_cell, quantise,      normalise,
                                           attend,    BLOCK_QUERIES, &patch_loops};
