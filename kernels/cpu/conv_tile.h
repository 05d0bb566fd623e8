/* The inner loop of the integer convolutions: exact GEMMs of 16-bit matrices. */
#ifndef KILN_KERNELS_CPU_CONV_TILE_H
#define KILN_KERNELS_CPU_CONV_TILE_H

#include <stddef.h>
#include <stdint.h>

enum { KILN_CONV_ROWS = 4, KILN_CONV_COLUMNS = 16, KILN_CONV_MAX_DEPTH = 256 };

/* The quantised values, or halves of them, of two neighbouring channels. */
typedef struct {
    _Alignas(int32_t) int16_t first;
    int16_t second;
} kiln_conv_pair;

/* sums[r][c] += Σ a[k][r] · b[k][c], where a is [depth][ROWS] and b is [depth][COLUMNS]. `depth` is
 * KILN_CONV_MAX_DEPTH at most, and b holds no −2¹⁵. */
typedef void kiln_conv_tile(size_t depth, const kiln_conv_pair *a, const kiln_conv_pair *b,
                            int64_t sums[KILN_CONV_ROWS][KILN_CONV_COLUMNS]);

typedef struct {
    kiln_conv_tile *bytes; /* For values that fit int8. */
    kiln_conv_tile *words;
} kiln_conv_tiles;

extern const kiln_conv_tiles kiln_portable_conv, kiln_avx2_conv;

#endif
