/* Which results that are within budget are of use, from made-up timings. */
#include "support/test.h"

#include <string.h>

#include "workers/pipeline/gain.h"

TEST(a_result_must_gain_and_a_tie_is_not_slower)
{
    static const struct {
        kiln_precision precision;
        bool for_speed;
        double macs, size, low, high;
        const char *rejected_for;
    } cases[] = {
        {KILN_PRECISION_INT8, true, 1, 0.3, 1.5, 1.7, NULL},
        {KILN_PRECISION_INT8, true, 1, 0.3, 0.8, 1.1, NULL},
        {KILN_PRECISION_INT8, true, 1, 0.3, 0.98, 0.99, NULL},
        {KILN_PRECISION_INT8, true, 1, 0.3, 0.8, 0.9, "runs at only 0.85 times"},
        {KILN_PRECISION_INT8, false, 1, 0.3, 0.4, 0.5, NULL},
        {KILN_PRECISION_INT8, true, 0.01, 0.3, 0.9, 1.3, "Only 1% of the multiply-adds"},
        {KILN_PRECISION_INT8, true, 0.01, 0.3, 1.2, 1.3, NULL},
        {KILN_PRECISION_INT8, false, 1, 0.99, 0.9, 1.3, "neither size nor speed"},
        {KILN_PRECISION_INT8, true, 1, 1.2, 0.9, 1.3, "neither size nor speed"},
        {KILN_PRECISION_INT8, false, 1, 1.2, 1.2, 1.3, NULL},
        {KILN_PRECISION_FP16, false, 0, 0.5, 1.2, 1.3, "Nothing in the model"},
        {KILN_PRECISION_INT31, false, 1, 1.1, 0.1, 0.2, NULL},
        {KILN_PRECISION_FP32, true, 0, 1.1, 0.1, 0.2, NULL},
    };
    kiln_arena *arena = kiln_arena_create();
    for (size_t i = 0; i < KILN_COUNT(cases); i++) {
        kiln_gain gain = {cases[i].precision,
                          cases[i].for_speed,
                          {cases[i].macs, cases[i].macs},
                          1000,
                          (uint64_t)(1000 * cases[i].size)};
        kiln_verification found = kiln_verification_start(arena);
        found.verdict = KILN_VERIFIED;
        found.converted = (kiln_latency){.run_count = 50,
                                         .speedup = (cases[i].low + cases[i].high) / 2,
                                         .speedup_low = cases[i].low,
                                         .speedup_high = cases[i].high};
        kiln_gain_judge(&gain, &found);
        assert_int_equal(found.verdict, cases[i].rejected_for ? KILN_REJECTED : KILN_VERIFIED);
        if (cases[i].rejected_for)
            assert_non_null(strstr(found.reason, cases[i].rejected_for));
    }
    kiln_arena_destroy(arena);
}

static kiln_verdict verdict_on_a_gpu(double over_fp16, bool for_speed, const char *reason)
{
    kiln_gain gain = {KILN_PRECISION_INT8, for_speed, {1, 1}, 400, 100};
    kiln_arena *arena = kiln_arena_create();
    kiln_verification found = kiln_verification_start(arena);
    kiln_verification_decide(&found, KILN_VERIFIED, "Within budget.");
    found.converted = (kiln_latency){25, 6, 5.9, 6.1, 1, 1, false};
    found.over_fp16 =
        (kiln_latency){25, over_fp16, over_fp16 - 0.02, over_fp16 + 0.02, 1, 1, false};
    kiln_gain_judge(&gain, &found);
    assert_non_null(strstr(found.reason, reason));
    kiln_arena_destroy(arena);
    return found.verdict;
}

TEST(on_a_gpu_eight_bits_must_beat_fp16_and_not_only_fp32)
{
    assert_int_equal(verdict_on_a_gpu(1.3, true, "Within"), KILN_VERIFIED);
    assert_int_equal(verdict_on_a_gpu(1.0, true, "--precision fp16"), KILN_REJECTED);
    assert_int_equal(verdict_on_a_gpu(0.8, true, "0.80 times"), KILN_REJECTED);
    assert_int_equal(verdict_on_a_gpu(0.8, false, "Within"), KILN_VERIFIED);
}

TEST(timing_is_prolonged_only_where_speed_decides)
{
    kiln_gain smaller = {KILN_PRECISION_INT8, false, {1, 1}, 1000, 300};
    kiln_gain no_smaller = {KILN_PRECISION_INT8, false, {1, 1}, 1000, 1000};
    expect_near(kiln_gain_speedup_in_question(&smaller), 0, 0);
    expect_near(kiln_gain_speedup_in_question(&no_smaller), 1, 0);
    smaller.for_speed = true;
    expect_near(kiln_gain_speedup_in_question(&smaller), 1, 0);
}

static void expect_advice(double with, double without, const char *advice)
{
    kiln_arena *arena = kiln_arena_create();
    kiln_verification found = kiln_verification_start(arena);
    found.verdict = KILN_VERIFIED;
    found.converted = (kiln_latency){25, with, with - 0.02, with + 0.02, 1, 1, false};
    found.stock = (kiln_latency){25, without, without - 0.02, without + 0.02, 1, 1, false};
    kiln_gain_advise_without_provider(KILN_PRECISION_INT8, KILN_DEVICE_CPU, &found);
    assert_int_equal(found.advice.count, advice != NULL);
    if (advice) {
        assert_non_null(strstr(found.advice.items[0], advice));
        assert_non_null(strstr(found.advice.items[0], "--target onnxruntime"));
    }
    kiln_arena_destroy(arena);
}

TEST(a_file_that_needs_the_provider_names_the_target_that_does_not)
{
    expect_advice(3, 1.5, "much slower, at 0.50 times");
    expect_advice(1.1, 0.91, "slower than fp32, at 0.91 times");
    expect_advice(2, 1.9, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_result_must_gain_and_a_tie_is_not_slower),
        cmocka_unit_test(on_a_gpu_eight_bits_must_beat_fp16_and_not_only_fp32),
        cmocka_unit_test(timing_is_prolonged_only_where_speed_decides),
        cmocka_unit_test(a_file_that_needs_the_provider_names_the_target_that_does_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
