#include <math.h>

#include "common/random.h"
#include "passes/linear/linear.h"
#include "passes/lower.h"
#include "passes/quant/lapack.h"
#include "passes/schemes/int8.h"
#include "support/passes.h"

/* The fused model must have those ops and the same meaning. Returns its first Linear's spec. */
static kiln_linear_spec expect_fusion(kiln_model *model, const char *ops, const char *note)
{
    kiln_model *fused = test_fused(model);
    expect_ops(fused, ops);
    if (note)
        expect_note(fused, note);
    expect_same_outputs(fused, model, 1e-5);
    kiln_linear_spec spec = {0};
    if (test_count_ops(fused, "Linear"))
        spec = test_first_op(fused, "Linear")->fused->linear;
    kiln_model_destroy(fused);
    kiln_model_destroy(model);
    return spec;
}

static kiln_model *after_product(const char *nodes)
{
    return test_model("g (float[b,n,8] x, float[b,n,6] r, float[8,6] w_w, float[6] w_b) =>"
                      "(float[b,n,6] y) { p = MatMul(x, w_w) %s }",
                      nodes);
}

TEST(every_spelling_of_the_epilogue_is_taken)
{
    static const struct {
        const char *nodes;
        kiln_activation activation;
        bool has_residual;
    } cases[] = {
        {"y = Add(w_b, p)", KILN_ACTIVATION_NONE, false},
        {"s = Add(p, w_b) y = Relu(s)", KILN_ACTIVATION_RELU, false},
        {"s = Add(p, w_b) y = Gelu(s)", KILN_ACTIVATION_GELU, false},
        {"s = Add(p, w_b) y = Gelu <approximate = \"tanh\"> (s)", KILN_ACTIVATION_GELU_TANH, false},
        {"s = Add(p, w_b) g = Sigmoid(s) a = Mul(g, s) y = Add(r, a)", KILN_ACTIVATION_SILU, true},
    };
    for (size_t i = 0; i < KILN_COUNT(cases); i++) {
        kiln_linear_spec spec = expect_fusion(after_product(cases[i].nodes), "Linear", NULL);
        assert_true(spec.has_bias);
        assert_int_equal(spec.activation, cases[i].activation);
        assert_int_equal(spec.has_residual, cases[i].has_residual);
    }
}

TEST(a_residual_that_is_computed_later_moves_the_layer)
{
    expect_fusion(after_product("t = Tanh(r) y = Add(p, t)"), "Tanh Linear", NULL);
}

TEST(a_product_with_other_readers_keeps_its_value)
{
    expect_fusion(after_product("a = Relu(p) y = Mul(a, p)"), "Linear Relu Mul", NULL);
}

TEST(an_addend_that_would_grow_the_product_is_no_bias)
{
    expect_fusion(test_model("g (float[8] x, float[8,6] w_w, float[1,6] w_b) => (float[1,6] y)"
                             "{ p = MatMul(x, w_w) y = Add(p, w_b) }"),
                  "Linear Add", NULL);
    expect_fusion(test_model("g (float[6,8] x, float[8,6] w_w, float[6,1] w_b) => (float[6,6] y)"
                             "{ p = MatMul(x, w_w) y = Add(p, w_b) }"),
                  "Linear Add", NULL);
}

TEST(gemm_gives_up_its_transpose_and_factors)
{
    expect_fusion(test_model("g (float[n,8] x, float[6,8] w_w, float[1,6] w_b) => (float[n,6] y)"
                             "{ y = Gemm <transB = 1, alpha = 0.25, beta = -3.0> (x, w_w, w_b) }"),
                  "Linear", NULL);
}

TEST(a_gemm_that_is_no_layer_says_why)
{
    expect_fusion(test_model("g (float[8,n] x, float[8,6] w_w) => (float[n,6] y)"
                             "{ y = Gemm <transA = 1> (x, w_w) }"),
                  "Gemm", "input is transposed");
    expect_fusion(test_model("g (float[n,8] x, float[n,6] c, float[8,6] w_w) => (float[n,6] y)"
                             "{ y = Gemm(x, w_w, c) }"),
                  "Gemm", "not a constant row");
}

/* Lowers every Linear of `fused` in place, without statistics. */
static void lower_all(kiln_model *fused, kiln_choice choice)
{
    kiln_plan *plan = kiln_plan_create(choice.precision);
    kiln_stats *stats = kiln_stats_create();
    KILN_EACH_NODE (node, fused)
        if (kiln_node_is_fused(node, KILN_FAMILY_LINEAR))
            kiln_plan_set(plan, node->name, choice);
    expect_ok(kiln_lower(&(kiln_lowering){.model = fused, plan, stats, NULL}, &test_error));
    kiln_stats_destroy(stats);
    kiln_plan_destroy(plan);
}

static const kiln_choice int8_rows = {KILN_PRECISION_INT8, .scaling = KILN_SCALING_ROW};

/* A bias this large lives in the weight file, which a clone shares. */
TEST(correcting_a_large_bias_leaves_the_source_as_it_was)
{
    static float ones[] = {1, 1, 1, 1};
    kiln_model *model = test_model("g (float[n,4] x, float[4,5000] w_w, float[5000] w_b)"
                                   " => (float[n,5000] y) { y = Gemm(x, w_w, w_b) }");
    kiln_model *fused = test_fused(model), *lowered = kiln_model_clone(fused);
    kiln_stats *stats = kiln_stats_create();
    kiln_tensor_stats *x = kiln_stats_request(stats, "x", KILN_OBSERVE_CHANNELS, -1);
    x->call_count = 1, x->channel_count = 4, x->channel_mean = x->channel_rms = ones;
    kiln_plan *plan = kiln_plan_create(KILN_PRECISION_INT8);
    kiln_choice choice = int8_rows;
    choice.correct_bias = true;
    kiln_plan_set(plan, fused->graph->first->name, choice);
    expect_ok(kiln_lower(&(kiln_lowering){.model = lowered, plan, stats, NULL}, &test_error));
    expect_ops(lowered, "QuantLinear");
    expect_same_outputs(fused, model, 1e-6);
    kiln_plan_destroy(plan);
    kiln_stats_destroy(stats);
    kiln_model_destroy(lowered);
    kiln_model_destroy(fused);
    kiln_model_destroy(model);
}

TEST(a_shared_weight_is_lowered_once)
{
    kiln_model *model =
        test_model("g (float[n,64] x, float[64,64] w_w) => (float[n,64] y)"
                   "{ h = Gemm <transB = 1> (x, w_w) y = Gemm <transB = 1> (h, w_w) }");
    kiln_model *fused = test_fused(model);
    lower_all(fused, int8_rows);
    expect_ops(fused, "QuantLinear QuantLinear");
    assert_int_equal(fused->graph->initializers.count, 2); /* Codes and scales. */
    expect_same_outputs(fused, model, 0.04);
    kiln_model_destroy(fused);
    kiln_model_destroy(model);
}

TEST(a_tied_weight_that_stays_fp32_stays_one)
{
    kiln_model *model = test_model("g (int64[n] i, float[96,64] w_e) => (float[n,96] y)"
                                   "{ h = Gather(w_e, i) t = Transpose(w_e) y = MatMul(h, t) }");
    kiln_model *fused = test_fused(model);
    lower_all(fused, (kiln_choice){0});
    assert_int_equal(fused->graph->initializers.count, 1);
    expect_same_outputs(fused, model, 1e-6);
    kiln_model_destroy(fused);
    kiln_model_destroy(model);
}

TEST(trained_scales_are_kept_and_other_readers_keep_their_qdq)
{
    kiln_model *model =
        test_model("g (float[n,32] x, float[4,32] w_w) => (float[n,4] y, float[n,32] z)"
                   "<float s = {0.004}, uint8 zero = {100}, float[4] t = {0.002, 0.01, 0.02, 0.03},"
                   " int8[4] zeros = {0, 0, 0, 0}> {"
                   " q = QuantizeLinear(x, s, zero) d = DequantizeLinear(q, s, zero) z = Tanh(d)"
                   " wq = QuantizeLinear <axis = 0> (w_w, t, zeros) wd = DequantizeLinear <axis = "
                   "0> (wq, t, zeros)"
                   " y = Gemm <transB = 1> (d, wd) }");
    kiln_model *plain = test_fused(model), *lowered = kiln_model_clone(plain);
    lower_all(lowered, int8_rows);
    expect_ops(lowered, "QuantizeLinear DequantizeLinear Tanh QuantLinear");
    const kiln_node *node = test_first_op(lowered, "QuantLinear");
    assert_int_equal(node->fused->linear.scaling, KILN_SCALING_STATIC);
    assert_int_equal(node->fused->linear.zero, -28);
    assert_true(node->fused->linear.full_range);
    assert_true(kiln_tensor_get(kiln_node_input(node, KILN_LINEAR_WEIGHT_SCALE)->constant, 3) ==
                0.03F);
    expect_same_outputs(lowered, plain, 1e-5);
    kiln_model_destroy(lowered);
    kiln_model_destroy(plain);
    kiln_model_destroy(model);
}

TEST(a_norm_quantises_for_the_layer_after_it)
{
    kiln_model *model =
        test_model("g (float[n,64] x, float[64] p_g, float[64,32] w_w) => (float[n,32] y)"
                   "{ h = LayerNormalization(x, p_g) y = MatMul(h, w_w) }");
    kiln_model *fused = test_fused(model);
    lower_all(fused, int8_rows);
    assert_int_equal(test_first_op(fused, "QuantLinear")->fused->linear.scaling,
                     KILN_SCALING_GIVEN);
    expect_same_outputs(fused, model, 0.03);
    kiln_model_destroy(fused);
    kiln_model_destroy(model);
}

enum { DEPTH = 96, WIDTH = 130, ROWS = 1024, FACTORS = 8 };

/* Rows whose channels share a few factors and have a mean of 3. */
static void draw_rows(uint64_t seed, float *rows)
{
    kiln_random random = {seed};
    for (size_t i = 0; i < ROWS; i++) {
        double factors[FACTORS];
        for (size_t f = 0; f < FACTORS; f++)
            factors[f] = kiln_random_normal(&random);
        for (size_t k = 0; k < DEPTH; k++)
            rows[i * DEPTH + k] =
                (float)(3 + factors[k % FACTORS] + 0.2 * kiln_random_normal(&random));
    }
}

static double output_error(const kiln_int8 *q, const float *rows)
{
    kiln_int8_weight result = kiln_int8_quantise(q, NULL, "");
    assert_false(kiln_int8_uses_full_range(result.values, (size_t)DEPTH * WIDTH));
    double sum = 0;
    for (size_t i = 0; i < ROWS; i += 8) {
        for (size_t j = 0; j < WIDTH; j++) {
            double miss = result.bias[j];
            for (size_t k = 0; k < DEPTH; k++)
                miss +=
                    rows[i * DEPTH + k] * ((float)result.values[k * WIDTH + j] * result.scales[j] -
                                           q->weight.data[k * WIDTH + j]);
            sum += miss * miss;
        }
    }
    return sqrt(sum);
}

TEST(bias_correction_and_gptq_each_cut_the_error_on_fresh_rows)
{
    static float rows[ROWS * DEPTH], fresh[ROWS * DEPTH], means[DEPTH], rms[DEPTH];
    draw_rows(1, rows);
    draw_rows(2, fresh);
    for (size_t k = 0; k < DEPTH; k++)
        means[k] = 3, rms[k] = sqrtf(9 + 1.04F);

    kiln_model *model = test_model("g (float[n,%d] x, float[%d,%d] w_w) => (float[n,%d] y)"
                                   "{ y = MatMul(x, w_w) }",
                                   DEPTH, DEPTH, WIDTH, WIDTH);
    kiln_model *fused = test_fused(model);
    kiln_stats *stats = kiln_stats_create();
    kiln_tensor_stats *x = kiln_stats_request(stats, "x", KILN_OBSERVE_CHANNELS, -1);
    x->call_count = 1, x->channel_count = x->row_width = DEPTH, x->row_count = ROWS;
    x->rows = rows, x->channel_mean = means, x->channel_rms = rms;

    expect_ok(kiln_lapack_load(&test_error));
    kiln_arena *arena = kiln_arena_create();
    double errors[3];
    for (size_t methods = 0; methods < KILN_COUNT(errors); methods++) {
        kiln_choice choice = int8_rows;
        choice.correct_bias = methods > 0, choice.gptq = methods > 1;
        kiln_int8 q;
        assert_null(kiln_linear_prepare(arena, fused->graph->first, choice, stats, false, &q));
        errors[methods] = output_error(&q, fresh);
    }
    assert_true(errors[1] < 0.5 * errors[0]);
    assert_true(errors[2] < 0.6 * errors[1]);
    kiln_arena_destroy(arena);
    kiln_stats_destroy(stats);
    kiln_model_destroy(fused);
    kiln_model_destroy(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_of_the_epilogue_is_taken),
        cmocka_unit_test(a_residual_that_is_computed_later_moves_the_layer),
        cmocka_unit_test(a_product_with_other_readers_keeps_its_value),
        cmocka_unit_test(an_addend_that_would_grow_the_product_is_no_bias),
        cmocka_unit_test(gemm_gives_up_its_transpose_and_factors),
        cmocka_unit_test(a_gemm_that_is_no_layer_says_why),
        cmocka_unit_test(correcting_a_large_bias_leaves_the_source_as_it_was),
        cmocka_unit_test(a_shared_weight_is_lowered_once),
        cmocka_unit_test(a_tied_weight_that_stays_fp32_stays_one),
        cmocka_unit_test(trained_scales_are_kept_and_other_readers_keep_their_qdq),
        cmocka_unit_test(a_norm_quantises_for_the_layer_after_it),
        cmocka_unit_test(bias_correction_and_gptq_each_cut_the_error_on_fresh_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
