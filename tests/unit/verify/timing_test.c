/* Timing, on sessions of a backend whose runs take a set time. */
#include "support/test.h"

#include "common/clock.h"
#include "passes/onnx.h"
#include "verify/backend.h"
#include "verify/timing.h"

typedef struct {
    kiln_session base;
    uint64_t even_run_us, odd_run_us, run_count;
} busy_session;

static kiln_status keep_busy(kiln_session *base, const kiln_feed *feed, kiln_error *err)
{
    (void)feed, (void)err;
    busy_session *session = (busy_session *)base;
    uint64_t run_us = session->run_count++ % 2 ? session->odd_run_us : session->even_run_us;
    for (uint64_t end_ns = kiln_monotonic_ns() + 1000 * run_us; kiln_monotonic_ns() < end_ns;)
        continue;
    return KILN_OK;
}

/* Against a baseline of 20 µs a run. */
static void race(uint64_t even_run_us, uint64_t odd_run_us, kiln_latency latencies[2])
{
    static const kiln_backend backend = {.run = keep_busy};
    busy_session baseline = {{.backend = &backend}, 20, 20, 0};
    busy_session rival = {{.backend = &backend}, even_run_us, odd_run_us, 0};
    kiln_model *model;
    kiln_samples *samples;
    expect_ok(kiln_model_parse("<ir_version: 10, opset_import: [\"\": 21]>\n"
                               "g (float[2] x) => (float[2] y) { y = Neg(x) }",
                               test_folder(), &model, &test_error));
    expect_ok(kiln_samples_open(&(kiln_samples_source){.model = model, .scratch = test_folder()},
                                &samples, &test_error));
    expect_ok(kiln_time_contest((kiln_session *[]){&baseline.base, &rival.base}, 2, samples,
                                &(kiln_machine){.threads = 1}, (kiln_contest){-1, 120, 1},
                                latencies, &test_error));
    kiln_samples_destroy(samples);
    kiln_model_destroy(model);
}

TEST(a_clear_difference_ends_the_timing_early)
{
    kiln_latency latencies[2];
    race(200, 200, latencies);
    assert_int_equal(kiln_latency_compare(&latencies[1], 1), KILN_SLOWER);
    assert_uint_in_range(latencies[1].run_count, 6, 100);
    expect_near(latencies[0].median_ms / latencies[1].median_ms, latencies[1].speedup, 1e-12);
    race(2, 2, latencies);
    assert_int_equal(kiln_latency_compare(&latencies[1], 1), KILN_FASTER);
}

TEST(timing_goes_on_while_the_interval_straddles_the_threshold)
{
    kiln_latency latencies[2];
    race(2, 100, latencies);
    assert_true(latencies[1].run_count > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_clear_difference_ends_the_timing_early),
        cmocka_unit_test(timing_goes_on_while_the_interval_straddles_the_threshold),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
