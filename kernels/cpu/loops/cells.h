/* The gates of a recurrent cell, for one item and one step. */
#ifndef KILN_KERNELS_CPU_LOOPS_CELLS_H
#define KILN_KERNELS_CPU_LOOPS_CELLS_H

#include "kernels/cpu/loops/functions.h"

INLINE floats logistic(floats x)
{
    return gated(splat(1), x);
}

INLINE floats hyperbolic_tangent(floats x)
{
    floats size = magnitude(x), small = decay(-2 * size);
    /* Near zero the difference cancels, and the series is exact to fp32's last place. */
    floats series = multiply_add(
        size * size * size, multiply_add(size * size, splat(2.0F / 15), splat(-1.0F / 3)), size);
    floats result = choose(size < 0.0625F, series, (1 - small) / (1 + small));
    return choose(x < 0, -result, result);
}

static void step_cell(kiln_cell_stage stage, const float *from_x, const float *from_h, size_t units,
                      float *h, float *c)
{
    for (size_t i = 0; i < units; i += LANES) {
        size_t left = units - i;
#define PART(sums, gate) load((sums) + (gate) * units + i, left)
#define GATE(gate) (PART(from_x, gate) + PART(from_h, gate))
        if (stage == KILN_STAGE_LSTM) {
            floats cell = multiply_add(logistic(GATE(2)), load(c + i, left),
                                       logistic(GATE(0)) * hyperbolic_tangent(GATE(3)));
            store(c + i, left, cell);
            store(h + i, left, logistic(GATE(1)) * hyperbolic_tangent(cell));
        } else if (stage == KILN_STAGE_RNN) {
            store(h + i, left, hyperbolic_tangent(GATE(0)));
        } else if (stage == KILN_STAGE_RESET) {
            store(c + i, left, logistic(GATE(1)) * load(h + i, left));
        } else {
            floats past =
                stage == KILN_STAGE_GRU ? load(c + i, left) : logistic(GATE(1)) * PART(from_h, 2);
            floats fresh = hyperbolic_tangent(PART(from_x, 2) + past);
            store(h + i, left, multiply_add(logistic(GATE(0)), load(h + i, left) - fresh, fresh));
        }
#undef GATE
#undef PART
    }
}

#endif
