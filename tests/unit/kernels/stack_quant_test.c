#include "kernels/quantise/stack_quant.h"

#include "common/random.h"
#include "support/test.h"

static const kiln_dtype dtypes[] = {KILN_BFLOAT16, KILN_FLOAT16, KILN_FLOAT32};

static void expect_all_variants_agree(const kiln_stack *stack, bool transpose)
{
    size_t count = stack->count * stack->rows * stack->columns;
    size_t scale_count = kiln_stack_scale_count(stack);
    uint8_t *want = kiln_alloc(count, 1), *got = kiln_alloc(count, 1);
    float *want_scales = kiln_alloc(scale_count, 4), *got_scales = kiln_alloc(scale_count, 4);
    kiln_stack_quant_reference(stack, transpose, want, want_scales);
    for (size_t i = 0; i + 1 < kiln_stack_kernel_count; i++) {
        if (!kiln_stack_kernels[i].is_supported()) {
            print_message("skipped: this CPU has no %s\n", kiln_stack_kernels[i].name);
            continue;
        }
        memset(got, 0xFF, count);
        memset(got_scales, 0xFF, scale_count * 4);
        kiln_stack_kernels[i].run(stack, transpose, got, got_scales);
        assert_true(memcmp(got, want, count) == 0);
        assert_true(memcmp(got_scales, want_scales, scale_count * 4) == 0);
    }
    free(want), free(got), free(want_scales), free(got_scales);
}

TEST(variants_agree_on_ragged_and_empty_shapes)
{
    static const size_t shapes[][2] = {{0, 5},     {5, 0},     {1, 1},    {31, 33}, {128, 128},
                                       {127, 129}, {129, 127}, {257, 17}, {3, 300}, {160, 256}};
    kiln_random random = {1};
    for (size_t i = 0; i < KILN_COUNT(shapes) * KILN_COUNT(dtypes); i++) {
        const size_t *shape = shapes[i / KILN_COUNT(dtypes)];
        kiln_tensor matrix = {.dtype = dtypes[i % KILN_COUNT(dtypes)]};
        void *matrices[2];
        for (size_t n = 0; n < 2; n++) {
            matrix.data = matrices[n] =
                kiln_alloc(shape[0] * shape[1], kiln_dtype_size(matrix.dtype));
            for (size_t at = 0; at < shape[0] * shape[1]; at++)
                kiln_tensor_set(&matrix, at,
                                ldexp(kiln_random_uniform(&random) - 0.5,
                                      -(int)kiln_random_below(&random, 22)));
        }
        for (int flags = 0; flags < 4; flags++) {
            kiln_stack stack = {
                (const void *const *)matrices, 2, shape[0], shape[1], matrix.dtype, flags & 1};
            expect_all_variants_agree(&stack, flags & 2);
        }
        free(matrices[0]), free(matrices[1]);
    }
}

/* Short rows put every exponent at the top of some block, the subnormal and non-finite ones too. */
TEST(variants_agree_on_every_16_bit_pattern)
{
    static uint16_t patterns[1 << 16];
    const void *matrix = patterns;
    for (size_t i = 0; i < KILN_COUNT(patterns); i++)
        patterns[i] = (uint16_t)i;
    for (size_t columns = 4; columns <= 64; columns *= 4)
        for (int flags = 0; flags < 4; flags++) {
            kiln_stack stack = {
                &matrix, 1, KILN_COUNT(patterns) / columns, columns, dtypes[flags / 2], flags & 1};
            expect_all_variants_agree(&stack, false);
        }
}

TEST(ties_go_to_even_and_non_finite_values_do_not_set_the_scale)
{
    const float x[] = {896, 34, 38, 0x1p-9F, 0x3p-9F, -0.0F, -INFINITY, -NAN};
    const uint8_t want[] = {0x7E, 0x58, 0x5A, 0x00, 0x02, 0x80, 0xFE, 0x7F};
    const void *matrix = x;
    /* Without the last two, the vector path is taken. */
    for (size_t count = 6; count <= 8; count += 2) {
        uint8_t codes[8];
        float scale = 0;
        kiln_stack_quant(&(kiln_stack){&matrix, 1, 1, count, KILN_FLOAT32, false}, codes, &scale);
        assert_memory_equal(codes, want, count);
        assert_true(scale == 2);
    }
}

TEST(zero_and_tiny_blocks_have_finite_scales)
{
    const float zero = 0, tiny = 0x1p-130F;
    const void *matrices[] = {&zero, &tiny};
    uint8_t codes[2];
    float scales[2];
    kiln_stack_transpose_quant(&(kiln_stack){matrices, 2, 1, 1, KILN_FLOAT32, false}, codes,
                               scales);
    assert_true(codes[0] == 0 && scales[0] == 1);
    assert_true(kiln_e4m3_to_float(codes[1]) * scales[1] == tiny);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(variants_agree_on_ragged_and_empty_shapes),
        cmocka_unit_test(variants_agree_on_every_16_bit_pattern),
        cmocka_unit_test(ties_go_to_even_and_non_finite_values_do_not_set_the_scale),
        cmocka_unit_test(zero_and_tiny_blocks_have_finite_scales),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
