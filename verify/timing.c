#include "verify/timing.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/clock.h"
#include "verify/quantile.h"

enum {
    MIN_ROUNDS = 3,
    MAX_ROUNDS = 200,
    SIZED_SAMPLES = 5,
    LOCK_WAIT_MS = 30000,
    LOCK_POLL_MS = 20
};

/* Times are noisy if their middle half spans more than this share of their median. */
#define NOISY_SPREAD 0.15

/* Returns a descriptor to close, or -1. The wait is bounded, so that a stopped worker cannot hold
 * up the others. The path is fixed because every job has a $TMPDIR of its own. */
static int lock_device(const kiln_machine *machine, bool *contended)
{
    char *path = kiln_format("/tmp/kiln-timing-%s-%d.lock", kiln_device_names[machine->device],
                             machine->device_index);
    int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    int fd = open(path, flags); /* In /tmp, O_CREAT is refused on another user's file. */
    if (fd < 0)
        fd = open(path, flags | O_CREAT, 0644);
    free(path);

    *contended = false;
    uint64_t deadline_ms = kiln_monotonic_ms() + LOCK_WAIT_MS;
    while (fd >= 0 && !*contended && flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        usleep(LOCK_POLL_MS * 1000);
        *contended = kiln_monotonic_ms() > deadline_ms;
    }
    return fd;
}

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

typedef double round_times[MAX_ROUNDS];

/* Each round starts with another session, so that none always follows the same neighbour. */
static kiln_status run_round(kiln_session *const *sessions, size_t count, const kiln_feed *feed,
                             size_t round, round_times *times_ms, kiln_error *err)
{
    for (size_t i = 0; i < count; i++) {
        size_t turn = (i + round) % count;
        uint64_t start_ns = kiln_monotonic_ns();
        KILN_TRY(kiln_session_run(sessions[turn], feed, err));
        times_ms[turn][round] = (double)(kiln_monotonic_ns() - start_ns + 1) / 1e6;
    }
    return KILN_OK;
}

static kiln_status run_rounds(kiln_session *const *sessions, size_t count, const kiln_feed *feed,
                              double limit_s, round_times *times_ms, size_t *rounds,
                              kiln_error *err)
{
    double start_ms = (double)kiln_monotonic_ms();
    /* The runtime plans its memory in the first run and first touches it in the second. */
    KILN_TRY(run_round(sessions, count, feed, 0, times_ms, err));
    if ((double)kiln_monotonic_ms() - start_ms < limit_s * 1000 / 4)
        KILN_TRY(run_round(sessions, count, feed, 0, times_ms, err));

    for (*rounds = 0; *rounds < MAX_ROUNDS; ++*rounds) {
        if (*rounds >= MIN_ROUNDS && (double)kiln_monotonic_ms() - start_ms > limit_s * 1000)
            break;
        KILN_TRY(run_round(sessions, count, feed, *rounds, times_ms, err));
    }
    return KILN_OK;
}

static kiln_latency summarise(const double *times_ms, const double *first_ms, size_t rounds)
{
    round_times sorted, ratios;
    for (size_t i = 0; i < rounds; i++) {
        sorted[i] = times_ms[i];
        ratios[i] = first_ms[i] / times_ms[i];
    }
    kiln_latency latency = {.median_ms = kiln_quantile(sorted, rounds, 0.5),
                            .p95_ms = kiln_quantile(sorted, rounds, 0.95),
                            .run_count = rounds,
                            .speedup = kiln_quantile(ratios, rounds, 0.5)};
    double spread = sorted[rounds * 3 / 4] - sorted[rounds / 4];
    latency.noisy = spread > NOISY_SPREAD * latency.median_ms;
    return latency;
}

kiln_status kiln_time_sessions(kiln_session *const *sessions, size_t count, kiln_samples *samples,
                               const kiln_machine *machine, double limit_s, kiln_latency *latencies,
                               kiln_error *err)
{
    round_times *times_ms = kiln_alloc(count, sizeof *times_ms);
    kiln_feed feed = {0};
    size_t rounds = 0;
    bool contended;
    int lock = lock_device(machine, &contended);
    kiln_status status = read_typical_sample(samples, &feed, err);
    if (status == KILN_OK)
        status = run_rounds(sessions, count, &feed, limit_s, times_ms, &rounds, err);
    for (size_t i = 0; i < count; i++) {
        latencies[i] =
            status == KILN_OK ? summarise(times_ms[i], times_ms[0], rounds) : (kiln_latency){0};
        latencies[i].noisy |= contended;
    }
    if (lock >= 0)
        close(lock);
    kiln_feed_free(&feed);
    free(times_ms);
    return status;
}
