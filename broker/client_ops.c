#include <stdio.h>
#include <string.h>

#include "broker/job_record.h"
#include "broker/ops.h"
#include "broker/references.h"

enum { MAX_PRIORITY = 100 };

#define COUNT(value) ((json_int_t)(value))

static kiln_status find_job(kiln_broker_state *state, const kiln_request *request, kiln_job **job,
                            kiln_error *err)
{
    return kiln_reference_resolve(state->store, state->queue, request->fields, job, err);
}

static kiln_status check_right(const kiln_request *request, const kiln_job *job, kiln_error *err)
{
    const kiln_identity *submitter = &job->record.submitter;
    if (request->roles & KILN_ROLE_OPERATOR || kiln_request_is_from(request, submitter))
        return KILN_OK;
    if (!*submitter->key.text)
        return kiln_fail(err, KILN_ERR_DENIED,
                         "job %s was submitted without a key, so only an operator may %s it",
                         job->record.id.text, request->op);
    return kiln_fail(err, KILN_ERR_DENIED,
                     "only the submitter of job %s (%s), or an operator, may %s it",
                     job->record.id.text, kiln_identity_label(submitter), request->op);
}

static json_t *describe_failure(kiln_store *store, const kiln_job *job)
{
    kiln_error err;
    if (job->record.ending == KILN_ENDING_REPORTED) {
        json_t *outcome = kiln_job_store_read(store, KILN_TABLE_OUTCOMES, job);
        kiln_error_from_json(json_object_get(outcome, "error"), &err);
        json_decref(outcome);
        if (job->record.attempts > 1 && !kiln_status_blames_input(err.status))
            kiln_fail_within(&err, "failed after %d attempts", job->record.attempts);
    } else if (job->record.ending == KILN_ENDING_LOST) {
        kiln_fail(&err, KILN_ERR_UNAVAILABLE, "failed after %d attempts: its worker fell silent",
                  job->record.attempts);
    } else if (job->record.ending == KILN_ENDING_ABANDONED) {
        kiln_fail(&err, KILN_ERR_CANCELLED, "the job was cancelled: nobody was waiting for it");
    } else {
        json_t *outcome = kiln_job_store_read(store, KILN_TABLE_OUTCOMES, job);
        const char *who = kiln_field_text(outcome, "cancelled_by");
        kiln_fail(&err, KILN_ERR_CANCELLED, "the job was cancelled%s%s", *who ? " by " : "", who);
        json_decref(outcome);
    }
    return kiln_error_to_json(&err);
}

static json_t *describe_progress(const kiln_queue *queue, const kiln_job *job)
{
    const kiln_queue_worker *worker = kiln_map_get(&queue->workers_by_id, job->record.worker.text);
    bool has_step = *worker->step, is_timed = has_step && worker->step_left_s >= 0;
    return json_pack("{ss so sf so* so*}", "worker", job->record.worker.text, "stage",
                     kiln_printable_string(job->stage), "fraction", (double)job->fraction, "step",
                     has_step ? kiln_printable_string(worker->step) : NULL, "step_left_s",
                     is_timed ? json_real(worker->step_left_s) : NULL);
}

static json_t *describe_job(const kiln_broker_state *state, const kiln_job *job)
{
    const kiln_job_record *r = &job->record;
    json_t *view =
        json_pack("{ss so ss ss ss si si sI sI sI sI sI}", "job", r->id.text, "name",
                  kiln_printable_string(r->name), "state", kiln_job_state_names[r->state],
                  "precision", r->precision, "device", r->device, "priority", r->priority,
                  "attempts", r->attempts, "sequence", COUNT(r->sequence), "revision",
                  COUNT(job->revision), "submitted_ms", COUNT(r->submitted_ms), "started_ms",
                  COUNT(r->started_ms), "finished_ms", COUNT(r->finished_ms));
    json_object_set_new(view, "target", json_string(kiln_target_names[kiln_job_record_target(r)]));
    if (r->submitter.key.text[0])
        kiln_identity_describe(&r->submitter, "submitter", view);
    json_t *more;
    if (r->state == KILN_JOB_QUEUED)
        more = json_pack("{sI}", "workers", COUNT(kiln_queue_count_fitting(state->queue, job)));
    else if (r->state == KILN_JOB_RUNNING)
        more = describe_progress(state->queue, job);
    else if (r->state == KILN_JOB_DONE)
        more = json_pack("{ss sb si sb so*}", "verdict", r->verdict, "cached",
                         r->ending == KILN_ENDING_CACHED, "verifier", r->verifier,
                         "earlier_verifier", kiln_job_record_has_earlier_verifier(r), "version",
                         r->version ? json_integer(r->version) : NULL);
    else
        more = json_pack("{so sb}", "failure", describe_failure(state->store, job), "abandoned",
                         r->ending == KILN_ENDING_ABANDONED);
    json_object_update_new(view, more);
    return view;
}

static kiln_status read_submission(const json_t *fields, const json_t *spec,
                                   kiln_job_record *record, kiln_error *err)
{
    KILN_TRY(kiln_job_record_read_spec(record, spec, err));
    const char *owner = kiln_field_text(fields, "owner");
    json_int_t priority = json_integer_value(json_object_get(fields, "priority"));
    if (!kiln_id_parse(kiln_field_text(fields, "job"), &record->id) ||
        (*owner && !kiln_id_parse(owner, &record->owner)))
        return kiln_fail(err, KILN_ERR_PROTOCOL, "an id is 16 lower-case hexadecimal digits");
    if (priority < -MAX_PRIORITY || priority > MAX_PRIORITY)
        return kiln_fail(err, KILN_ERR_USAGE, "a priority is from %d to %d", -MAX_PRIORITY,
                         MAX_PRIORITY);

    record->priority = (int16_t)priority;
    record->memory_mib = (uint32_t)KILN_MIN(kiln_field_count(fields, "memory_mib"), UINT32_MAX);
    record->timeout_s = (uint32_t)KILN_MIN(kiln_field_count(fields, "timeout_s"), UINT32_MAX);
    record->is_attached = kiln_field_flag(fields, "attached");
    record->skips_cache = kiln_field_flag(fields, "no_cache");
    return KILN_OK;
}

static kiln_status submit_spec(kiln_broker_state *state, kiln_request *request, const json_t *spec,
                               kiln_error *err)
{
    kiln_job_record record = {.submitter = request->sender};
    KILN_TRY(read_submission(request->fields, spec, &record, err));
    bool is_new = !kiln_map_get(&state->queue->jobs_by_id, record.id.text);
    if (is_new)
        KILN_TRY(kiln_pins_claim(&state->pins, state->store, spec, err));
    kiln_job *job;
    KILN_TRY(kiln_queue_submit(state->queue, &record, &job, err));
    if (is_new)
        kiln_job_store_write(state->store, KILN_TABLE_SPECS, job, spec);
    request->reply = describe_job(state, job);
    return KILN_OK;
}

static kiln_status submit(kiln_broker_state *state, kiln_request *request, kiln_error *err)
{
    json_t *spec;
    KILN_TRY(kiln_message_unpack(kiln_request_payload(request), &spec, err));
    kiln_status status = submit_spec(state, request, spec, err);
    json_decref(spec);
    return status;
}

static bool has_input(kiln_store *store, const kiln_job *job, const char *hash)
{
    json_t *spec = kiln_job_store_read(store, KILN_TABLE_SPECS, job), *file;
    bool found = false;
    size_t index;
    json_array_foreach (json_object_get(spec, "files"), index, file)
        found |= strcmp(kiln_field_text(file, "hash"), hash) == 0;
    json_decref(spec);
    return found;
}

static kiln_status show_job(kiln_broker_state *state, kiln_request *request, kiln_error *err)
{
    kiln_job *job;
    KILN_TRY(find_job(state, request, &job, err));
    json_t *seen = json_object_get(request->fields, "revision");
    if (seen && !request->was_held)
        kiln_queue_await(state->queue, job, kiln_field_flag(request->fields, "attached"));
    if (json_integer_value(seen) == COUNT(job->revision) && !kiln_job_is_finished(job) &&
        kiln_request_may_be_held(request, state->queue))
        return KILN_OK;

    request->reply = describe_job(state, job);
    const char *input = kiln_field_text(request->fields, "input");
    if (*input)
        json_object_set_new(request->reply, "is_input",
                            json_boolean(has_input(state->store, job, input)));
    if (job->record.state == KILN_JOB_DONE)
        kiln_records_get(state->store->records,
                         (kiln_record_key){KILN_TABLE_OUTCOMES, job->record.sequence, 0},
                         &request->reply_payload);
    return KILN_OK;
}

static kiln_status list(kiln_broker_state *state, kiln_request *request, kiln_error *err)
{
    const char *state_name = kiln_field_text(request->fields, "state");
    int wanted = kiln_name_index(kiln_job_state_names, state_name);
    if (*state_name && wanted < 0)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "a state is queued, running, done, failed or cancelled, not '%s'",
                         state_name);
    uint64_t before = kiln_field_count(request->fields, "before");
    uint64_t limit = kiln_field_count(request->fields, "limit");
    limit = limit && limit < KILN_MAX_PAGE_ROWS ? limit : KILN_MAX_PAGE_ROWS;
    bool only_finished = kiln_field_flag(request->fields, "finished");

    json_t *rows = json_array();
    for (size_t i = state->queue->jobs.count; i-- > 0 && json_array_size(rows) < limit;) {
        const kiln_job *job = state->queue->jobs.items[i];
        if ((!before || job->record.sequence < before) &&
            (wanted < 0 || job->record.state == wanted) &&
            (!only_finished || kiln_job_is_finished(job)))
            json_array_append_new(rows, describe_job(state, job));
    }
    request->reply = json_pack("{so}", "jobs", rows);
    return KILN_OK;
}

static json_t *describe_worker(const kiln_queue *queue, const kiln_queue_worker *worker)
{
    const kiln_worker_profile *profile = &worker->profile;
    json_t *runtimes = json_array();
    for (kiln_runtime_id id = 0; id < KILN_RUNTIME_COUNT; id++)
        if (profile->runtimes >> id & 1)
            json_array_append_new(runtimes, json_string(kiln_runtime_names[id]));
    return json_pack("{ss so so ss sI sI ss? so*}", "worker", profile->id.text, "runtimes",
                     runtimes, "description", kiln_printable_string(profile->description), "device",
                     kiln_device_names[profile->device], "memory_mib", COUNT(profile->memory_mib),
                     "silent_ms", COUNT(queue->now_ms - worker->seen_ms), "job",
                     worker->job ? worker->job->record.id.text : NULL, "sick",
                     *worker->sickness ? kiln_printable_string(worker->sickness) : NULL);
}

static kiln_status status(kiln_broker_state *state, kiln_request *request, kiln_error *err)
{
    (void)err;
    const kiln_queue *queue = state->queue;
    json_t *counts = json_object(), *workers = json_array();
    for (int i = 0; i < KILN_JOB_STATE_COUNT; i++)
        json_object_set_new(counts, kiln_job_state_names[i], json_integer(COUNT(queue->counts[i])));
    for (size_t i = 0; i < KILN_MIN(queue->workers.count, KILN_MAX_PAGE_ROWS); i++)
        json_array_append_new(workers, describe_worker(queue, queue->workers.items[i]));
    request->reply =
        json_pack("{ss so so sI}", "version", KILN_VERSION, "jobs", counts, "workers", workers,
                  "store_bytes", COUNT(kiln_blobs_used_bytes(state->store->blobs)));
    return KILN_OK;
}

static kiln_status logs(kiln_broker_state *state, kiln_request *request, kiln_error *err)
{
    kiln_job *job;
    KILN_TRY(find_job(state, request, &job, err));
    uint64_t offset = kiln_field_count(request->fields, "offset");
    bool finished = kiln_job_is_finished(job);
    if (kiln_field_flag(request->fields, "follow") && offset >= job->record.log_bytes &&
        !finished && kiln_request_may_be_held(request, state->queue))
        return KILN_OK;
    kiln_job_store_read_log(state->store, job, offset, &request->reply_payload);
    request->reply = json_pack("{sb}", "finished", finished);
    return KILN_OK;
}

static json_t *name_job(const kiln_job *job)
{
    return json_pack("{ss ss so*}", "job", job->record.id.text, "name", job->model->name, "version",
                     job->record.version ? json_integer(job->record.version) : NULL);
}

static kiln_status cancel(kiln_broker_state *state, kiln_request *request, kiln_error *err)
{
    kiln_job *job;
    KILN_TRY(find_job(state, request, &job, err));
    KILN_TRY(check_right(request, job, err));
    if (!kiln_job_is_finished(job)) {
        kiln_queue_cancel(state->queue, job);
        const char *who = *request->sender.key.text ? kiln_identity_label(&request->sender) : "";
        json_t *outcome = json_pack("{ss}", "cancelled_by", who);
        kiln_job_store_write(state->store, KILN_TABLE_OUTCOMES, job, outcome);
        json_decref(outcome);
        kiln_broker_note(state, "cancel", request, name_job(job));
    }
    request->reply = describe_job(state, job);
    return KILN_OK;
}

static kiln_status release(kiln_broker_state *state, kiln_request *request, kiln_error *err)
{
    kiln_job *job;
    KILN_TRY(find_job(state, request, &job, err));
    KILN_TRY(check_right(request, job, err));
    kiln_queue_release(state->queue, job);
    request->reply = json_object();
    return KILN_OK;
}

static kiln_status end_search(kiln_broker_state *state, kiln_request *request, kiln_error *err)
{
    kiln_job *job;
    KILN_TRY(find_job(state, request, &job, err));
    KILN_TRY(check_right(request, job, err));
    request->reply = json_pack("{sb}", "ending", kiln_queue_end_search(state->queue, job));
    return KILN_OK;
}

static kiln_status check_removal(const kiln_request *request, const kiln_job *job, kiln_error *err)
{
    KILN_TRY(check_right(request, job, err));
    if (!kiln_job_is_finished(job))
        return kiln_fail(err, KILN_ERR_USAGE, "job %s is not finished; cancel it first",
                         job->record.id.text);
    const kiln_alias *alias = kiln_registry_alias_of(job);
    if (alias)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "job %s is what %s@%s names; move or delete that alias first",
                         job->record.id.text, job->model->name, alias->name);
    return KILN_OK;
}

static void erase(kiln_broker_state *state, kiln_request *request, kiln_job *job)
{
    json_array_append_new(json_object_get(request->reply, "removed"),
                          json_string(job->record.id.text));
    kiln_broker_note(state, "remove", request, name_job(job));
    kiln_pins_release_inputs(&state->pins, state->store, job);
    kiln_job_store_erase(state->store, state->queue, job);
}

/* A version goes with all its jobs, or stays. */
static kiln_status remove_version(kiln_broker_state *state, kiln_request *request,
                                  const kiln_job *holder, kiln_error *err)
{
    const kiln_jobs *jobs = &holder->model->jobs;
    uint32_t version = holder->record.version;
    KILN_EACH (job, *jobs)
        if ((*job)->record.version == version)
            KILN_TRY(check_removal(request, *job, err));
    for (size_t i = jobs->count; i-- > 0;)
        if (jobs->items[i]->record.version == version)
            erase(state, request, jobs->items[i]);
    return KILN_OK;
}

/* Passes over what the sender may not remove, and counts it. */
static void remove_older(kiln_broker_state *state, kiln_request *request, uint64_t before_ms)
{
    const kiln_jobs *jobs = &state->queue->jobs;
    const json_t *removed = json_object_get(request->reply, "removed");
    size_t kept = 0;
    kiln_error refusal;
    for (size_t i = 0; i < jobs->count && json_array_size(removed) < KILN_MAX_PAGE_ROWS;) {
        kiln_job *job = jobs->items[i];
        bool is_old = kiln_job_is_finished(job) && job->record.finished_ms < before_ms;
        if (is_old && check_removal(request, job, &refusal) == KILN_OK) {
            erase(state, request, job);
        } else {
            kept += is_old;
            i++;
        }
    }
    json_object_set_new(request->reply, "kept", json_integer(COUNT(kept)));
}

static kiln_status remove_jobs(kiln_broker_state *state, kiln_request *request, kiln_error *err)
{
    request->reply = json_pack("{s[]}", "removed");
    if (!json_object_get(request->fields, "job")) {
        remove_older(state, request, kiln_field_count(request->fields, "finished_before_ms"));
        return KILN_OK;
    }
    kiln_job *job;
    KILN_TRY(find_job(state, request, &job, err));
    if (job->record.version && strchr(kiln_field_text(request->fields, "job"), '@'))
        return remove_version(state, request, job, err);
    KILN_TRY(check_removal(request, job, err));
    erase(state, request, job);
    return KILN_OK;
}

static kiln_status tuning(kiln_broker_state *state, kiln_request *request, kiln_error *err)
{
    (void)err;
    request->reply = json_pack("{so}", "tuning", kiln_job_store_read_tuning(state->store));
    return KILN_OK;
}

const kiln_broker_op kiln_client_ops[] = {
    {"submit", KILN_ROLE_CLIENT, true, submit},
    {"job", KILN_ROLE_CLIENT, false, show_job},
    {"list", KILN_ROLE_CLIENT, false, list},
    {"status", KILN_ROLE_CLIENT, false, status},
    {"logs", KILN_ROLE_CLIENT, false, logs},
    {"cancel", KILN_ROLE_CLIENT, true, cancel},
    {"release", KILN_ROLE_CLIENT, true, release},
    {"remove", KILN_ROLE_CLIENT, true, remove_jobs},
    {"tuning", KILN_ROLE_ANY, false, tuning},
    {"end_search", KILN_ROLE_CLIENT, false, end_search},
    {0},
};
