/* 64-bit Arm with the dot-product extension. */
#include "kernels/cpu/isa/neon_dot.h"

enum { TILE_ROWS = 4, STRIPS = 4, QUERY_VECTORS = 4 };

#include "kernels/cpu/loops/attention.h"
#include "kernels/cpu/loops/cells.h"
#include "kernels/cpu/loops/decode.h"
#include "kernels/cpu/loops/gemm.h"
#include "kernels/cpu/loops/rows.h"

const kiln_int8_loops kiln_neon_dot_int8 = INT8_LOOPS;
const kiln_float_loops kiln_neon_floats = {step_cell,         quantise, normalise,     gather_rows,
                                           largest_magnitude, attend,   BLOCK_QUERIES, decode};
