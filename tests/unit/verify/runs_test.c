/* The split, the observer, the bound and the timers, on real sessions. */
#include "support/test.h"

#include <math.h>
#include <string.h>

#include "calibration/observe.h"
#include "common/files.h"
#include "passes/onnx.h"
#include "verify/judge.h"
#include "verify/timing.h"

#define HEADER "<ir_version: 10, opset_import: [\"\": 21]>\n"

static const kiln_machine one_thread = {.threads = 1};

static kiln_model *parse(const char *text)
{
    kiln_model *model;
    expect_ok(kiln_model_parse(text, test_folder(), &model, &test_error));
    expect_ok(kiln_model_infer_shapes(model, &test_error));
    return model;
}

static kiln_split split; /* Of the samples that count_up opens. */

/* Sample i is the row (i, −2i). */
static kiln_samples *count_up(kiln_model *model, size_t count, uint64_t seed)
{
    kiln_buffer file = {0};
    kiln_buffer_append(&file, "\x93NUMPY\x01\x00\x46\x00", 10);
    kiln_buffer_printf(&file, "{'descr': '<f4', 'fortran_order': False, 'shape': (%12zu, 2)}\n",
                       count);
    file.data[8] = (char)(file.size_bytes - 10);
    for (size_t i = 0; i < count; i++)
        kiln_buffer_append(&file, (float[]){(float)i, -2 * (float)i}, 2 * sizeof(float));
    expect_ok(kiln_file_write(test_path("x.npy"), kiln_buffer_bytes(&file), &test_error));
    kiln_buffer_free(&file);

    kiln_samples_source source = {.model = model,
                                  .path = test_path("x.npy"),
                                  .scratch = test_folder(),
                                  .seed = seed,
                                  .split = split};
    kiln_samples *samples;
    expect_ok(kiln_samples_open(&source, &samples, &test_error));
    return samples;
}

static const char negate[] = HEADER "g (float[n, 2] x) => (float[n, 2] y) { [flip] y = Neg(x) }";

TEST(the_parts_are_disjoint_and_of_the_right_sizes)
{
    static const size_t sizes[][2] = {{2, 1},   {9, 5},    {10, 8},    {16, 8},    {32, 16},
                                      {40, 20}, {128, 64}, {512, 384}, {800, 600}, {2000, 1744}};
    kiln_model *model = parse(negate);
    for (size_t i = 0; i < KILN_COUNT(sizes); i++) {
        kiln_samples *samples = count_up(model, sizes[i][0], 0);
        const kiln_samples_info *info = kiln_samples_describe(samples);
        assert_int_equal(info->held_out.count, sizes[i][1]);
        int seen[2000] = {0};
        KILN_EACH (sample, info->tuning)
            seen[*sample]++;
        KILN_EACH (sample, info->held_out)
            seen[*sample]++;
        for (size_t sample = 0; sample < sizes[i][0]; sample++)
            assert_int_equal(seen[sample], 1);
        kiln_samples_destroy(samples);
    }
    kiln_model_destroy(model);
}

TEST(an_output_of_many_numbers_leaves_more_samples_to_tuning)
{
    kiln_model *model = parse(HEADER "g (float[n, 2] x) => (float[n, 18] y) {\n"
                                     "  y = Concat<axis = 1>(x, x, x, x, x, x, x, x, x)\n"
                                     "}");
    kiln_samples *samples = count_up(model, 32, 0);
    assert_int_equal(kiln_samples_describe(samples)->tuning.count, 24);
    assert_int_equal(kiln_samples_describe(samples)->held_out.count, 8);
    kiln_samples_destroy(samples);
    kiln_model_destroy(model);
}

TEST(an_older_recipe_holds_out_none_of_the_samples_that_tuned_it)
{
    kiln_model *model = parse(negate);
    kiln_samples *now = count_up(model, 101, 3);
    split = KILN_SPLIT_QUARTER;
    kiln_samples *then = count_up(model, 101, 3);
    split = KILN_SPLIT_REST;
    kiln_sample_set all = kiln_samples_describe(now)->held_out;
    kiln_sample_set quarter = kiln_samples_describe(then)->held_out;
    assert_int_equal(quarter.count, 26);
    assert_int_equal(all.count, 51);
    assert_memory_equal(quarter.items, all.items + 25, 26 * sizeof *all.items);
    kiln_samples_destroy(now);
    kiln_samples_destroy(then);
    kiln_model_destroy(model);
}

TEST(the_seed_decides_the_split)
{
    kiln_model *model = parse(negate);
    kiln_samples *all[] = {count_up(model, 32, 1), count_up(model, 32, 1), count_up(model, 32, 2)};
    const size_t *first = kiln_samples_describe(all[0])->held_out.items;
    assert_memory_equal(first, kiln_samples_describe(all[1])->held_out.items, 8 * sizeof *first);
    assert_memory_not_equal(first, kiln_samples_describe(all[2])->held_out.items,
                            8 * sizeof *first);
    for (size_t i = 0; i < KILN_COUNT(all); i++)
        kiln_samples_destroy(all[i]);
    kiln_model_destroy(model);
}

static const char branching[] =
    HEADER "g (float[n, 2] x) => (float[n, 2] y, float[n, 2] z) {\n"
           "  top = ReduceMax<keepdims = 0>(x)\n"
           "  limit = Constant<value = float {2.5}>()\n"
           "  large = Greater(top, limit)\n"
           "  y = If(large) <\n"
           "    then_branch = a () => (float[n, 2] doubled) { doubled = Add(x, x) },\n"
           "    else_branch = b () => (float[n, 2] kept) { kept = Neg(x) }>\n"
           "  z = Div(x, x)\n"
           "}";

TEST(statistics_are_gathered_inside_branches_too)
{
    static const size_t chosen[] = {0, 1, 2, 3, 4};
    static const char *const names[] = {"doubled", "kept", "y", "z", "large", "absent"};
    kiln_model *model = parse(branching);
    kiln_samples *samples = count_up(model, 5, 0);
    kiln_stats *stats = kiln_stats_create();
    kiln_stats_request(stats, "x", KILN_OBSERVE_CHANNELS | KILN_OBSERVE_ROWS, -1);
    for (size_t i = 0; i < KILN_COUNT(names); i++)
        kiln_stats_request(stats, names[i], 0, 0);
    expect_ok(kiln_observe(model, samples, (kiln_sample_set){chosen, 5}, &one_thread, NULL, stats,
                           &test_error));

    const kiln_tensor_stats *x = kiln_stats_find(stats, "x");
    expect_near(x->rms, sqrt(5 * 30 / 10.0), 1e-6);
    assert_int_equal(x->channel_count, 2);
    expect_near(x->channel_mean[1], -4, 0);
    expect_near(x->channel_min[1], -8, 0);
    expect_near(x->channel_max[0], 4, 0);
    expect_near(x->channel_rms[0], sqrt(6), 1e-6);
    assert_int_equal(x->row_count, 5);
    expect_near(x->rows[2 * 3 + 1], -6, 0);

    const kiln_tensor_stats *doubled = kiln_stats_find(stats, "doubled");
    assert_int_equal(doubled->call_count, 2);
    expect_near(doubled->elements_per_sample, 4 / 5.0, 1e-12);
    expect_near(doubled->ranges[KILN_CALIBRATION_MSE].min, -16, 0);
    assert_int_equal(kiln_stats_find(stats, "y")->call_count, 5);
    assert_true(kiln_stats_find(stats, "z")->has_non_finite);
    expect_near(kiln_stats_find(stats, "z")->rms, 1, 0);
    assert_null(kiln_stats_find(stats, "large"));
    assert_null(kiln_stats_find(stats, "absent"));

    expect_ok(kiln_observe(model, samples, (kiln_sample_set){chosen, 3}, &one_thread, NULL, stats,
                           &test_error));
    assert_null(kiln_stats_find(stats, "doubled"));
    assert_int_equal(kiln_stats_find(stats, "kept")->call_count, 3);
    kiln_stats_destroy(stats);
    kiln_samples_destroy(samples);
    kiln_model_destroy(model);
}

TEST(the_row_sample_is_bounded_uniform_and_the_same_at_any_thread_count)
{
    static const size_t chosen[] = {1, 2, 3};
    kiln_model *model = parse(HEADER "g (float[1, 2] x) => (float[9000, 2] y) {\n"
                                     "  shape = Constant<value = int64[2] {9000, 2}>()\n"
                                     "  y = Expand(x, shape)\n"
                                     "}");
    kiln_samples *samples = count_up(model, 4, 0);
    kiln_stats *stats[2];
    const kiln_tensor_stats *y[2];
    for (int i = 0; i < 2; i++) {
        stats[i] = kiln_stats_create();
        y[i] = kiln_stats_request(stats[i], "y", KILN_OBSERVE_ROWS, 0);
        expect_ok(kiln_observe(model, samples, (kiln_sample_set){chosen, 3},
                               &(kiln_machine){.threads = 1 + 2 * i}, NULL, stats[i], &test_error));
    }
    assert_int_equal(y[0]->row_count, 2048);
    assert_memory_equal(y[0]->rows, y[1]->rows, sizeof(float) * 2048 * 2);
    double sum = 0;
    for (size_t row = 0; row < 2048; row++)
        sum += y[0]->rows[2 * row];
    expect_near(sum / 2048, 2, 0.08); /* Four standard errors. */
    kiln_stats_destroy(stats[0]);
    kiln_stats_destroy(stats[1]);
    kiln_samples_destroy(samples);
    kiln_model_destroy(model);
}

TEST(the_bound_lies_above_the_error_and_tightens_with_samples)
{
    kiln_model *model = parse(negate);
    kiln_model *rippled =
        parse(HEADER "g (float[n, 2] x) => (float[n, 2] y) {\n"
                     "  small = Constant<value = float {0.01}>()\n"
                     "  wave = Sin(x) ripple = Mul(wave, small) noise = Mul(ripple, x)\n"
                     "  y = Sub(noise, x)\n"
                     "}");
    char *weights;
    expect_ok(kiln_model_write(model, test_path("negate.onnx"), &weights, &test_error));
    double margins[2];
    for (size_t i = 0; i < 2; i++) {
        kiln_samples *samples = count_up(model, i ? 320 : 32, 0);
        kiln_judge_setup setup = {.path = test_path("negate.onnx"),
                                  .model = model,
                                  .samples = samples,
                                  .budget = 0.05,
                                  .scratch = test_folder(),
                                  .threads = 1};
        kiln_judge *judge;
        kiln_score score;
        expect_ok(kiln_judge_create(&setup, &judge, &test_error));
        assert_null(kiln_judge_doubt(judge));
        expect_ok(kiln_judge_score_model(judge, rippled, KILN_EXECUTOR_STOCK, &one_thread,
                                         kiln_samples_describe(samples)->tuning, &score,
                                         &test_error));
        assert_true(score.passed);
        margins[i] = score.bound / score.l2;
        kiln_score_free(&score);
        kiln_judge_destroy(judge);
        kiln_samples_destroy(samples);
    }
    assert_true(margins[0] > margins[1] && margins[1] > 1);
    kiln_model_destroy(rippled);
    kiln_model_destroy(model);
}

TEST(timing_makes_three_rounds_at_least)
{
    kiln_model *model = parse(negate);
    kiln_samples *samples = count_up(model, 4, 0);
    kiln_session *sessions[2];
    kiln_latency latencies[2];
    for (int i = 0; i < 2; i++)
        expect_ok(kiln_session_open_model(model, KILN_EXECUTOR_STOCK, &one_thread, &sessions[i],
                                          &test_error));
    expect_ok(kiln_time_contest(sessions, 2, samples, &one_thread, (kiln_contest){-1, -1, 0},
                                latencies, &test_error));
    assert_int_equal(latencies[1].run_count, 3);
    assert_true(latencies[1].median_ms > 0 && latencies[1].p95_ms >= latencies[1].median_ms);
    expect_near(latencies[0].speedup, 1, 0);
    kiln_session_destroy(sessions[0]);
    kiln_session_destroy(sessions[1]);
    kiln_samples_destroy(samples);
    kiln_model_destroy(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_parts_are_disjoint_and_of_the_right_sizes),
        cmocka_unit_test(an_output_of_many_numbers_leaves_more_samples_to_tuning),
        cmocka_unit_test(an_older_recipe_holds_out_none_of_the_samples_that_tuned_it),
        cmocka_unit_test(the_seed_decides_the_split),
        cmocka_unit_test(statistics_are_gathered_inside_branches_too),
        cmocka_unit_test(the_row_sample_is_bounded_uniform_and_the_same_at_any_thread_count),
        cmocka_unit_test(the_bound_lies_above_the_error_and_tightens_with_samples),
        cmocka_unit_test(timing_makes_three_rounds_at_least),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
