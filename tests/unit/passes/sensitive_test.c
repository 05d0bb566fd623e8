/* Which nodes must not lean on the samples, and the headroom of static ranges. */
#include "passes/quant/range.h"
#include "passes/sensitive/sensitive.h"
#include "support/passes.h"

typedef struct {
    const char *value;
    kiln_need need;
} expectation;

/* Checks the producer of each value, in the fused model. */
static void expect_needs(const char *text, const kiln_stats *stats, const expectation *expected)
{
    kiln_model *source = test_model("%s", text), *model = test_fused(source);
    kiln_map nodes = {0};
    kiln_sensitive_find(model, stats, &nodes);
    for (; expected->value; expected++) {
        kiln_need need = kiln_need_of(&nodes, kiln_model_value(model, expected->value)->producer);
        if (need != expected->need)
            fail_msg("'%s' has the need %d, and not %d", expected->value, need, expected->need);
    }
    kiln_map_free(&nodes);
    kiln_model_destroy(model);
    kiln_model_destroy(source);
}

#define NEEDS(...) ((const expectation[]){__VA_ARGS__, {0}})

TEST(positions_stay_exact_until_a_sine_bounds_them)
{
    expect_needs("g (int64[t, 1] at, float[t, 32] x, float[1, 32] w_f, float[32, 32] w_a)"
                 "  => (float[t, 32] y) {"
                 "  steps = Cast <to = 1> (at)  angles = MatMul (steps, w_f)  waves = Sin (angles)"
                 "  turned = Mul (x, waves)  y = MatMul (turned, w_a) }",
                 NULL,
                 NEEDS({"angles", KILN_NEEDS_FP32}, {"turned", KILN_NEEDS_NOTHING},
                       {"y", KILN_NEEDS_NOTHING}));
}

TEST(a_float_coordinate_is_known_by_the_sine_that_it_feeds)
{
    expect_needs("g (float[n, 2] x, float[2, 32] w_f, float[32, 32] w_a) => (float[n, 32] y) {"
                 "  angles = MatMul (x, w_f)  waves = Cos (angles)  h = MatMul (waves, w_a)"
                 "  y = Sin (h) }",
                 NULL, NEEDS({"angles", KILN_NEEDS_FP32}, {"h", KILN_NEEDS_NOTHING}));
}

TEST(a_mask_is_followed_to_all_that_read_it)
{
    expect_needs("g (float[n, 32] x, float[n, 1] padding, float[32, 32] w_a) => (float[n, 32] y)"
                 "  <float far = {-1e9}> {"
                 "  h = MatMul (x, w_a)  bias = Mul (padding, far)  masked = Add (h, bias)"
                 "  shares = Softmax <axis = 0> (masked)  part = Mul (shares, masked)"
                 "  y = Relu (part) }",
                 NULL,
                 NEEDS({"h", KILN_NEEDS_NOTHING}, {"masked", KILN_NEEDS_FP32_TENSORS},
                       {"part", KILN_NEEDS_FP32_TENSORS}, {"y", KILN_NEEDS_NOTHING}));
}

TEST(flags_are_exact_in_any_type_but_their_sum_is_not)
{
    expect_needs("g (float[n, 32] x, bool[n, 32] mask) => (float[n, 32] y) {"
                 "  flags = Cast <to = 1> (mask)  kept = Mul (x, flags)  count = ReduceSum (flags)"
                 "  y = Div (kept, count) }",
                 NULL, NEEDS({"kept", KILN_NEEDS_NOTHING}, {"y", KILN_NEEDS_FP32_TENSORS}));
}

TEST(a_guard_reaches_its_division)
{
    expect_needs("g (float[n, 32] x) => (float[n, 32] y) <float least = {1e-12}> {"
                 "  size = Abs (x)  guarded = Max (size, least)  root = Sqrt (guarded)"
                 "  unit = Div (x, root)  y = Add (unit, least) }",
                 NULL,
                 NEEDS({"size", KILN_NEEDS_NOTHING}, {"unit", KILN_NEEDS_FP32_TENSORS},
                       {"y", KILN_NEEDS_NOTHING}));
}

TEST(a_filter_bank_under_a_logarithm_is_kept)
{
    expect_needs("g (float[n, 32] x, float[32, 16] w_bank, float[16, 64] w_a) => (float[n, 64] y) {"
                 "  power = Mul (x, x)  bands = MatMul (power, w_bank)  level = Log (bands)"
                 "  y = MatMul (level, w_a) }",
                 NULL, NEEDS({"bands", KILN_NEEDS_FP32}, {"y", KILN_NEEDS_NOTHING}));
}

TEST(layers_that_decide_a_length_are_kept_unless_they_are_the_model)
{
    static const char graph[] =
        "g (float[1, 32] x, float[32, 16] w_a, float[32, %d] w_b) => (float[t] frames, float[1, "
        "%d] y)"
        "  <float zero = {0}, float one = {1}> {"
        "  h = MatMul (x, w_a)  lengths = Exp (h)  end = ReduceMax <keepdims = 0> (lengths)"
        "  frames = Range (zero, end, one)  y = MatMul (x, w_b) }";
    for (int width = 8; width <= 64; width *= 8) {
        char *text = kiln_format(graph, width, width);
        expect_needs(text, NULL,
                     NEEDS({"h", width > 16 ? KILN_NEEDS_FP32 : KILN_NEEDS_NOTHING},
                           {"y", KILN_NEEDS_NOTHING}));
        free(text);
    }
}

TEST(what_follows_an_untaken_branch_has_no_known_range)
{
    static const char graph[] =
        "g (float[n, 32] x, bool flag, float[32, 32] w_a) => (float[n, 32] y) {"
        "  either = If (flag) <then_branch = a () => (float[n, 32] small) { small = Relu (x) },"
        "                      else_branch = b () => (float[n, 32] large) { large = Exp (x) }>"
        "  h = MatMul (either, w_a)  bounded = Tanh (h)  y = Neg (bounded) }";
    kiln_stats *stats = kiln_stats_create();
    kiln_stats_request(stats, "small", 0, 0)->call_count = 1;
    expect_needs(graph, stats, NEEDS({"h", KILN_NEEDS_FP32_TENSORS}, {"y", KILN_NEEDS_NOTHING}));
    kiln_stats_request(stats, "large", 0, 0)->call_count = 1;
    expect_needs(graph, stats, NEEDS({"h", KILN_NEEDS_NOTHING}));
    kiln_stats_destroy(stats);
}

static kiln_tensor_stats *seen(kiln_stats *stats, const char *name, double deviation)
{
    kiln_tensor_stats *t = kiln_stats_request(stats, name, 0, 1);
    t->call_count = t->peak_count = 16;
    t->log_peak_deviation = deviation;
    t->ranges[0].max = (float)exp(1.8 * deviation); /* About the largest of 16. */
    t->ranges[KILN_CALIBRATION_MSE].max = t->ranges[0].max / 2;
    return t;
}

TEST(only_peaks_that_vary_get_headroom_and_a_pooled_range_is_open)
{
    kiln_model *source = test_model(
        "g (float[n, 8, h, w] x, float[8, 8, 1, 1] w_a, float[8, 8, 1, 1] w_b) => (float[n, 8, 1, "
        "1] y) {"
        "  image = Conv (x, w_a)  mean = GlobalAveragePool (image)  y = Conv (mean, w_b) }");
    kiln_model *model = test_fused(source);
    kiln_stats *stats = kiln_stats_create();
    const kiln_tensor_stats *x = seen(stats, "x", 0.1), *image = seen(stats, "image", 1);
    const kiln_tensor_stats *mean = seen(stats, "mean", 0);
    kiln_ranges_leave_headroom(model, stats);
    assert_true(x->ranges[0].max == (float)exp(0.18));
    assert_float_equal(x->ranges[KILN_CALIBRATION_MSE].max, 0.625 * exp(0.18), 1e-6);
    assert_true(image->ranges[0].max > exp(3.1) && image->ranges[0].max < exp(4));
    assert_true(mean->has_open_range && !image->has_open_range && !x->has_open_range);
    kiln_stats_destroy(stats);
    kiln_model_destroy(model);
    kiln_model_destroy(source);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(positions_stay_exact_until_a_sine_bounds_them),
        cmocka_unit_test(a_float_coordinate_is_known_by_the_sine_that_it_feeds),
        cmocka_unit_test(a_mask_is_followed_to_all_that_read_it),
        cmocka_unit_test(flags_are_exact_in_any_type_but_their_sum_is_not),
        cmocka_unit_test(a_guard_reaches_its_division),
        cmocka_unit_test(a_filter_bank_under_a_logarithm_is_kept),
        cmocka_unit_test(layers_that_decide_a_length_are_kept_unless_they_are_the_model),
        cmocka_unit_test(what_follows_an_untaken_branch_has_no_known_range),
        cmocka_unit_test(only_peaks_that_vary_get_headroom_and_a_pooled_range_is_open),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
