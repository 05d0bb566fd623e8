#include "broker/audit.h"

#include "broker/migration.h"
#include "broker/model_record.h"

static kiln_status check_files(const json_t *owner, const json_t *damaged, kiln_error *err)
{
    size_t index;
    json_t *file;
    json_array_foreach (json_object_get(owner, "files"), index, file)
        if (json_object_get(damaged, kiln_field_text(file, "hash")))
            return kiln_fail(err, KILN_ERR_STORE, "the blob of %s is damaged",
                             kiln_field_text(file, "path"));
    return KILN_OK;
}

static kiln_status check_document(kiln_store *store, kiln_table table, const kiln_job *job,
                                  const json_t *damaged, kiln_error *err)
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
    if (status == KILN_OK)
        status = check_files(map, damaged, err);
    json_decref(map);
    return status;
}

static kiln_status check_job(kiln_store *store, const kiln_job *job, const json_t *damaged,
                             kiln_error *err)
{
    kiln_status status = check_document(store, KILN_TABLE_SPECS, job, damaged, err);
    if (status == KILN_OK && job->record.state == KILN_JOB_DONE)
        status = check_document(store, KILN_TABLE_OUTCOMES, job, damaged, err);
    json_t *summary = kiln_job_store_get(store, kiln_job_store_summary_key(job));
    if (status == KILN_OK && job->record.version && !summary)
        status = kiln_fail(err, KILN_ERR_STORE, "the summary of its version is lost");
    json_decref(summary);
    if (status == KILN_OK)
        return KILN_OK;

    /* A running broker may have removed it since the jobs were read. */
    kiln_buffer record = {0};
    kiln_record_key key = {KILN_TABLE_JOBS, job->record.sequence, 0};
    bool exists = kiln_records_get(store->records, key, &record);
    kiln_buffer_free(&record);
    return exists ? kiln_fail_within(err, "job %s (%s)", job->record.id.text, job->record.name)
                  : KILN_OK;
}

/* A running broker may have moved an alias since, so it counts only if the record is as it was. */
static kiln_status check_model(kiln_store *store, const kiln_registered_model *model,
                               uint64_t serial, kiln_error *err)
{
    if (model->number > serial)
        return kiln_fail(err, KILN_ERR_STORE, "the serial number is behind");
    kiln_status status = KILN_OK;
    KILN_EACH (alias, model->aliases)
        if (!kiln_registry_find_version(model, alias->version))
            status = kiln_fail(err, KILN_ERR_STORE, "the version that %s@%s names is lost",
                               model->name, alias->name);
    if (status == KILN_OK)
        return KILN_OK;

    kiln_buffer then = {0}, now = {0};
    kiln_model_record_pack(model, &then);
    kiln_records_get(store->records,
                     (kiln_record_key){KILN_TABLE_SHARED, KILN_SHARED_MODELS, model->number}, &now);
    if (then.size_bytes != now.size_bytes || memcmp(then.data, now.data, now.size_bytes) != 0)
        status = KILN_OK;
    kiln_buffer_free(&then);
    kiln_buffer_free(&now);
    return status;
}

static void note_fault(kiln_audit *audit, kiln_status status, const kiln_error *fault)
{
    if (status == KILN_OK)
        return;
    audit->faults++;
    kiln_buffer_append_printable(&audit->text, fault->message);
    kiln_buffer_printf(&audit->text, "\n");
}

/* Adds the hashes of those that are damaged to a set. */
static kiln_status check_blobs(kiln_store *store, kiln_audit *audit, json_t *damaged,
                               kiln_error *err)
{
    kiln_error fault;
    kiln_blob_list blobs;
    kiln_status status = kiln_blobs_list(store->blobs, &blobs, err);
    KILN_EACH (blob, blobs)
        if (kiln_blobs_verify(store->blobs, blob, &fault) != KILN_OK) {
            note_fault(audit, fault.status, &fault);
            json_object_set_new(damaged, kiln_digest_to_hex(&blob->digest).text, json_true());
        }
    audit->blobs = blobs.count;
    free(blobs.items);
    return status;
}

kiln_status kiln_audit_store(kiln_store *store, kiln_audit *audit, kiln_error *err)
{
    json_t *damaged = json_object();
    kiln_status status = check_blobs(store, audit, damaged, err);
    kiln_error fault;
    kiln_queue *queue = kiln_queue_create((kiln_queue_policy){0}, UINT64_MAX, 0);
    const kiln_job_layout *layout = kiln_migration_find_layout(store);
    note_fault(audit, kiln_job_store_restore(store, layout, queue, &fault), &fault);
    uint64_t serial = layout->read_serial(store); /* After the jobs, since it may be rising. */
    KILN_EACH (model, queue->registry.versioned)
        note_fault(audit, check_model(store, *model, serial, &fault), &fault);
    KILN_EACH (job, queue->jobs) {
        note_fault(audit, check_job(store, *job, damaged, &fault), &fault);
        if (KILN_MAX((*job)->record.sequence, (*job)->record.lease) > serial)
            note_fault(audit, kiln_fail(&fault, KILN_ERR_STORE, "the serial number is behind"),
                       &fault);
    }
    audit->jobs = queue->jobs.count;
    kiln_queue_destroy(queue);
    json_decref(damaged);
    return status;
}
