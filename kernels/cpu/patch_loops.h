/* PatchConv's inner loops, but for the int8 GEMM. loops/patches.h has them for each instruction
 * set. */
#ifndef KILN_KERNELS_CPU_PATCH_LOOPS_H
#define KILN_KERNELS_CPU_PATCH_LOOPS_H

#include "kernels/ops/patch_conv.h"

/* Rows of y, each one pixel's `columns` channels, of which some are to be made. */
typedef struct {
    float *y;
    size_t rows, columns;
    size_t first_column, end_column; /* The first starts a panel. */
} kiln_patch_block;

/* The window of row r is the runs of `run_length` elements from starts[r] + runs[i] on. */
typedef struct {
    const size_t *starts; /* Valid up to a multiple of `tile_rows`. */
    const size_t *runs;
    size_t run_count, run_length;
} kiln_patch_windows;

/* `weights` is [panels, depth, panel_columns], with zeros past the last column. */
typedef void kiln_patch_convolve(const kiln_patch_block *block, const kiln_patch_windows *windows,
                                 const float *x, const float *weights, const float *bias);

typedef struct {
    size_t tile_rows, panel_columns;
    kiln_patch_convolve *dense;
    kiln_patch_convolve *depthwise; /* Each run is one tap. */

    /* y = activation(y + residual) · gain + shift. `residual`, or the last two, may be NULL. */
    void (*finish)(const kiln_patch_block *block, const float *residual, kiln_activation activation,
                   const float *gain, const float *shift);

    /* v = x · smooth, rotated. v is aligned to a cache line. */
    void (*rotate)(const float *x, const float *smooth, size_t count, int rotation, float *v);

    /* In these two, `smooth` may be NULL. */

    /* Of x · smooth. Both are NaN if a value is not finite. */
    void (*find_range)(const float *x, const float *smooth, size_t count, float *low, float *high);

    /* q = round((x · smooth − origin) · gain) + zero, where that is known to fit. */
    void (*quantise)(const float *x, const float *smooth, size_t count, float origin, float gain,
                     float zero, uint8_t *q);
} kiln_patch_loops;

#endif
