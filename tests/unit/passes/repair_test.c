#include "passes/repair/repair.h"
#include "support/passes.h"
#include "verify/session.h"

#define OPSET(n) "<ir_version: 7, opset_import: [\"\": " #n "]> "

static kiln_model *before, *after;

static int destroy_models(void **state)
{
    (void)state;
    kiln_model_destroy(after);
    kiln_model_destroy(before);
    before = after = NULL;
    return 0;
}

/* Also checks that a second repair finds nothing to do. */
static void expect_repair(const char *text, const char *op_types)
{
    destroy_models(NULL);
    before = test_model("%s", text);
    after = test_repaired(before);
    expect_ops(after, op_types);
    expect_same_outputs(after, before, 1e-5);
    kiln_model *again = test_repaired(after);
    expect_ops(again, op_types);
    kiln_model_destroy(again);
}

TEST(constants_are_lifted_and_copies_removed)
{
    expect_repair("g (float[n,2] x) => (float[n,2] y) {"
                  " a = Constant <value = float[2] {1, 2}> ()  b = Constant <value_float = 3.0> ()"
                  " c = Identity (x)  d = Dropout (c)  e = Cast <to = 1> (d)"
                  " f = Add (e, a)  y = Mul (f, b) }",
                  "Add Mul");
}

TEST(outputs_keep_their_names)
{
    expect_repair("g (float[n] x) => (float[n] y, float[n] a, float[n] b, float[1] c) {"
                  " y = Identity (x)  a = Relu (x)  b = Relu (x)"
                  " k = Constant <value = float[1] {1}> ()  c = Neg (k) }",
                  "Identity Relu Relu Neg");
}

TEST(a_dropout_whose_mask_is_read_stays)
{
    expect_repair("g (float[n] x) => (float[n] y, bool[n] m) { d, m = Dropout (x)  y = Relu (d) }",
                  "Dropout Relu");
}

TEST(initialisers_leave_the_inputs)
{
    expect_repair("<ir_version: 3, opset_import: [\"\": 8]>"
                  "g (float[n,2] x, float[2] k = {1, 2}) => (float[n,2] y) { y = Add (x, k) }",
                  "Add");
    assert_int_equal(after->graph->inputs.count, 1);
    assert_int_equal(after->opset, KILN_OP_MIN_OPSET);
}

TEST(a_default_that_can_be_fed_is_not_folded)
{
    expect_repair(OPSET(13) "g (float[n,2] x, float[2] k = {1, 2}) => (float[n,2] y) { m = Neg (k) "
                            " y = Add (x, m) }",
                  "Neg Add");
    assert_int_equal(after->graph->inputs.count, 2);
    assert_int_equal(after->graph->initializers.count, 1);
}

TEST(a_second_stream_gets_axes_of_its_own)
{
    expect_repair("g (float[n,4] a, float[n,4] b, float[4,4] w_) => (float[n,4] p, float[n,4] q) { "
                  "p = MatMul (a, w_)  q = MatMul (b, w_) }",
                  "Identity MatMul MatMul");
}

TEST(nodes_get_names_of_their_own)
{
    expect_repair("g (float[n] x) => (float[n] y) {"
                  " a = Neg (x)  b = Neg (a)  [twin] c = Neg (b)  [twin] y = Neg (c) }",
                  "Neg Neg Neg Neg");
    KILN_EACH_NODE (node, after) {
        assert_true(node->name[0]);
        for (kiln_node *other = node->next; other; other = other->next)
            assert_string_not_equal(node->name, other->name);
    }
}

TEST(functions_are_inlined)
{
    expect_repair("<ir_version: 8, opset_import: [\"\": 17, \"my\": 1]>"
                  "g (float[n] x) => (float[n] y) { y = my.Twice (x) }"
                  "<domain: \"my\", opset_import: [\"\": 17]> Twice (a) => (b) { b = Add (a, a) }",
                  "Add");
}

TEST(weights_behind_casts_and_transposes_are_folded)
{
    expect_repair("g (float[n,80] x, float[96,80] w_) => (float[n,96] y) {"
                  " h = Cast <to = 10> (w_)  f = Cast <to = 1> (h)  t = Transpose (f)"
                  " y = MatMul (x, t) }",
                  "MatMul");
    assert_int_equal(after->graph->initializers.count, 1);
}

TEST(a_tied_weight_is_not_stored_twice)
{
    expect_repair("g (int64[n] i, float[96,80] w_) => (float[n,96] y) {"
                  " x = Gather (w_, i)  t = Transpose (w_)  y = MatMul (x, t) }",
                  "Gather Transpose MatMul");
}

TEST(the_parts_of_a_packed_weight_are_folded)
{
    expect_repair("g (float[n,80] x, float[80,96] w_) => (float[n,48] y) {"
                  " a, b = Split <axis = 1, num_outputs = 2> (w_)"
                  " p = MatMul (x, a)  q = MatMul (x, b)  y = Mul (p, q) }",
                  "MatMul MatMul Mul");
}

TEST(folding_does_not_grow_the_model)
{
    expect_repair("g (float[1] x) => (float[300,300] y) <int64[2] s = {300, 300}> {"
                  " c = ConstantOfShape (s)  y = Add (x, c) }",
                  "ConstantOfShape Add");
}

TEST(random_ops_and_quantised_weights_are_neither_folded_nor_merged)
{
    before = test_model("g (float[2] x, float[2] w_) => (float[2] y) <float s = {0.1}> {"
                        " a = RandomNormalLike (w_)  b = RandomNormalLike (w_)"
                        " q = QuantizeLinear (w_, s)  d = DequantizeLinear (q, s)"
                        " y = Sum (x, a, b, d) }");
    after = test_repaired(before);
    expect_ops(after, "RandomNormalLike RandomNormalLike QuantizeLinear DequantizeLinear Sum");
}

TEST(a_node_that_cannot_be_run_does_not_stop_the_folding)
{
    before = test_model("g (float[2] x, float[2] w_) => (float[2] y) <int64[2] i = {0, 7}> {"
                        " a = Neg (w_)  bad = Gather (a, i)  b = Abs (bad)  c = Exp (a)"
                        " y = Sum (x, b, c) }");
    after = test_repaired(before);
    expect_ops(after, "Gather Abs Sum");
}

static size_t evaluations;

static kiln_status count_evaluation(const char *path, kiln_evaluation_sink *sink, void *context,
                                    kiln_error *err)
{
    evaluations++;
    return kiln_evaluate_constants(path, sink, context, err);
}

TEST(a_long_chain_takes_one_evaluation)
{
    kiln_buffer chain = {0};
    for (int i = 0; i < 500; i++)
        kiln_buffer_printf(&chain, "w_%d = Sin (w_%d)\n", i + 1, i);
    before = test_model("g (float[2] x, float[2] w_0) => (float[2] y) { %s y = Add (x, w_500) }",
                        chain.data);
    kiln_buffer_free(&chain);
    expect_ok(kiln_repair(before, count_evaluation, &test_error));
    expect_ops(before, "Add");
    assert_int_equal(evaluations, 1);
}

TEST(known_dimensions_are_folded)
{
    expect_repair("g (float[n,16] x) => (float[n,16] y) <int64 i = {1}> {"
                  " s = Shape (x)  d = Gather (s, i)  f = Cast <to = 1> (d)  r = Sqrt (f)"
                  " y = Div (x, r) }",
                  "Div");
}

TEST(computed_shapes_become_constants)
{
    expect_repair("g (float[b,l,8] x) => (float[b,l,2,4] y) <int64[2] tail = {-1, 4}> {"
                  " r = Relu (x)  head = Shape <end = 2> (x)  s = Concat <axis = 0> (head, tail)"
                  " y = Reshape (r, s) }",
                  "Relu Reshape");
    assert_memory_equal(after->graph->last->inputs.items[1]->constant->data,
                        ((int64_t[]){0, 0, 2, 4}), 4 * sizeof(int64_t));
}

TEST(a_shape_that_swaps_dynamic_dimensions_stays_computed)
{
    expect_repair("g (float[b,l] x) => (float[l,b] y) <int64[2] i = {1, 0}> {"
                  " s = Shape (x)  t = Gather (s, i)  y = Reshape (x, t) }",
                  "Shape Gather Reshape");
}

TEST(no_value_is_computed_from_the_names_of_dimensions)
{
    expect_repair("g (float[n] a, float[n] b) => (float[1] y) {"
                  " p = Shape (a)  q = Shape (b)  d = Sub (p, q)  y = Cast <to = 1> (d) }",
                  "Shape Shape Sub Cast");
}

TEST(a_stale_inner_shape_is_not_believed)
{
    before = test_model("g (float[n] x) => (float[1] y) <float[1] r> {"
                        " r = Softsign (x)  s = Shape (r)  y = Cast <to = 1> (s) }");
    after = test_repaired(before);
    expect_ops(after, "Softsign Shape Cast");
}

TEST(a_size_that_inference_gets_wrong_is_not_folded)
{
    before = test_model("g (float[1,1,2] x) => (float[3] y) {"
                        " p = MaxPool <ceil_mode = 1, kernel_shape = [1], strides = [2]> (x)"
                        " r = Softsign (p)  s = Shape (r)  y = Cast <to = 1> (s) }");
    after = test_repaired(before);
    expect_ops(after, "MaxPool Softsign Shape Cast");
}

TEST(a_gemm_over_flattened_rows_is_a_matmul)
{
    expect_repair("g (float[b,l,8] x, float[8,4] w_, float[4] w_b) => (float[b,l,4] y)"
                  " <int64[2] flat = {-1, 8}, int64[1] tail = {4}> {"
                  " rows = Reshape (x, flat)  p = Gemm (rows, w_, w_b)  head = Shape <end = 2> (x)"
                  " s = Concat <axis = 0> (head, tail)  y = Reshape (p, s) }",
                  "MatMul Add");
}

TEST(duplicates_are_merged_but_near_duplicates_are_not)
{
    expect_repair("g (float[n] x) => (float[n] y) <float a = {2}, float b = {2}> {"
                  " p = Mul (x, a)  q = Mul (x, b)  r = Elu <alpha = 1.0> (p)"
                  " s = Elu <alpha = 1.0> (q)  t = Elu <alpha = 2.0> (q)  y = Sum (r, s, t) }",
                  "Mul Elu Elu Sum");
}

#define STATISTICS "float[6] w_g, float[6] w_s, float[6] w_m, float[6] p_v"
#define NORMALISE "BatchNormalization (c, w_g, w_s, w_m, p_v)"

TEST(batch_norm_folds_into_each_kind_of_layer)
{
    expect_repair("g (float[n,4,5,5] x, float[6,2,3,3] w_, " STATISTICS ") => (float[n,6,3,3] y) {"
                  " c = Conv <group = 2> (x, w_)  y = " NORMALISE " }",
                  "Conv");
    expect_repair("g (float[n,4,5] x, float[4,3,2] w_, float[6] w_b, " STATISTICS
                  ") => (float[n,6,6] y) {"
                  " c = ConvTranspose <group = 2> (x, w_, w_b)  y = " NORMALISE " }",
                  "ConvTranspose");
    expect_repair(
        "g (float[n,4] x, float[6,4] w_, float[1,6] w_b, " STATISTICS ") => (float[n,6] y) {"
        " c = Gemm <transB = 1, alpha = 0.5, beta = 2.0> (x, w_, w_b)  y = " NORMALISE " }",
        "Gemm");
    expect_repair("g (float[n,4] x, float[4,6] w_, " STATISTICS ") => (float[n,6] y) {"
                  " c = Gemm (x, w_)  y = " NORMALISE " }",
                  "Gemm");
}

TEST(arithmetic_by_channel_folds_and_by_column_does_not)
{
    expect_repair("g (float[n,3,3] x, float[3,3,1] w_, float[3,1] p_a, float[1] p_b, float[3] p_c)"
                  " => (float[n,3,3] y) { c = Conv (x, w_)  d = Mul (p_a, c)  e = Sub (p_b, d)"
                  " f = Div (e, p_a)  g = Add (f, p_a)  y = Mul (g, p_c) }",
                  "Conv Mul");
}

TEST(a_shared_weight_or_result_is_not_scaled)
{
    expect_repair("g (float[n,3,3] x, float[3,3,1] w_, float[3,1] p_a) => (float[n,3,3] y) {"
                  " c = Conv (x, w_)  d = Mul (c, p_a)  y = Conv (d, w_) }",
                  "Conv Mul Conv");
    expect_repair("g (float[n,3,3] x, float[3,3,1] w_, float[3,1] p_a) => (float[n,3,3] y) {"
                  " c = Conv (x, w_)  d = Mul (c, p_a)  y = Add (c, d) }",
                  "Conv Mul Add");
}

TEST(branches_and_loops_are_repaired_too)
{
    expect_repair("g (float[n,4] x, bool f, float[4,4] w_) => (float[n,4] y) { y = If (f) <"
                  " then_branch = a () => (float[n,4] p) { t = Transpose (w_)  p = MatMul (x, t) },"
                  " else_branch = b () => (float[n,4] q) { u = Identity (x)  q = Relu (u) }> }",
                  "If MatMul Relu");
    expect_repair("g (float[2] x, float[2] w_) => (float[2] y) <int64 n = {3}, bool go = {1}> {"
                  " y = Loop (n, go, x) <body = b (int64 i, bool c, float[2] v)"
                  " => (bool d, float[2] u) { d = Identity (c)  e = Exp (w_)  u = Mul (v, e) }> }",
                  "Loop Identity Mul");
}

TEST(old_resizing_keeps_its_meaning)
{
#define RESIZE(opset, op, mode, scales)                                                            \
    OPSET(opset)                                                                                   \
    "g (float[1,1,5,7] x) => (float[1,1,h,w] y) <float[4] s = {1, 1, " scales "}> {"               \
    " y = " op " <mode = \"" mode "\"> (x, s) }"
    expect_repair(RESIZE(9, "Upsample", "linear", "2, 3"), "Resize");
    expect_repair(RESIZE(9, "Upsample", "nearest", "1.5, 2.6"), "Resize");
    expect_repair(RESIZE(10, "Resize", "linear", "0.6, 2"), "Resize");
    expect_repair(RESIZE(10, "Resize", "nearest", "0.6, 0.8"), "Resize");
    assert_int_equal(after->opset, KILN_OP_MIN_OPSET);

    expect_repair(RESIZE(10, "Resize", "nearest", "0.6, 1.7"), "Resize Resize");
}

TEST(old_softmax_and_hardmax_span_the_trailing_axes)
{
    expect_repair(OPSET(11) "g (float[n,3,4] x) => (float[n,3,4] y) { y = Softmax (x) }",
                  "Flatten Softmax Reshape");
    expect_repair(OPSET(11) "g (float[n,3,4] x) => (float[n,3,4] y) { y = Hardmax (x) }",
                  "Flatten Hardmax Reshape");
    expect_repair(OPSET(11) "g (float[n,3,4] x) => (float[n,3,4] y) { y = Hardmax <axis = 2> (x) }",
                  "Hardmax");
}

TEST(a_long_old_graph_is_raised_whole)
{
    kiln_buffer chain = {0};
    for (int i = 0; i < 300; i++)
        kiln_buffer_printf(&chain,
                           "u%d = Unsqueeze <axes = [%d]> (v%d) v%d = ReduceMax <axes = [%d], "
                           "keepdims = 0> (u%d)\n",
                           i, i % 3, i, i + 1, i % 3, i);
    before = test_model(OPSET(11) "g (float[n,2] v0) => (float[n,2] v300) { %s }", chain.data);
    kiln_buffer_free(&chain);
    after = test_repaired(before);
    assert_int_equal(after->opset, KILN_OP_MIN_OPSET);
    expect_same_outputs(after, before, 0);
}

TEST(a_node_without_its_operands_is_bad_input)
{
    before = test_model("g (float[n] x) => (float[n] y) { [lame] y = MatMul (x) }");
    expect_error(kiln_repair(before, kiln_evaluate_constants, &test_error), KILN_ERR_INPUT,
                 "MatMul 'lame' lacks its input 1");
}

TEST(a_node_without_its_attributes_never_reaches_the_converter)
{
    before = test_model(OPSET(9) "g (float[n] x) => (float[n] y) { [lame] y = Slice (x) }");
    expect_error(kiln_repair(before, kiln_evaluate_constants, &test_error), KILN_ERR_INPUT,
                 "Slice 'lame' is malformed");
}

#define CASE(name) cmocka_unit_test_teardown(name, destroy_models)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(constants_are_lifted_and_copies_removed),
        CASE(outputs_keep_their_names),
        CASE(a_dropout_whose_mask_is_read_stays),
        CASE(initialisers_leave_the_inputs),
        CASE(a_default_that_can_be_fed_is_not_folded),
        CASE(a_second_stream_gets_axes_of_its_own),
        CASE(nodes_get_names_of_their_own),
        CASE(functions_are_inlined),
        CASE(weights_behind_casts_and_transposes_are_folded),
        CASE(a_tied_weight_is_not_stored_twice),
        CASE(the_parts_of_a_packed_weight_are_folded),
        CASE(folding_does_not_grow_the_model),
        CASE(random_ops_and_quantised_weights_are_neither_folded_nor_merged),
        CASE(a_node_that_cannot_be_run_does_not_stop_the_folding),
        CASE(a_long_chain_takes_one_evaluation),
        CASE(known_dimensions_are_folded),
        CASE(computed_shapes_become_constants),
        CASE(a_shape_that_swaps_dynamic_dimensions_stays_computed),
        CASE(no_value_is_computed_from_the_names_of_dimensions),
        CASE(a_stale_inner_shape_is_not_believed),
        CASE(a_size_that_inference_gets_wrong_is_not_folded),
        CASE(a_gemm_over_flattened_rows_is_a_matmul),
        CASE(duplicates_are_merged_but_near_duplicates_are_not),
        CASE(batch_norm_folds_into_each_kind_of_layer),
        CASE(arithmetic_by_channel_folds_and_by_column_does_not),
        CASE(a_shared_weight_or_result_is_not_scaled),
        CASE(branches_and_loops_are_repaired_too),
        CASE(old_resizing_keeps_its_meaning),
        CASE(old_softmax_and_hardmax_span_the_trailing_axes),
        CASE(a_long_old_graph_is_raised_whole),
        CASE(a_node_without_its_operands_is_bad_input),
        CASE(a_node_without_its_attributes_never_reaches_the_converter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
