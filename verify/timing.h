/* Latency. Whoever is timing holds a lock on the device, so workers that share one take turns. */
#ifndef KILN_VERIFY_TIMING_H
#define KILN_VERIFY_TIMING_H

#include "verify/samples.h"

typedef struct {
    double median_ms, p95_ms;
    size_t run_count; /* Zero if it was not timed. */

    /* The median, over the rounds, of the first session's time divided by this one's. A drift in
     * the machine's speed cancels out of it. */
    double speedup;
    bool noisy;
} kiln_latency;

/* Warms the sessions up, then runs them in turn on one tuning sample of typical size, for about
 * `limit_s` in all but for at least three rounds. `latencies` has room for `count`. */
kiln_status kiln_time_sessions(kiln_session *const *sessions, size_t count, kiln_samples *samples,
                               const kiln_machine *machine, double limit_s, kiln_latency *latencies,
                               kiln_error *err);

/* Time by node, in milliseconds a run. */
typedef struct kiln_profile kiln_profile;

/* Opens a sketch of `model` with the runtime's profiler on, and runs it `repeats` times. */
kiln_status kiln_profile_create(const kiln_model *model, kiln_executor executor,
                                const kiln_machine *machine, kiln_samples *samples, size_t repeats,
                                kiln_profile **profile, kiln_error *err);
void kiln_profile_destroy(kiln_profile *profile);

/* The least time over the repeats. Negative if nothing ran under that name: the runtime renames
 * the standard nodes that it fuses or gives another layout. */
double kiln_profile_node_ms(const kiln_profile *profile, const char *node);
double kiln_profile_total_ms(const kiln_profile *profile);

#endif
