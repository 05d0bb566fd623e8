/* The queue: a state machine that sees no socket, database or clock. The same calls always give the
 * same state. Whoever drives it saves the jobs in `changed` before telling anyone of them. */
#ifndef KILN_BROKER_QUEUE_H
#define KILN_BROKER_QUEUE_H

#include "broker/lanes.h"
#include "broker/registry.h"

enum {
    KILN_MAX_UNFINISHED_JOBS = 1000000,
    KILN_ABANDON_MS = 30000, /* An attached job lasts this long after anyone asked about it. */
    KILN_SILENT_MS = 3 * KILN_HOLD_MS, /* A live worker is heard from more often than this. */
    KILN_LONGEST_TURN_MS = 250,
    KILN_SUSPECT_FAILURES = 2, /* A worker that fails this often in a row is avoided by retries. */
};

typedef struct {
    uint64_t lease_ms;
    int max_attempts;

    /* Asked before a result is used again. May be NULL. */
    bool (*result_is_intact)(void *context, const kiln_job *job);
    void *context;
} kiln_queue_policy;

typedef struct {
    kiln_worker_profile profile; /* After a restart, only the id until it is heard from. */
    uint64_t seen_ms;
    kiln_job *job;
    char step[64];      /* Within its job's stage, or empty. */
    double step_left_s; /* Negative if it is not known. */
    unsigned failures_in_a_row;
    char sickness[200]; /* Why its machine cannot run jobs, or empty. */
} kiln_queue_worker;

/* Others may read the fields, and set `unix_ms`. */
typedef struct {
    uint64_t now_ms;  /* Never goes back. */
    uint64_t unix_ms; /* Only ever recorded, so it may step. */

    kiln_queue_policy policy;
    uint64_t serial; /* The last number given to a job or a lease. To be saved with the jobs. */
    uint64_t revision;
    size_t counts[KILN_JOB_STATE_COUNT];
    kiln_jobs jobs; /* In order of sequence. */
    kiln_jobs changed;
    kiln_jobs attached;
    KILN_VECTOR(kiln_queue_worker *) workers;
    kiln_map jobs_by_id, workers_by_id, results_by_key;
    kiln_lanes lanes;
    kiln_registry registry;
} kiln_queue;

kiln_queue *kiln_queue_create(kiln_queue_policy policy, uint64_t serial, uint64_t now_ms);
void kiln_queue_destroy(kiln_queue *queue);

/* Adds a saved job, in order of sequence. A running one has a whole lease to be heard of again. */
kiln_status kiln_queue_restore(kiln_queue *queue, const kiln_job_record *record, kiln_error *err);

/* Notes a change that was made to a job from outside: to its log, which is saved, or to its
 * progress, which is not. */
void kiln_queue_touch(kiln_queue *queue, kiln_job *job, bool needs_saving);

/* Empties `changed`, and the registry's. */
void kiln_queue_mark_saved(kiln_queue *queue);

/* Moves the clock on by the time since the last turn, but by KILN_LONGEST_TURN_MS at most: while
 * the broker was paused or stalled, nobody could be heard. */
void kiln_queue_advance(kiln_queue *queue, uint64_t elapsed_ms);

/* Ends the leases, workers and attached jobs whose time is up. */
void kiln_queue_expire(kiln_queue *queue);

/* Takes from `request` what a client decides. An id that is known gives that job again. */
kiln_status kiln_queue_submit(kiln_queue *queue, const kiln_job_record *request, kiln_job **job,
                              kiln_error *err);

/* Says that someone waits for the job. */
void kiln_queue_await(kiln_queue *queue, kiln_job *job, bool is_submitter);

/* Says that its submitter has gone. An attached job ends now, unless someone else waits for it. */
void kiln_queue_release(kiln_queue *queue, kiln_job *job);

/* Has a running job's search end with what it has found, unless someone else waits for the job. */
bool kiln_queue_end_search(const kiln_queue *queue, kiln_job *job);

/* A finished job stays as it is. */
void kiln_queue_cancel(kiln_queue *queue, kiln_job *job);

/* Frees a job that is finished and saved. */
void kiln_queue_forget(kiln_queue *queue, kiln_job *job);

/* How many workers could run this queued job? One that is silent or sick does not count. */
size_t kiln_queue_count_fitting(const kiln_queue *queue, const kiln_job *job);

/* Notes that a worker is alive. The pointer is good until it leaves or expires. */
kiln_queue_worker *kiln_queue_greet(kiln_queue *queue, const kiln_worker_profile *profile);

/* Its job goes back to the queue, and the attempt is not counted. */
void kiln_queue_leave(kiln_queue *queue, kiln_queue_worker *worker);

/* With a cause, the worker gets no jobs, and the one that it has goes back in the same way. With
 * "", it is well. */
void kiln_queue_set_sickness(kiln_queue *queue, kiln_queue_worker *worker, const char *cause);

/* The worker's job: the one that it has, since an answer may have been lost, or a new one, or NULL.
 * A retry is left for another worker, if one fits: for the length of a lease, or as long as it
 * takes if it is the job's last attempt. */
kiln_job *kiln_queue_lease(kiln_queue *queue, kiln_queue_worker *worker);

/* Extends the worker's lease and returns its job, or NULL if `lease` is not the current one. */
kiln_job *kiln_queue_renew(kiln_queue *queue, kiln_queue_worker *worker, uint64_t lease);

/* Ends a lease that brought a verified result, if the same work has become a version meanwhile: the
 * job shares that version. Says whether it did. */
bool kiln_queue_share_version(kiln_queue *queue, kiln_queue_worker *worker);

/* These end the current lease of a worker that has just renewed it. A verified job becomes the next
 * version of its name. */
void kiln_queue_complete(kiln_queue *queue, kiln_queue_worker *worker, const char *verdict,
                         bool is_cacheable);
void kiln_queue_fail(kiln_queue *queue, kiln_queue_worker *worker, bool may_retry);

#endif
