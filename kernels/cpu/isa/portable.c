/* Any little-endian CPU: no intrinsics. */
#include "kernels/cpu/isa/plain.h"

enum { TILE_ROWS = 4, STRIPS = 2, MAX_GROUP = 1, ACTIVATION_SHIFT = 0, QUERY_VECTORS = 2 };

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

#include "kernels/cpu/loops/attention.h"
#include "kernels/cpu/loops/cells.h"
#include "kernels/cpu/loops/gemm.h"
#include "kernels/cpu/loops/patches.h"
#include "kernels/cpu/loops/rows.h"

const kiln_int8_loops kiln_portable_int8 = INT8_LOOPS;
const kiln_float_loops kiln_portable_floats = {step_cell, quantise,      normalise,
                                               attend,    BLOCK_QUERIES, &patch_loops};
