/* Lets Python call each variant of the stack kernels, for their tests and their benchmark. */
#include "kernels/quantise/stack_quant.h"

#define EXPORT __attribute__((visibility("default")))

/* NULL past the last variant, and "" for one that this CPU lacks. */
EXPORT const char *stack_variant_name(size_t variant)
{
    if (variant >= kiln_stack_kernel_count)
        return NULL;
    return kiln_stack_kernels[variant].is_supported() ? kiln_stack_kernels[variant].name : "";
}

EXPORT void stack_run(size_t variant, const kiln_stack *stack, bool transpose, uint8_t *codes,
                      float *scales)
{
    kiln_stack_kernels[variant].run(stack, transpose, codes, scales);
}
