#include "kernels/quantise/stack_quant.h"

#include <math.h>

static float element(const kiln_stack *stack, size_t matrix, size_t row, size_t column)
{
    size_t index = row * stack->columns + column;
    if (stack->dtype == KILN_FLOAT32)
        return ((const float *)stack->matrices[matrix])[index];
    uint16_t code = ((const uint16_t *)stack->matrices[matrix])[index];
    return stack->dtype == KILN_FLOAT16 ? kiln_fp16_to_float(code) : kiln_bf16_to_float(code);
}

/* Fills the block at (top, left) of one matrix's `codes`, and returns its scale. */
static float reference_block(const kiln_stack *stack, bool transpose, size_t matrix, size_t top,
                             size_t left, uint8_t *codes)
{
    size_t bottom = KILN_MIN(top + KILN_STACK_BLOCK, stack->rows);
    size_t right = KILN_MIN(left + KILN_STACK_BLOCK, stack->columns);
    float absmax = 0;
    for (size_t row = top; row < bottom; row++)
        for (size_t column = left; column < right; column++) {
            float size = fabsf(element(stack, matrix, row, column));
            if (isfinite(size) && size > absmax)
                absmax = size;
        }

    float gain = kiln_stack_gain(absmax, stack->power_of_two);
    for (size_t row = top; row < bottom; row++)
        for (size_t column = left; column < right; column++) {
            float x = element(stack, matrix, row, column);
            codes[transpose ? column * stack->rows + row : row * stack->columns + column] =
                isnan(x) ? 0x7F : kiln_e4m3_from_float(x * gain);
        }
    return 1 / gain;
}

void kiln_stack_quant_reference(const kiln_stack *stack, bool transpose, uint8_t *codes,
                                float *scales)
{
    size_t down = KILN_CEIL_DIV(stack->rows, KILN_STACK_BLOCK);
    size_t across = KILN_CEIL_DIV(stack->columns, KILN_STACK_BLOCK);
    for (size_t n = 0; n < stack->count; n++)
        for (size_t i = 0; i < down; i++)
            for (size_t j = 0; j < across; j++)
                scales[n * down * across + (transpose ? j * down + i : i * across + j)] =
                    reference_block(stack, transpose, n, i * KILN_STACK_BLOCK, j * KILN_STACK_BLOCK,
                                    codes + n * stack->rows * stack->columns);
}

static bool always(void)
{
    return true;
}

const kiln_stack_kernel kiln_stack_kernels[] = {
    {"scalar", always, kiln_stack_quant_reference},
};
const size_t kiln_stack_kernel_count = KILN_COUNT(kiln_stack_kernels);

static const kiln_stack_kernel *best_kernel(void)
{
    const kiln_stack_kernel *kernel = kiln_stack_kernels;
    while (!kernel->is_supported())
        kernel++;
    return kernel;
}

void kiln_stack_quant(const kiln_stack *stack, uint8_t *codes, float *scales)
{
    best_kernel()->run(stack, false, codes, scales);
}

void kiln_stack_transpose_quant(const kiln_stack *stack, uint8_t *codes, float *scales)
{
    best_kernel()->run(stack, true, codes, scales);
}
