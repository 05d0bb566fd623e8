/* Range selection: the grid on which a static scale puts an activation. */
#ifndef KILN_PASSES_QUANT_RANGE_H
#define KILN_PASSES_QUANT_RANGE_H

#include <math.h>

#include "passes/choice.h"
#include "passes/graph.h"

/* Of a tensor that was all zeros. Products of two such scales are still normal numbers. */
#define KILN_LEAST_SCALE 1e-18F

/* real = (quantised − zero) · scale */
typedef struct {
    float scale;
    int zero;
} kiln_grid;

/* Widens the ranges of the tensors whose peaks vary from sample to sample, so that the next sample
 * is not clipped, and marks those for which no range holds. Call it once, after observing. */
void kiln_ranges_leave_headroom(const kiln_model *model, kiln_stats *stats);

/* The uint8 grid that covers `range` and holds zero exactly. */
static inline kiln_grid kiln_grid_unsigned(kiln_range range)
{
    double low = fminf(range.min, 0), high = fmaxf(range.max, 0);
    float scale = fmaxf((float)((high - low) / UINT8_MAX), KILN_LEAST_SCALE);
    return (kiln_grid){scale, (int)fmin(rint(-low / scale), UINT8_MAX)};
}

/* The scale of the grid from −`greatest` to `greatest` that covers `range`. */
static inline float kiln_symmetric_scale(kiln_range range, float greatest)
{
    return fmaxf(fmaxf(-range.min, range.max) / greatest, KILN_LEAST_SCALE);
}

static inline kiln_range kiln_range_join(kiln_range a, kiln_range b)
{
    return (kiln_range){KILN_MIN(a.min, b.min), KILN_MAX(a.max, b.max)};
}

#endif
