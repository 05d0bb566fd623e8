/* Lowering convolutions to PatchConv: what each takes in, and which tensors stay channels-last. */
#include "support/lowering.h"

#include "passes/conv/conv.h"

#define X "float[2,16,6,5] x"
#define Y "float[2,16,6,5] y"
#define W "float[16,16,3,3]"
#define POINTS "float[16,16,1,1]"
#define DEPTHS "float[16,1,3,3]"
#define CONV "Conv <pads = [1,1,1,1]> "
#define DEPTHWISE "Conv <group = 16, pads = [1,1,1,1]> "

static const kiln_choice patched = {KILN_PRECISION_INT8, .scaling = KILN_SCALING_ROW_AFFINE};

/* Only the layers that can be an int8 PatchConv are lowered. */
static trial prepare_patches(kiln_model *source, kiln_choice choice)
{
    trial t = prepare(source, choice, false);
    KILN_EACH_NODE (node, t.model)
        if (kiln_conv_patch_fit(node) != KILN_PATCH_FITS_INT8)
            kiln_plan_set(t.plan, node->name, (kiln_choice){0});
    return t;
}

static const kiln_patch_conv_spec *spec_of(const trial *t, const char *value)
{
    const kiln_node *node = kiln_map_get(&t->lowered->node_names, producer(t, value)->name);
    assert_true(kiln_node_is_fused(node, KILN_FAMILY_PATCH_CONV));
    return &node->fused->patch;
}

TEST(a_residual_block_is_its_convolutions)
{
    trial t =
        prepare_patches(test_model("g (" X ", " POINTS " w_a, " DEPTHS " w_b, " W
                                   " w_c, float[16] p_b) => (" Y ") {"
                                   " a = Conv(x, w_a, p_b)  r = Relu(a)  b = " DEPTHWISE "(r, w_b)"
                                   " c = " CONV "(b, w_c)  s = Add(x, c)  y = Relu(s) }"),
                        patched);
    expect_ops(lower(&t), "Transpose PatchConv PatchConv PatchConv Transpose");
    assert_int_equal(spec_of(&t, "a")->form, KILN_PATCH_INT8_BY_PIXEL);
    assert_int_equal(spec_of(&t, "b")->form, KILN_PATCH_DEPTHWISE);
    assert_int_equal(spec_of(&t, "c")->form, KILN_PATCH_INT8_BY_IMAGE);
    assert_true(spec_of(&t, "c")->has_residual);
    finish(&t, 0.03);
}

/* An int8 layer on a side output lets the others be held to fp32's accuracy. */
static trial prepare_exact(const char *outputs, const char *nodes)
{
    kiln_model *source = test_model(
        "g (" X ", " W " w_a, " POINTS " w_b, " POINTS " w_side, float[16,1,1] p_c, float[5] p_w)"
        " => (%s, float[2,16,6,5] side)"
        " <float zero = {0}, float one = {1}, float three = {3}, float five = {5}, float six = {6},"
        " float[4] twice = {1,1,2,2}, int64[4] sizes = {2,16,12,15}> {"
        " lost = Conv(x, w_side)  side = Mul(lost, zero)  a = " CONV "(x, w_a)  %s }",
        outputs, nodes);
    trial t = prepare(source, (kiln_choice){0}, false);
    kiln_plan_set(t.plan, producer(&t, "side")->name, patched);
    lower(&t);
    return t;
}

TEST(activations_are_taken_in_any_spelling)
{
    static const struct {
        const char *nodes;
        kiln_activation activation;
        size_t left; /* Of Mul and Clip. */
    } cases[] = {
        {"y = Clip(a, zero, six)", KILN_ACTIVATION_RELU6, 0},
        {"y = Clip(a, zero)", KILN_ACTIVATION_RELU, 0},
        {"y = HardSwish(a)", KILN_ACTIVATION_HARD_SWISH, 0},
        {"g = HardSigmoid <alpha = 0.1666667> (a)  y = Mul(g, a)", KILN_ACTIVATION_HARD_SWISH, 0},
        {"s = Add(a, three)  g = Clip(s, zero, six)  m = Mul(a, g)  d = Div(m, six)"
         " e = Mul(p_c, d)  y = Sub(one, e)",
         KILN_ACTIVATION_HARD_SWISH, 0},
        {"s = Add(three, a)  c = Clip(s, zero, six)  g = Div(c, six)  y = Mul(a, g)",
         KILN_ACTIVATION_HARD_SWISH, 0},
        {"s = Mul(a, one)  g = Sigmoid(s)  y = Mul(a, g)", KILN_ACTIVATION_SILU, 0},

        {"y = Clip(a, zero, five)", KILN_ACTIVATION_NONE, 1},
        {"g = HardSigmoid(a)  y = Mul(g, a)", KILN_ACTIVATION_NONE, 1},
        {"s = Add(a, three)  g = Clip(s, zero, five)  y = Mul(a, g)", KILN_ACTIVATION_NONE, 2},
        {"s = Mul(a, three)  g = Sigmoid(s)  y = Mul(a, g)", KILN_ACTIVATION_NONE, 2},
        {"r = Relu(a)  y = Mul(r, p_w)", KILN_ACTIVATION_RELU, 1},
    };
    for (size_t i = 0; i < KILN_COUNT(cases); i++) {
        trial t = prepare_exact(Y, cases[i].nodes);
        assert_int_equal(spec_of(&t, "a")->activation, cases[i].activation);
        assert_int_equal(test_count_ops(t.lowered, "Mul") + test_count_ops(t.lowered, "Clip"),
                         cases[i].left);
        finish(&t, 1e-5);
    }
}

TEST(the_layout_is_kept_across_the_nodes_between)
{
    static const char *const middles[] = {
        "p = GlobalAveragePool(a)  g = HardSigmoid(p)  m = Mul(a, g)",
        "p = GlobalMaxPool(a)  m = Sub(a, p)",
        "u = Tanh(a)  m = PRelu(u, p_c)",
        "m = Concat <axis = -1> (a, x)",
        "m = Resize(a, , twice)",
        "m = Resize(a, , , sizes)",
    };
    for (size_t i = 0; i < KILN_COUNT(middles); i++) {
        char *nodes = kiln_format("%s  y = Conv(m, w_b)", middles[i]);
        trial t = prepare_exact("float[2,16,?,?] y", nodes);
        assert_int_equal(test_count_ops(t.lowered, "Transpose"), 3); /* x, y and side. */
        finish(&t, 1e-5);
        free(nodes);
    }
}

TEST(other_readers_get_the_layout_that_they_had)
{
    trial t =
        prepare_exact("float[2,16,5,4] y, float[2,16,6,5] a",
                      "r = Relu(a)  m = MaxPool <kernel_shape = [2,2]> (r)  y = Conv(m, w_b)");
    assert_int_equal(spec_of(&t, "a")->activation, KILN_ACTIVATION_NONE);
    finish(&t, 1e-5);
}

TEST(a_residual_may_stretch_the_sums)
{
    trial t = prepare_exact(Y, "p = GlobalAveragePool(a)  b = Conv(p, w_b)  s = Add(b, a)"
                               " y = Relu(s)");
    assert_true(spec_of(&t, "b")->has_residual);
    finish(&t, 1e-5);
}

TEST(a_kept_node_is_left_as_it_is)
{
    trial t = prepare_patches(test_model("g (" X ", " W " w_a, " DEPTHS " w_b) => (" Y ") {"
                                         " a = " CONV "(x, w_a)  r = Relu(a)"
                                         " y = " DEPTHWISE "(r, w_b) }"),
                              patched);
    kiln_plan_keep(t.plan, producer(&t, "r")->name);
    kiln_plan_keep(t.plan, producer(&t, "y")->name);
    expect_ops(lower(&t), "Transpose PatchConv Transpose Relu Conv");
    kiln_plan_set(t.plan, producer(&t, "a")->name, (kiln_choice){0});
    expect_ops(lower(&t), "Conv Relu Conv");
    KILN_EACH (weight, t.lowered->graph->initializers)
        assert_ptr_equal((*weight)->constant, kiln_model_value(t.model, (*weight)->name)->constant);
    finish(&t, 1e-6); /* The runtime's optimiser may reorder the sums of even an untouched Conv. */
}

TEST(every_rank_and_padding_has_a_body)
{
    static const char *const graphs[] = {
        "g (float[2,4,19] x, float[6,4,3] w_a) => (float[2,6,8] y) {"
        " y = Conv <strides = [2], dilations = [2], pads = [1,0]> (x, w_a) }",
        "g (float[2,4,7,8] x, float[6,4,2,3] w_a) => (float[2,6,4,3] y) {"
        " y = Conv <auto_pad = \"SAME_LOWER\", strides = [2,3]> (x, w_a) }",
        "g (float[2,4,d,h,w] x, float[6,4,2,2,2] w_a) => (float[2,6,d,h,w] y) {"
        " y = Conv <auto_pad = \"SAME_UPPER\"> (x, w_a) }",
        "g (float[2,9,7,8] x, float[6,9,1,1] w_a) => (float[2,6,4,3] y) {"
        " y = Conv <strides = [2,3]> (x, w_a) }",
    };
    for (size_t i = 0; i < 2 * KILN_COUNT(graphs); i++) {
        kiln_choice choice = patched;
        choice.full_range = i % 2;
        trial t = prepare(test_model("%s", graphs[i / 2]), choice, false);
        expect_ops(lower(&t), "Transpose PatchConv Transpose");
        assert_int_equal(spec_of(&t, "y")->full_range, choice.full_range);
        finish(&t, 0.02);
    }
}

TEST(what_does_not_fit_is_a_quant_conv)
{
    static const char *const graphs[] = {
        "g (float[64,4,9] x, float[6,2,3] w_a) => (float[64,6,7] y) {"
        " y = Conv <group = 2> (x, w_a) }",
        "g (float[256,4,w] x, float[6,4,2] w_a) => (float[256,6,?] y) {"
        " y = Conv <auto_pad = \"SAME_LOWER\", strides = [2]> (x, w_a) }",
    };
    for (size_t i = 0; i < KILN_COUNT(graphs); i++) {
        trial t = prepare(test_model("%s", graphs[i]), patched, false);
        assert_int_equal(kiln_conv_patch_fit(producer(&t, "y")), KILN_PATCH_FITS_NOT);
        expect_ops(lower(&t), "QuantizeLinear QuantConv DequantizeLinear");
        finish(&t, 0.03);
    }
}

TEST(a_branch_changes_the_layout_for_itself)
{
    trial t = prepare_patches(
        test_model("g (" X ", " W " w_a) => (" Y ") <float zero = {0}> {"
                   " a = " CONV "(x, w_a)  sum = ReduceSum <keepdims = 0> (x)"
                   " c = Greater(sum, zero)  y = If(c) <"
                   " then_branch = a () => (float[2,16,6,5] p) { p = " CONV "(a, w_a) },"
                   " else_branch = b () => (float[2,16,6,5] q) { q = Relu(a) }> }"),
        patched);
    assert_int_equal(test_count_ops(lower(&t), "PatchConv"), 2);
    finish(&t, 0.03);
}

TEST(smoothing_saves_quiet_channels)
{
    kiln_model *source = test_model("g (" X ", " W " w_a, " POINTS " w_b) => (" Y ") {"
                                    " a = " CONV "(x, w_a)  y = Conv(a, w_b) }");
    scale_alternate(source, "w_a", 0, 1.0F / 50);
    scale_alternate(source, "w_b", 1, 50);
    kiln_choice smooth = patched;
    smooth.smoothing = 0.5F;
    trial t = prepare(source, smooth, false);
    assert_true(kiln_conv_estimate_error(producer(&t, "y"), &patched, t.stats) > 0.1);
    assert_true(kiln_conv_estimate_error(producer(&t, "y"), &smooth, t.stats) < 0.03);
    lower(&t);
    finish(&t, 0.03);
}

TEST(a_rotation_leaves_the_product_as_it_is)
{
    kiln_choice choice = patched;
    choice.rotation = 16, choice.smoothing = 0.5F, choice.correct_bias = choice.gptq = true;
    trial t = prepare(test_model("g (" X ", " W " w_a, " POINTS " w_b) => (" Y ") {"
                                 " a = " CONV "(x, w_a)  r = Relu(a)  y = Conv(r, w_b) }"),
                      choice, false);
    lower(&t);
    assert_int_equal(spec_of(&t, "a")->rotation, 16);
    assert_int_equal(spec_of(&t, "y")->rotation, 16);
    finish(&t, 0.025);
}

/* The 64 channels are mixtures of two, so nearly all of the weights' error can be cancelled. */
TEST(gptq_spreads_errors_across_channels)
{
    kiln_choice choice = patched;
    choice.gptq = true;
    trial t = prepare(test_model("g (float[2,2,9,9] x, float[64,2,1,1] w_a, float[32,64,1,1] w_b)"
                                 " => (float[2,32,9,9] y) { a = Conv(x, w_a)  y = Conv(a, w_b) }"),
                      choice, false);
    kiln_plan_set(t.plan, producer(&t, "a")->name, (kiln_choice){0});
    lower(&t);
    finish(&t, 0.008); /* Plain rounding gives 0.013. */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_residual_block_is_its_convolutions),
        cmocka_unit_test(activations_are_taken_in_any_spelling),
        cmocka_unit_test(the_layout_is_kept_across_the_nodes_between),
        cmocka_unit_test(other_readers_get_the_layout_that_they_had),
        cmocka_unit_test(a_residual_may_stretch_the_sums),
        cmocka_unit_test(a_kept_node_is_left_as_it_is),
        cmocka_unit_test(every_rank_and_padding_has_a_body),
        cmocka_unit_test(what_does_not_fit_is_a_quant_conv),
        cmocka_unit_test(a_branch_changes_the_layout_for_itself),
        cmocka_unit_test(smoothing_saves_quiet_channels),
        cmocka_unit_test(a_rotation_leaves_the_product_as_it_is),
        cmocka_unit_test(gptq_spreads_errors_across_channels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
