/* Lowering convolutions, to chains and to the flat Q/DQ format, as stock ONNX Runtime runs them. */
#include "support/lowering.h"

#include <math.h>

#include "passes/conv/conv.h"
#include "passes/lower.h"

/* There are few generated samples, so each is a batch, and fresh ones are seldom clipped. */
#define X "float[16,8,6,6] x"
#define Y "float[16,8,6,6] y"
#define W "float[8,8,3,3]"
#define CONV "Conv <pads = [1,1,1,1]> "

static const kiln_choice int8 = {.precision = KILN_PRECISION_INT8};

static size_t count_weights(const kiln_model *model, kiln_dtype dtype)
{
    size_t count = 0;
    KILN_EACH (value, model->graph->initializers)
        count += (*value)->constant->dtype == dtype && (*value)->constant->rank == 4;
    return count;
}

TEST(a_chain_stays_in_uint8)
{
    trial t = prepare(test_model("g (" X ", " W " w_a, " W " w_b, float[4,16,1,1] w_c)"
                                 " => (float[16,4,1,1] y) {"
                                 " a = " CONV "(x, w_a)  r = Relu(a)"
                                 " b = " CONV "(r, w_b)  s = Add(b, r)  u = Relu(s)"
                                 " j = Concat <axis = 1> (u, r)"
                                 " m = MaxPool <kernel_shape = [2,2]> (j)"
                                 " v = AveragePool <kernel_shape = [2,2]> (m)"
                                 " p = GlobalAveragePool(v)  y = Conv(p, w_c) }"),
                      int8, false);
    expect_ops(lower(&t), "QuantizeLinear QuantConv QuantConv "
                          "DequantizeLinear DequantizeLinear Add QuantizeLinear "
                          "DequantizeLinear DequantizeLinear Concat QuantizeLinear MaxPool "
                          "DequantizeLinear AveragePool QuantizeLinear "
                          "DequantizeLinear GlobalAveragePool QuantizeLinear "
                          "QuantConv DequantizeLinear");
    assert_int_equal(count_weights(t.lowered, KILN_FLOAT32), 0);
    finish(&t, 0.04);
}

TEST(what_leads_to_no_convolution_stays_fp32)
{
    trial t = prepare(test_model("g (" X ", " W " w_a) => (" Y ", float[16,8,6,6] a) {"
                                 " a = " CONV "(x, w_a)  r = Relu(a)  y = Add(r, x) }"),
                      int8, false);
    expect_ops(lower(&t), "QuantizeLinear QuantConv DequantizeLinear Relu Add");
    finish(&t, 0.03);
}

TEST(a_clip_keeps_its_effect)
{
    static const int bounds[][2] = {{0, 6}, {-2, 3}, {1, 9}};
    for (size_t i = 0; i < KILN_COUNT(bounds); i++) {
        trial t = prepare(test_model("g (" X ", " W " w_a) => (" Y ")"
                                     " <float lo = {%d}, float hi = {%d}> {"
                                     " a = " CONV "(x, w_a)  y = Clip(a, lo, hi) }",
                                     bounds[i][0], bounds[i][1]),
                          int8, false);
        assert_int_equal(test_count_ops(lower(&t), "Clip"), i == 2);
        finish(&t, 0.05);
    }
}

TEST(headroom_ends_at_the_bounds_of_a_clip)
{
    kiln_choice smooth = {.precision = KILN_PRECISION_INT8, .smoothing = 0.5F};
    trial t =
        prepare(test_model("g (" X ", " W " w_a) => (" Y ") <float lo = {0}, float hi = {1}> {"
                           " a = " CONV "(x, w_a)  y = Clip(a, lo, hi) }"),
                smooth, false);
    ((kiln_tensor_stats *)kiln_stats_find(t.stats, "y"))->ranges[smooth.calibration].max *= 8;
    assert_int_equal(test_count_ops(lower(&t), "Clip"), 0);
    finish(&t, 0.05);
}

/* Half of the channels lie near -500, where steps of 2 would swamp the others. */
TEST(a_grid_ends_where_its_activation_is_flat)
{
    static const char *const activations[] = {"y = HardSwish(a)", "s = Sigmoid(a)  y = Mul(a, s)"};
    for (size_t i = 0; i < KILN_COUNT(activations); i++) {
        kiln_model *source = test_model("g (" X ", " W " w_a, float[8] w_b) => (" Y ") {"
                                        " a = " CONV "(x, w_a, w_b)  %s }",
                                        activations[i]);
        for (size_t c = 0; c < 8; c += 2)
            ((float *)kiln_model_value(source, "w_b")->constant->data)[c] = -500;
        trial t = prepare(source, int8, false);
        lower(&t);
        finish(&t, 0.04);
    }
}

TEST(an_fp32_layer_inside_a_chain_is_not_rounded_by_the_runtime)
{
    /* One int8 scale for all of w_b would erase the channels that w_c listens to. */
    kiln_model *source = test_model("g (" X ", " W " w_a, " W " w_b, " W " w_c) => (" Y ") {"
                                    " a = " CONV "(x, w_a)  b = " CONV "(a, w_b)"
                                    " y = " CONV "(b, w_c) }");
    scale_alternate(source, "w_a", 0, 0);
    scale_alternate(source, "w_b", 1, 1e4F);
    trial t = prepare(source, int8, false);
    kiln_plan_set(t.plan, producer(&t, "b")->name, (kiln_choice){0});
    expect_ops(lower(&t), "QuantizeLinear QuantConv DequantizeLinear Sum Conv "
                          "QuantizeLinear QuantConv DequantizeLinear");
    finish(&t, 0.04);
}

TEST(a_kept_node_ends_the_chain)
{
    trial t = prepare(test_model("g (" X ", " W " w_a) => (" Y ") {"
                                 " a = " CONV "(x, w_a)  s = Add(a, x)  y = " CONV "(s, w_a) }"),
                      int8, false);
    assert_int_equal(test_count_ops(lower(&t), "DequantizeLinear"), 3);
    kiln_plan_keep(t.plan, producer(&t, "s")->name);
    expect_ops(lower(&t), "QuantizeLinear QuantConv DequantizeLinear Add "
                          "QuantizeLinear QuantConv DequantizeLinear");
    finish(&t, 0.04);
}

TEST(weights_of_one_sign_do_not_saturate)
{
    for (int variant = 0; variant < 4; variant++) {
        kiln_choice choice = {.precision = KILN_PRECISION_INT8, .full_range = variant % 2};
        trial t = prepare(test_model("g (" X ", float[8,8,3,3] p_a) => (" Y ") <float k = {9}> {"
                                     " s = Add(x, k)  y = " CONV "(s, p_a) }"),
                          choice, variant / 2);
        const kiln_node *conv = test_first_op(lower(&t), variant / 2 ? "Conv" : "QuantConv");
        assert_int_equal(conv->fused && conv->fused->conv.full_range, variant == 1);
        finish(&t, 0.01);
    }
}

TEST(tiny_channels_keep_their_ordinary_bias)
{
    kiln_model *source = test_model("g (" X ", float[8,1,3,3] w_a, float[8] p_b) => (" Y ") {"
                                    " y = Conv <group = 8, pads = [1,1,1,1]> (x, w_a, p_b) }");
    scale_alternate(source, "w_a", 0, 1e-9F);
    trial t = prepare(source, int8, false);
    assert_int_equal(test_count_ops(lower(&t), "QuantConv"), 1);
    finish(&t, 0.03);
}

TEST(shared_weights_stay_shared)
{
    static const kiln_precision modes[] = {KILN_PRECISION_INT8, KILN_PRECISION_INT16};
    for (size_t i = 0; i < KILN_COUNT(modes); i++) {
        trial t = prepare(test_model("g (" X ", " W " w_a, float[8] p_b) => (" Y ") {"
                                     " a = " CONV "(x, w_a, p_b)  y = " CONV "(a, w_a, p_b) }"),
                          (kiln_choice){.precision = modes[i]}, false);
        assert_int_equal(count_weights(lower(&t), kiln_conv_quant_dtype(modes[i])), 1);
        assert_int_equal(count_weights(t.lowered, KILN_FLOAT32), 0);
        finish(&t, i ? 1e-3 : 0.04);
    }
}

TEST(every_rank_and_padding_has_a_quant_conv)
{
    static const char *const graphs[] = {
        "g (float[256,4,9] x, float[6,2,3] w_a) => (float[256,6,3] y) {"
        " y = Conv <group = 2, strides = [2], dilations = [2], pads = [1,0]> (x, w_a) }",
        "g (float[16,4,5,w] x, float[6,4,2,2] w_a) => (float[16,6,?,?] y) {"
        " y = Conv <auto_pad = \"SAME_LOWER\", strides = [2,1]> (x, w_a) }",
        "g (float[16,4,3,4,5] x, float[6,4,2,2,2] w_a) => (float[16,6,3,4,5] y) {"
        " y = Conv <auto_pad = \"SAME_UPPER\"> (x, w_a) }",
    };
    for (size_t i = 0; i < KILN_COUNT(graphs); i++) {
        trial t = prepare(test_model("%s", graphs[i]), int8, false);
        expect_ops(lower(&t), "QuantizeLinear QuantConv DequantizeLinear");
        finish(&t, 0.03);
    }
}

TEST(both_branches_of_an_if_are_lowered)
{
    trial t =
        prepare(test_model("g (" X ", " W " w_a) => (" Y ") <float zero = {0}> {"
                           " sum = ReduceSum <keepdims = 0> (x)  c = Greater(sum, zero)"
                           " y = If(c) <"
                           " then_branch = a () => (float[16,8,6,6] p) { p = " CONV "(x, w_a) },"
                           " else_branch = b () => (float[16,8,6,6] q) {"
                           " r = " CONV "(x, w_a)  q = Relu(r) }> }"),
                int8, false);
    assert_int_equal(test_count_ops(lower(&t), "QuantConv"), 2);
    assert_int_equal(count_weights(t.lowered, KILN_INT8), 1);
    finish(&t, 0.03);
}

TEST(smoothing_saves_quiet_channels)
{
    static const char *const middles[] = {"Relu(a)", "Neg(a)"};
    for (size_t i = 0; i < 2 * KILN_COUNT(middles); i++) {
        kiln_model *source = test_model("g (" X ", " W " w_a, " W " w_b) => (" Y ") {"
                                        " a = " CONV "(x, w_a)  r = %s  y = " CONV "(r, w_b) }",
                                        middles[i % 2]);
        scale_alternate(source, "w_a", 0, 1.0F / 50);
        scale_alternate(source, "w_b", 1, 50);
        kiln_choice smooth = {.precision = KILN_PRECISION_INT8, .smoothing = 0.5F};
        trial t = prepare(source, smooth, i / 2);
        assert_true(kiln_conv_estimate_error(producer(&t, "y"), &int8, t.stats) > 0.15);
        assert_true(kiln_conv_estimate_error(producer(&t, "y"), &smooth, t.stats) < 0.05);
        lower(&t);
        finish(&t, 0.05);
    }
}

/* The input is nearly the same everywhere, so the weights' rounding shifts every output alike. */
TEST(a_mean_error_is_corrected_or_rounded_away)
{
    for (int gptq = 0; gptq < 2; gptq++) {
        kiln_choice choice = {.precision = KILN_PRECISION_INT8};
        choice.gptq = gptq;
        choice.correct_bias = !gptq;
        trial t = prepare(test_model("g (float[16,8,9,9] x, float[32,8,7,7] w_a)"
                                     " => (float[16,32,3,3] y) <float k = {40}> {"
                                     " s = Add(x, k)  y = Conv(s, w_a) }"),
                          choice, true);
        assert_true(kiln_conv_estimate_error(producer(&t, "y"), &choice, t.stats) <
                    0.6 * kiln_conv_estimate_error(producer(&t, "y"), &int8, t.stats));
        lower(&t);
        finish(&t, 0.007); /* Plain rounding gives 0.014. */
    }
}

TEST(cost_and_error_are_estimated)
{
    trial t =
        prepare(test_model("g (" X ", " W " w_a, float[8,2,2,2] w_b) => (float[16,4,12,12] y) {"
                           " a = " CONV "(x, w_a)"
                           " y = ConvTranspose <strides = [2,2], group = 2> (a, w_b) }"),
                int8, false);
    const kiln_node *a = producer(&t, "a"), *y = producer(&t, "y");
    expect_near(kiln_conv_macs(a, t.stats), 16 * 36 * 8 * 8 * 9, 0);
    expect_near(kiln_conv_macs(y, t.stats), 16 * 36 * 8 * 2 * 4, 0);

    /* Three roundings, each with steps of about 1/30 of a standard deviation. */
    double narrow = kiln_conv_estimate_error(a, &int8, t.stats);
    kiln_choice wide = {.precision = KILN_PRECISION_INT8, .full_range = true};
    expect_near(narrow, sqrt(3.0 / 12) / 30, 0.005);
    assert_true(kiln_conv_estimate_error(a, &wide, t.stats) < narrow);
    expect_near(
        kiln_conv_estimate_error(y, &(kiln_choice){.precision = KILN_PRECISION_INT16}, t.stats) *
            258,
        kiln_conv_estimate_error(y, &int8, t.stats), 1e-4);
    assert_true(isinf(
        kiln_conv_estimate_error(a, &(kiln_choice){.precision = KILN_PRECISION_FP8}, t.stats)));
    expect_ops(lower(&t), "QuantizeLinear QuantConv DequantizeLinear IntConv");
    finish(&t, 0.04);
}

static kiln_model *trained_model(const char *zero, const char *ending)
{
    return test_model("g (" X ", float[8,8,3,3] p_a, float[8] p_b) => (" Y ")"
                      " <float xs = {0.01}, float ys = {0.2}, %s,"
                      " float[8] ws = {0.011, 0.012, 0.013, 0.014, 0.011, 0.012, 0.013, 0.014},"
                      " int8[8] wz = {0,0,0,0,0,0,0,0}> {"
                      " xq = QuantizeLinear(x, xs, z)  xd = DequantizeLinear(xq, xs, z)"
                      " wq = QuantizeLinear <axis = 0> (p_a, ws, wz)"
                      " wd = DequantizeLinear <axis = 0> (wq, ws, wz)"
                      " a = " CONV "(xd, wd, p_b)  %s }",
                      zero, ending);
}

TEST(a_trained_convolution_keeps_its_scales)
{
    static const char *const zeros[] = {"int8 z = {0}", "uint8 z = {100}"};
    for (size_t i = 0; i < KILN_COUNT(zeros); i++) {
        trial t = prepare(trained_model(zeros[i], "r = Relu(a)  q = QuantizeLinear(r, ys, z)"
                                                  " y = DequantizeLinear(q, ys, z)"),
                          int8, false);
        assert_true(kiln_conv_is_pretrained_int8(producer(&t, "a")));
        expect_ops(lower(&t), "QuantizeLinear QuantConv Clip DequantizeLinear");
        assert_int_equal(count_weights(t.lowered, KILN_FLOAT32), 0);
        finish(&t, 0.002); /* Rounding the bias may move an output to the next code. */
    }
}

TEST(q_and_dq_that_are_left_keep_their_effect)
{
    for (int variant = 0; variant < 4; variant++) {
        kiln_precision precision = variant % 2 ? KILN_PRECISION_INT8 : KILN_PRECISION_FP32;
        trial t = prepare(trained_model("int8 z = {0}", "r = Transpose <perm = [0,1,3,2]> (a)"
                                                        " q = QuantizeLinear(r, ys, z)"
                                                        " y = DequantizeLinear(q, ys, z)"),
                          (kiln_choice){.precision = precision}, variant / 2);
        assert_int_equal(count_weights(lower(&t), KILN_INT8), variant % 2);
        if (variant == 1)
            expect_note(t.lowered, "its output has no trained 8-bit scale");
        finish(&t, 0.002);
    }
}

TEST(what_cannot_be_lowered_is_noted)
{
    static const struct {
        const char *nodes, *reason;
    } cases[] = {
        {"l = Log(x)  y = " CONV "(l, w_a)", "not always finite"},
        {"s = ReduceMax <keepdims = 0> (x)  w = Mul(w_a, s)  y = " CONV "(x, w)", "needs constant"},
    };
    for (size_t i = 0; i < KILN_COUNT(cases); i++) {
        trial t = prepare(test_model("g (" X ", " W " w_a) => (" Y ") { %s }", cases[i].nodes),
                          int8, false);
        expect_note(lower(&t), cases[i].reason);
        finish(&t, 1e-5);
    }
}

/* Not every runtime has a kernel for it, so nothing is run. */
TEST(a_deformable_convolution_stays_fp32)
{
    kiln_model *model = test_model("g (" X ", " W " w_a, float[16,18,4,4] offsets)"
                                   " => (float[16,8,4,4] y) { y = DeformConv(x, w_a, offsets) }");
    trial t = {model, kiln_model_clone(model), NULL, kiln_stats_create(),
               kiln_plan_create(KILN_PRECISION_INT16)};
    expect_ok(kiln_lower(&(kiln_lowering){.model = t.model, t.plan, t.stats, NULL}, &test_error));
    expect_ops(t.model, "DeformConv");
    expect_note(t.model, "deformable");
    finish(&t, 0);
}

TEST(the_flat_format_rounds_operands_and_shortcuts)
{
    trial t = prepare(test_model("g (" X ", " W " w_a, float[6,6] w_m, float[6] p_b) => (" Y ") {"
                                 " a = " CONV "(x, w_a)  s = Add(x, a)"
                                 " m = MatMul(s, w_m)  b = Add(m, p_b)  y = Gelu(b) }"),
                      int8, true);
    expect_ops(lower(&t), "QuantizeLinear DequantizeLinear DequantizeLinear Conv Add "
                          "QuantizeLinear DequantizeLinear DequantizeLinear MatMul Sum Gelu");
    assert_ptr_equal(kiln_node_input(test_first_op(t.lowered, "Add"), 0),
                     kiln_node_input(test_first_op(t.lowered, "Conv"), 0));
    finish(&t, 0.04);
}

TEST(the_flat_format_spells_out_an_fp32_linear)
{
    static const char *const activations[] = {"y = Relu(b)", "g = Sigmoid(b)  y = Mul(b, g)",
                                              "y = Gelu <approximate = \"tanh\"> (b)",
                                              "y = Add(b, x)"};
    for (size_t i = 0; i < KILN_COUNT(activations); i++) {
        trial t = prepare(test_model("g (" X ", float[6,6] w_m, float[6] p_b) => (" Y ") {"
                                     " m = MatMul(x, w_m)  b = Add(m, p_b)  %s }",
                                     activations[i]),
                          (kiln_choice){0}, true);
        expect_ops(t.model, "Linear");
        assert_int_equal(test_count_ops(lower(&t), "Linear"), 0);
        finish(&t, 1e-6);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_chain_stays_in_uint8),
        cmocka_unit_test(what_leads_to_no_convolution_stays_fp32),
        cmocka_unit_test(a_clip_keeps_its_effect),
        cmocka_unit_test(headroom_ends_at_the_bounds_of_a_clip),
        cmocka_unit_test(a_grid_ends_where_its_activation_is_flat),
        cmocka_unit_test(an_fp32_layer_inside_a_chain_is_not_rounded_by_the_runtime),
        cmocka_unit_test(a_kept_node_ends_the_chain),
        cmocka_unit_test(weights_of_one_sign_do_not_saturate),
        cmocka_unit_test(tiny_channels_keep_their_ordinary_bias),
        cmocka_unit_test(shared_weights_stay_shared),
        cmocka_unit_test(every_rank_and_padding_has_a_quant_conv),
        cmocka_unit_test(both_branches_of_an_if_are_lowered),
        cmocka_unit_test(smoothing_saves_quiet_channels),
        cmocka_unit_test(a_mean_error_is_corrected_or_rounded_away),
        cmocka_unit_test(cost_and_error_are_estimated),
        cmocka_unit_test(a_trained_convolution_keeps_its_scales),
        cmocka_unit_test(q_and_dq_that_are_left_keep_their_effect),
        cmocka_unit_test(what_cannot_be_lowered_is_noted),
        cmocka_unit_test(a_deformable_convolution_stays_fp32),
        cmocka_unit_test(the_flat_format_rounds_operands_and_shortcuts),
        cmocka_unit_test(the_flat_format_spells_out_an_fp32_linear),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
