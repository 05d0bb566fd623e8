/* Every instruction set that this CPU has, against the references. tests/cpu emulates the rest. */
#include <string.h>

#include "common/random.h"
#include "kernels/cpu/check.h"
#include "kernels/cpu/decline.h"
#include "kernels/cpu/session.h"
#include "support/test.h"

enum { ROWS = 15, DEPTH = 250, COLUMNS = 40 };

static const kiln_cpu_isa *isa_or_skip(void **state)
{
    const kiln_cpu_isa *isa = *state;
    if (isa->needs & ~kiln_cpu_features())
        skip();
    return isa;
}

static void agrees_with_the_references(void **state)
{
    expect_ok(kiln_cpu_check(isa_or_skip(state), 120, &test_error));
}

/* Row 0 is all 255. The others are 0 or 255 by the sign of one column's weights, which drives that
 * column's 16-bit sums as far up, or as far down, as any input can. */
static void expect_exact_at_worst(const kiln_cpu_isa *isa, int8_t weight[DEPTH][COLUMNS])
{
    uint8_t q[ROWS][DEPTH];
    float ones[COLUMNS];
    for (size_t n = 0; n < COLUMNS; n++)
        ones[n] = 1;
    for (size_t m = 0; m < ROWS; m++)
        for (size_t k = 0; k < DEPTH; k++)
            q[m][k] = m == 0 || (weight[k][m * 2] > 0) == m % 2 ? 255 : 0;
    kiln_op_spec spec = {.family = KILN_FAMILY_QUANT_LINEAR,
                         .linear = {.dtype = KILN_FLOAT32,
                                    .weight_dtype = KILN_INT8,
                                    .scaling = KILN_SCALING_GIVEN}};
    kiln_tensor inputs[KILN_LINEAR_INPUT_COUNT] = {
        [KILN_LINEAR_X] = {KILN_UINT8, 2, {ROWS, DEPTH}, q},
        [KILN_LINEAR_WEIGHT] = {KILN_INT8, 2, {DEPTH, COLUMNS}, weight},
        [KILN_LINEAR_WEIGHT_SCALE] = {KILN_FLOAT32, 1, {COLUMNS}, ones},
        [KILN_LINEAR_X_SCALE] = {KILN_FLOAT32, 2, {ROWS, 1}, ones},
    };
    expect_ok(kiln_cpu_compare(isa, &spec, inputs, &test_error));
}

/* 2, 4 or 8 of each of these are just inside, or just outside, what a 16-bit sum holds. */
static void is_exact_around_the_limits_of_16_bits(void **state)
{
    const kiln_cpu_isa *isa = isa_or_skip(state);
    static const int8_t values[] = {16,  17,  32,  33,  64,  65,  127,
                                    -16, -17, -32, -33, -64, -65, -128};
    int8_t weight[DEPTH][COLUMNS];
    for (size_t i = 0; i < KILN_COUNT(values); i++) {
        memset(weight, values[i], sizeof weight);
        expect_exact_at_worst(isa, weight);
    }
}

/* A few large weights among small ones keep the group large, and must go through the extras. */
static void is_exact_with_rare_large_weights(void **state)
{
    const kiln_cpu_isa *isa = isa_or_skip(state);
    kiln_random random = {5};
    int8_t weight[DEPTH][COLUMNS];
    for (int group = 2; group <= KILN_MAX_GROUP; group *= 2) {
        int bound = KILN_REDUCED_RANGE_MAX / group;
        for (size_t k = 0; k < DEPTH; k++)
            for (size_t n = 0; n < COLUMNS; n++)
                weight[k][n] = (int8_t)(bound - kiln_random_below(&random, 4)) * (n % 3 ? 1 : -1);
        for (size_t k = 60; k < 66; k++) {
            weight[k][2] = INT8_MAX;
            weight[k + 100][4] = weight[DEPTH - 1][28] = INT8_MIN;
        }
        expect_exact_at_worst(isa, weight);

        kiln_packed_weights packed;
        kiln_slabs slabs = {0};
        assert_true(isa->int8->pack(weight[0], DEPTH, COLUMNS, &slabs, &packed));
        bool sums_in_16_bits = strcmp(isa->name, "avx2") == 0 || strcmp(isa->name, "avx512") == 0;
        assert_int_equal(packed.group, sums_in_16_bits ? group : 1);
        assert_int_equal(packed.extra_count > 0, sums_in_16_bits);
        kiln_packed_free(&packed);
        kiln_slabs_free(&slabs);
    }
}

static void skip_the_last_row(const kiln_int8_gemm *gemm, size_t first_row, size_t end_row,
                              size_t panel)
{
    if (end_row - first_row > 1)
        kiln_portable_int8.multiply(gemm, first_row, end_row - 1, panel);
}

TEST(the_check_finds_a_broken_kernel)
{
    kiln_int8_loops broken = kiln_portable_int8;
    broken.multiply = skip_the_last_row;
    kiln_cpu_isa isa = {.name = "broken", .int8 = &broken, .floats = &kiln_portable_floats};
    expect_error(kiln_cpu_check(&isa, 1, &test_error), KILN_ERR_INTERNAL,
                 "the broken kernel of QuantLinear is wrong in 'y'");
}

TEST(selection_takes_the_best_row_that_the_features_allow)
{
    const kiln_cpu_isa *isa;
    for (size_t i = 0; i < kiln_cpu_isa_count; i++) {
        expect_ok(kiln_cpu_isa_select(kiln_cpu_isas[i].needs, NULL, &isa, &test_error));
        assert_string_equal(isa->name, kiln_cpu_isas[i].name);
    }
    expect_ok(kiln_cpu_isa_select(~0U, "portable", &isa, &test_error));
    assert_string_equal(isa->name, "portable");
    expect_error(kiln_cpu_isa_select(0, "avx2", &isa, &test_error), KILN_ERR_USAGE,
                 "has: portable");
}

static kiln_cpu_policy policy_for(unsigned features, const char *setting)
{
    kiln_cpu_policy policy;
    expect_ok(kiln_cpu_policy_choose(&kiln_cpu_isas[0], features, setting, &policy, &test_error));
    return policy;
}

TEST(matrix_instructions_get_the_int8_products)
{
    static const unsigned units[] = {KILN_CPU_AMX, KILN_CPU_I8MM};
    for (size_t i = 0; i < KILN_COUNT(units); i++) {
        kiln_cpu_policy usual = policy_for(units[i], NULL), forced = policy_for(units[i], "never");
        kiln_cpu_policy without = policy_for(kiln_cpu_isas[0].needs, "auto");
        for (kiln_family family = 0; family < KILN_FAMILY_COUNT; family++) {
            assert_int_equal(kiln_cpu_declines_family(&usual, family),
                             family == KILN_FAMILY_QUANT_LINEAR ||
                                 family == KILN_FAMILY_QUANT_CONV);
            assert_false(kiln_cpu_declines_family(&forced, family));
            assert_false(kiln_cpu_declines_family(&without, family));
        }
    }
    kiln_cpu_policy policy;
    expect_error(kiln_cpu_policy_choose(&kiln_cpu_isas[0], 0, "yes", &policy, &test_error),
                 KILN_ERR_USAGE, "not auto, never or int8");
}

TEST(only_a_known_shape_is_declined)
{
    kiln_cpu_policy policy = policy_for(0, NULL);
    policy.isa = &(kiln_cpu_isa){.needs = KILN_CPU_AVX512};
    kiln_op_spec spec = {KILN_FAMILY_ATTENTION, .attention = {.heads = 2,
                                                              .kv_heads = 2,
                                                              .head_size = 64,
                                                              .k_layout = KILN_LAYOUT_HEADS,
                                                              .v_layout = KILN_LAYOUT_HEADS}};
    static const int64_t queries[] = {-1, 1, 3, 8, 9};
    kiln_tensor inputs[KILN_OP_MAX_INPUTS] = {{.rank = -1}};
    assert_false(kiln_cpu_declines_node(&policy, &spec, inputs));
    for (size_t i = 0; i < KILN_COUNT(queries); i++) {
        inputs[KILN_ATTENTION_Q] = (kiln_tensor){.rank = 4, .dims = {-1, 2, queries[i], 64}};
        assert_int_equal(kiln_cpu_declines_node(&policy, &spec, inputs), i == 2 || i == 3);
    }
}

TEST(scratch_is_reused_but_never_shared)
{
    kiln_cpu_session *session = kiln_cpu_session_create(&kiln_cpu_isas[0]);
    void *first, *second, *third;
    expect_ok(kiln_scratch_take(session, 1000, &first, &test_error));
    expect_ok(kiln_scratch_take(session, 1000, &second, &test_error));
    assert_ptr_not_equal(first, second);
    kiln_scratch_give_back(session, first);
    expect_ok(kiln_scratch_take(session, 10, &third, &test_error));
    assert_ptr_equal(first, third);
    expect_error(kiln_scratch_take(session, SIZE_MAX - 9, &first, &test_error), KILN_ERR_FULL,
                 "no memory");
    kiln_scratch_give_back(session, second);
    kiln_scratch_give_back(session, third);
    kiln_cpu_session_destroy(session);
}

TEST(slabs_hand_out_aligned_blocks_that_do_not_overlap)
{
    static const size_t sizes[] = {0, 1, 1 << 20, 1 << 20, 65, 70 << 20, 3};
    uint8_t *blocks[KILN_COUNT(sizes)];
    kiln_slabs slabs = {0};
    for (size_t i = 0; i < KILN_COUNT(sizes); i++) {
        blocks[i] = kiln_slabs_take(&slabs, sizes[i]);
        assert_non_null(blocks[i]);
        assert_int_equal((uintptr_t)blocks[i] % KILN_CACHE_LINE_BYTES, 0);
        if (sizes[i])
            blocks[i][0] = blocks[i][sizes[i] - 1] = (uint8_t)i;
        for (size_t j = 0; j < i; j++)
            assert_true((uintptr_t)blocks[j] + sizes[j] <= (uintptr_t)blocks[i] ||
                        (uintptr_t)blocks[i] + sizes[i] <= (uintptr_t)blocks[j]);
    }
    kiln_slabs_free(&slabs);
}

int main(void)
{
    const struct CMUnitTest once[] = {
        cmocka_unit_test(the_check_finds_a_broken_kernel),
        cmocka_unit_test(selection_takes_the_best_row_that_the_features_allow),
        cmocka_unit_test(matrix_instructions_get_the_int8_products),
        cmocka_unit_test(only_a_known_shape_is_declined),
        cmocka_unit_test(scratch_is_reused_but_never_shared),
        cmocka_unit_test(slabs_hand_out_aligned_blocks_that_do_not_overlap),
    };
    int failures = cmocka_run_group_tests(once, NULL, NULL);
    for (size_t i = 0; i < kiln_cpu_isa_count; i++) {
        void *isa = (void *)&kiln_cpu_isas[i];
        const struct CMUnitTest each[] = {
            cmocka_unit_test_prestate(agrees_with_the_references, isa),
            cmocka_unit_test_prestate(is_exact_around_the_limits_of_16_bits, isa),
            cmocka_unit_test_prestate(is_exact_with_rare_large_weights, isa),
        };
        failures += cmocka_run_group_tests_name(kiln_cpu_isas[i].name, each, NULL, NULL);
    }
    return failures;
}
