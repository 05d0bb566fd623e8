#include <stdio.h>
#include <string.h>

#include "broker/ops.h"
#include "broker/summary.h"

static kiln_status greet(kiln_queue *queue, const json_t *fields, kiln_queue_worker **worker,
                         kiln_error *err)
{
    kiln_worker_profile profile = {
        .memory_mib = (uint32_t)KILN_MIN(kiln_field_count(fields, "memory_mib"), UINT32_MAX),
        .is_private = kiln_field_flag(fields, "private"),
        .verifier = (uint8_t)KILN_MIN(kiln_field_count(fields, "verifier"), UINT8_MAX),
    };
    int device = kiln_name_index(kiln_device_names, kiln_field_text(fields, "device"));
    if (!kiln_id_parse(kiln_field_text(fields, "worker"), &profile.id) ||
        !kiln_id_parse(kiln_field_text(fields, "platform"), &profile.platform) || device < 0 ||
        device == KILN_DEVICE_ANY)
        return kiln_fail(err, KILN_ERR_PROTOCOL, "a worker needs an id, a platform and a device");
    if (profile.verifier < KILN_VERIFIER_VERSION)
        return kiln_fail(err, KILN_ERR_DENIED,
                         "this worker has verifier %d and the broker needs %d; upgrade Kiln on the "
                         "worker to the broker's version, " KILN_VERSION,
                         KILN_MAX(profile.verifier, 1), KILN_VERIFIER_VERSION);
    profile.device = (kiln_device)device;
    snprintf(profile.description, sizeof profile.description, "%s",
             kiln_field_text(fields, "description"));

    size_t index;
    json_t *name;
    json_array_foreach (json_object_get(fields, "precisions"), index, name) {
        int precision = json_is_string(name)
                            ? kiln_name_index(kiln_precision_names, json_string_value(name))
                            : -1;
        profile.precisions |= precision < 0 ? 0 : 1U << precision;
    }
    for (kiln_runtime_id id = 0; id < KILN_RUNTIME_COUNT; id++)
        if (json_object_get(json_object_get(fields, "runtimes"), kiln_runtime_names[id]))
            profile.runtimes |= 1U << id;
    *worker = kiln_queue_greet(queue, &profile);
    return KILN_OK;
}

static kiln_status lease(kiln_broker_state *state, kiln_request *request, kiln_error *err)
{
    /* Every idle worker's request comes again each turn, so its profile is read only once. */
    kiln_queue_worker *worker = NULL;
    if (request->was_held)
        worker =
            kiln_map_get(&state->queue->workers_by_id, kiln_field_text(request->fields, "worker"));
    if (!worker) {
        KILN_TRY(greet(state->queue, request->fields, &worker, err));
        kiln_queue_set_sickness(state->queue, worker, kiln_field_text(request->fields, "sick"));
    }
    const kiln_job *job = kiln_queue_lease(state->queue, worker);
    if (!job) {
        if (!kiln_request_may_be_held(request, state->queue))
            request->reply = json_object();
        return KILN_OK;
    }
    const kiln_job_record *record = &job->record;
    request->reply = json_pack(
        "{ss sI sI si sI sI}", "job", record->id.text, "lease", (json_int_t)record->lease,
        "lease_ms", (json_int_t)state->queue->policy.lease_ms, "attempt", record->attempts,
        "memory_mib", (json_int_t)record->memory_mib, "timeout_s", (json_int_t)record->timeout_s);
    kiln_records_get(state->store->records,
                     (kiln_record_key){KILN_TABLE_SPECS, record->sequence, 0},
                     &request->reply_payload);
    return KILN_OK;
}

/* Answers whether the request's lease is current. If it is not, `worker` becomes NULL. */
static kiln_status renew(kiln_queue *queue, kiln_request *request, kiln_queue_worker **worker,
                         kiln_error *err)
{
    KILN_TRY(greet(queue, request->fields, worker, err));
    if (!kiln_queue_renew(queue, *worker, kiln_field_count(request->fields, "lease")))
        *worker = NULL;
    request->reply = json_pack("{sb}", "current", *worker != NULL);
    return KILN_OK;
}

static void note_progress(kiln_queue *queue, kiln_job *job, const json_t *fields)
{
    char stage[sizeof job->stage];
    snprintf(stage, sizeof stage, "%s", kiln_field_text(fields, "stage"));
    double fraction = json_number_value(json_object_get(fields, "fraction"));
    fraction = KILN_MAX(0, KILN_MIN(fraction, 1));
    if (strcmp(stage, job->stage) == 0 && (float)fraction == job->fraction)
        return;
    memcpy(job->stage, stage, strlen(stage) + 1);
    job->fraction = (float)fraction;
    kiln_queue_touch(queue, job, false);
}

static void note_step(kiln_queue *queue, kiln_queue_worker *worker, const json_t *fields)
{
    char step[sizeof worker->step];
    snprintf(step, sizeof step, "%s", kiln_field_text(fields, "step"));
    const json_t *left_s = json_object_get(fields, "step_left_s");
    worker->step_left_s = json_is_number(left_s) ? KILN_MIN(json_number_value(left_s), 1e9) : -1;
    if (strcmp(step, worker->step) != 0)
        kiln_queue_touch(queue, worker->job, false);
    memcpy(worker->step, step, strlen(step) + 1);
}

static kiln_status heartbeat(kiln_broker_state *state, kiln_request *request, kiln_error *err)
{
    kiln_queue_worker *worker = NULL;
    KILN_TRY(renew(state->queue, request, &worker, err));
    if (!worker)
        return KILN_OK;
    kiln_job *job = worker->job;
    note_progress(state->queue, job, request->fields);
    note_step(state->queue, worker, request->fields);
    if (job->ends_search)
        json_object_set_new(request->reply, "end_search", json_true());

    /* A repeated heartbeat brings text that the log has already. */
    kiln_bytes text = kiln_request_payload(request);
    uint64_t offset = kiln_field_count(request->fields, "log_offset");
    uint64_t known_bytes = job->record.log_bytes - job->record.lease_log_start;
    if (offset <= known_bytes && known_bytes - offset < text.size_bytes) {
        size_t skip = known_bytes - offset;
        kiln_job_store_append_log(state->store, state->queue, job,
                                  (kiln_bytes){text.data + skip, text.size_bytes - skip});
    }
    return KILN_OK;
}

/* A worker's --runner may hold an older Kiln than the worker, so Kiln's report has the last word.
 */
static uint8_t verifier_of(const json_t *report, const kiln_worker_profile *worker)
{
    if (!json_object_get(report, "versions"))
        return worker->verifier;
    return (uint8_t)KILN_MIN(KILN_MAX(kiln_field_count(report, "verifier"), 1), worker->verifier);
}

static void complete(kiln_broker_state *state, kiln_queue_worker *worker, const json_t *outcome,
                     bool is_cacheable)
{
    kiln_job *job = worker->job;
    const char *verdict = kiln_field_text(outcome, "verdict");
    if (strcmp(verdict, "verified") == 0 && kiln_queue_share_version(state->queue, worker))
        return;
    json_t *report = kiln_summary_read_report(state->store, outcome);
    job->record.verifier = verifier_of(report, &worker->profile);
    kiln_queue_complete(state->queue, worker, verdict,
                        is_cacheable && job->record.verifier >= KILN_VERIFIER_VERSION);
    if (job->record.version)
        kiln_summary_write(state->store, job, report);
    json_decref(report);
}

static kiln_status take_outcome(kiln_broker_state *state, kiln_queue_worker *worker,
                                const json_t *fields, json_t *outcome, kiln_error *err)
{
    KILN_TRY(kiln_outcome_check(outcome, err));
    KILN_TRY(kiln_pins_claim(&state->pins, state->store, outcome, err));
    kiln_job_store_merge_tuning(state->store, json_object_get(outcome, "tuning"));
    json_object_del(outcome, "tuning");
    kiln_job_store_write(state->store, KILN_TABLE_OUTCOMES, worker->job, outcome);
    if (json_object_get(outcome, "error"))
        kiln_queue_fail(state->queue, worker, kiln_field_flag(fields, "retry"));
    else
        complete(state, worker, outcome, kiln_field_flag(fields, "cacheable"));
    return KILN_OK;
}

static kiln_status finish(kiln_broker_state *state, kiln_request *request, kiln_error *err)
{
    kiln_queue_worker *worker = NULL;
    KILN_TRY(renew(state->queue, request, &worker, err));
    if (!worker)
        return KILN_OK;
    json_t *outcome;
    KILN_TRY(kiln_message_unpack(kiln_request_payload(request), &outcome, err));
    kiln_status status = take_outcome(state, worker, request->fields, outcome, err);
    json_decref(outcome);
    return status;
}

static kiln_status leave(kiln_broker_state *state, kiln_request *request, kiln_error *err)
{
    (void)err;
    const char *id = kiln_field_text(request->fields, "worker");
    kiln_queue_worker *worker = kiln_map_get(&state->queue->workers_by_id, id);
    if (worker)
        kiln_queue_leave(state->queue, worker);

    /* This request, and any that the worker left waiting for a job. */
    KILN_EACH (other, state->requests) {
        if (strcmp(kiln_field_text((*other)->fields, "worker"), id) == 0 &&
            (*other == request || kiln_request_is(*other, "lease"))) {
            kiln_request_forget_reply(*other);
            (*other)->reply = json_object();
        }
    }
    return KILN_OK;
}

const kiln_broker_op kiln_worker_ops[] = {
    {"lease", KILN_ROLE_WORKER, true, lease},
    {"heartbeat", KILN_ROLE_WORKER, true, heartbeat},
    {"finish", KILN_ROLE_WORKER, true, finish},
    {"leave", KILN_ROLE_WORKER, true, leave},
    {0},
};
