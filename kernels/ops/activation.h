/* The activations that fused ops apply. Each op's `is_valid` says which of them it has. */
#ifndef KILN_KERNELS_OPS_ACTIVATION_H
#define KILN_KERNELS_OPS_ACTIVATION_H

typedef enum {
    KILN_ACTIVATION_NONE,
    KILN_ACTIVATION_RELU,
    KILN_ACTIVATION_GELU,
    KILN_ACTIVATION_GELU_TANH,
    KILN_ACTIVATION_SILU,
    KILN_ACTIVATION_RELU6,
    KILN_ACTIVATION_HARD_SWISH,
    KILN_ACTIVATION_COUNT
} kiln_activation;

extern const char *const kiln_activation_names[];

/* The scalar reference. It keeps a NaN. */
double kiln_activate(kiln_activation activation, double value);

#endif
