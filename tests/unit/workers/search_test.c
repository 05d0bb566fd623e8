/* The search's decisions, with errors and timings that the tests make up. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "calibration/observe.h"
#include "passes/schemes/scheme.h"
#include "support/passes.h"
#include "workers/search/search.h"

/* A wide linear layer, and one whose width each test chooses. */
static const char linears[] = "g (float[4,128] x, float[128,128] w_a, float[128,%d] w_b)"
                              " => (float[4,%d] y) { h = MatMul(x, w_a) y = MatMul(h, w_b) }";

static const char convolutions[] =
    "g (float[1,16,4,4] x, float[16,16,1,1] w_a, float[16,16,1,1] w_b) => (float[1,16,4,4] y)"
    "{ h = Conv(x, w_a) r = Tanh(h) y = Conv(r, w_b) }";

static const double budget = 0.05;

typedef struct bench bench;

struct bench {
    kiln_plan_evaluator evaluator;
    kiln_policy policy;
    double time_limit_s;
    const char *end_path;
    bool is_large; /* It has so many samples. */

    /* What a layer adds to the model's time and error. Without these, lowering halves a time of 1
     * and loses next to nothing. */
    double (*ms)(size_t layer, const kiln_choice *);
    double (*error)(size_t layer, const kiln_choice *);
    double (*probe_error)(size_t layer, const kiln_choice *);
    double uncertainty; /* How far the bound lies above the error, as a share of it. */
    double spread;      /* Of a timing's interval, to each side. */
    double first_luck;  /* How much too fast the first timing says that a plan is. */

    size_t timings, whole_runs;
    kiln_model *source, *model;
    kiln_search_result result;
};

static bool is_lowered(const kiln_choice *choice)
{
    return choice->precision != KILN_PRECISION_FP32 && !choice->weight_only;
}

static double sum_over(const kiln_plan *plan, double (*of)(size_t, const kiln_choice *), int power)
{
    double sum = 0;
    for (size_t i = 0; i < plan->entries.count; i++)
        sum += pow(of(i, &plan->entries.items[i].choice), power);
    return pow(sum, 1.0 / power);
}

static double halved_ms(size_t layer, const kiln_choice *choice)
{
    (void)layer;
    return is_lowered(choice) ? 0.5 : 1;
}

static double share_lowered(size_t layer, const kiln_choice *choice)
{
    (void)layer;
    return is_lowered(choice) ? 0.5 : 0;
}

static kiln_status score_plan(kiln_plan_evaluator *evaluator, const kiln_plan *plan,
                              kiln_score_request request, kiln_plan_score *score, kiln_error *err)
{
    (void)err;
    bench *b = (bench *)evaluator;
    double error = b->error ? sum_over(plan, b->error, 2) : 1e-3;
    *score = (kiln_plan_score){.error = error, .bound = error * (1 + b->uncertainty), .l2 = error};
    snprintf(score->looser, sizeof score->looser, "--max-error %.2g", 1.05 * score->bound);
    score->samples_needed = error <= budget && score->bound > budget ? 500 : 0;
    if (b->probe_error && request.probing &&
        (request.probing != KILN_PROBE_IF_WITHIN_BUDGET || score->bound <= budget)) {
        score->probe.error = score->probe.l2 = sum_over(plan, b->probe_error, 2);
        score->probe.name = "louder";
    }
    score->is_screened_out = request.screen && error > 2 * budget;
    b->whole_runs += request.probing && !score->is_screened_out;
    score->shares.macs = sum_over(plan, share_lowered, 1);
    return KILN_OK;
}

static kiln_status time_plan(kiln_plan_evaluator *evaluator, const kiln_plan *plan,
                             const kiln_plan *rival, double threshold, kiln_estimate *timing,
                             kiln_error *err)
{
    (void)threshold, (void)err;
    bench *b = (bench *)evaluator;
    double ms = sum_over(plan, b->ms, 1);
    double speedup = (rival ? sum_over(rival, b->ms, 1) : (double)plan->entries.count) / ms;
    speedup *= b->timings++ ? 1 : 1 + b->first_luck;
    *timing = (kiln_estimate){speedup, speedup - b->spread, speedup + b->spread};
    return KILN_OK;
}

static void ignore(void *context, const char *stage, double fraction, const char *line)
{
    (void)context, (void)stage, (void)fraction, (void)line;
}

static void search(bench *b, kiln_model *source)
{
    b->evaluator = (kiln_plan_evaluator){.score = score_plan, .time = time_plan};
    b->ms = b->ms ? b->ms : halved_ms;
    b->source = source;
    b->model = test_fused(source);
    kiln_stats *stats = kiln_stats_create();
    kiln_samples *samples;
    kiln_samples_source generated = {
        .model = b->model, .scratch = test_folder(), .split = KILN_SPLIT_REST};
    expect_ok(kiln_samples_open(&generated, &samples, &test_error));
    kiln_sample_set tuning = kiln_samples_describe(samples)->tuning;
    kiln_schemes_request_stats(&b->policy, b->model, stats);
    expect_ok(kiln_observe(b->model, samples, tuning, &(kiln_machine){.threads = 1}, NULL, stats,
                           &test_error));

    enum { MANY = 1 << 19 };
    size_t *many = kiln_alloc(MANY, sizeof *many);
    tuning = b->is_large ? (kiln_sample_set){many, MANY} : tuning;
    kiln_plan *blank = kiln_plan_create(b->policy.precision);
    kiln_search_input input = {b->model,
                               stats,
                               blank,
                               &b->policy,
                               tuning,
                               &b->evaluator,
                               budget,
                               .time_limit_s = b->time_limit_s,
                               .end_path = b->end_path,
                               .log = ignore};
    expect_ok(kiln_search(&input, &b->result, &test_error));
    free(many);
    kiln_plan_destroy(blank);
    kiln_samples_destroy(samples);
    kiln_stats_destroy(stats);
}

static void search_linears(bench *b, int width)
{
    search(b, test_model(linears, width, width));
}

static void finish(bench *b)
{
    kiln_search_result_free(&b->result);
    kiln_model_destroy(b->model);
    kiln_model_destroy(b->source);
}

static const kiln_choice *chosen(const bench *b, size_t layer)
{
    assert_true(b->result.plan_count > 0);
    return &b->result.plans[0]->entries.items[layer].choice;
}

static bool advises(const bench *b, const char *text)
{
    KILN_EACH (advice, b->result.advice)
        if (strstr(*advice, text))
            return true;
    return false;
}

static const kiln_policy for_speed = {KILN_PRECISION_INT8, .for_speed = true};

static double second_is_slow(size_t layer, const kiln_choice *choice)
{
    return layer && is_lowered(choice) ? 2 : halved_ms(layer, choice);
}

static double second_is_level(size_t layer, const kiln_choice *choice)
{
    return layer ? 1 : halved_ms(layer, choice);
}

TEST(a_class_that_is_faster_in_fp32_keeps_its_arithmetic)
{
    bench b = {.policy = for_speed, .ms = second_is_slow, .spread = 0.1};
    search_linears(&b, 16);
    assert_true(is_lowered(chosen(&b, 0)));
    assert_true(chosen(&b, 1)->weight_only);
    expect_note(b.model, "at least 1.57 times as fast with its narrow linear layers in fp32");
    finish(&b);
}

TEST(neither_a_tie_nor_noise_nor_one_lucky_timing_makes_a_class_slow)
{
    bench benches[] = {{.ms = second_is_level},
                       {.ms = second_is_slow, .spread = 0.7},
                       {.ms = second_is_level, .first_luck = 0.4}};
    for (bench *b = benches; b < benches + KILN_COUNT(benches); b++) {
        b->policy = for_speed;
        search_linears(b, 16);
        assert_true(b->timings > 0);
        assert_true(is_lowered(chosen(b, 0)) && is_lowered(chosen(b, 1)));
        finish(b);
    }
}

TEST(a_class_with_next_to_no_work_is_not_timed)
{
    bench b = {.policy = for_speed, .ms = second_is_slow};
    search(&b,
           test_model("g (float[256,128] x, float[128,128] w_a, float[128,2] w_b)"
                      " => (float[1,2] y) { h = MatMul(x, w_a) axes = Constant<value_ints=[0]>()"
                      " p = ReduceMax(h, axes) y = MatMul(p, w_b) }"));
    assert_int_equal(b.timings, 0);
    assert_true(is_lowered(chosen(&b, 1)));
    finish(&b);
}

TEST(the_goal_of_size_times_nothing)
{
    bench b = {.policy.precision = KILN_PRECISION_INT8, .ms = second_is_slow};
    search_linears(&b, 16);
    assert_int_equal(b.timings, 0);
    assert_true(is_lowered(chosen(&b, 1)));
    finish(&b);
}

static bool is_static(const kiln_choice *choice)
{
    return choice->scaling == KILN_SCALING_STATIC;
}

static double static_is_slow(size_t layer, const kiln_choice *choice)
{
    return halved_ms(layer, choice) * (is_static(choice) ? 1.2 : 1);
}

static double static_is_nearly_as_fast(size_t layer, const kiln_choice *choice)
{
    return halved_ms(layer, choice) * (is_static(choice) ? 1.08 : 1);
}

static double static_loses_much(size_t layer, const kiln_choice *choice)
{
    (void)layer;
    return is_static(choice) ? 0.1 : 0.01;
}

TEST(convolutions_need_the_provider_only_if_that_is_faster_or_loses_less)
{
    struct {
        bench b;
        bool stays_static;
    } cases[] = {{{.ms = static_is_nearly_as_fast}, true},
                 {{.ms = static_is_slow, .spread = 0.15}, true},
                 {{.ms = static_is_slow, .spread = 0.05}, false},
                 {{.error = static_loses_much}, false}};
    for (size_t i = 0; i < KILN_COUNT(cases); i++) {
        bench *b = &cases[i].b;
        b->policy = for_speed;
        search(b, test_model(convolutions));
        assert_true(is_lowered(chosen(b, 0)));
        assert_int_equal(is_static(chosen(b, 0)), cases[i].stays_static);
        finish(b);
    }
}

static double static_needs_full_range(size_t layer, const kiln_choice *choice)
{
    (void)layer;
    return is_static(choice) && !choice->full_range ? 0.06 : 0.01;
}

static double static_needs_compensation(size_t layer, const kiln_choice *choice)
{
    (void)layer;
    return is_static(choice) && !choice->gptq ? 0.06 : 0.01;
}

TEST(chains_try_costlier_methods_before_they_give_way)
{
    for (int i = 0; i < 4; i++) {
        bench b = {.policy = for_speed,
                   .error = i < 2 ? static_needs_full_range : static_needs_compensation};
        b.policy.has_dot_product = i % 2;
        search(&b, test_model(convolutions));
        assert_int_equal(is_static(chosen(&b, 0)), i > 0);
        assert_int_equal(chosen(&b, 0)->full_range, i % 2);
        finish(&b);
    }
}

TEST(a_slow_class_is_found_among_chains_too)
{
    bench b = {.policy = for_speed, .ms = second_is_slow};
    search(&b,
           test_model("g (float[1,16,4,4] x, float[16,16,1,1] w_a, float[16,16,1,1] w_b)"
                      " => (float[1,16,4,4] y) { h = Conv(x, w_a) y = ConvTranspose(h, w_b) }"));
    assert_true(is_static(chosen(&b, 0)));
    assert_false(is_lowered(chosen(&b, 1)));
    finish(&b);
}

static double fp8_is_fastest(size_t layer, const kiln_choice *choice)
{
    return halved_ms(layer, choice) * (choice->precision == KILN_PRECISION_FP8 ? 0.8 : 1);
}

TEST(auto_takes_a_later_precision_only_if_it_is_surely_faster)
{
    const double spreads[] = {0.01, 0.3};
    const kiln_precision winners[] = {KILN_PRECISION_FP8, KILN_PRECISION_INT8};
    for (size_t i = 0; i < KILN_COUNT(spreads); i++) {
        bench b = {.policy = {KILN_PRECISION_AUTO, KILN_DEVICE_CUDA, .for_speed = true},
                   .ms = fp8_is_fastest,
                   .spread = spreads[i]};
        search_linears(&b, 128);
        assert_int_equal(b.result.precision, winners[i]);
        assert_int_equal(chosen(&b, 0)->precision, winners[i]);
        finish(&b);
    }
}

static double second_is_fragile(size_t layer, const kiln_choice *choice)
{
    return !choice->precision ? 0 : layer ? 0.2 : 0.01;
}

TEST(a_fragile_layer_is_promoted_and_the_advice_gives_the_speed_that_it_cost)
{
    bench b = {.policy = for_speed, .error = second_is_fragile};
    search_linears(&b, 128);
    assert_true(is_lowered(chosen(&b, 0)));
    assert_int_equal(chosen(&b, 1)->precision, KILN_PRECISION_FP32);
    assert_true(advises(&b, "0.21 would lower 100% of the multiply-adds, at 2.00 times the speed"));
    KILN_EACH (trial, b.result.trials)
        if (trial->chosen)
            expect_near(trial->speedup, 2 / 1.5, 1e-9);
    assert_false(b.result.was_cut);
    finish(&b);
}

TEST(a_large_model_gets_the_same_plan_from_fewer_runs)
{
    bench small = {.policy = for_speed, .error = second_is_fragile}, large = small;
    large.is_large = true;
    search_linears(&small, 128);
    search_linears(&large, 128);
    assert_true(is_lowered(chosen(&large, 0)) && !is_lowered(chosen(&large, 1)));
    assert_true(advises(&large, "0.21 would lower 100% of the multiply-adds, at 2.00 times"));
    assert_true(large.whole_runs < small.whole_runs);
    assert_int_equal(large.timings, 1);
    finish(&small);
    finish(&large);
}

static double doubled_ms(size_t layer, const kiln_choice *choice)
{
    return 1 / halved_ms(layer, choice);
}

TEST(a_large_model_that_is_over_budget_and_slower_is_not_searched)
{
    bench b = {.policy = for_speed, .error = second_is_fragile, .ms = doubled_ms, .is_large = true};
    search_linears(&b, 128);
    assert_int_equal(b.result.plan_count, 0);
    assert_non_null(strstr(b.result.reason, "over budget, and has only 0.50 times the speed"));
    assert_int_equal(b.whole_runs, 1);
    finish(&b);
}

static double last_three_are_fragile(size_t layer, const kiln_choice *choice)
{
    return !choice->precision ? 0 : layer >= 2 ? 0.2 : 0.001;
}

static double all_are_fragile(size_t layer, const kiln_choice *choice)
{
    return last_three_are_fragile(layer + 2, choice) / 5;
}

TEST(the_advice_names_the_part_that_stands_in_the_way)
{
    static const char chain[] =
        "g (float[4,128] x, float[128,128] w_a, float[128,128] w_b, float[128,128] w_c,"
        "   float[128,128] w_d, float[128,128] w_e) => (float[4,128] y) {"
        " [\"/enc/0/fc\"] a = MatMul(x, w_a) [\"/enc/1/fc\"] b = MatMul(a, w_b)"
        " [\"/dec/0/fc\"] c = MatMul(b, w_c) [\"/dec/1/fc\"] d = MatMul(c, w_d)"
        " [\"/dec/2/fc\"] y = MatMul(d, w_e) }";
    bench part = {.policy = for_speed, .error = last_three_are_fragile};
    search(&part, test_model(chain));
    assert_true(advises(&part, "The 3 layers in '/dec/' stand in the way: they cause 100% of the "
                               "error, with 60% of the multiply-adds."));
    finish(&part);

    bench spread = {.policy = for_speed, .error = all_are_fragile};
    search(&spread, test_model(chain));
    assert_true(advises(&spread, "No one part stands in the way"));
    finish(&spread);

    bench one = {.policy = for_speed, .error = second_is_fragile};
    search_linears(&one, 128);
    assert_true(advises(&one, "stands in the way: it causes 100% of the error"));
    finish(&one);
}

TEST(a_search_says_that_it_was_cut_only_if_work_was_left)
{
    bench cut = {.policy = for_speed, .error = second_is_fragile, .time_limit_s = 1e-6};
    search_linears(&cut, 128);
    assert_true(cut.result.was_cut && advises(&cut, "--time-limit"));
    KILN_EACH (trial, cut.result.trials)
        assert_true(!trial->chosen || trial->bound <= budget);
    size_t cut_trials = cut.result.trials.count;
    finish(&cut);

    bench ended = {.policy = for_speed, .error = second_is_fragile, .end_path = test_folder()};
    search_linears(&ended, 128);
    assert_true(ended.result.was_cut);
    assert_true(advises(&ended, "on request"));
    assert_int_equal(ended.result.trials.count, cut_trials);
    finish(&ended);

    bench whole = {.policy = for_speed, .time_limit_s = 1e-6};
    search_linears(&whole, 128);
    assert_false(whole.result.was_cut);
    finish(&whole);
}

TEST(the_layer_that_fails_a_probe_is_promoted)
{
    bench b = {.policy = for_speed, .probe_error = second_is_fragile};
    search_linears(&b, 128);
    assert_true(is_lowered(chosen(&b, 0)));
    assert_int_equal(chosen(&b, 1)->precision, KILN_PRECISION_FP32);
    assert_true(advises(&b, "not the probe 'louder'"));
    finish(&b);
}

TEST(static_scales_that_fail_a_probe_give_way_under_either_goal)
{
    for (int goal = 0; goal < 2; goal++) {
        bench b = {.policy = {KILN_PRECISION_INT8, .for_speed = goal},
                   .probe_error = static_loses_much};
        search(&b, test_model(convolutions));
        for (size_t layer = 0; layer < 2; layer++)
            assert_int_equal(chosen(&b, layer)->scaling, KILN_SCALING_ROW_AFFINE);
        finish(&b);
    }
}

TEST(static_scales_that_were_asked_for_stay_though_they_fail_a_probe)
{
    bench b = {.policy = {KILN_PRECISION_INT8, .overrides.forced = KILN_METHOD_STATIC},
               .probe_error = static_loses_much};
    search(&b, test_model(convolutions));
    assert_true(is_static(chosen(&b, 0)) && is_static(chosen(&b, 1)));
    const kiln_plan *safest = b.result.plans[b.result.plan_count - 1];
    assert_true(sum_over(safest, share_lowered, 1) > 0);
    finish(&b);
}

static double all_lose_a_little(size_t layer, const kiln_choice *choice)
{
    (void)layer;
    return choice->precision ? 0.03 : 0;
}

TEST(few_samples_prove_what_they_can_or_leave_the_bold_plan_unproven)
{
    bench some = {.policy = for_speed, .error = all_lose_a_little, .uncertainty = 0.5};
    search_linears(&some, 128);
    assert_int_equal(is_lowered(chosen(&some, 0)) + is_lowered(chosen(&some, 1)), 1);
    assert_true(advises(&some, "With 500 samples, 100% of the multiply-adds"));
    finish(&some);

    bench none = {.policy = for_speed, .error = all_lose_a_little, .uncertainty = 2};
    search_linears(&none, 128);
    assert_true(is_lowered(chosen(&none, 0)) && is_lowered(chosen(&none, 1)));
    finish(&none);
}

static const kiln_policy on_a_gpu = {KILN_PRECISION_INT8, KILN_DEVICE_CUDA, .for_speed = true,
                                     .fp16_activations = true};

static double first_beats_fp16(size_t layer, const kiln_choice *choice)
{
    return halved_ms(layer, choice) *
           (!layer && choice->precision == KILN_PRECISION_INT8 ? 0.5 : 1);
}

static double second_is_fragile_in_8_bits(size_t layer, const kiln_choice *choice)
{
    return choice->precision == KILN_PRECISION_INT8 ? second_is_fragile(layer, choice) : 0;
}

TEST(on_a_gpu_a_layer_that_is_no_faster_or_too_coarse_in_8_bits_is_fp16)
{
    bench level = {.policy = on_a_gpu, .ms = first_beats_fp16, .spread = 0.01};
    bench coarse = {
        .policy = on_a_gpu, .ms = first_beats_fp16, .error = second_is_fragile_in_8_bits};
    search_linears(&level, 16);
    search_linears(&coarse, 128);
    expect_note(level.model, "narrow linear layers are no faster in int8 than in fp16");
    for (bench *b = &level; b; b = b == &level ? &coarse : NULL) {
        assert_int_equal(chosen(b, 0)->precision, KILN_PRECISION_INT8);
        assert_int_equal(chosen(b, 1)->precision, KILN_PRECISION_FP16);
        assert_true(is_lowered(chosen(b, 0)) && is_lowered(chosen(b, 1)));
        finish(b);
    }
}

TEST(on_a_gpu_a_tie_goes_to_fp16)
{
    bench asked = {.policy = on_a_gpu, .spread = 0.01}, automatic = asked;
    search_linears(&asked, 128);
    assert_int_equal(asked.result.plan_count, 0);
    assert_non_null(strstr(asked.result.reason, "Use --precision fp16"));
    finish(&asked);

    automatic.policy.precision = KILN_PRECISION_AUTO;
    search_linears(&automatic, 128);
    assert_int_equal(automatic.result.precision, KILN_PRECISION_FP16);
    assert_true(is_lowered(chosen(&automatic, 0)));
    finish(&automatic);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_class_that_is_faster_in_fp32_keeps_its_arithmetic),
        cmocka_unit_test(neither_a_tie_nor_noise_nor_one_lucky_timing_makes_a_class_slow),
        cmocka_unit_test(a_class_with_next_to_no_work_is_not_timed),
        cmocka_unit_test(the_goal_of_size_times_nothing),
        cmocka_unit_test(convolutions_need_the_provider_only_if_that_is_faster_or_loses_less),
        cmocka_unit_test(chains_try_costlier_methods_before_they_give_way),
        cmocka_unit_test(a_slow_class_is_found_among_chains_too),
        cmocka_unit_test(auto_takes_a_later_precision_only_if_it_is_surely_faster),
        cmocka_unit_test(a_fragile_layer_is_promoted_and_the_advice_gives_the_speed_that_it_cost),
        cmocka_unit_test(a_large_model_gets_the_same_plan_from_fewer_runs),
        cmocka_unit_test(a_large_model_that_is_over_budget_and_slower_is_not_searched),
        cmocka_unit_test(the_advice_names_the_part_that_stands_in_the_way),
        cmocka_unit_test(a_search_says_that_it_was_cut_only_if_work_was_left),
        cmocka_unit_test(the_layer_that_fails_a_probe_is_promoted),
        cmocka_unit_test(static_scales_that_fail_a_probe_give_way_under_either_goal),
        cmocka_unit_test(static_scales_that_were_asked_for_stay_though_they_fail_a_probe),
        cmocka_unit_test(few_samples_prove_what_they_can_or_leave_the_bold_plan_unproven),
        cmocka_unit_test(on_a_gpu_a_layer_that_is_no_faster_or_too_coarse_in_8_bits_is_fp16),
        cmocka_unit_test(on_a_gpu_a_tie_goes_to_fp16),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
