/* Each turn takes the requests that are waiting, applies them all, commits once, and only then
 * answers. So whatever a peer has been told survives a crash, and a busy broker syncs less. */
#include "broker/broker.h"

#include "broker/blob_thread.h"
#include "broker/collector.h"
#include "broker/gate.h"
#include "broker/migration.h"
#include "broker/monitor.h"
#include "broker/ops.h"
#include "common/clock.h"

enum {
    TICK_MS = 100,
    REQUESTS_A_TURN = 256,
    MAX_HELD_REQUESTS = 16384,
    HOUSEKEEPING_MS = 1000,
};

struct kiln_broker {
    kiln_broker_state state;
    kiln_queue_policy policy;
    kiln_gate gate;
    kiln_blob_thread *blob_thread;
    kiln_collector *collector;
    kiln_latch has_answers; /* From either of those. */
    kiln_monitor *monitor;
    kiln_broker_figures figures;
    kiln_log_format log;
    uint64_t turned_ms; /* By the clock. The next two are by the queue's. */
    uint64_t ticked_ms, tidied_ms;
    bool keeps_ballast, has_changes;
};

static kiln_status load_queue(kiln_broker *b, kiln_error *err)
{
    uint64_t now_ms = b->state.queue ? b->state.queue->now_ms : kiln_monotonic_ms();
    kiln_queue_destroy(b->state.queue);
    KILN_TRY(kiln_job_store_load(b->state.store, b->policy, now_ms, &b->state.queue, err));
    b->state.queue->unix_ms = kiln_unix_ms();
    return KILN_OK;
}

static kiln_status start(kiln_broker *b, const kiln_broker_config *config, kiln_error *err)
{
    KILN_TRY(
        kiln_store_open(config->store, config->mode, config->quota_bytes, &b->state.store, err));
    KILN_TRY(kiln_migration_run(b->state.store, err));
    KILN_TRY(load_queue(b, err));
    KILN_TRY(kiln_gate_open(&b->gate, config, err));
    b->figures.store_bytes = kiln_blobs_used_bytes(b->state.store->blobs);
    if (config->http) /* After the gate, so that a healthy broker is one that takes jobs. */
        KILN_TRY(kiln_monitor_create(config->http, b->state.queue, &b->figures, &b->monitor, err));
    b->blob_thread = kiln_blob_thread_create(b->state.store->blobs, b->has_answers);
    b->collector = kiln_collector_create(b->state.store, &b->state.pins, b->has_answers);
    if (config->page || config->page_certificate_path || config->page_key_path)
        KILN_TRY(kiln_page_create(config, &b->state.page, err));
    kiln_log(b->log, "broker_started",
             json_pack("{so sI}", "store", kiln_printable_string(config->store), "jobs",
                       (json_int_t)b->state.queue->jobs.count));
    return KILN_OK;
}

kiln_status kiln_broker_create(const kiln_broker_config *config, kiln_broker **broker,
                               kiln_error *err)
{
    kiln_broker *b = *broker = kiln_alloc(1, sizeof *b);
    b->policy.lease_ms = (uint64_t)(config->lease_ms ? config->lease_ms : KILN_DEFAULT_LEASE_MS);
    b->policy.max_attempts = config->max_attempts ? config->max_attempts : KILN_DEFAULT_ATTEMPTS;
    b->has_answers = kiln_latch_create();
    b->figures.quota_bytes = config->quota_bytes;
    b->log = config->log;
    b->keeps_ballast = config->mode == KILN_STORE_DURABLE;
    b->state.events = json_array();
    kiln_status status = start(b, config, err);
    if (status != KILN_OK) {
        kiln_broker_destroy(b);
        *broker = NULL;
    }
    return status;
}

void kiln_broker_destroy(kiln_broker *b)
{
    if (!b)
        return;
    kiln_page_destroy(b->state.page);
    kiln_monitor_destroy(b->monitor);
    kiln_collector_destroy(b->collector);
    kiln_blob_thread_destroy(b->blob_thread);
    KILN_EACH (request, b->state.requests)
        kiln_request_destroy(*request);
    free(b->state.requests.items);
    kiln_gate_close(&b->gate);
    kiln_pins_free(&b->state.pins);
    kiln_queue_destroy(b->state.queue);
    kiln_store_destroy(b->state.store); /* Last: its lock stands for the socket too. */
    kiln_latch_destroy(b->has_answers);
    json_decref(b->state.events);
    free(b);
}

static const kiln_broker_op *find_op(const kiln_request *request)
{
    const kiln_broker_op *lists[] = {kiln_worker_ops, kiln_client_ops, kiln_version_ops};
    for (size_t i = 0; i < KILN_COUNT(lists); i++)
        for (const kiln_broker_op *op = lists[i]; op->name; op++)
            if (kiln_request_is(request, op->name))
                return op;
    return NULL;
}

static kiln_status check_role(const kiln_request *request, unsigned roles, kiln_error *err)
{
    if (request->roles & roles)
        return KILN_OK;
    return kiln_fail(err, KILN_ERR_DENIED, "'%s' needs a %s key", request->op,
                     roles == KILN_ROLE_CLIENT ? "client's" : "worker's");
}

static kiln_status pass_transfer(kiln_broker *b, kiln_request *request, kiln_error *err)
{
    kiln_digest digest;
    if (!kiln_digest_from_hex(kiln_field_text(request->fields, "hash"), &digest))
        return kiln_fail(err, KILN_ERR_PROTOCOL, "a blob is named by its SHA-256 in hexadecimal");
    if (kiln_blob_thread_is_swamped(b->blob_thread)) {
        kiln_request_destroy(request); /* Its sender will repeat it. */
        return KILN_OK;
    }
    if (!kiln_request_is(request, "check"))
        kiln_pins_add(&b->state.pins, &digest,
                      kiln_request_is(request, "put") ? KILN_PIN_UPLOAD : KILN_PIN_DOWNLOAD,
                      b->state.queue->now_ms);
    kiln_blob_thread_give(b->blob_thread, request);
    return KILN_OK;
}

/* Hands the request to a thread, or adds it to the turn. On failure it stays the caller's. */
static kiln_status admit(kiln_broker *b, kiln_request *request, kiln_error *err)
{
    if (kiln_request_is(request, "put") || kiln_request_is(request, "get") ||
        kiln_request_is(request, "check"))
        return pass_transfer(b, request, err);
    if (kiln_request_is(request, "gc")) {
        KILN_TRY(check_role(request, KILN_ROLE_CLIENT, err));
        kiln_collector_give(b->collector, request);
        return KILN_OK;
    }

    const kiln_broker_op *op = find_op(request);
    if (!op)
        return kiln_fail(err, KILN_ERR_PROTOCOL, "there is no op '%s'", request->op);
    KILN_TRY(check_role(request, op->roles, err));
    if (b->state.requests.count < MAX_HELD_REQUESTS) /* Otherwise it is overdue from the start. */
        request->arrived_ms = b->state.queue->now_ms;
    KILN_PUSH(b->state.requests, request);
    return KILN_OK;
}

static void receive_requests(kiln_broker *b)
{
    kiln_request *request;
    for (int i = 0; i < REQUESTS_A_TURN && (request = kiln_gate_receive(&b->gate)); i++) {
        b->figures.requests++;
        kiln_error err;
        if (!request->reply) {
            if (admit(b, request, &err) == KILN_OK)
                continue;
            kiln_request_refuse(request, &err);
        }
        kiln_request_send_reply(request, b->gate.socket);
        kiln_request_destroy(request);
    }
}

static void answer_for_threads(kiln_broker *b, bool have_answers)
{
    kiln_requests answered = {0};
    if (have_answers) {
        kiln_latch_lower(b->has_answers);
        kiln_blob_thread_collect(b->blob_thread, &answered);
    }
    kiln_collector_step(b->collector, b->state.queue->now_ms, &answered);
    KILN_EACH (request, answered) {
        kiln_request_send_reply(*request, b->gate.socket);
        kiln_request_destroy(*request);
    }
    free(answered.items);
}

static json_t *describe_change(const kiln_job *job)
{
    const kiln_job_record *r = &job->record;
    json_t *fields = json_pack(
        "{ss ss ss si ss* ss* so*}", "job", r->id.text, "name", job->model->name, "state",
        kiln_job_state_names[r->state], "attempts", r->attempts, "worker",
        r->worker.text[0] ? r->worker.text : NULL, "verdict", r->verdict[0] ? r->verdict : NULL,
        "version", r->version ? json_integer(r->version) : NULL);
    if (r->submitter.key.text[0])
        kiln_identity_describe(&r->submitter, "submitter", fields);
    return fields;
}

static void save_changes(kiln_broker *b)
{
    b->has_changes |= b->state.queue->changed.count > 0;
    KILN_EACH (changed, b->state.queue->changed) {
        const kiln_job *job = *changed;
        const kiln_job_record *r = &job->record;
        if (job->saved_state == r->state)
            continue;
        b->figures.submitted += job->saved_state == KILN_JOB_STATE_COUNT;
        b->figures.attempts += r->state == KILN_JOB_RUNNING;
        b->figures.cache_hits += r->ending == KILN_ENDING_CACHED;
        if (b->log != KILN_LOG_NONE)
            json_array_append_new(b->state.events, json_pack("[so]", "job", describe_change(job)));
    }
    kiln_job_store_save(b->state.store, b->state.queue);
}

static kiln_status apply_and_commit(kiln_broker *b, kiln_error *err)
{
    save_changes(b);
    KILN_EACH (request, b->state.requests) {
        if (!(*request)->reply && find_op(*request)->handle(&b->state, *request, err) != KILN_OK)
            kiln_request_refuse(*request, err);
        save_changes(b);
    }
    kiln_status status = kiln_records_commit(b->state.store->records, err);
    if (status != KILN_OK || b->has_changes)
        b->figures.is_failing = status != KILN_OK;
    b->has_changes = false;
    for (size_t i = 0; status == KILN_OK && i < json_array_size(b->state.events); i++) {
        json_t *event = json_array_get(b->state.events, i);
        kiln_log(b->log, json_string_value(json_array_get(event, 0)),
                 json_incref(json_array_get(event, 1)));
    }
    json_array_clear(b->state.events);
    return status;
}

/* After a failed commit memory is ahead of the disk, so the queue is read again. The turn gets one
 * more try if room can be made, and then goes on with only the requests that do not write. */
static kiln_status apply_requests(kiln_broker *b, kiln_error *err)
{
    kiln_error failure;
    while (apply_and_commit(b, &failure) != KILN_OK) {
        b->figures.failed_commits++;
        kiln_log(b->log, "commit_failed", kiln_error_to_json(&failure));
        KILN_TRY(load_queue(b, err));
        bool has_room = kiln_store_drop_ballast(b->state.store);
        KILN_EACH (request, b->state.requests) {
            kiln_request_forget_reply(*request);
            if (!has_room && find_op(*request)->writes)
                kiln_request_refuse(*request, &failure);
        }
    }
    return KILN_OK;
}

/* A job that was granted to a worker that is gone need not wait for its lease to run out. */
static void take_back_grant(kiln_queue *queue, const kiln_request *request)
{
    kiln_queue_worker *worker =
        kiln_map_get(&queue->workers_by_id, kiln_field_text(request->fields, "worker"));
    if (kiln_request_is(request, "lease") && worker && worker->job &&
        worker->job->record.lease == kiln_field_count(request->reply, "lease"))
        kiln_queue_leave(queue, worker);
}

static void send_replies(kiln_broker *b)
{
    kiln_requests *requests = &b->state.requests;
    size_t held_count = 0;
    KILN_EACH (slot, *requests) {
        kiln_request *request = *slot;
        if (!request->reply) {
            request->was_held = true;
            requests->items[held_count++] = request;
            continue;
        }
        if (!kiln_request_send_reply(request, b->gate.socket))
            take_back_grant(b->state.queue, request);
        kiln_request_destroy(request);
    }
    requests->count = held_count;
}

/* Nothing else may come to show that the queue can be written again. A write this small can succeed
 * on a full disk, so it is tried only once there is room for the ballast. */
static void keep_house(kiln_broker *b)
{
    kiln_store *store = b->state.store;
    b->tidied_ms = b->state.queue->now_ms;
    kiln_pins_expire(&b->state.pins, b->state.queue->now_ms);
    bool has_room = !b->keeps_ballast || kiln_store_take_ballast(store);
    if (b->figures.is_failing && has_room) {
        kiln_error failure;
        kiln_job_store_save_serial(store, b->state.queue);
        b->figures.is_failing = kiln_records_commit(store->records, &failure) != KILN_OK;
    }
}

static void tick(kiln_broker *b)
{
    kiln_queue *queue = b->state.queue;
    b->ticked_ms = queue->now_ms;
    kiln_queue_expire(queue);
    if (queue->now_ms - b->tidied_ms >= HOUSEKEEPING_MS)
        keep_house(b);
    b->figures.store_bytes = kiln_blobs_used_bytes(b->state.store->blobs);
    if (b->monitor)
        kiln_monitor_publish(b->monitor, queue, &b->figures);
}

kiln_status kiln_broker_run(kiln_broker *b, kiln_latch stop, kiln_error *err)
{
    enum { STOP, PEERS, THREADS, AUTHENTICATOR };
    for (uint64_t settled_revision = 0;;) {
        zmq_pollitem_t items[] = {
            [STOP] = {.fd = stop.fd, .events = ZMQ_POLLIN},
            [PEERS] = {.socket = b->gate.socket, .events = ZMQ_POLLIN},
            [THREADS] = {.fd = b->has_answers.fd, .events = ZMQ_POLLIN},
            [AUTHENTICATOR] = {.socket = b->gate.authenticator, .fd = -1, .events = ZMQ_POLLIN},
        };
        /* What the last turn changed may be what a held request waits for. */
        zmq_poll(items, KILN_COUNT(items),
                 b->state.queue->revision == settled_revision ? TICK_MS : 0);
        if (items[STOP].revents)
            return KILN_OK;
        if (items[AUTHENTICATOR].revents)
            kiln_gate_authenticate(&b->gate, b->log);

        uint64_t now_ms = kiln_monotonic_ms();
        kiln_queue_advance(b->state.queue, now_ms - b->turned_ms);
        b->turned_ms = now_ms;
        b->state.queue->unix_ms = kiln_unix_ms();
        settled_revision = b->state.queue->revision;
        receive_requests(b);
        answer_for_threads(b, items[THREADS].revents);
        KILN_TRY(apply_requests(b, err));
        send_replies(b);

        /* After the requests: heartbeats that waited out a slow turn still count. */
        if (b->state.queue->now_ms - b->ticked_ms >= TICK_MS)
            tick(b);
    }
}
