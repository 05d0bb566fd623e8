#include "kernels/cpu/conv_tile.h"

static void multiply(size_t depth, const kiln_conv_pair *a, const kiln_conv_pair *b,
                     int64_t sums[KILN_CONV_ROWS][KILN_CONV_COLUMNS])
{
    for (size_t k = 0; k < depth; k++, a += KILN_CONV_ROWS, b += KILN_CONV_COLUMNS)
        for (int r = 0; r < KILN_CONV_ROWS; r++)
            for (int c = 0; c < KILN_CONV_COLUMNS; c++)
                sums[r][c] += a[r].first * b[c].first + a[r].second * b[c].second;
}

const kiln_conv_tiles kiln_portable_conv = {multiply, multiply};
