/* The records change in one transaction, but FORMAT is a file. It is raised just before the commit,
 * so an older Kiln never meets new records. If the process dies between the two, the old serial
 * number is still there, and the next opening does the work again. */
#include "broker/migration.h"

#include <string.h>

#include "broker/job_record.h"
#include "broker/summary.h"
#include "common/arena.h"

static const kiln_record_key old_serial_key = {KILN_TABLE_SHARED, KILN_SHARED_OLD_SERIAL, 0};

/* Format 1 stored this as it lay in a little-endian machine's memory. */
typedef struct {
    uint64_t sequence, lease, submitted_ms, started_ms, finished_ms;
    uint32_t log_bytes, lease_log_start, memory_mib, timeout_s;
    int16_t priority;
    uint8_t state, ending, attempts, is_attached, skips_cache, is_cacheable;
    kiln_id id, worker, owner;
    char key[33];
    kiln_id platform;
    char precision[16], device[8], verdict[11], name[128];
} old_record;

static_assert(sizeof(old_record) == 328, "format 1 fixes the layout");

/* Its results are the first verifier's, so none is cacheable. */
static bool read_old_job(kiln_bytes bytes, kiln_job_record *record)
{
    old_record old;
    if (bytes.size_bytes != sizeof old)
        return false;
    memcpy(&old, bytes.data, sizeof old);
    *record = (kiln_job_record){
        .lease = old.lease,
        .submitted_ms = old.submitted_ms,
        .started_ms = old.started_ms,
        .finished_ms = old.finished_ms,
        .log_bytes = old.log_bytes,
        .lease_log_start = old.lease_log_start,
        .memory_mib = old.memory_mib,
        .timeout_s = old.timeout_s,
        .priority = old.priority,
        .state = old.state,
        .ending = old.ending,
        .attempts = old.attempts,
        .is_attached = old.is_attached,
        .skips_cache = old.skips_cache,
        .verifier = old.state == KILN_JOB_DONE,
        .id = old.id,
        .worker = old.worker,
        .owner = old.owner,
        .platform = old.platform,
    };
    memcpy(record->key, old.key, sizeof old.key);
    memcpy(record->precision, old.precision, sizeof old.precision);
    memcpy(record->device, old.device, sizeof old.device);
    memcpy(record->verdict, old.verdict, sizeof old.verdict);
    memcpy(record->name, old.name, sizeof old.name);
    return true;
}

static uint64_t read_old_serial(kiln_store *store)
{
    kiln_buffer bytes = {0};
    uint64_t serial = 0;
    if (kiln_records_get(store->records, old_serial_key, &bytes) &&
        bytes.size_bytes == sizeof serial)
        memcpy(&serial, bytes.data, sizeof serial);
    kiln_buffer_free(&bytes);
    return serial;
}

static const kiln_job_layout old_layout = {read_old_job, read_old_serial};

const kiln_job_layout *kiln_migration_find_layout(kiln_store *store)
{
    return read_old_serial(store) ? &old_layout : &kiln_job_layout_now;
}

/* Takes what the old record lacked from the spec. A job that has lost its spec goes without. */
static void complete_record(kiln_store *store, kiln_job *job)
{
    json_t *spec = kiln_job_store_read(store, KILN_TABLE_SPECS, job);
    kiln_job_record fresh = {0};
    kiln_error refused;
    if (kiln_job_record_read_spec(&fresh, spec, &refused) == KILN_OK)
        memcpy(job->record.key, fresh.key, sizeof fresh.key);
    job->record.weights = kiln_spec_weights(spec);
    json_decref(spec);
}

/* A cache hit has the very report of the job that did the work, and shares that job's version. */
static void number_result(kiln_store *store, kiln_queue *queue, kiln_job *job, kiln_map *by_report,
                          kiln_arena *arena)
{
    json_t *outcome = kiln_job_store_read(store, KILN_TABLE_OUTCOMES, job);
    const char *hash = kiln_field_text(kiln_files_find(outcome, KILN_OUTCOME_REPORT), "hash");
    const char *key = kiln_arena_format(arena, "%s %s", hash, job->model->name);
    const kiln_job *original = kiln_map_get(by_report, key);
    if (original && job->record.ending == KILN_ENDING_CACHED) {
        kiln_registry_set_version(&queue->registry, job, original->record.version);
        job->source = original;
    } else {
        json_t *report = kiln_summary_read_report(store, outcome);
        kiln_registry_set_version(&queue->registry, job, 0);
        kiln_summary_write(store, job, report);
        kiln_map_put(by_report, key, job);
        json_decref(report);
    }
    json_decref(outcome);
}

static void rewrite_records(kiln_store *store, kiln_queue *queue)
{
    /* The workers of running jobs will be refused, so those go back without losing an attempt. */
    while (queue->workers.count)
        kiln_queue_leave(queue, queue->workers.items[0]);

    kiln_arena *arena = kiln_arena_create();
    kiln_map by_report = {0};
    KILN_EACH (job, queue->jobs) {
        complete_record(store, *job);
        if (kiln_job_record_is_verified(&(*job)->record))
            number_result(store, queue, *job, &by_report, arena);
        kiln_queue_touch(queue, *job, true);
    }
    kiln_map_free(&by_report);
    kiln_arena_destroy(arena);

    kiln_job_store_save(store, queue);
    kiln_job_store_save_serial(store, queue); /* Even if every job has been removed. */
    kiln_records_delete_owner(store->records, KILN_TABLE_SHARED, KILN_SHARED_OLD_SERIAL);
}

static kiln_status migrate(kiln_store *store, kiln_error *err)
{
    kiln_queue *queue = kiln_queue_create((kiln_queue_policy){0}, read_old_serial(store), 0);
    kiln_status status = kiln_job_store_restore(store, &old_layout, queue, err);
    if (status == KILN_OK)
        rewrite_records(store, queue);
    kiln_queue_destroy(queue);
    KILN_TRY(status);

    long old_format = store->format;
    if (kiln_store_set_format(store, KILN_STORE_FORMAT, err) == KILN_OK &&
        kiln_records_commit(store->records, err) == KILN_OK)
        return KILN_OK;
    kiln_error unwritable; /* Then only this Kiln can open the store, and it will try again. */
    kiln_store_set_format(store, old_format, &unwritable);
    return err->status;
}

kiln_status kiln_migration_run(kiln_store *store, kiln_error *err)
{
    if (!read_old_serial(store))
        return kiln_store_set_format(store, KILN_STORE_FORMAT, err);
    if (migrate(store, err) == KILN_OK)
        return KILN_OK;
    return kiln_fail_within(err, "cannot bring %s to format %d", store->folder, KILN_STORE_FORMAT);
}
