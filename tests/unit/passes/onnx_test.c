#include <string.h>
#include <unistd.h>

#include "common/files.h"
#include "common/sha256.h"
#include "passes/onnx.h"
#include "support/test.h"

#define HEADER "<ir_version: 10, opset_import: [\"\": 21]> "

static kiln_model *parse(const char *text)
{
    kiln_model *model;
    expect_ok(kiln_model_parse(text, test_folder(), &model, &test_error));
    return model;
}

static kiln_model *write_and_read(const kiln_model *model, const char *name)
{
    kiln_model *again;
    expect_ok(kiln_model_write(model, test_path(name), NULL, &test_error));
    expect_ok(kiln_model_read(test_path(name), test_folder(), &again, &test_error));
    return again;
}

/* y = Linear(x), with a weight large enough for the weight file. */
static kiln_model *fused_model(void)
{
    kiln_model *model = parse(HEADER "g (float[n,128] x) => (float[n,64] y) { y = Relu(x) }");
    kiln_value *weight =
        kiln_constant_create(model->graph, "w", KILN_FLOAT32, 2, (int64_t[]){128, 64}, NULL);
    ((float *)weight->constant->data)[8191] = 7;
    kiln_op_spec spec = {KILN_FAMILY_LINEAR, .linear = {.dtype = KILN_FLOAT32,
                                                        .weight_dtype = KILN_FLOAT32,
                                                        .activation = KILN_ACTIVATION_SILU}};
    kiln_value *inputs[KILN_OP_MAX_INPUTS] = {model->graph->inputs.items[0], weight};
    kiln_node_become_fused(model->graph->first, &spec, inputs);
    return model;
}

TEST(a_fused_node_survives_a_round_trip_to_the_same_bytes)
{
    kiln_model *model = fused_model();
    expect_ok(kiln_model_validate(model, true, &test_error));
    kiln_model *again = write_and_read(model, "a.onnx");
    assert_true(kiln_op_spec_equal(again->graph->first->fused, model->graph->first->fused));
    assert_true(kiln_tensor_get(kiln_model_value(again, "w")->constant, 8191) == 7);

    kiln_model *clone = kiln_model_clone(again);
    expect_ok(kiln_model_write(clone, test_path("b.onnx"), NULL, &test_error));
    kiln_digest first, second;
    expect_ok(kiln_sha256_file(test_path("a.onnx"), &first, &test_error));
    expect_ok(kiln_sha256_file(test_path("b.onnx"), &second, &test_error));
    assert_true(kiln_digest_equal(&first, &second));

    expect_ok(kiln_model_inline_functions(clone, &test_error));
    assert_null(clone->graph->first->fused);
    assert_ptr_equal(kiln_model_value(clone, "w")->constant->data,
                     kiln_model_value(again, "w")->constant->data);
    kiln_model_destroy(clone);
    kiln_model_destroy(again);
    kiln_model_destroy(model);
}

TEST(an_edited_body_is_not_our_op)
{
    kiln_model *model = fused_model(), *edited;
    kiln_bytes file;
    kiln_buffer bytes = {0};
    expect_ok(kiln_model_write(model, test_path("c.onnx"), NULL, &test_error));
    expect_ok(kiln_file_map(test_path("c.onnx"), &file, &test_error));
    kiln_buffer_append(&bytes, file.data, file.size_bytes);
    char *op = memmem(bytes.data, bytes.size_bytes, "\3Mul", 4);
    op[1] = 'A', op[2] = op[3] = 'd';
    expect_ok(kiln_file_write(test_path("d.onnx"), kiln_buffer_bytes(&bytes), &test_error));
    expect_ok(kiln_model_read(test_path("d.onnx"), test_folder(), &edited, &test_error));
    assert_null(edited->graph->first->fused);
    kiln_buffer_free(&bytes);
    kiln_file_unmap(&file);
    kiln_model_destroy(edited);
    kiln_model_destroy(model);
}

TEST(no_cut_of_a_model_is_taken_for_a_whole_one)
{
    kiln_model *model = parse(HEADER "g (float[2] x) => (float[2] y) { y = Relu(x) }"), *cut;
    kiln_bytes file;
    const char *path = test_path("cut.onnx");
    expect_ok(kiln_model_write(model, path, NULL, &test_error));
    expect_ok(kiln_file_map(path, &file, &test_error));
    for (size_t size_bytes = file.size_bytes; size_bytes--;) {
        assert_int_equal(truncate(path, (off_t)size_bytes), 0);
        expect_error(kiln_model_read(path, test_folder(), &cut, &test_error), KILN_ERR_INPUT,
                     "cut.onnx");
    }
    kiln_file_unmap(&file);
    kiln_model_destroy(model);
}

TEST(unsorted_nodes_are_sorted_and_cycles_refused)
{
    kiln_model *model =
        parse(HEADER "g (float[2] x, bool c) => (float[2] y) {"
                     " y = If(c) <then_branch = a () => (float[2] t) { t = Neg(r) },"
                     "            else_branch = b () => (float[2] t) { t = Abs(r) }>"
                     " r = Relu(x) }");
    assert_true(kiln_node_is(model->graph->first, "Relu"));
    assert_int_equal(kiln_model_value(model, "r")->uses.count, 2);
    expect_ok(kiln_model_check(model, &test_error));
    expect_ok(kiln_model_validate(model, true, &test_error));
    kiln_model_destroy(model);

    expect_error(kiln_model_parse(HEADER
                                  "g (float[2] x) => (float[2] y) { y = Add(x, z) z = Neg(y) }",
                                  test_folder(), &model, &test_error),
                 KILN_ERR_INPUT, "cycle");
}

TEST(stale_declared_shapes_are_not_believed)
{
    kiln_model *model = parse(HEADER "g (float[n,4] x) => (float[1,4] y) <float[1,4] r>"
                                     "{ r = Relu(x) y = Neg(r) }");
    expect_ok(kiln_model_infer_shapes(model, &test_error));
    assert_true(kiln_value_dim(kiln_model_value(model, "r"), 0) < 0);
    assert_true(kiln_value_dim(kiln_model_value(model, "y"), 0) < 0);
    assert_int_equal(kiln_value_dim(kiln_model_value(model, "y"), -1), 4);
    kiln_model_destroy(model);
}

TEST(raising_the_opset_keeps_the_interface)
{
    kiln_model *model = parse("<ir_version: 4, opset_import: [\"\": 9]> g (float[n,4] x) =>"
                              "(float[a,b] y) { y = Clip <min = 0.0, max = 6.0> (x) }");
    expect_ok(kiln_model_convert_opset(model, 21, &test_error));
    kiln_model *again = write_and_read(model, "raised.onnx");
    assert_int_equal(again->opset, 21);
    assert_int_equal(again->graph->last->inputs.count, 3);
    assert_string_equal(again->graph->outputs.items[0]->type.dims[1].symbol, "b");
    kiln_model_destroy(again);
    kiln_model_destroy(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fused_node_survives_a_round_trip_to_the_same_bytes),
        cmocka_unit_test(an_edited_body_is_not_our_op),
        cmocka_unit_test(no_cut_of_a_model_is_taken_for_a_whole_one),
        cmocka_unit_test(unsorted_nodes_are_sorted_and_cycles_refused),
        cmocka_unit_test(stale_declared_shapes_are_not_believed),
        cmocka_unit_test(raising_the_opset_keeps_the_interface),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
