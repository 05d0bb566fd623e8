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

#endif
