/* How the queue and what belongs to its jobs are kept in a store. Nothing here commits. */
#ifndef KILN_BROKER_JOB_STORE_H
#define KILN_BROKER_JOB_STORE_H

#include "broker/queue.h"
#include "store/store.h"

/* The store is the context of the policy's callback, which this sets. */
kiln_status kiln_job_store_load(kiln_store *store, kiln_queue_policy policy, uint64_t now_ms,
                                kiln_queue **queue, kiln_error *err);

/* Writes the queue's changed jobs. */
void kiln_job_store_save(kiln_store *store, kiln_queue *queue);

/* Erases a finished job, from the queue too. Its blobs stay until they are collected. */
void kiln_job_store_erase(kiln_store *store, kiln_queue *queue, kiln_job *job);

/* A job's spec or outcome. Reading gives NULL if it is missing or damaged. */
void kiln_job_store_write(kiln_store *store, kiln_table table, const kiln_job *job,
                          const json_t *map);
json_t *kiln_job_store_read(kiln_store *store, kiln_table table, const kiln_job *job);

/* The first file of a spec or outcome that the store lacks, or NULL. */
json_t *kiln_job_store_missing_file(kiln_store *store, const json_t *owner);

/* Adds to a job's log, up to its limit. */
void kiln_job_store_append_log(kiln_store *store, kiln_queue *queue, kiln_job *job,
                               kiln_bytes text);

/* Appends about a chunk of the log, from an offset at which an earlier read ended. */
void kiln_job_store_read_log(kiln_store *store, const kiln_job *job, uint64_t offset,
                             kiln_buffer *text);

/* The tuning cache, as {"version": 1, "choices": {key: string}}. */
json_t *kiln_job_store_read_tuning(kiln_store *store);
void kiln_job_store_merge_tuning(kiln_store *store, const json_t *tuning);

/* Checks every record, reference and blob. Appends a line for each fault. */
typedef struct {
    size_t jobs, blobs, faults;
    kiln_buffer text;
} kiln_audit;

kiln_status kiln_job_store_audit(kiln_store *store, kiln_audit *audit, kiln_error *err);

#endif
