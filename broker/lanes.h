/* The queued jobs, in one first-come line for each combination of submitter, needs and priority.
 * Finding work for a worker thus costs as much as there are combinations, however many jobs are
 * waiting. */
#ifndef KILN_BROKER_LANES_H
#define KILN_BROKER_LANES_H

#include "broker/job.h"
#include "common/map.h"

/* Starts zeroed. */
typedef struct {
    KILN_VECTOR(struct kiln_lane *) lines;
    kiln_map turns_by_submitter;
} kiln_lanes;

/* Is a line to be passed over, going by its first job? Retries have lines of their own, one for
 * each worker that they failed on. */
typedef bool (*kiln_lane_filter)(const void *context, const kiln_job *first);

void kiln_lanes_free(kiln_lanes *lanes);

/* A job that comes back takes its old place again. */
void kiln_lanes_add(kiln_lanes *lanes, kiln_job *job);
void kiln_lanes_remove(kiln_lanes *lanes, kiln_job *job);

/* Counts the job's latest lease as a turn of its submitter's. */
void kiln_lanes_note_lease(kiln_lanes *lanes, const kiln_job *job);

/* The job that the worker should run, or NULL: of the highest priority, then of the submitter whose
 * last turn is longest ago, and then the oldest. */
kiln_job *kiln_lanes_best(const kiln_lanes *lanes, const kiln_worker_profile *worker,
                          kiln_lane_filter skips, const void *context);

/* How many jobs ask for this device? */
size_t kiln_lanes_count(const kiln_lanes *lanes, kiln_device device);

/* Can the worker run this queued job? */
bool kiln_lanes_fits(const kiln_job *job, const kiln_worker_profile *worker);

#endif
