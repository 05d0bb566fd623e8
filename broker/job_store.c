#include "broker/job_store.h"

#include <string.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "records are stored little-endian");
static_assert((int)KILN_CHUNK_BYTES == (int)KILN_BLOB_CHUNK_BYTES,
              "chunks are stored as they come");

enum { TUNING_VERSION = 1 };

static const kiln_record_key serial_key = {KILN_TABLE_SHARED, 1, 0};
static const kiln_record_key tuning_key = {KILN_TABLE_SHARED, 2, 0};

static kiln_record_key key_of(kiln_table table, const kiln_job *job)
{
    return (kiln_record_key){table, job->record.sequence, 0};
}

static json_t *read_map(kiln_store *store, kiln_record_key key)
{
    kiln_buffer bytes = {0};
    json_t *map = NULL;
    kiln_error damaged;
    if (kiln_records_get(store->records, key, &bytes))
        kiln_message_unpack(kiln_buffer_bytes(&bytes), &map, &damaged);
    kiln_buffer_free(&bytes);
    return map;
}

json_t *kiln_job_store_read(kiln_store *store, kiln_table table, const kiln_job *job)
{
    return read_map(store, key_of(table, job));
}

void kiln_job_store_write(kiln_store *store, kiln_table table, const kiln_job *job,
                          const json_t *map)
{
    kiln_buffer bytes = {0};
    if (map)
        kiln_message_pack(map, &bytes);
    kiln_records_put(store->records, key_of(table, job), kiln_buffer_bytes(&bytes));
    kiln_buffer_free(&bytes);
}

json_t *kiln_job_store_missing_file(kiln_store *store, const json_t *owner)
{
    size_t index;
    json_t *file;
    json_array_foreach (json_object_get(owner, "files"), index, file) {
        kiln_digest digest = kiln_file_digest(file);
        if (!kiln_blobs_has(store->blobs, &digest, kiln_field_count(file, "size")))
            return file;
    }
    return NULL;
}

static bool result_is_intact(void *store, const kiln_job *job)
{
    json_t *outcome = kiln_job_store_read(store, KILN_TABLE_OUTCOMES, job);
    bool intact = outcome && !kiln_job_store_missing_file(store, outcome);
    json_decref(outcome);
    return intact;
}

typedef struct {
    kiln_queue *queue;
    kiln_error *err;
    kiln_status status;
} loading;

static bool restore_job(void *context, kiln_record_key key, kiln_bytes value)
{
    loading *load = context;
    kiln_job_record record = {0};
    if (key.part == 0 && value.size_bytes == sizeof record)
        memcpy(&record, value.data, sizeof record);
    record.sequence = key.owner;
    load->status = kiln_queue_restore(load->queue, &record, load->err);
    return load->status == KILN_OK;
}

static uint64_t read_serial(kiln_store *store)
{
    kiln_buffer bytes = {0};
    uint64_t serial = 0;
    if (kiln_records_get(store->records, serial_key, &bytes) && bytes.size_bytes == sizeof serial)
        memcpy(&serial, bytes.data, sizeof serial);
    kiln_buffer_free(&bytes);
    return serial;
}

static kiln_status restore_jobs(kiln_store *store, kiln_queue *queue, kiln_error *err)
{
    loading load = {queue, err, KILN_OK};
    KILN_TRY(kiln_records_scan(store->records, (kiln_record_key){.table = KILN_TABLE_JOBS},
                               restore_job, &load, err));
    return load.status;
}

kiln_status kiln_job_store_load(kiln_store *store, kiln_queue_policy policy, uint64_t now_ms,
                                kiln_queue **queue, kiln_error *err)
{
    policy.result_is_intact = result_is_intact;
    policy.context = store;
    *queue = kiln_queue_create(policy, read_serial(store), now_ms);
    if (restore_jobs(store, *queue, err) == KILN_OK)
        return KILN_OK;
    kiln_queue_destroy(*queue);
    *queue = NULL;
    return kiln_fail_within(err, "%s", store->folder);
}

void kiln_job_store_save(kiln_store *store, kiln_queue *queue)
{
    KILN_EACH (changed, queue->changed) {
        const kiln_job *job = *changed;
        kiln_records_put(store->records, key_of(KILN_TABLE_JOBS, job),
                         (kiln_bytes){(const uint8_t *)&job->record, sizeof job->record});
        if (job->source) {
            json_t *outcome = kiln_job_store_read(store, KILN_TABLE_OUTCOMES, job->source);
            kiln_job_store_write(store, KILN_TABLE_OUTCOMES, job, outcome);
            json_decref(outcome);
        }
    }
    if (queue->changed.count)
        kiln_records_put(store->records, serial_key,
                         (kiln_bytes){(const uint8_t *)&queue->serial, sizeof queue->serial});
    kiln_queue_mark_saved(queue);
}

void kiln_job_store_erase(kiln_store *store, kiln_queue *queue, kiln_job *job)
{
    kiln_job_store_save(store, queue);
    for (kiln_table table = KILN_TABLE_JOBS; table <= KILN_TABLE_LOGS; table++)
        kiln_records_delete_owner(store->records, table, job->record.sequence);
    kiln_queue_forget(queue, job);
}

void kiln_job_store_append_log(kiln_store *store, kiln_queue *queue, kiln_job *job, kiln_bytes text)
{
    uint32_t offset = job->record.log_bytes;
    text.size_bytes = KILN_MIN(text.size_bytes, KILN_CHUNK_BYTES);
    if (text.size_bytes == 0 || offset >= KILN_MAX_LOG_BYTES)
        return;
    kiln_records_put(store->records,
                     (kiln_record_key){KILN_TABLE_LOGS, job->record.sequence, offset}, text);
    job->record.log_bytes += (uint32_t)text.size_bytes;
    kiln_queue_touch(queue, job, true);
}

typedef struct {
    uint64_t owner;
    kiln_buffer *text;
} log_reading;

static bool append_log_part(void *context, kiln_record_key key, kiln_bytes value)
{
    log_reading *reading = context;
    if (key.owner != reading->owner)
        return false;
    kiln_buffer_append(reading->text, value.data, value.size_bytes);
    return reading->text->size_bytes < KILN_CHUNK_BYTES / 2;
}

void kiln_job_store_read_log(kiln_store *store, const kiln_job *job, uint64_t offset,
                             kiln_buffer *text)
{
    log_reading reading = {job->record.sequence, text};
    kiln_error unreadable;
    kiln_records_scan(store->records, (kiln_record_key){KILN_TABLE_LOGS, reading.owner, offset},
                      append_log_part, &reading, &unreadable);
}

json_t *kiln_job_store_read_tuning(kiln_store *store)
{
    json_t *tuning = read_map(store, tuning_key);
    return tuning ? tuning : json_pack("{si s{}}", "version", TUNING_VERSION, "choices");
}

void kiln_job_store_merge_tuning(kiln_store *store, const json_t *tuning)
{
    if (kiln_field_count(tuning, "version") != TUNING_VERSION)
        return;
    json_t *merged = kiln_job_store_read_tuning(store), *choice;
    const char *key;
    json_object_foreach (json_object_get(tuning, "choices"), key, choice)
        if (json_is_string(choice))
            json_object_set(json_object_get(merged, "choices"), key, choice);

    /* It travels in one frame. Once it is full, new shapes are simply timed by each job. */
    kiln_buffer bytes = {0};
    kiln_message_pack(merged, &bytes);
    if (bytes.size_bytes <= KILN_CHUNK_BYTES)
        kiln_records_put(store->records, tuning_key, kiln_buffer_bytes(&bytes));
    kiln_buffer_free(&bytes);
    json_decref(merged);
}

static kiln_status check_document(kiln_store *store, kiln_table table, const kiln_job *job,
                                  kiln_error *err)
{
    json_t *map = kiln_job_store_read(store, table, job), *missing;
    kiln_job_options options;
    bool is_spec = table == KILN_TABLE_SPECS;
    kiln_status status =
        !map      ? kiln_fail(err, KILN_ERR_STORE, "its %s is lost", is_spec ? "spec" : "outcome")
        : is_spec ? kiln_spec_read(map, &options, err)
                  : kiln_outcome_check(map, err);
    if (status == KILN_OK && (missing = kiln_job_store_missing_file(store, map)))
        status = kiln_fail(err, KILN_ERR_STORE, "the blob of %s is missing",
                           kiln_field_text(missing, "path"));
    json_decref(map);
    return status;
}

static kiln_status check_job(kiln_store *store, const kiln_job *job, kiln_error *err)
{
    kiln_status status = check_document(store, KILN_TABLE_SPECS, job, err);
    if (status == KILN_OK && job->record.state == KILN_JOB_DONE)
        status = check_document(store, KILN_TABLE_OUTCOMES, job, err);
    if (status == KILN_OK)
        return KILN_OK;

    /* A running broker may have removed it since the jobs were read. */
    kiln_buffer record = {0};
    bool exists = kiln_records_get(store->records, key_of(KILN_TABLE_JOBS, job), &record);
    kiln_buffer_free(&record);
    return exists ? kiln_fail_within(err, "job %s", job->record.id.text) : KILN_OK;
}

static void note_fault(kiln_audit *audit, kiln_status status, const kiln_error *fault)
{
    if (status == KILN_OK)
        return;
    audit->faults++;
    kiln_buffer_append_printable(&audit->text, fault->message);
    kiln_buffer_printf(&audit->text, "\n");
}

kiln_status kiln_job_store_audit(kiln_store *store, kiln_audit *audit, kiln_error *err)
{
    kiln_error fault;
    kiln_queue *queue = kiln_queue_create((kiln_queue_policy){0}, UINT64_MAX, 0);
    note_fault(audit, restore_jobs(store, queue, &fault), &fault);
    uint64_t serial = read_serial(store); /* After the jobs, since it may be rising. */
    KILN_EACH (job, queue->jobs) {
        note_fault(audit, check_job(store, *job, &fault), &fault);
        if (KILN_MAX((*job)->record.sequence, (*job)->record.lease) > serial)
            note_fault(audit, kiln_fail(&fault, KILN_ERR_STORE, "the serial number is behind"),
                       &fault);
    }
    audit->jobs = queue->jobs.count;
    kiln_queue_destroy(queue);

    kiln_blob_list blobs;
    kiln_status status = kiln_blobs_list(store->blobs, &blobs, err);
    KILN_EACH (blob, blobs)
        note_fault(audit, kiln_blobs_verify(store->blobs, blob, &fault), &fault);
    audit->blobs = blobs.count;
    free(blobs.items);
    return status;
}
