#include "kernels/quantise/stack_quant.h"

#include <math.h>

#include "kernels/quantise/stack_block.h"

static float element(const kiln_stack_block *block, size_t row, size_t column)
{
    size_t index = row * block->stride + column;
    if (block->dtype == KILN_FLOAT32)
        return ((const float *)block->data)[index];
    uint16_t bits = ((const uint16_t *)block->data)[index];
    return block->dtype == KILN_FLOAT16 ? kiln_fp16_to_float(bits) : kiln_bf16_to_float(bits);
}

float kiln_stack_block_scalar(const kiln_stack_block *block)
{
    float absmax = 0;
    for (size_t row = 0; row < block->rows; row++)
        for (size_t column = 0; column < block->columns; column++) {
            float size = fabsf(element(block, row, column));
            if (isfinite(size) && size > absmax)
                absmax = size;
        }

    float gain = kiln_stack_gain(absmax, block->power_of_two);
    for (size_t row = 0; row < block->rows; row++)
        for (size_t column = 0; column < block->columns; column++) {
            float x = element(block, row, column);
            size_t at = block->transpose ? column * block->quant_stride + row
                                         : row * block->quant_stride + column;
            block->quants[at] = isnan(x) ? 0x7F : kiln_e4m3_from_float(x * gain);
        }
    return gain;
}

/* The block of matrix `n` whose first element is at (top, left). */
static kiln_stack_block locate(const kiln_stack *stack, bool transpose, uint8_t *quants, size_t n,
                               size_t top, size_t left)
{
    size_t first = top * stack->columns + left;
    return (kiln_stack_block){
        .data = (const char *)stack->matrices[n] + first * kiln_dtype_size(stack->dtype),
        .dtype = stack->dtype,
        .rows = KILN_MIN(stack->rows - top, KILN_STACK_BLOCK),
        .columns = KILN_MIN(stack->columns - left, KILN_STACK_BLOCK),
        .stride = stack->columns,
        .quants = quants + n * stack->rows * stack->columns +
                  (transpose ? left * stack->rows + top : first),
        .quant_stride = transpose ? stack->rows : stack->columns,
        .transpose = transpose,
        .power_of_two = stack->power_of_two,
    };
}

static void run_blocks(const kiln_stack *stack, bool transpose, uint8_t *quants, float *scales,
                       float (*quantise)(const kiln_stack_block *block))
{
    size_t down = KILN_CEIL_DIV(stack->rows, KILN_STACK_BLOCK);
    size_t across = KILN_CEIL_DIV(stack->columns, KILN_STACK_BLOCK);
    for (size_t n = 0; n < stack->count; n++)
        for (size_t i = 0; i < down; i++)
            for (size_t j = 0; j < across; j++) {
                kiln_stack_block block =
                    locate(stack, transpose, quants, n, i * KILN_STACK_BLOCK, j * KILN_STACK_BLOCK);
                scales[n * down * across + (transpose ? j * down + i : i * across + j)] =
                    1 / quantise(&block);
            }
}

void kiln_stack_quant_reference(const kiln_stack *stack, bool transpose, uint8_t *quants,
                                float *scales)
{
    run_blocks(stack, transpose, quants, scales, kiln_stack_block_scalar);
}

#if defined(__x86_64__)
/* The kernel needs F16C too, which every processor with these two has, and which clang's builtin
 * does not know. */
static bool has_avx2(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static void run_avx2(const kiln_stack *stack, bool transpose, uint8_t *quants, float *scales)
{
    run_blocks(stack, transpose, quants, scales, kiln_stack_block_avx2);
}
#endif

static bool always(void)
{
    return true;
}

const kiln_stack_kernel kiln_stack_kernels[] = {
#if defined(__x86_64__)
    {"avx2", has_avx2, run_avx2},
#endif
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

void kiln_stack_quant(const kiln_stack *stack, uint8_t *quants, float *scales)
{
    best_kernel()->run(stack, false, quants, scales);
}

void kiln_stack_transpose_quant(const kiln_stack *stack, uint8_t *quants, float *scales)
{
    best_kernel()->run(stack, true, quants, scales);
}
