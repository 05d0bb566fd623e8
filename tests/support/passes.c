#include "support/passes.h"

#include <string.h>

#include "common/random.h"
#include "passes/fuse/fuse.h"
#include "passes/onnx.h"
#include "passes/repair/repair.h"
#include "verify/session.h"

static void make_weight(kiln_value *value, kiln_random *random)
{
    kiln_tensor tensor = {.dtype = KILN_FLOAT32, .rank = value->type.rank};
    for (int i = 0; i < tensor.rank; i++)
        tensor.dims[i] = value->type.dims[i].size;
    size_t count = kiln_tensor_count(&tensor);
    double scale = tensor.rank > 1 ? 1 / sqrt((double)tensor.dims[0]) : 1;
    tensor.data = kiln_alloc(count, sizeof(float));
    for (size_t i = 0; i < count; i++)
        kiln_tensor_set(&tensor, i,
                        value->name[0] == 'w' ? scale * kiln_random_normal(random)
                                              : 0.5 + kiln_random_uniform(random));
    kiln_value_make_constant(value, &tensor);
    value->is_graph_input = false;
    free(tensor.data);
}

kiln_model *test_model(const char *format, ...)
{
    kiln_buffer graph = {0};
    va_list args;
    va_start(args, format);
    kiln_buffer_vprintf(&graph, format, args);
    va_end(args);
    char *text = graph.data[0] == '<'
                     ? kiln_strdup(graph.data)
                     : kiln_format("<ir_version: 10, opset_import: [\"\": %d]>\n%s",
                                   KILN_OP_MIN_OPSET, graph.data);
    kiln_model *model = NULL;
    expect_ok(kiln_model_parse(text, test_folder(), &model, &test_error));
    free(text);
    kiln_buffer_free(&graph);

    kiln_random random = {1};
    size_t kept = 0;
    KILN_EACH (input, model->graph->inputs) {
        if (strncmp((*input)->name, "w_", 2) == 0 || strncmp((*input)->name, "p_", 2) == 0)
            make_weight(*input, &random);
        else
            model->graph->inputs.items[kept++] = *input;
    }
    model->graph->inputs.count = kept;
    return model;
}

kiln_model *test_repaired(const kiln_model *model)
{
    kiln_model *clone = kiln_model_clone(model);
    expect_ok(kiln_repair(clone, kiln_evaluate_constants, &test_error));
    return clone;
}

kiln_model *test_fused(const kiln_model *model)
{
    kiln_model *clone = test_repaired(model);
    expect_ok(kiln_fuse(clone, &test_error));
    return clone;
}

size_t test_count_ops(const kiln_model *model, const char *op_type)
{
    size_t count = 0;
    KILN_EACH_NODE (node, model)
        count += strcmp(node->op_type, op_type) == 0;
    return count;
}

kiln_node *test_first_op(const kiln_model *model, const char *op_type)
{
    KILN_EACH_NODE (node, model)
        if (strcmp(node->op_type, op_type) == 0)
            return node;
    fail_msg("the model has no %s", op_type);
    return NULL;
}

void expect_ops(const kiln_model *model, const char *op_types)
{
    kiln_buffer got = {0};
    KILN_EACH_NODE (node, model)
        kiln_buffer_printf(&got, "%s%s", got.size_bytes ? " " : "", node->op_type);
    assert_string_equal(kiln_buffer_text(&got), op_types);
    kiln_buffer_free(&got);
}

void expect_note(const kiln_model *model, const char *reason)
{
    KILN_EACH (note, model->notes)
        if (strstr(note->reason, reason))
            return;
    KILN_EACH (note, model->notes)
        print_error("note: %s\n", note->reason);
    fail_msg("no note says \"%s\"", reason);
}

static int64_t choose_size(kiln_map *sizes, kiln_arena *arena, kiln_dim dim)
{
    if (dim.size >= 0 || !dim.symbol)
        return dim.size >= 0 ? dim.size : 2;
    if (!kiln_map_get(sizes, dim.symbol))
        kiln_map_put(sizes, dim.symbol,
                     kiln_arena_copy(arena, &(int64_t){2 + sizes->count}, 1, sizeof(int64_t)));
    return *(int64_t *)kiln_map_get(sizes, dim.symbol);
}

static kiln_feed draw_feed(const kiln_model *model, uint64_t seed)
{
    kiln_random random = {seed};
    kiln_map sizes = {0};
    kiln_feed feed = {.arena = kiln_arena_create()};
    feed.names = kiln_arena_alloc(feed.arena, model->graph->inputs.count, sizeof *feed.names);
    feed.tensors = kiln_arena_alloc(feed.arena, model->graph->inputs.count, sizeof *feed.tensors);
    KILN_EACH (input, model->graph->inputs) {
        if ((*input)->constant)
            continue;
        const kiln_type *type = &(*input)->type;
        kiln_tensor *tensor = &feed.tensors[feed.count];
        feed.names[feed.count++] = (*input)->name;
        *tensor = (kiln_tensor){.dtype = type->dtype, .rank = type->rank};
        for (int i = 0; i < type->rank; i++)
            tensor->dims[i] = choose_size(&sizes, feed.arena, type->dims[i]);
        tensor->data = kiln_arena_alloc(feed.arena, kiln_tensor_size_bytes(tensor), 1);
        for (size_t i = 0; i < kiln_tensor_count(tensor); i++)
            kiln_tensor_set(tensor, i,
                            kiln_dtype_is_float(type->dtype)
                                ? kiln_random_normal(&random)
                                : (double)kiln_random_below(&random, 2));
    }
    kiln_map_free(&sizes);
    return feed;
}

static void expect_same_tensor(const kiln_tensor *got, const kiln_tensor *want, double tolerance)
{
    assert_int_equal(got->dtype, want->dtype);
    assert_string_equal(kiln_dims_text(got->dims, got->rank).text,
                        kiln_dims_text(want->dims, want->rank).text);
    double error = 0, size = 0;
    for (size_t i = 0; i < kiln_tensor_count(want); i++) {
        double a = kiln_tensor_get(got, i), b = kiln_tensor_get(want, i);
        if (!isfinite(b)) {
            assert_true(isnan(b) ? isnan(a) : a == b);
            continue;
        }
        error += (a - b) * (a - b);
        size += b * b;
    }
    expect_near(sqrt(error / fmax(size, 1e-30)), 0, tolerance);
}

void expect_same_outputs(const kiln_model *got, const kiln_model *want, double tolerance)
{
    enum { FEEDS = 4 };
    const kiln_machine machine = {.threads = 1};
    kiln_session *ours = NULL, *theirs = NULL;
    expect_ok(kiln_model_validate(got, true, &test_error));
    expect_ok(kiln_session_open_model(got, KILN_EXECUTOR_STOCK, &machine, &ours, &test_error));
    expect_ok(
        kiln_session_open_model(want, KILN_EXECUTOR_REFERENCE, &machine, &theirs, &test_error));
    assert_int_equal(kiln_session_output_count(ours), kiln_session_output_count(theirs));
    for (uint64_t seed = 0; seed < FEEDS; seed++) {
        kiln_feed feed = draw_feed(want, seed);
        expect_ok(kiln_session_run(ours, &feed, &test_error));
        expect_ok(kiln_session_run(theirs, &feed, &test_error));
        for (size_t i = 0; i < kiln_session_output_count(ours); i++) {
            const kiln_output *a, *b;
            assert_string_equal(kiln_session_output_name(ours, i),
                                kiln_session_output_name(theirs, i));
            expect_ok(kiln_session_output(ours, i, &a, &test_error));
            expect_ok(kiln_session_output(theirs, i, &b, &test_error));
            assert_int_equal(a->count, b->count);
            for (size_t j = 0; j < a->count; j++)
                expect_same_tensor(&a->items[j], &b->items[j], tolerance);
        }
        kiln_feed_free(&feed);
    }
    kiln_session_destroy(ours);
    kiln_session_destroy(theirs);
}
