#include "kernels/ops/activation.h"

#include <math.h>
#include <stddef.h>

const char *const kiln_activation_names[] = {"none", "relu",  "gelu",       "gelu-tanh",
                                             "silu", "relu6", "hard-swish", NULL};

double kiln_activate(kiln_activation activation, double value)
{
    switch (activation) {
    case KILN_ACTIVATION_RELU:
        return value < 0 ? 0 : value;
    case KILN_ACTIVATION_GELU:
        return 0.5 * value * erfc(-value * M_SQRT1_2);
    case KILN_ACTIVATION_GELU_TANH:
        return 0.5 * value * (1 + tanh(sqrt(M_2_PI) * (value + 0.044715 * value * value * value)));
    case KILN_ACTIVATION_SILU:
        return value / (1 + exp(-value));
    case KILN_ACTIVATION_RELU6:
        return value < 0 ? 0 : value > 6 ? 6 : value;
    case KILN_ACTIVATION_HARD_SWISH:
        return value * fmin(fmax(value / 6 + 0.5, 0), 1);
    default:
        return value;
    }
}
