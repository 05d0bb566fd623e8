/* Weight-only storage, and the weights of fp8 layers. */
#include <math.h>

#include "common/random.h"
#include "passes/lower.h"
#include "passes/schemes/scheme.h"
#include "passes/weights/weights.h"
#include "support/lowering.h"

extern const kiln_scheme kiln_scheme_fp8_linear, kiln_scheme_weight_only;

#define WEIGHT_ONLY(name) ((kiln_choice){.precision = KILN_PRECISION_##name, .weight_only = true})

/* Each bound is a little over the format's rounding error on Gaussian weights. */
static const struct {
    kiln_precision precision;
    double error;
} formats[] = {
    {KILN_PRECISION_INT8, 0.012}, {KILN_PRECISION_INT16, 5e-5}, {KILN_PRECISION_FP8, 0.045},
    {KILN_PRECISION_FP16, 4e-4},  {KILN_PRECISION_BF16, 3e-3},
};

static const char tied[] = "g (int64[n, t] ids, float[96, 64] w_table) => (float[n, t, 96] y) {"
                           "  rows = Gather (w_table, ids)"
                           "  turned = Transpose (w_table)"
                           "  bent = Tanh (rows)"
                           "  y = MatMul (bent, turned) }";

/* Linear layers get one choice, and the others another. A node named `kept` is kept. */
static kiln_model *lowered(const kiln_model *source, kiln_choice linear, kiln_choice other)
{
    kiln_model *model = test_fused(source);
    kiln_plan *plan = kiln_plan_create(other.precision);
    kiln_plan_keep(plan, "kept");
    kiln_stats *stats = kiln_stats_create();
    kiln_layers layers = kiln_layers_find(model);
    KILN_EACH (layer, layers)
        kiln_plan_set(plan, layer->node->name, layer->kind == KILN_LAYER_LINEAR ? linear : other);
    expect_ok(kiln_lower(&(kiln_lowering){.model = model, plan, stats, NULL}, &test_error));
    kiln_stats_destroy(stats);
    kiln_plan_destroy(plan);
    return model;
}

static size_t count_large(const kiln_model *model, kiln_dtype dtype)
{
    size_t count = 0;
    KILN_EACH (value, model->graph->initializers)
        count += (*value)->constant->dtype == dtype && kiln_tensor_count((*value)->constant) > 1000;
    return count;
}

/* Destroys both. */
static void expect_stored(kiln_model *model, kiln_model *source, kiln_dtype dtype, size_t count,
                          double error)
{
    assert_int_equal(count_large(model, dtype), count);
    assert_int_equal(count_large(model, KILN_FLOAT32), dtype == KILN_FLOAT32 ? count : 0);
    expect_same_outputs(model, source, error);
    kiln_model_destroy(model);
    kiln_model_destroy(source);
}

static void expect_stored_in_each_format(const char *graph, size_t count, double error_factor)
{
    for (size_t i = 0; i < KILN_COUNT(formats); i++) {
        kiln_choice choice = {.precision = formats[i].precision, .weight_only = true};
        kiln_model *source = test_model("%s", graph);
        expect_stored(lowered(source, choice, choice), source, kiln_storage_dtype(choice.precision),
                      count, error_factor * formats[i].error);
    }
}

static float *weight_data(const kiln_model *model, const char *name)
{
    return kiln_model_value(model, name)->constant->data;
}

TEST(every_kind_of_reader_takes_every_format)
{
    expect_stored_in_each_format(
        "g (float[1, 16, 4, 64] x, int64[2, 3] ids, float[64, 64] w_linear, float[16, 16, 3, 3] "
        "w_a,"
        "   float[16, 8, 3, 3] w_b, float[64, 64] w_table, float[1, 16, 4, 64] w_offset)"
        " => (float[1, 16, 4, 64] a, float[1, 16, 2, 62] b, float[1, 8, 6, 66] c, float[2, 3, 64] "
        "d,"
        "     float[64, 2, 3] e, float[1, 16, 4, 64] f) {"
        "  a = MatMul (x, w_linear)"
        "  b = Conv (x, w_a)"
        "  c = ConvTranspose (x, w_b)"
        "  d = Gather (w_table, ids)"
        "  e = Gather <axis = 1> (w_table, ids)"
        "  f = Add (x, w_offset) }",
        5, 1);
}

TEST(both_weights_of_a_recurrent_cell_are_stored)
{
    expect_stored_in_each_format(
        "g (float[2, 1, 4] x, float[1, 64, 64] w_in, float[1, 64, 64] w_state)"
        " => (float[2, 1, 1, 64] y) <int64[3] times = {1, 1, 16}> {"
        "  wide = Tile (x, times)"
        "  y = RNN <hidden_size = 64, activations = [\"Relu\"]> (wide, w_in, w_state) }",
        2, 2);
}

TEST(rows_are_widened_after_the_lookup_and_keep_their_own_scale)
{
    kiln_model *source = test_model(
        "g (int64[n] ids, float[64, 64] w_t) => (float[n, 64] y) { y = Gather (w_t, ids) }");
    weight_data(source, "w_t")[63 * 64] = 1e6F;
    kiln_model *model = lowered(source, WEIGHT_ONLY(INT8), WEIGHT_ONLY(INT8));
    expect_ops(model, "Gather Gather Cast Mul");
    expect_stored(model, source, KILN_INT8, 1, 0.012);
}

TEST(a_tied_weight_is_stored_once)
{
    expect_stored_in_each_format(tied, 1, 1);
}

TEST(a_table_shares_the_codes_of_the_layer_that_it_is_tied_to)
{
    kiln_model *source = test_model("%s", tied);
    kiln_choice int8 = {.precision = KILN_PRECISION_INT8, .scaling = KILN_SCALING_ROW};
    expect_stored(lowered(source, int8, WEIGHT_ONLY(INT8)), source, KILN_INT8, 1, 0.03);

    source = test_model("%s", tied);
    kiln_choice fp8 = {.precision = KILN_PRECISION_FP8};
    expect_stored(lowered(source, fp8, WEIGHT_ONLY(FP8)), source, KILN_FLOAT8_E4M3, 1, 0.06);
}

TEST(readers_that_choose_apart_take_the_narrowest_copy)
{
    kiln_choice int8 = {.precision = KILN_PRECISION_INT8, .scaling = KILN_SCALING_ROW}, fp32 = {0};
    const kiln_choice pairs[][2] = {
        {int8, fp32}, {int8, WEIGHT_ONLY(FP16)}, {fp32, WEIGHT_ONLY(INT8)}};
    for (size_t i = 0; i < KILN_COUNT(pairs); i++) {
        kiln_model *source = test_model("%s", tied);
        kiln_model *model = lowered(source, pairs[i][0], pairs[i][1]);
        assert_int_equal(count_large(model, KILN_FLOAT16), 0);
        expect_stored(model, source, KILN_INT8, 1, 0.03);
    }
}

TEST(a_rotated_layer_leaves_the_table_that_it_is_tied_to_alone)
{
    kiln_choice rotated = {
        .precision = KILN_PRECISION_INT8, .scaling = KILN_SCALING_ROW, .rotation = 32};
    trial t = prepare(test_model("%s", tied), rotated, true);
    t.plan->target = KILN_TARGET_KILN;
    kiln_plan_set(t.plan, producer(&t, "rows")->name, WEIGHT_ONLY(INT8));
    assert_int_equal(count_large(lower(&t), KILN_INT8), 2);
    assert_int_equal(count_large(t.lowered, KILN_FLOAT32), 0);
    finish(&t, 0.03);
}

TEST(both_branches_read_one_stored_weight)
{
    expect_stored_in_each_format(
        "g (float[8, 64] x, bool flag, float[64, 64] w_shared) => (float[8, 64] y) {"
        "  y = If (flag) <"
        "    then_branch = yes () => (float[8, 64] a) { a = MatMul (x, w_shared) },"
        "    else_branch = no () => (float[8, 64] b) { b = Gemm <transB = 1> (x, w_shared) }> }",
        1, 1);
}

TEST(a_weight_that_one_reader_needs_in_fp32_is_left)
{
    kiln_model *source = test_model(
        "g (float[64, 64] x, float[64, 64] w_shared) => (float[64, 64] a, float[64, 64] b) {"
        "  [kept] a = MatMul (x, w_shared)"
        "  b = Add (x, w_shared) }");
    kiln_model *model = lowered(source, (kiln_choice){0}, WEIGHT_ONLY(INT8));
    expect_note(model, "which stays fp32");
    assert_int_equal(count_large(model, KILN_INT8), 0);
    expect_stored(model, source, KILN_FLOAT32, 1, 1e-6);
}

TEST(infinities_and_the_lowest_float_are_never_clamped)
{
    const float values[] = {-INFINITY, -0x1.FFFFFEp127F, NAN};
    for (size_t i = 0; i < KILN_COUNT(values); i++) {
        kiln_model *source = test_model("g (float[64, 64] x, float[64, 64] w_mask) => (float[64, "
                                        "64] y) { y = Add (x, w_mask) }");
        weight_data(source, "w_mask")[70] = values[i];
        kiln_model *model = lowered(source, WEIGHT_ONLY(BF16), WEIGHT_ONLY(BF16));
        expect_note(model, "would clamp");
        expect_stored(model, source, KILN_FLOAT32, 1, 0);
    }
}

TEST(fp8_experts_keep_their_own_weights_and_a_shared_one_is_coded_once)
{
    for (kiln_granularity granularity = KILN_GRANULARITY_CHANNEL;
         granularity <= KILN_GRANULARITY_BLOCK; granularity++) {
        kiln_model *source = test_model(
            "g (float[8, 130] x, float[8, 130] z, float[130, 140] w_a, float[130, 140] w_b,"
            "   float[130, 20] w_c)"
            " => (float[8, 140] a, float[8, 140] b, float[8, 20] c, float[8, 140] d) {"
            "  a = MatMul (x, w_a)"
            "  b = MatMul (x, w_b)"
            "  c = MatMul (x, w_c)"
            "  d = MatMul (z, w_b) }");
        weight_data(source, "w_b")[139] = 3;
        kiln_choice choice = {.precision = KILN_PRECISION_FP8, .granularity = granularity};
        kiln_model *model = lowered(source, choice, choice);
        expect_ops(model, "QuantLinear QuantLinear QuantLinear QuantLinear");
        expect_stored(model, source, KILN_FLOAT8_E4M3, 3, 0.05);
    }
}

TEST(fp8_leaves_a_static_layer_that_no_sample_reached)
{
    kiln_model *source = test_model(
        "g (float[8, 64] x, float[64, 96] w_only) => (float[8, 96] y) { y = MatMul (x, w_only) }");
    kiln_choice choice = {.precision = KILN_PRECISION_FP8, .scaling = KILN_SCALING_STATIC};
    kiln_model *model = lowered(source, choice, (kiln_choice){0});
    expect_note(model, "needs a sample");
    kiln_layer layer = {KILN_LAYER_LINEAR, test_first_op(model, "Linear"), KILN_LINEAR_WEIGHT};
    assert_true(isinf(kiln_scheme_fp8_linear.estimate(&layer, &choice, NULL)));
    expect_stored(model, source, KILN_FLOAT32, 1, 1e-6);
}

TEST(a_weight_lies_between_its_neighbours_and_each_is_stored_as_it_is)
{
    kiln_random random = {0};
    for (size_t f = 0; f < KILN_COUNT(formats); f++) {
        float values[2] = {4, 0};
        kiln_tensor weight = {KILN_FLOAT32, 1, {2}, values};
        uint16_t storage[2];
        kiln_tensor codes = {kiln_storage_dtype(formats[f].precision), 1, {2}, storage};
        kiln_qparams qparams;
        assert_true(kiln_qparams_choose(&weight, codes.dtype, KILN_WHOLE_TENSOR, &qparams));
        float scale = qparams.scales[0];
        assert_true(kiln_qparams_neighbours(codes.dtype, scale, 0).other == 0);
        assert_float_equal(kiln_qparams_neighbours(codes.dtype, scale, 4).other, 4, 1e-6);

        for (int i = 0; i < 2000; i++) {
            float exact = ldexpf((float)(2 * kiln_random_uniform(&random) - 1), 1 - i % 30);
            kiln_neighbours grid = kiln_qparams_neighbours(codes.dtype, scale, exact);
            assert_true(((double)grid.nearest - exact) * ((double)grid.other - exact) <=
                        1e-6 * exact * exact);
            values[1] = exact;
            kiln_qparams_apply(&qparams, &weight, storage);
            assert_true((float)kiln_tensor_get(&codes, 1) * scale == grid.nearest);
            values[1] = grid.other;
            kiln_qparams_apply(&qparams, &weight, storage);
            assert_true((float)kiln_tensor_get(&codes, 1) * scale == grid.other);
        }
        free(qparams.scales);
    }
}

TEST(estimates_are_near_the_errors_of_the_formats)
{
    kiln_model *source = test_model("%s", tied), *model = test_fused(source);
    kiln_layer layer = {KILN_LAYER_LINEAR, test_first_op(model, "Linear"), KILN_LINEAR_WEIGHT};
    for (size_t i = 0; i < KILN_COUNT(formats); i++) {
        kiln_choice choice = {.precision = formats[i].precision, .weight_only = true};
        expect_near(kiln_scheme_weight_only.estimate(&layer, &choice, NULL) / formats[i].error,
                    0.65, 0.25);
    }
    assert_true(isinf(kiln_scheme_weight_only.estimate(&layer, &WEIGHT_ONLY(INT31), NULL)));
    kiln_choice fp8 = {.precision = KILN_PRECISION_FP8};
    expect_near(kiln_scheme_fp8_linear.estimate(&layer, &fp8, NULL), 0.037, 0.003);
    kiln_model_destroy(model);
    kiln_model_destroy(source);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_reader_takes_every_format),
        cmocka_unit_test(both_weights_of_a_recurrent_cell_are_stored),
        cmocka_unit_test(rows_are_widened_after_the_lookup_and_keep_their_own_scale),
        cmocka_unit_test(a_tied_weight_is_stored_once),
        cmocka_unit_test(readers_that_choose_apart_take_the_narrowest_copy),
        cmocka_unit_test(a_table_shares_the_codes_of_the_layer_that_it_is_tied_to),
        cmocka_unit_test(a_rotated_layer_leaves_the_table_that_it_is_tied_to_alone),
        cmocka_unit_test(both_branches_read_one_stored_weight),
        cmocka_unit_test(a_weight_that_one_reader_needs_in_fp32_is_left),
        cmocka_unit_test(infinities_and_the_lowest_float_are_never_clamped),
        cmocka_unit_test(fp8_experts_keep_their_own_weights_and_a_shared_one_is_coded_once),
        cmocka_unit_test(fp8_leaves_a_static_layer_that_no_sample_reached),
        cmocka_unit_test(a_weight_lies_between_its_neighbours_and_each_is_stored_as_it_is),
        cmocka_unit_test(estimates_are_near_the_errors_of_the_formats),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
