/* The CPU's convolution kernels against the references, bit for bit. The references themselves
 * answer to NumPy in tests/e2e/test_conv_kernels.py. */
#include "support/test.h"

#include <pthread.h>
#include <string.h>

#include "common/arena.h"
#include "common/random.h"
#include "kernels/cpu/conv.h"

static const kiln_precision modes[] = {KILN_PRECISION_INT8, KILN_PRECISION_INT16,
                                       KILN_PRECISION_INT31, KILN_PRECISION_INT_WITH_LL};

typedef struct {
    kiln_conv_spec spec;
    kiln_tensor x, weight;
    float fill; /* Unless zero, the value of every operand. */
    float last; /* Unless zero, the value of x's last element. */
} example;

typedef struct {
    kiln_task *task;
    void *context;
    size_t first, count;
} share;

static void *run_share(void *argument)
{
    const share *s = argument;
    for (size_t i = s->first; i < s->count; i += 2)
        s->task(s->context, s->count - 1 - i);
    return NULL;
}

static void backwards_on_two_threads(const kiln_call *call, kiln_task *task, void *context,
                                     size_t count)
{
    (void)call;
    pthread_t thread;
    share other = {task, context, 1, count};
    assert_int_equal(pthread_create(&thread, NULL, run_share, &other), 0);
    run_share(&(share){task, context, 0, count});
    assert_int_equal(pthread_join(thread, NULL), 0);
}

static float *draw(kiln_arena *arena, kiln_random *random, int64_t count, float fill)
{
    float *values = kiln_arena_alloc(arena, (size_t)count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = fill != 0 ? fill : (float)kiln_random_normal(random);
    return values;
}

/* Leaves `got` full of a value that no kernel gives, for the next one. */
static void expect_same(float *got, const float *want, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        if (isnan(want[i]) ? !isnan(got[i]) : memcmp((char *)&got[i], (char *)&want[i], 4) != 0)
            fail_msg("element %lld is %a, not %a", (long long)i, got[i], want[i]);
        got[i] = INFINITY;
    }
}

/* False if the shapes leave no output. */
static bool compare(example e, kiln_random *random)
{
    kiln_conv_geometry g;
    kiln_tensor shape;
    if (kiln_conv_geometry_find(&e.spec, &e.x, &e.weight, &g, &shape, &test_error) != KILN_OK)
        return false;
    kiln_arena *arena = kiln_arena_create();
    int64_t xs = kiln_conv_x_count(&g), ys = kiln_conv_y_count(&g), ws = kiln_conv_weight_count(&g);
    float *x = draw(arena, random, xs, e.fill), *w = draw(arena, random, ws, e.fill);
    float *dy = draw(arena, random, ys, -e.fill), *bias = draw(arena, random, g.out_channels, 0);
    float *w_max = draw(arena, random, g.out_channels, 0), absmax = kiln_conv_absmax((size_t)ws, w);
    if (e.last != 0)
        x[xs - 1] = e.last;
    e.weight.dtype = kiln_conv_quant_dtype(g.mode);
    e.weight.data = kiln_arena_alloc(arena, (size_t)ws, sizeof(int32_t));
    for (int64_t i = 0; i < ws; i++)
        kiln_tensor_set(&e.weight, (size_t)i, kiln_conv_quantise(g.mode, w[i], absmax));

    float *y = draw(arena, random, ys, 1), *dx = draw(arena, random, xs, 1);
    float *dw = draw(arena, random, ws, 1), *got = draw(arena, random, xs + ys + ws, INFINITY);
    kiln_int_conv_reference(&g, x, e.weight.data, w_max, bias, y);
    kiln_int_conv_input_gradient_reference(&g, dy, w, dx);
    kiln_int_conv_weight_gradient_reference(&g, x, dy, dw);
    for (int64_t i = 0; i < ys; i++)
        assert_int_equal(isnan(y[i]) != 0, !isfinite(e.last));

    kiln_conv_pair *packed;
    expect_ok(kiln_int_conv_pack(&e.spec, &e.weight, &packed, &test_error));
    for (size_t i = 0; i < kiln_cpu_isa_count; i++) {
        if (kiln_cpu_isas[i].needs & ~kiln_cpu_features())
            continue;
        kiln_call call = {
            .session = kiln_cpu_session_create(&kiln_cpu_isas[i]),
            .parallel_for =
                kiln_random_below(random, 4) ? kiln_serial_for : backwards_on_two_threads,
        };
        expect_ok(kiln_int_conv(&call, &g, x, packed, w_max, bias, got, &test_error));
        expect_same(got, y, ys);
        expect_ok(kiln_int_conv_input_gradient(&call, &g, dy, w, got, &test_error));
        expect_same(got, dx, xs);
        expect_ok(kiln_int_conv_weight_gradient(&call, &g, x, dy, got, &test_error));
        expect_same(got, dw, ws);
        kiln_cpu_session_destroy(call.session);
    }
    free(packed);
    kiln_arena_destroy(arena);
    return true;
}

static int between(kiln_random *random, int least, int most)
{
    return least + (int)kiln_random_below(random, (uint64_t)most - (uint64_t)least + 1);
}

static example random_example(kiln_random *random)
{
    example e = {.spec.mode = modes[between(random, 0, 3)]};
    kiln_conv_spec *s = &e.spec;
    s->rank = between(random, 1, 3);
    s->groups = between(random, 1, 3);
    s->transposed = between(random, 0, 1);
    s->padding =
        between(random, 0, 1) ? KILN_PADDING_EXPLICIT : (kiln_padding)between(random, 1, 2);
    int ins = between(random, 1, 5), outs = between(random, 1, 6);
    e.x = (kiln_tensor){.rank = s->rank + 2, .dims = {between(random, 0, 3), ins * s->groups}};
    e.weight = (kiln_tensor){
        .rank = s->rank + 2,
        .dims = {(s->transposed ? ins : outs) * s->groups, s->transposed ? outs : ins},
    };
    for (int axis = 0; axis < s->rank; axis++) {
        e.x.dims[axis + 2] = between(random, 1, s->rank == 1 ? 40 : 12 / s->rank);
        e.weight.dims[axis + 2] = between(random, 1, 3);
        s->strides[axis] = between(random, 1, 3);
        s->dilations[axis] = between(random, 1, 2);
        s->pads_before[axis] = s->padding ? 0 : between(random, 0, 3);
        s->pads_after[axis] = s->padding ? 0 : between(random, 0, 2);
        s->output_padding[axis] = s->transposed ? between(random, 0, s->strides[axis] - 1) : 0;
    }
    return e;
}

static example line(kiln_precision mode, int64_t ins, int64_t outs, int64_t length, int64_t taps)
{
    return (example){
        .spec = {.mode = mode, .rank = 1, .groups = 1, .strides = {1}, .dilations = {1}},
        .x = {.rank = 3, .dims = {1, ins, length}},
        .weight = {.rank = 3, .dims = {outs, ins, taps}},
    };
}

TEST(random_shapes_match_the_references)
{
    kiln_random random = {1};
    for (int compared = 0; compared < 200;)
        compared += compare(random_example(&random), &random);
}

TEST(more_rows_and_depth_than_a_task_holds)
{
    kiln_random random = {2};
    for (size_t i = 0; i < KILN_COUNT(modes); i++)
        assert_true(compare(line(modes[i], 181, 133, 5, 3), &random));
}

TEST(more_groups_and_taps_than_a_task_holds)
{
    kiln_random random = {5};
    example e = line(KILN_PRECISION_INT_WITH_LL, 1, 35, 87, 70);
    e.spec.groups = 35;
    e.x.dims[1] = 35;
    assert_true(compare(e, &random));
}

TEST(the_largest_codes_do_not_overflow)
{
    kiln_random random = {3};
    for (size_t i = 0; i < 2 * KILN_COUNT(modes); i++) {
        example e = line(modes[i / 2], 1200, 1, 18, 2);
        e.fill = i % 2 ? 1 : -1;
        assert_true(compare(e, &random));
    }
}

TEST(one_nan_or_infinity_makes_every_output_nan)
{
    kiln_random random = {4};
    for (size_t i = 0; i < 2 * KILN_COUNT(modes); i++) {
        example e = line(modes[i / 2], 3, 2, 20, 3);
        e.last = i % 2 ? NAN : -INFINITY;
        assert_true(compare(e, &random));
    }
}

TEST(shapes_that_do_not_fit_are_refused)
{
    kiln_conv_geometry g;
    kiln_tensor y;
    example e = line(KILN_PRECISION_INT8, 3, 2, 2, 3);
    expect_error(kiln_conv_geometry_find(&e.spec, &e.x, &e.weight, &g, &y, &test_error),
                 KILN_ERR_INPUT, "empty or too large");
    e.x.dims[1] = 4;
    expect_error(kiln_conv_geometry_find(&e.spec, &e.x, &e.weight, &g, &y, &test_error),
                 KILN_ERR_INPUT, "[1, 4, 2] does not fit");
}

TEST(weights_that_do_not_fit_are_refused)
{
    kiln_conv_pair *packed;
    example e = line(KILN_PRECISION_INT31, 1, 1, 1, 1);
    e.weight.data = &(int32_t){1 << 30};
    e.weight.dtype = KILN_INT16;
    expect_error(kiln_int_conv_pack(&e.spec, &e.weight, &packed, &test_error), KILN_ERR_INPUT,
                 "int16 weights");
    e.weight.dtype = KILN_INT32;
    expect_error(kiln_int_conv_pack(&e.spec, &e.weight, &packed, &test_error), KILN_ERR_INPUT,
                 "beyond 31 bits");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_shapes_match_the_references),
        cmocka_unit_test(more_rows_and_depth_than_a_task_holds),
        cmocka_unit_test(more_groups_and_taps_than_a_task_holds),
        cmocka_unit_test(the_largest_codes_do_not_overflow),
        cmocka_unit_test(one_nan_or_infinity_makes_every_output_nan),
        cmocka_unit_test(shapes_that_do_not_fit_are_refused),
        cmocka_unit_test(weights_that_do_not_fit_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
