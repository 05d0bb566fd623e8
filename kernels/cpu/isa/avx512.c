/* AVX-512 without VNNI: Skylake servers. */
#include "kernels/cpu/isa/avx512.h"

enum { TILE_ROWS = 8, STRIPS = 2, MAX_GROUP = 4, ACTIVATION_SHIFT = 0, QUERY_VECTORS = 4 };

#include "kernels/cpu/isa/products_avx512.h"

#include "kernels/cpu/loops/attention.h"
#include "kernels/cpu/loops/cells.h"
#include "kernels/cpu/loops/decode.h"
#include "kernels/cpu/loops/gemm.h"
#include "kernels/cpu/loops/rows.h"

const kiln_int8_loops kiln_avx512_int8 = INT8_LOOPS;
const kiln_float_loops kiln_avx512_floats = {
    step_cell, quantise, normalise, gather_rows, largest_magnitude, attend, BLOCK_QUERIES, decode};
