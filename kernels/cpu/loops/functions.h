/* exp and the activations, each within a few units of fp32's last place at 1. All keep a NaN. */
#ifndef KILN_KERNELS_CPU_LOOPS_FUNCTIONS_H
#define KILN_KERNELS_CPU_LOOPS_FUNCTIONS_H

#include "kernels/cpu/loops/vector.h"

/* Highest power first. */
INLINE floats polynomial(floats x, const float *coefficients, int count)
{
    floats sum = splat(coefficients[0]);
    UNROLLED_FOR (int i = 1; i < count; i++)
        sum = multiply_add(sum, x, splat(coefficients[i]));
    return sum;
}

#ifdef HAS_EXPONENT_OPS
/* 2ˣ, for x from −126 to 127, or 0 where x is below `least`. */
INLINE floats power_of_two_from(floats x, float least)
{
    /* The minimax fit on [0, 1] that is exactly 1 at 0. Its relative error is 9e-8. */
    static const float fit[] = {0.00186713098F, 0.00901702791F, 0.0557999164F,
                                0.240164444F,   0.693151295F,   1};
    return times_power_of_floor(polynomial(fraction_of(x), fit, KILN_COUNT(fit)), x, least);
}

INLINE floats power_of_two(floats x)
{
    return power_of_two_from(x, -INFINITY);
}
#else
/* 2ˣ, for x from −126 to 127. */
INLINE floats power_of_two(floats x)
{
    /* The minimax fit on [−½, ½] that is exactly 1 at 0. Its relative error is 9e-8. */
    static const float fit[] = {0.00132647424F, 0.00967151765F, 0.0555073358F,
                                0.240222424F,   0.693147004F,   1};
    floats shifted = x + (ROUNDER + 127);
    floats fraction = x - (shifted - (ROUNDER + 127));
    return polynomial(fraction, fit, KILN_COUNT(fit)) * (floats)((words)shifted << 23);
}

/* The same, or 0 where x is below `least`. */
INLINE floats power_of_two_from(floats x, float least)
{
    return (floats)((ints)power_of_two(larger(splat(least), x)) & ~(x < least));
}
#endif

/* eˣ for x ≤ 0. It is 0 below 2⁻⁸⁰, so that products with it stay clear of the subnormal numbers,
 * which are very slow. */
INLINE floats decay(floats x)
{
    return power_of_two_from(x * (float)M_LOG2E, -80);
}

/* x·Φ(x) = max(x, 0) − |x|·Φ(−|x|). */
INLINE floats gelu(floats x)
{
    /* log₂ Φ(−t) on [0, 6], a minimax fit weighted by the error that it leaves in Φ and in t·Φ,
     * which is 2e-7. Beyond 6, t·Φ(−t) is below 1e-8. */
    static const float fit[] = {2.50616267e-05F, -0.000699348166F, 0.00785424374F, -0.0530707836F,
                                -0.459013849F,   -1.15112889F,     -0.999999523F};
    floats t = smaller(splat(6), magnitude(x));
    floats tail = power_of_two(polynomial(t, fit, KILN_COUNT(fit)));
    return multiply_add(-t, tail, larger(splat(0), x));
}

/* x · sigmoid(t). */
INLINE floats gated(floats x, floats t)
{
    floats small = decay(-magnitude(t));
    return x * choose(t < 0, small, splat(1)) / (1 + small);
}

INLINE floats activate(kiln_activation activation, floats x)
{
    switch (activation) {
    case KILN_ACTIVATION_RELU:
        return larger(splat(0), x);
    case KILN_ACTIVATION_GELU:
        return gelu(x);
    case KILN_ACTIVATION_GELU_TANH:
        /* (1 + tanh u) / 2 = sigmoid(2u), and 2u = √(8/π) · (x + 0.044715x³). */
        return gated(x, 1.59576912F * x * multiply_add(x * x, splat(0.044715F), splat(1)));
    case KILN_ACTIVATION_SILU:
        return gated(x, x);
    case KILN_ACTIVATION_RELU6:
        return smaller(splat(6), larger(splat(0), x));
    case KILN_ACTIVATION_HARD_SWISH:
        return x *
               smaller(splat(1), larger(splat(0), multiply_add(x, splat(1.0F / 6), splat(0.5F))));
    default:
        return x;
    }
}

#endif
