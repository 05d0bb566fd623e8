/* A job as the queue sees it. Its spec, outcome and log stay in the store. */
#ifndef KILN_BROKER_JOB_H
#define KILN_BROKER_JOB_H

#include <assert.h>
#include <string.h>

#include "common/precision.h"
#include "common/verifier.h"
#include "protocol/keys.h"
#include "protocol/spec.h"

/* The numbers of these two are stored: add at the end. */
typedef enum {
    KILN_JOB_QUEUED,
    KILN_JOB_RUNNING,
    KILN_JOB_DONE, /* It has a verdict, which may be "rejected". */
    KILN_JOB_FAILED,
    KILN_JOB_CANCELLED,
    KILN_JOB_STATE_COUNT
} kiln_job_state;

typedef enum {
    KILN_ENDING_NONE,
    KILN_ENDING_REPORTED, /* Its worker said how it ended. */
    KILN_ENDING_CACHED,
    KILN_ENDING_LOST, /* Its last lease ran out. */
    KILN_ENDING_CANCELLED,
    KILN_ENDING_ABANDONED, /* It was attached, and nobody waited for it. */
    KILN_ENDING_COUNT
} kiln_job_ending;

/* What is stored of a job. A new field needs a row in job_record.c. Text is NUL-terminated. */
typedef struct {
    uint64_t sequence;                              /* Its place in the order of submission. */
    uint64_t lease;                                 /* The latest one. */
    uint64_t submitted_ms, started_ms, finished_ms; /* Unix time, for people only. */
    uint32_t log_bytes, lease_log_start;
    uint32_t memory_mib, timeout_s; /* 0 for the worker's defaults. */
    uint32_t version;               /* Under its name, once it is verified. */
    int16_t priority;
    uint8_t state, ending, attempts;
    uint8_t verifier; /* The version of the one that gave its verdict. */
    uint8_t is_attached, skips_cache, is_cacheable;
    kiln_id id;
    kiln_id worker;        /* Of the latest lease. */
    kiln_id failed_worker; /* The last one on which it failed, or empty. */
    kiln_identity submitter;
    kiln_id weights;  /* Equal for jobs on the same source model. */
    kiln_id owner;    /* The one worker that may run it, or empty. */
    char key[33];     /* Equal for jobs that ask for the same work. */
    kiln_id platform; /* Of the worker that ran it. */
    char precision[16], device[8], verdict[11];
    char target[16]; /* Empty for the default. */
    char name[KILN_MAX_NAME_BYTES + 1];
} kiln_job_record;

static inline kiln_target kiln_job_record_target(const kiln_job_record *record)
{
    return *record->target ? (kiln_target)kiln_name_index(kiln_target_names, record->target)
                           : KILN_TARGET_KILN;
}

static inline bool kiln_job_record_is_verified(const kiln_job_record *record)
{
    return record->state == KILN_JOB_DONE && strcmp(record->verdict, "verified") == 0;
}

static inline bool kiln_job_record_has_earlier_verifier(const kiln_job_record *record)
{
    return record->state == KILN_JOB_DONE && record->verifier < KILN_VERIFIER_VERSION;
}

typedef struct kiln_job {
    kiln_job_record record;

    /* The rest is not stored. */
    uint64_t revision;    /* Changes with anything that a waiting client would show. */
    uint64_t deadline_ms; /* Of its lease, or of a retry's wait for another worker. */
    uint64_t submitter_until_ms, others_until_ms; /* How long each counts as waiting for it. */
    char stage[24];
    float fraction;
    bool ends_search; /* Its submitter has asked for that. */
    bool is_changed;
    uint8_t saved_state;           /* KILN_JOB_STATE_COUNT until it is first saved. */
    const struct kiln_job *source; /* Of a cache hit that is yet to be saved. */

    struct kiln_registered_model *model;
    struct kiln_lane *lane; /* While it is queued. */
    struct kiln_job *previous, *next;
    struct kiln_job *next_cached; /* Another result of the same key. */
} kiln_job;

typedef KILN_VECTOR(kiln_job *) kiln_jobs;

/* Keeps the order. The job need not be among them. */
static inline void kiln_jobs_remove(kiln_jobs *jobs, const kiln_job *job)
{
    for (size_t i = 0; i < jobs->count; i++)
        if (jobs->items[i] == job) {
            memmove(jobs->items + i, jobs->items + i + 1, (--jobs->count - i) * sizeof job);
            return;
        }
}

extern const char *const kiln_job_state_names[];

/* Its verdict, or else its state. */
static inline const char *kiln_job_standing(const kiln_job *job)
{
    return job->record.verdict[0] ? job->record.verdict : kiln_job_state_names[job->record.state];
}

static inline bool kiln_job_is_finished(const kiln_job *job)
{
    return job->record.state >= KILN_JOB_DONE;
}

typedef struct {
    kiln_id id;
    kiln_id platform; /* A hash of all that its results depend on, besides the job. */
    kiln_device device;
    unsigned precisions; /* A bit for each kiln_precision. */
    unsigned runtimes;   /* A bit for each kiln_runtime_id. */
    uint32_t memory_mib;
    uint8_t verifier;
    bool is_private; /* It takes only the jobs that name it as their owner. */
    char description[96];
} kiln_worker_profile;

#endif
