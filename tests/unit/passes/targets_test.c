/* What is written for each target, as stock ONNX Runtime runs it, and TensorRT's rules. */
#include "support/lowering.h"

#include "passes/onnx.h"
#include "passes/targets/target.h"
#include "passes/targets/tensorrt/rules.h"

static const kiln_choice fp32 = {0};
static const kiln_choice dynamic = {KILN_PRECISION_INT8, .scaling = KILN_SCALING_TENSOR,
                                    .smoothing = 0.5F, .correct_bias = true};
static const kiln_choice fixed = {KILN_PRECISION_INT8, .scaling = KILN_SCALING_STATIC};

static trial aim(kiln_model *source, kiln_target target, kiln_choice choice)
{
    trial t = {source, test_repaired(source), NULL, kiln_stats_create(),
               kiln_plan_create(choice.precision)};
    t.plan->target = target;
    expect_ok(kiln_dialect_of(target)->fuse(t.model, &test_error));
    kiln_schemes_request_stats(&(kiln_policy){choice.precision, .target = target}, t.model,
                               t.stats);
    kiln_samples *samples;
    kiln_samples_source generated = {.model = t.model, .scratch = test_folder()};
    expect_ok(kiln_samples_open(&generated, &samples, &test_error));
    expect_ok(kiln_observe(t.model, samples, kiln_samples_describe(samples)->tuning,
                           &(kiln_machine){.threads = 1}, NULL, t.stats, &test_error));
    kiln_samples_destroy(samples);

    kiln_layers layers = kiln_layers_find(t.model);
    KILN_EACH (layer, layers)
        kiln_plan_set(t.plan, layer->node->name,
                      layer->kind == KILN_LAYER_TABLE
                          ? (kiln_choice){choice.precision, .weight_only = true}
                          : choice);
    lower(&t);
    return t;
}

/* `masking` makes `scores` of `s`, with the input m, and `softmax` p of those. */
static kiln_model *attention(const char *length, const char *mask_type, const char *masking,
                             const char *softmax)
{
    return test_model(
        "g (float[b,%s,16] x, %s[b,%s] m, float[16,16] w_q, float[16,16] w_k, float[16,16] w_v,"
        "   float[16,16] w_o, float[2,1,1] w_heads) => (float[b,%s,16] y)"
        " <int64[4] split = {0,0,2,8}, int64[3] join = {0,0,16}, int64[2] keys = {1,2},"
        "  int64[2] queries = {1,3}, float one = {1}, float zero = {0}, float low = {-10000},"
        "  float least = {-3.4e38}, float factor = {0.02}> {"
        " bottom = Log(zero)  by_key = Unsqueeze(m, keys)  by_query = Unsqueeze(m, queries)"
        " q0 = MatMul(x, w_q)  q1 = Reshape(q0, split)  q = Transpose <perm = [0,2,1,3]> (q1)"
        " k0 = MatMul(x, w_k)  k1 = Reshape(k0, split)  k = Transpose <perm = [0,2,3,1]> (k1)"
        " v0 = MatMul(x, w_v)  v1 = Reshape(v0, split)  v = Transpose <perm = [0,2,1,3]> (v1)"
        " qk = MatMul(q, k)  s = Mul(qk, factor)  %s  %s"
        " a0 = MatMul(p, v)  a1 = Transpose <perm = [0,2,1,3]> (a0)  a = Reshape(a1, join)"
        " y = MatMul(a, w_o) }",
        length, mask_type, length, length, masking, softmax ? softmax : "p = Softmax(scores)");
}

#define INVERTED "real = Cast <to = 1> (by_key)  inverse = Sub(one, real)"

TEST(a_choice_of_keys_becomes_the_mask_of_the_runtimes_attention)
{
    static const char *const cases[][3] = {
        {"int64", "scores = Identity(s)"},
        {"int64", INVERTED " bias = Mul(inverse, least)  scores = Add(s, bias)"},
        {"int64", INVERTED " hide = Cast <to = 9> (inverse)  bias = Where(hide, least, inverse)"
                           " scores = Add(s, bias)"},
        {"bool", "scores = Where(by_key, s, least)"},
        {"bool", "both = And(by_key, by_query)  bias = Where(both, zero, least)"
                 " scores = Add(s, bias)"},
        {"bool",
         "both = And(by_key, by_query)  bias = Where(both, zero, bottom)"
         " scores = Add(s, bias)",
         "raw = Softmax(scores)  empty = IsNaN(raw)  p = Where(empty, zero, raw)"},
    };
    for (size_t i = 0; i < KILN_COUNT(cases); i++) {
        trial t = aim(attention("n", cases[i][0], cases[i][1], cases[i][2]),
                      KILN_TARGET_ONNXRUNTIME, fp32);
        assert_string_equal(test_first_op(t.lowered, "Attention")->domain, KILN_CONTRIB_DOMAIN);
        finish(&t, 1e-5);

        t = aim(attention("n", cases[i][0], cases[i][1], cases[i][2]), KILN_TARGET_ONNXRUNTIME,
                dynamic);
        assert_int_equal(test_count_ops(t.lowered, "QAttention"), 1);
        const kiln_node *out = test_first_op(t.lowered, "DynamicQuantizeMatMul");
        if (!cases[i][2]) /* Its smoothing went into the values. */
            assert_string_equal(kiln_node_input(out, 0)->producer->op_type, "QAttention");
        finish(&t, 0.06);
    }
}

TEST(any_other_mask_leaves_attention_in_standard_ops)
{
    static const char *const cases[][2] = {
        {"float", "inverse = Sub(one, by_key)  scores = Add(s, inverse)"},
        {"int64", INVERTED " bias = Neg(inverse)  scores = Add(s, bias)"},
        {"int64", INVERTED " bias = Sub(zero, inverse)  scores = Add(s, bias)"},
        {"bool", "scores = Where(by_key, s, low)"},
        {"bool", "scores = Add(s, w_heads)"},
    };
    for (size_t i = 0; i < KILN_COUNT(cases); i++) {
        trial t =
            aim(attention("n", cases[i][0], cases[i][1], NULL), KILN_TARGET_ONNXRUNTIME, dynamic);
        assert_int_equal(test_count_ops(t.lowered, "QAttention"), 0);
        expect_note(t.lowered, "it stays standard ops");
        finish(&t, 0.06);
    }
}

static kiln_model *layer(const char *epilogue)
{
    return test_model(
        "g (float[b,n,32] x, float[b,n,8] r, float[32] p_g, float[32] w_c,"
        "   float[32,8] w_w, float[8] w_b) => (float[b,n,8] y) {"
        " h = LayerNormalization(x, p_g, w_c)  p = MatMul(h, w_w)  s = Add(p, w_b) %s }",
        epilogue);
}

TEST(a_norm_does_the_smoothing_and_outliers_go_beside_the_layer)
{
    kiln_choice wide = dynamic, apart = dynamic;
    wide.full_range = true, apart.smoothing = 0, apart.outliers = 16;
    trial t = aim(layer("y = Gelu(s)"), KILN_TARGET_ONNXRUNTIME, dynamic);
    expect_ops(t.lowered, "Norm DynamicQuantizeMatMul FastGelu");
    finish(&t, 0.03);
    t = aim(layer("y = Gelu(s)"), KILN_TARGET_KILN, dynamic);
    expect_note(t.lowered, "only for --target onnxruntime");
    finish(&t, 1e-5);
    t = aim(layer("y = Add(s, r)"), KILN_TARGET_ONNXRUNTIME, wide);
    finish(&t, 0.02);
    t = aim(layer("y = Add(s, r)"), KILN_TARGET_ONNXRUNTIME, apart);
    expect_ops(t.lowered, "Norm Gather MatMul Mul DynamicQuantizeMatMul Sum");
    finish(&t, 0.01);
    t = aim(layer("a = Relu(s)  y = Add(a, r)"), KILN_TARGET_ONNXRUNTIME, apart);
    finish(&t, 0.01);
}

TEST(openvino_gets_unsigned_inputs_and_rounded_queries_and_keys)
{
    trial t =
        aim(attention("4", "bool", "scores = Identity(s)", NULL), KILN_TARGET_OPENVINO, fixed);
    size_t counts[2] = {0};
    KILN_EACH_NODE (node, t.lowered)
        if (kiln_node_is(node, "QuantizeLinear"))
            counts[kiln_node_input(node, 2)->constant->dtype == KILN_INT8]++;
    assert_int_equal(counts[0], 2); /* x, which three layers share, and the last layer's input. */
    assert_int_equal(counts[1], 2);
    finish(&t, 0.1);
}

TEST(openvino_gets_8_bits_into_a_pool_and_both_sides_of_a_residual)
{
    trial t = aim(test_model("g (float[1,8,8,8] x, float[8,8,1,1] w_a) => (float[1,8,4,4] y) {"
                             " p = MaxPool <kernel_shape = [2,2], strides = [2,2]> (x)"
                             " a = Conv(p, w_a)  y = Add(a, p) }"),
                  KILN_TARGET_OPENVINO, fixed);
    const kiln_node *add = test_first_op(t.lowered, "Add");
    assert_non_null(kiln_produced_by(kiln_node_input(add, 0), "DequantizeLinear"));
    assert_non_null(kiln_produced_by(kiln_node_input(add, 1), "DequantizeLinear"));
    assert_non_null(kiln_produced_by(kiln_node_input(test_first_op(t.lowered, "MaxPool"), 0),
                                     "DequantizeLinear"));
    finish(&t, 0.04);
}

TEST(convolutions_of_one_input_share_its_smoothing)
{
    kiln_choice smoothed = fixed;
    smoothed.smoothing = 0.5F;
    kiln_model *model = test_model(
        "g (float[1,8,8,8] x, float[8,1,1] p_g, float[8,8,1,1] w_a, float[8,8,1,1] w_b) =>"
        " (float[1,8,4,4] y) { m = Mul(x, p_g)  r = Relu(m)"
        " p = MaxPool <kernel_shape = [2,2], strides = [2,2]> (r)"
        " a = Conv(p, w_a)  b = Conv(p, w_b)  y = Sub(a, b) }");
    scale_alternate(model, "p_g", 0, 0.05F);
    trial t = aim(model, KILN_TARGET_OPENVINO, smoothed);
    expect_ops(t.lowered, "Mul Relu Mul QuantizeLinear DequantizeLinear MaxPool QuantizeLinear "
                          "DequantizeLinear DequantizeLinear Conv DequantizeLinear Conv Sub");
    finish(&t, 0.04);
}

TEST(tensorrt_gets_tables_and_layers_by_its_rules)
{
    static const kiln_choice fp8 = {KILN_PRECISION_FP8, .scaling = KILN_SCALING_STATIC};
    for (int i = 0; i < 2; i++) {
        trial t = aim(test_model("g (int64[b,n] ids, float[256,16] w_table, float[16,16] w_w) =>"
                                 " (float[b,n,16] y) { rows = Gather(w_table, ids)"
                                 " a = Relu(rows)  y = MatMul(a, w_w) }"),
                      KILN_TARGET_TENSORRT, i ? fp8 : fixed);
        assert_int_equal(test_count_ops(t.lowered, "DequantizeLinear"), 3);
        expect_ok(kiln_tensorrt_check(t.lowered, &test_error));
        finish(&t, i ? 0.1 : 0.04);
    }
}

TEST(tensorrt_multiplies_in_fp16)
{
    trial t = aim(layer("y = Gelu(s)"), KILN_TARGET_TENSORRT,
                  (kiln_choice){.precision = KILN_PRECISION_FP16});
    assert_int_equal(kiln_node_input(test_first_op(t.lowered, "MatMul"), 0)->type.dtype,
                     KILN_FLOAT16);
    expect_ok(kiln_tensorrt_check(t.lowered, &test_error));
    finish(&t, 0.003);
}

static kiln_model *paired(const char *nodes)
{
    return test_model(
        "g (float[4,2] x) => (float[4,2] y) <float s = {0.02}, float[2] both = {1, 2},"
        " float negative = {-1}, int8 z = {0}, int8 shifted = {3}, uint8 u = {0},"
        " uint8 half = {128}, int8[2,2] w = {1, -2, 3, 127}, uint8[2,2] v = {0, 9, 70, 255},"
        " int32[2] c = {500, -900}, int64[4] rows = {0, 1, 1, 0}> { %s }",
        nodes);
}

#define PAIR(operands) "q = QuantizeLinear(x, " operands ")  y = DequantizeLinear(q, " operands ")"

TEST(each_of_tensorrts_rules_is_checked)
{
    static const char *const cases[][2] = {
        {PAIR("s, u"), "must be int8 or e4m3"},
        {PAIR("s"), "must be int8 or e4m3"},
        {PAIR("s, shifted"), "zero points"},
        {PAIR("negative, z"), "positive constants"},
        {"q = QuantizeLinear <output_dtype = 3> (x, both)  y = DequantizeLinear(q, both)",
         "an activation must have one scale"},
        {"d = DequantizeLinear <axis = 0> (w, both)  y = MatMul(x, d)", "output channels"},
        {"g = Gather(w, rows)  y = DequantizeLinear(g, s, z)", "only DequantizeLinear"},
        {"q, a, b = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, a, b)", "must be by"},
        {"d = DequantizeLinear(w, s)  q = QuantizeLinear <output_dtype = 17> (x, s)"
         " e = DequantizeLinear(q, s)  y = MatMul(e, d)",
         "int8 and fp8"},
    };
    for (size_t i = 0; i < KILN_COUNT(cases); i++) {
        kiln_model *model = paired(cases[i][0]);
        expect_error(kiln_tensorrt_check(model, &test_error), KILN_ERR_INPUT, cases[i][1]);
        kiln_model_destroy(model);
    }
}

TEST(trained_grids_are_made_symmetric)
{
    static const struct {
        const char *nodes;
        double tolerance;
    } cases[] = {
        {PAIR("s, half"), 0},
        {PAIR("s, u"), 0.05}, /* Its lower end is a Relu. */
        {PAIR("s, shifted"), 0.03},
        {"d = DequantizeLinear(v, s, half)  y = MatMul(x, d)", 1e-6},
        {"d = DequantizeLinear(v, s, u)  y = MatMul(x, d)", 0.02},
        {"d = DequantizeLinear(c, s)  y = Add(x, d)", 1e-6},
    };
    for (size_t i = 0; i < KILN_COUNT(cases); i++) {
        kiln_model *model = paired(cases[i].nodes), *remade = kiln_model_clone(model);
        assert_int_equal(kiln_tensorrt_check(model, &test_error), KILN_ERR_INPUT);
        expect_ok(kiln_rule_apply(&kiln_make_symmetric, remade, NULL, NULL, &test_error));
        expect_ok(kiln_tensorrt_check(remade, &test_error));
        expect_same_outputs(remade, model, cases[i].tolerance);
        kiln_model_destroy(remade);
        kiln_model_destroy(model);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_choice_of_keys_becomes_the_mask_of_the_runtimes_attention),
        cmocka_unit_test(any_other_mask_leaves_attention_in_standard_ops),
        cmocka_unit_test(a_norm_does_the_smoothing_and_outliers_go_beside_the_layer),
        cmocka_unit_test(openvino_gets_unsigned_inputs_and_rounded_queries_and_keys),
        cmocka_unit_test(openvino_gets_8_bits_into_a_pool_and_both_sides_of_a_residual),
        cmocka_unit_test(convolutions_of_one_input_share_its_smoothing),
        cmocka_unit_test(tensorrt_gets_tables_and_layers_by_its_rules),
        cmocka_unit_test(tensorrt_multiplies_in_fp16),
        cmocka_unit_test(each_of_tensorrts_rules_is_checked),
        cmocka_unit_test(trained_grids_are_made_symmetric),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
