/* How the queue and what belongs to its jobs are kept in a store. Nothing here commits. */
#ifndef KILN_BROKER_JOB_STORE_H
#define KILN_BROKER_JOB_STORE_H

#include "broker/queue.h"
#include "store/store.h"

/* The owners of the records in KILN_TABLE_SHARED. The numbers are part of the store's format. */
enum { KILN_SHARED_OLD_SERIAL = 1, KILN_SHARED_TUNING, KILN_SHARED_SERIAL, KILN_SHARED_MODELS };

/* How a format keeps jobs. */
typedef struct {
    bool (*read_job)(kiln_bytes bytes, kiln_job_record *record);
    uint64_t (*read_serial)(kiln_store *store);
} kiln_job_layout;

extern const kiln_job_layout kiln_job_layout_now;

/* Adds the store's models and jobs to a new queue, up to the first that is damaged. */
kiln_status kiln_job_store_restore(kiln_store *store, const kiln_job_layout *layout,
                                   kiln_queue *queue, kiln_error *err);

/* The store is the context of the policy's callback, which this sets. */
kiln_status kiln_job_store_load(kiln_store *store, kiln_queue_policy policy, uint64_t now_ms,
                                kiln_queue **queue, kiln_error *err);

/* Writes the queue's changed jobs and models, and with them its serial number. */
void kiln_job_store_save(kiln_store *store, kiln_queue *queue);
void kiln_job_store_save_serial(kiln_store *store, const kiln_queue *queue);

/* Erases a finished job, from the queue too. Its blobs stay until they are collected. */
void kiln_job_store_erase(kiln_store *store, kiln_queue *queue, kiln_job *job);

/* A job's spec or outcome. Reading gives NULL if it is missing or damaged. */
void kiln_job_store_write(kiln_store *store, kiln_table table, const kiln_job *job,
                          const json_t *map);
json_t *kiln_job_store_read(kiln_store *store, kiln_table table, const kiln_job *job);

/* The same, for any record that is a map. */
void kiln_job_store_put(kiln_store *store, kiln_record_key key, const json_t *map);
json_t *kiln_job_store_get(kiln_store *store, kiln_record_key key);

/* A version's summary is the second part of its outcome. */
static inline kiln_record_key kiln_job_store_summary_key(const kiln_job *job)
{
    return (kiln_record_key){KILN_TABLE_OUTCOMES, job->record.sequence, 1};
}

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

#endif
