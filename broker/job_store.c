#include "broker/job_store.h"

#include <string.h>

#include "broker/job_record.h"
#include "broker/model_record.h"

static_assert((int)KILN_CHUNK_BYTES == (int)KILN_BLOB_CHUNK_BYTES,
              "chunks are stored as they come");

enum { TUNING_VERSION = 1 };

static const kiln_record_key serial_key = {KILN_TABLE_SHARED, KILN_SHARED_SERIAL, 0};
static const kiln_record_key tuning_key = {KILN_TABLE_SHARED, KILN_SHARED_TUNING, 0};

static kiln_record_key key_of(kiln_table table, const kiln_job *job)
{
    return (kiln_record_key){table, job->record.sequence, 0};
}

json_t *kiln_job_store_get(kiln_store *store, kiln_record_key key)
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
    return kiln_job_store_get(store, key_of(table, job));
}

void kiln_job_store_put(kiln_store *store, kiln_record_key key, const json_t *map)
{
    kiln_buffer bytes = {0};
    if (map)
        kiln_message_pack(map, &bytes);
    kiln_records_put(store->records, key, kiln_buffer_bytes(&bytes));
    kiln_buffer_free(&bytes);
}

void kiln_job_store_write(kiln_store *store, kiln_table table, const kiln_job *job,
                          const json_t *map)
{
    kiln_job_store_put(store, key_of(table, job), map);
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
    const kiln_job_layout *layout;
    kiln_queue *queue;
    kiln_error *err;
    kiln_status status;
} loading;

static bool restore_model(void *context, kiln_record_key key, kiln_bytes value)
{
    loading *load = context;
    if (key.owner != KILN_SHARED_MODELS)
        return false;
    if (key.part > load->queue->serial ||
        !kiln_model_record_restore(value, key.part, &load->queue->registry))
        load->status =
            kiln_fail(load->err, KILN_ERR_STORE, "model record %llu is damaged; restore a backup",
                      (unsigned long long)key.part);
    return load->status == KILN_OK;
}

static bool restore_job(void *context, kiln_record_key key, kiln_bytes value)
{
    loading *load = context;
    kiln_job_record record;
    if (key.part != 0 || !load->layout->read_job(value, &record))
        record = (kiln_job_record){0};
    record.sequence = key.owner;
    record.is_cacheable &= !kiln_job_record_has_earlier_verifier(&record);
    load->status = kiln_queue_restore(load->queue, &record, load->err);
    return load->status == KILN_OK;
}

static uint64_t read_serial(kiln_store *store)
{
    json_t *counters = kiln_job_store_get(store, serial_key);
    uint64_t serial = kiln_field_count(counters, "serial");
    json_decref(counters);
    return serial;
}

const kiln_job_layout kiln_job_layout_now = {kiln_job_record_unpack, read_serial};

kiln_status kiln_job_store_restore(kiln_store *store, const kiln_job_layout *layout,
                                   kiln_queue *queue, kiln_error *err)
{
    loading load = {layout, queue, err, KILN_OK};
    kiln_record_key models = {KILN_TABLE_SHARED, KILN_SHARED_MODELS, 0};
    KILN_TRY(kiln_records_scan(store->records, models, restore_model, &load, err));
    KILN_TRY(load.status);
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
    if (kiln_job_store_restore(store, &kiln_job_layout_now, *queue, err) == KILN_OK)
        return KILN_OK;
    kiln_queue_destroy(*queue);
    *queue = NULL;
    return kiln_fail_within(err, "%s", store->folder);
}

static void copy_record(kiln_store *store, kiln_record_key from, kiln_record_key to)
{
    kiln_buffer bytes = {0};
    if (kiln_records_get(store->records, from, &bytes))
        kiln_records_put(store->records, to, kiln_buffer_bytes(&bytes));
    kiln_buffer_free(&bytes);
}

static void save_job(kiln_store *store, const kiln_job *job, kiln_buffer *bytes)
{
    bytes->size_bytes = 0;
    kiln_job_record_pack(&job->record, bytes);
    kiln_records_put(store->records, key_of(KILN_TABLE_JOBS, job), kiln_buffer_bytes(bytes));
    if (!job->source)
        return;
    copy_record(store, key_of(KILN_TABLE_OUTCOMES, job->source), key_of(KILN_TABLE_OUTCOMES, job));
    copy_record(store, kiln_job_store_summary_key(job->source), kiln_job_store_summary_key(job));
}

void kiln_job_store_save_serial(kiln_store *store, const kiln_queue *queue)
{
    json_t *counters = json_pack("{sI}", "serial", (json_int_t)queue->serial);
    kiln_job_store_put(store, serial_key, counters);
    json_decref(counters);
}

void kiln_job_store_save(kiln_store *store, kiln_queue *queue)
{
    kiln_buffer bytes = {0};
    KILN_EACH (job, queue->changed)
        save_job(store, *job, &bytes);
    KILN_EACH (model, queue->registry.changed) {
        bytes.size_bytes = 0;
        kiln_model_record_pack(*model, &bytes);
        kiln_record_key key = {KILN_TABLE_SHARED, KILN_SHARED_MODELS, (*model)->number};
        kiln_records_put(store->records, key, kiln_buffer_bytes(&bytes));
    }
    kiln_buffer_free(&bytes);
    if (queue->changed.count)
        kiln_job_store_save_serial(store, queue);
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
    json_t *tuning = kiln_job_store_get(store, tuning_key);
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
