#include "verify/timing.h"

#include <math.h>
#include <string.h>

#include "common/clock.h"
#include "verify/quantile.h"
#include "verify/timing_lock.h"

enum {
    MIN_ROUNDS = 3,
    INTERVAL_ROUNDS = 6, /* Fewer give no 95% interval for a median. */
    ENOUGH_ROUNDS = 200,
    MAX_ROUNDS = 3200,
    SIZED_SAMPLES = 5,
};

/* Times are noisy if their middle half spans more than this share of their median. */
#define NOISY_SPREAD 0.15

/* Two sessions of one model differ by up to this factor, however long they are timed: their memory
 * lies elsewhere. */
#define TIE_FACTOR 1.03

/* Of the first few tuning samples, the one of median size. */
static kiln_status read_typical_sample(kiln_samples *samples, kiln_feed *feed, kiln_error *err)
{
    kiln_sample_set set =
        kiln_sample_set_first(kiln_samples_describe(samples)->tuning, SIZED_SAMPLES);
    double sizes[SIZED_SAMPLES] = {0}, sorted[SIZED_SAMPLES];
    for (size_t i = 0; i < set.count; i++) {
        KILN_TRY(kiln_samples_read(samples, set.items[i], feed, err));
        for (size_t j = 0; j < feed->count; j++)
            sizes[i] += (double)kiln_tensor_size_bytes(&feed->tensors[j]);
        kiln_feed_free(feed);
    }
    memcpy(sorted, sizes, sizeof sizes);
    double median = kiln_quantile(sorted, set.count, 0.5);
    size_t typical = 0;
    while (typical + 1 < set.count && sizes[typical] != median)
        typical++;
    return kiln_samples_read(samples, set.items[typical], feed, err);
}

kiln_status kiln_time_run(kiln_session *session, const kiln_feed *feed, double *elapsed_ms,
                          kiln_error *err)
{
    uint64_t start_ns = kiln_monotonic_ns();
    KILN_TRY(kiln_session_run(session, feed, err));
    *elapsed_ms = (double)(kiln_monotonic_ns() - start_ns + 1) / 1e6;
    return KILN_OK;
}

typedef double round_times[MAX_ROUNDS];

/* Each round starts with another session, so that none always follows the same neighbour. */
static kiln_status run_round(kiln_session *const *sessions, size_t count, const kiln_feed *feed,
                             size_t round, round_times *times_ms, kiln_error *err)
{
    for (size_t i = 0; i < count; i++) {
        size_t turn = (i + round) % count;
        KILN_TRY(kiln_time_run(sessions[turn], feed, &times_ms[turn][round], err));
    }
    return KILN_OK;
}

/* The interval of a median lies between two of the sorted values: how many fall under it is
 * binomial. */
static kiln_latency summarise(const double *times_ms, const double *baseline_ms, size_t rounds)
{
    round_times sorted, baseline, ratios;
    for (size_t i = 0; i < rounds; i++) {
        sorted[i] = times_ms[i];
        baseline[i] = baseline_ms[i];
        ratios[i] = baseline_ms[i] / times_ms[i];
    }
    kiln_latency latency = {.run_count = rounds,
                            .speedup = kiln_quantile(ratios, rounds, 0.5),
                            .speedup_high = INFINITY};
    if (rounds >= INTERVAL_ROUNDS) {
        size_t outside = (size_t)fmax(((double)rounds - 1) / 2 - 0.98 * sqrt((double)rounds), 0);
        latency.speedup_low = ratios[outside];
        latency.speedup_high = ratios[rounds - 1 - outside];
    }
    latency.median_ms = kiln_quantile(baseline, rounds, 0.5) / latency.speedup;
    latency.p95_ms = fmax(kiln_quantile(sorted, rounds, 0.95), latency.median_ms);
    double spread = sorted[rounds * 3 / 4] - sorted[rounds / 4];
    latency.noisy = spread > NOISY_SPREAD * latency.median_ms;
    return latency;
}

kiln_speed kiln_latency_compare(const kiln_latency *latency, double threshold)
{
    if (latency->run_count && latency->speedup_high * TIE_FACTOR < threshold)
        return KILN_SLOWER;
    return latency->speedup_low > threshold * TIE_FACTOR ? KILN_FASTER : KILN_TIE;
}

static bool is_decided(const kiln_latency *latency, double threshold)
{
    bool is_sure_tie = latency->speedup_low * TIE_FACTOR >= threshold &&
                       latency->speedup_high <= threshold * TIE_FACTOR;
    return is_sure_tie || kiln_latency_compare(latency, threshold) != KILN_TIE;
}

static double seconds_since(uint64_t start_ms)
{
    return (double)(kiln_monotonic_ms() - start_ms) / 1000;
}

static kiln_status run_rounds(kiln_session *const *sessions, size_t count, const kiln_feed *feed,
                              kiln_contest contest, round_times *times_ms, size_t *rounds,
                              kiln_error *err)
{
    uint64_t start_ms = kiln_monotonic_ms();
    /* The runtime plans its memory in the first run and first touches it in the second. */
    KILN_TRY(run_round(sessions, count, feed, 0, times_ms, err));
    if (seconds_since(start_ms) < contest.least_s / 4)
        KILN_TRY(run_round(sessions, count, feed, 0, times_ms, err));

    size_t least_rounds = contest.threshold > 0 ? INTERVAL_ROUNDS : MIN_ROUNDS;
    for (*rounds = 0; *rounds < ENOUGH_ROUNDS; ++*rounds) {
        if (*rounds >= least_rounds && seconds_since(start_ms) > contest.least_s)
            break;
        KILN_TRY(run_round(sessions, count, feed, *rounds, times_ms, err));
    }

    /* Each look at the interval is a chance to be misled, so the rounds double between looks. */
    while (contest.threshold > 0 && *rounds < MAX_ROUNDS &&
           seconds_since(start_ms) < contest.most_s) {
        kiln_latency latency = summarise(times_ms[1], times_ms[0], *rounds);
        if (is_decided(&latency, contest.threshold))
            break;
        for (size_t end = KILN_MIN(2 * *rounds, (size_t)MAX_ROUNDS);
             *rounds < end && seconds_since(start_ms) < contest.most_s; ++*rounds)
            KILN_TRY(run_round(sessions, count, feed, *rounds, times_ms, err));
    }
    return KILN_OK;
}

kiln_status kiln_time_contest(kiln_session *const *sessions, size_t count, kiln_samples *samples,
                              const kiln_machine *machine, kiln_contest contest,
                              kiln_latency *latencies, kiln_error *err)
{
    round_times *times_ms = kiln_alloc(count, sizeof *times_ms);
    kiln_feed feed = {0};
    size_t rounds = 0;
    kiln_timing_lock lock = kiln_timing_lock_take(machine, KILN_TIMING_PATIENCE_MS);
    kiln_status status = read_typical_sample(samples, &feed, err);
    if (status == KILN_OK)
        status = run_rounds(sessions, count, &feed, contest, times_ms, &rounds, err);
    for (size_t i = 0; i < count; i++) {
        latencies[i] =
            status == KILN_OK ? summarise(times_ms[i], times_ms[0], rounds) : (kiln_latency){0};
        latencies[i].noisy |= lock.is_contended;
    }
    kiln_timing_lock_release(lock);
    kiln_feed_free(&feed);
    free(times_ms);
    return status;
}
