/* Latency. Whoever is timing holds a lock on the device, so workers that share one take turns. */
#ifndef KILN_VERIFY_TIMING_H
#define KILN_VERIFY_TIMING_H

#include "report/verification.h"
#include "verify/samples.h"

kiln_status kiln_time_run(kiln_session *session, const kiln_feed *feed, double *elapsed_ms,
                          kiln_error *err);

typedef struct {
    double least_s, most_s;
    double threshold; /* A speed-up; 0 if none is in question. */
} kiln_contest;

/* Warms the sessions up, then runs them in turn on one tuning sample of typical size, for `least_s`
 * and at least three rounds. The first is the baseline. It goes on until the interval of the second
 * one's speed-up decides how that compares with the threshold, or until `most_s` is up. `latencies`
 * has room for `count`. */
kiln_status kiln_time_contest(kiln_session *const *sessions, size_t count, kiln_samples *samples,
                              const kiln_machine *machine, kiln_contest contest,
                              kiln_latency *latencies, kiln_error *err);

typedef enum { KILN_SLOWER, KILN_TIE, KILN_FASTER } kiln_speed;

/* A tie unless the whole interval lies clear of `threshold`. */
kiln_speed kiln_latency_compare(const kiln_latency *latency, double threshold);

#endif
