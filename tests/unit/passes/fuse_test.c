/* GELU, Norm and Attention. e2e/test_fusion.py has more spellings of attention, against NumPy. */
#include "passes/fuse/fuse.h"
#include "support/passes.h"

static kiln_model *before, *after;

static int destroy_models(void **state)
{
    (void)state;
    kiln_model_destroy(after);
    kiln_model_destroy(before);
    before = after = NULL;
    return 0;
}

static void fuse(const char *head, const char *body)
{
    destroy_models(NULL);
    before = test_model("%s { %s }", head, body);
    after = test_fused(before);
    expect_same_outputs(after, before, 1e-5);
}

static void expect_fusion(const char *head, const char *body, const char *op_types)
{
    fuse(head, body);
    expect_ops(after, op_types);
}

static void expect_declined(const char *head, const char *body, const char *op, const char *reason)
{
    fuse(head, body);
    assert_int_equal(test_count_ops(after, op), 0);
    expect_note(after, reason);
}

static const char gelu[] =
    "g (float[n,8] x) => (float[n,8] y) <float one = {1}, float two = {2}, float three = {3},"
    " float half = {0.5}, float root = {1.4142135}, float inverse = {0.70710678},"
    " float slope = {0.79788456}, float bend = {0.044715}>";

#define ERF "d = Div (x, root)  e = Erf (d) "
#define TANH_TAIL "t = Tanh (s)  p = Add (t, one)  h = Mul (x, half)  y = Mul (h, p)"

TEST(gelu_fuses_wherever_its_half_stands)
{
    expect_fusion(gelu, ERF "p = Add (e, one)  q = Mul (x, p)  y = Mul (q, half)", "Gelu");
    expect_fusion(gelu, ERF "p = Add (one, e)  q = Mul (half, x)  y = Mul (p, q)", "Gelu");
    expect_fusion(gelu, ERF "p = Add (e, one)  q = Div (p, two)  y = Mul (x, q)", "Gelu");
    expect_fusion(gelu,
                  "d = Mul (x, inverse)  e = Erf (d)  p = Mul (e, half)  q = Add (p, half)"
                  " y = Mul (q, x)",
                  "Gelu");
    assert_null(kiln_node_attribute(after->graph->first, "approximate"));
}

TEST(the_tanh_form_stays_the_tanh_form)
{
    expect_fusion(gelu,
                  "c = Pow (x, three)  b = Mul (c, bend)  a = Add (x, b)"
                  " s = Mul (a, slope) " TANH_TAIL,
                  "Gelu");
    expect_fusion(gelu,
                  "b = Mul (x, bend)  c = Mul (b, x)  a = Add (c, one)  k = Mul (x, slope)"
                  " s = Mul (k, a) " TANH_TAIL,
                  "Gelu");
    assert_string_equal(kiln_node_string(after->graph->first, "approximate", ""), "tanh");
}

TEST(other_curves_are_not_gelu)
{
    expect_declined(gelu, "s = Mul (x, slope) " TANH_TAIL, "Gelu", "not GELU's function of 'x'");
    expect_fusion(gelu, ERF "p = Add (e, one)  y = Mul (x, p)", "Div Erf Add Mul");
    expect_fusion(gelu, ERF "p = Add (e, two)  q = Mul (x, p)  y = Mul (q, half)",
                  "Div Erf Add Mul Mul");
}

static const char norm[] =
    "g (float[b,8,8] x, float[b,8,8] r, float[8] g, float[8] w_g, float[1,1,8] w_b, float[8,1] w_c,"
    " float[8,8] w_) => (float[b,8,8] y) <float one = {1}, float two = {2}, float eps = {0.01},"
    " int64[1] last = {2}, int64[1] middle = {1}>";

#define SPREAD(d, axis)                                                                            \
    "q = Pow (" d ", two)  v = ReduceMean (q, " axis ")  e = Add (v, eps)  s = Sqrt (e) "
#define CENTRE "m = ReduceMean (x, last)  d = Sub (x, m) "

TEST(layer_norm_fuses)
{
    expect_fusion(norm,
                  CENTRE SPREAD("d", "last") "u = Div (d, s)  a = Mul (u, w_g)  y = Add (a, w_b)",
                  "Norm");
    assert_false(after->graph->first->fused->norm.rms);
    expect_fusion(norm, CENTRE SPREAD("d", "last") "y = Div (d, s)", "Norm");
    expect_fusion(norm, "y, mean = LayerNormalization <axis = 2, epsilon = 0.1> (x, w_g)", "Norm");
}

TEST(rms_norm_fuses)
{
    expect_fusion(norm, SPREAD("x", "last") "i = Div (one, s)  u = Mul (x, i)  y = Mul (w_g, u)",
                  "Norm");
    expect_fusion(norm,
                  "q = Mul (x, x)  v = ReduceMean (q, last)  e = Add (eps, v)  s = Sqrt (e)"
                  " i = Reciprocal (s)  u = Mul (i, x)  y = Add (u, w_b)",
                  "Norm");
    assert_true(after->graph->first->fused->norm.rms);
}

TEST(a_gain_that_is_no_constant_row_stays_outside)
{
    expect_fusion(norm, SPREAD("x", "last") "u = Div (x, s)  y = Mul (u, w_c)", "Norm Mul");
    expect_fusion(norm, SPREAD("x", "last") "u = Div (x, s)  y = Mul (u, g)", "Norm Mul");
    expect_declined(norm, "y = LayerNormalization (x, g)", "Norm", "not constant fp32 vectors");
}

TEST(norms_over_other_axes_are_declined)
{
    expect_declined(norm, SPREAD("x", "middle") "y = Div (x, s)", "Norm", "over the last axis");
    expect_declined(norm, "y = LayerNormalization <axis = 1> (x, w_)", "Norm",
                    "more than the last");
}

TEST(a_norm_whose_statistics_are_read_is_declined)
{
    expect_declined(norm, "u, m = LayerNormalization (x, w_g)  y = Add (u, m)", "Norm",
                    "'m' is used");
}

TEST(a_residual_goes_to_a_linear_or_else_to_the_norm)
{
    expect_fusion(norm, "a = Add (g, x)  y = LayerNormalization (a, w_g)", "Norm");
    assert_string_equal(kiln_node_input(after->graph->first, KILN_NORM_RESIDUAL)->name, "g");
    expect_fusion(norm, "p = MatMul (x, w_)  a = Add (p, r)  y = LayerNormalization (a, w_g)",
                  "Linear Norm");
    assert_false(after->graph->last->fused->norm.has_residual);
    expect_fusion(norm, "a = Add (x, r)  u = LayerNormalization (a, w_g)  y = Mul (u, a)",
                  "Add Norm Mul");
}

TEST(standard_fusion_makes_no_op_of_ours)
{
    before = test_model("%s { " ERF "p = Add (e, one)  q = Mul (x, p)  u = Mul (q, half)"
                        " y = LayerNormalization (u, one) }",
                        gelu);
    after = test_repaired(before);
    expect_ok(kiln_fuse_for_flat_qdq(after, &test_error));
    expect_ops(after, "Gelu LayerNormalization");
}

static const char rows[] =
    "g (float[b,l,8] x, float[8,8] w_q, float[8,8] w_k, float[8,8] w_v, float[8,24] w_all)"
    " => (float[b,l,8] y) <int64[4] split = {0, 0, 2, 4}, int64[3] join = {0, 0, 8},"
    " int64[4] scrambled = {0, 2, -1, 4}, int64[5] packed = {0, 0, 3, 2, 4}, float root = {2},"
    " int64 i0 = {0}, int64 i1 = {1}, int64 i2 = {2}>";

#define PROJECT "q = MatMul (x, w_q)  k = MatMul (x, w_k)  v = MatMul (x, w_v) "
#define SPLIT                                                                                      \
    "q4 = Reshape (q, split)  k4 = Reshape (k, split)  v4 = Reshape (v, split)"                    \
    " qh = Transpose <perm = [0,2,1,3]> (q4)  kt = Transpose <perm = [0,2,3,1]> (k4)"              \
    " vh = Transpose <perm = [0,2,1,3]> (v4) "
#define ATTEND "p = MatMul (qh, kt)  s = Div (p, root)  a = Softmax (s)  o = MatMul (a, vh) "
#define JOIN "t = Transpose <perm = [0,2,1,3]> (o)  y = Reshape (t, join)"

static const kiln_attention_spec *attention_spec(void)
{
    return &test_first_op(after, "Attention")->fused->attention;
}

TEST(attention_finds_its_heads_and_scale)
{
    expect_fusion(rows, PROJECT SPLIT ATTEND JOIN, "Linear Attention");
    assert_int_equal(attention_spec()->heads, 2);
    assert_int_equal(attention_spec()->head_size, 4);
    expect_near(attention_spec()->scale, 0.5, 0);
}

TEST(a_packed_projection_is_read_in_place)
{
    expect_fusion(
        rows,
        "all = MatMul (x, w_all)  v, q, k = Split <axis = 2, num_outputs = 3> (all) " SPLIT ATTEND
            JOIN,
        "Linear Attention");
    assert_int_equal(attention_spec()->k_offset, 16);
    expect_fusion(
        rows,
        "all = MatMul (x, w_all)  r = Reshape (all, packed)"
        " h = Transpose <perm = [2,0,3,1,4]> (r)  qh = Gather (h, i0)  kh = Gather (h, i2)"
        " vh = Gather (h, i1)  kt = Transpose <perm = [0,1,3,2]> (kh) " ATTEND JOIN,
        "Linear Attention");
    assert_int_equal(attention_spec()->k_offset, 16);
}

TEST(reshapes_that_scramble_heads_stay)
{
    expect_fusion(
        rows, PROJECT SPLIT ATTEND "t = Transpose <perm = [0,2,3,1]> (o)  y = Reshape (t, join)",
        "Linear Attention Transpose Reshape");
    expect_fusion(rows,
                  "qh = Reshape (x, scrambled)  vh = Relu (qh)"
                  " kt = Transpose <perm = [0,1,3,2]> (vh) " ATTEND JOIN,
                  "Reshape Relu Attention");
    assert_int_equal(attention_spec()->q_layout, KILN_LAYOUT_HEADS);
}

static const char heads[] =
    "g (float[b,2,3,4] q, float[b,2,4,3] k, float[b,2,3,4] v, bool[3,3] c, bool[3] d,"
    " float[1,1,1,1,3] wide) => (float[b,2,3,4] y) <float low = {-9}, float lower = {-99},"
    " int64[1] first = {0}, bool[3,3] past = {1,0,0, 1,1,0, 1,1,1},"
    " bool[3,3] window = {1,0,0, 1,1,0, 0,1,1}>";

#define SCORE "p = MatMul (q, k) "
#define MIX "a = Softmax (s)  y = MatMul (a, v)"

TEST(only_a_whole_triangle_is_causal)
{
    expect_fusion(heads, SCORE "s = Where (past, p, low) " MIX, "Transpose Attention");
    assert_true(attention_spec()->causal && !attention_spec()->has_keep);
    expect_fusion(heads, SCORE "s = Where (window, p, low) " MIX, "Transpose Attention");
    assert_false(attention_spec()->causal);
    fuse(heads, SCORE "s = Where (past, low, p) " MIX);
    assert_false(attention_spec()->causal);
}

TEST(a_softmax_over_the_queries_is_declined)
{
    expect_declined(heads, SCORE "a = Softmax <axis = 2> (p)  y = MatMul (a, v)", "Attention",
                    "not over the keys");
}

TEST(weights_or_scores_that_others_read_are_declined)
{
    expect_declined(heads, SCORE "a = Softmax (p)  o = MatMul (a, v)  y = MatMul (a, o)",
                    "Attention", "'a' has 2 uses");
    expect_declined(heads,
                    SCORE "s = Add (p, low)  a = Softmax (s)  o = MatMul (a, v)  y = MatMul (p, o)",
                    "Attention", "'p' has 2 uses");
}

TEST(scores_that_the_op_cannot_make_are_declined)
{
    expect_declined(heads, SCORE "s = Tanh (p) " MIX, "Attention", "not a scaled and masked");
    expect_declined(heads, SCORE "s = Mul (p, low) " MIX, "Attention", "scaled by -9");
    expect_declined(heads, SCORE "t = Where (c, p, low)  s = Where (d, t, lower) " MIX, "Attention",
                    "different numbers");
    expect_declined(heads,
                    SCORE
                    "s = Add (p, wide)  a = Softmax (s)  o = MatMul (a, v)  y = Squeeze (o, first)",
                    "Attention", "number of axes");
}

TEST(heads_must_be_fixed_and_masks_must_not_add_any)
{
    expect_declined(
        "g (float[b,h,3,4] q, float[b,h,4,3] k, float[b,h,3,4] v) => (float[b,h,3,4] y)",
        "s = MatMul (q, k) " MIX, "Attention", "not fixed");
    expect_declined("g (float[b,1,3,4] q, float[b,1,4,3] k, float[b,1,3,4] v, float[2,3,3] m) => "
                    "(float[b,2,3,4] y)",
                    SCORE "s = Add (p, m) " MIX, "Attention",
                    "may have more heads than the scores");
}

TEST(attention_fuses_inside_a_branch)
{
    expect_fusion("g (float[b,l,8] q, bool f) => (float[b,l,8] z)",
                  "k = Transpose <perm = [0,2,1]> (q)  v = Relu (q)  z = If (f) <"
                  " then_branch = one () => (float[b,l,8] y) { s = MatMul (q, k) " MIX " },"
                  " else_branch = two () => (float[b,l,8] u) { u = Neg (q) }>",
                  "Relu If Attention Neg");
}

#define CASE(name) cmocka_unit_test_teardown(name, destroy_models)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(gelu_fuses_wherever_its_half_stands),
        CASE(the_tanh_form_stays_the_tanh_form),
        CASE(other_curves_are_not_gelu),
        CASE(layer_norm_fuses),
        CASE(rms_norm_fuses),
        CASE(a_gain_that_is_no_constant_row_stays_outside),
        CASE(norms_over_other_axes_are_declined),
        CASE(a_norm_whose_statistics_are_read_is_declined),
        CASE(a_residual_goes_to_a_linear_or_else_to_the_norm),
        CASE(standard_fusion_makes_no_op_of_ours),
        CASE(attention_finds_its_heads_and_scale),
        CASE(a_packed_projection_is_read_in_place),
        CASE(reshapes_that_scramble_heads_stay),
        CASE(only_a_whole_triangle_is_causal),
        CASE(a_softmax_over_the_queries_is_declined),
        CASE(weights_or_scores_that_others_read_are_declined),
        CASE(scores_that_the_op_cannot_make_are_declined),
        CASE(heads_must_be_fixed_and_masks_must_not_add_any),
        CASE(attention_fuses_inside_a_branch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
