/* stack_quant and stack_transpose_quant: N matrices [M, K] become one float8_e4m3fn tensor, with an
 * fp32 scale for each 128×128 block, in one pass over memory.
 *
 *                  q            scales
 *     plain        [N·M, K]     [N·⌈M/128⌉, ⌈K/128⌉]
 *     transposed   [N·K, M]     [N·⌈K/128⌉, ⌈M/128⌉]
 *
 * Blocks start afresh in each matrix, and those at its edges may be smaller. With a the largest
 * finite magnitude in a block, and all arithmetic in fp32:
 *
 *     s = kiln_stack_gain(a)     q = e4m3(x · s)     scale = 1 / s
 *
 * Quantised values round ties to even and saturate at ±448, infinities too. Every NaN becomes 0x7F.
 */
#ifndef KILN_KERNELS_QUANTISE_STACK_QUANT_H
#define KILN_KERNELS_QUANTISE_STACK_QUANT_H

#include "common/memory.h"
#include "common/numbers.h"
#include "common/tensor.h"

enum { KILN_STACK_BLOCK = 128 };

/* The bound keeps a gain finite and its reciprocal normal. */
#define KILN_STACK_MAX_GAIN 0x1p126F

typedef struct {
    const void *const *matrices; /* Dense and row-major. */
    size_t count, rows, columns; /* N, M and K. Any may be 0. */
    kiln_dtype dtype;            /* bf16, fp16 or fp32. */
    bool power_of_two;           /* Rounds each gain down to one. */
} kiln_stack;

static inline float kiln_stack_gain(float absmax, bool power_of_two)
{
    float gain = absmax > 0 ? KILN_MIN(KILN_E4M3_MAX / absmax, KILN_STACK_MAX_GAIN) : 1;
    return power_of_two ? kiln_float_from_bits(kiln_float_to_bits(gain) & 0x7F800000) : gain;
}

static inline size_t kiln_stack_scale_count(const kiln_stack *stack)
{
    return stack->count * KILN_CEIL_DIV(stack->rows, KILN_STACK_BLOCK) *
           KILN_CEIL_DIV(stack->columns, KILN_STACK_BLOCK);
}

/* These use the best variant that this CPU has. All variants give the same bits. */
void kiln_stack_quant(const kiln_stack *stack, uint8_t *quants, float *scales);
void kiln_stack_transpose_quant(const kiln_stack *stack, uint8_t *quants, float *scales);

typedef struct {
    const char *name;
    bool (*is_supported)(void);
    void (*run)(const kiln_stack *stack, bool transpose, uint8_t *quants, float *scales);
} kiln_stack_kernel;

/* Best first. The last is the reference. */
extern const kiln_stack_kernel kiln_stack_kernels[];
extern const size_t kiln_stack_kernel_count;

void kiln_stack_quant_reference(const kiln_stack *stack, bool transpose, uint8_t *quants,
                                float *scales);

#endif
