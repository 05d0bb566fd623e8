#include "workers/worker.h"

#include <inttypes.h>

#include "common/clock.h"
#include "workers/allowance.h"
#include "workers/attempt.h"
#include "workers/health.h"
#include "workers/host.h"

enum {
    IDLE_PATIENCE_MS = 4000,
    JOB_PATIENCE_MS = 600000, /* A finished job is worth a long wait for the broker. */
    PARTING_PATIENCE_MS = 1000,
    PAUSE_MS = 500,
    CHECK_HEALTH_EVERY_MS = 2000,
};

struct kiln_worker {
    kiln_worker_config config;
    json_t *profile;
    kiln_connection *connection, *heartbeat_connection;
    kiln_sickness sickness;
    uint64_t checked_ms;
};

kiln_status kiln_worker_create(const kiln_worker_config *config, kiln_worker **worker,
                               kiln_error *err)
{
    kiln_worker *w = *worker = kiln_alloc(1, sizeof *w);
    w->config = *config;
    if (!config->threads)
        w->config.threads = kiln_allowance_read("").processors;
    if (!config->memory_bytes)
        w->config.memory_bytes = kiln_allowance_job_bytes();
    if (!config->precisions)
        w->config.precisions = ~0U;
    if (kiln_host_profile(&w->config, &w->profile, err) == KILN_OK &&
        kiln_connection_create(&config->address, KILN_NO_LATCH, &w->connection, err) == KILN_OK &&
        kiln_connection_create(&config->address, KILN_NO_LATCH, &w->heartbeat_connection, err) ==
            KILN_OK)
        return KILN_OK;
    kiln_worker_destroy(w);
    *worker = NULL;
    return err->status;
}

void kiln_worker_destroy(kiln_worker *w)
{
    if (!w)
        return;
    kiln_connection_destroy(w->connection);
    kiln_connection_destroy(w->heartbeat_connection);
    json_decref(w->profile);
    free(w);
}

static bool is_sick(const kiln_worker *w)
{
    return w->sickness.cause.status != KILN_OK;
}

/* The broker gives no job to a worker that says it is sick, and takes back the one that it has. */
static void announce_health(kiln_worker *w)
{
    const kiln_error *cause = &w->sickness.cause;
    w->checked_ms = kiln_monotonic_ms();
    if (is_sick(w) != (json_object_get(w->profile, "sick") != NULL))
        kiln_log(w->config.log, is_sick(w) ? "worker_sick" : "worker_well",
                 is_sick(w) ? kiln_error_to_json(cause) : NULL);
    if (is_sick(w))
        json_object_set_new(w->profile, "sick", kiln_printable_string(cause->message));
    else
        json_object_del(w->profile, "sick");
}

static void check_for_recovery(kiln_worker *w)
{
    if (!is_sick(w) || kiln_monotonic_ms() - w->checked_ms < CHECK_HEALTH_EVERY_MS)
        return;
    if (kiln_health_check(&w->config, w->sickness.needs_room, &w->sickness.cause) == KILN_OK)
        w->sickness = (kiln_sickness){0};
    announce_health(w);
}

static void work_on(kiln_worker *w, const json_t *grant, kiln_bytes spec, kiln_latch stop)
{
    const char *job = kiln_field_text(grant, "job");
    json_t *fields = json_deep_copy(w->profile);
    json_object_set(fields, "lease", json_object_get(grant, "lease"));
    kiln_attempt attempt = {&w->config, grant, spec, fields, w->connection, NULL, stop};
    attempt.heartbeat =
        kiln_heartbeat_create(w->heartbeat_connection, fields, kiln_field_count(grant, "lease_ms"));
    kiln_connection_set_limits(w->connection, stop, JOB_PATIENCE_MS);

    char *heading = kiln_format("attempt %" PRIu64 " on %s", kiln_field_count(grant, "attempt"),
                                kiln_field_text(w->profile, "description"));
    kiln_heartbeat_log(attempt.heartbeat, heading);
    free(heading);
    kiln_log(w->config.log, "job_started", json_pack("{ss}", "job", job));

    kiln_error err;
    uint64_t began_ms = kiln_monotonic_ms();
    kiln_status status = kiln_attempt_run(&attempt, &w->sickness, &err);
    kiln_log(w->config.log, "job_ended",
             json_pack("{ss sI so*}", "job", job, "ms",
                       (json_int_t)(kiln_monotonic_ms() - began_ms), "error",
                       status == KILN_OK ? NULL : kiln_printable_string(err.message)));
    kiln_heartbeat_destroy(attempt.heartbeat);
    json_decref(fields);
    announce_health(w);
}

/* Asks for a job, and does it if there is one. */
static kiln_status take_turn(kiln_worker *w, kiln_latch drain, kiln_latch stop, bool *has_worked,
                             kiln_error *err)
{
    json_t *grant;
    kiln_buffer spec = {0};
    check_for_recovery(w);
    kiln_connection_set_limits(w->connection, drain, IDLE_PATIENCE_MS);
    kiln_status status = kiln_call_with_payload(w->connection, "lease", json_incref(w->profile),
                                                (kiln_bytes){0}, &grant, &spec, err);
    if ((*has_worked = json_object_get(grant, "lease")))
        work_on(w, grant, kiln_buffer_bytes(&spec), stop);
    json_decref(grant);
    kiln_buffer_free(&spec);
    return status;
}

kiln_status kiln_worker_run(kiln_worker *w, kiln_latch drain, kiln_latch stop, kiln_error *err)
{
    kiln_log(w->config.log, "worker_started", json_incref(w->profile));
    uint64_t idle_since_ms = kiln_monotonic_ms();
    uint64_t idle_limit_ms = w->config.idle_exit_s ? 1000ULL * w->config.idle_exit_s : UINT64_MAX;
    kiln_status status = KILN_OK;
    while (!kiln_latch_is_raised(drain) && kiln_monotonic_ms() - idle_since_ms < idle_limit_ms) {
        bool has_worked, was_heard = status == KILN_OK;
        status = take_turn(w, drain, stop, &has_worked, err);
        if (has_worked)
            idle_since_ms = kiln_monotonic_ms();
        if (status == KILN_ERR_DENIED || status == KILN_ERR_PROTOCOL)
            return status;
        if (status == KILN_OK || status == KILN_ERR_CANCELLED)
            continue;
        if (was_heard)
            kiln_log(w->config.log, "waiting_for_broker", kiln_error_to_json(err));
        kiln_latch_wait(drain, PAUSE_MS);
    }

    kiln_error unheard; /* Then its lease runs out instead. */
    kiln_connection_set_limits(w->connection, KILN_NO_LATCH, PARTING_PATIENCE_MS);
    kiln_call(w->connection, "leave", json_incref(w->profile), NULL, &unheard);
    kiln_log(w->config.log, "worker_stopped", NULL);
    if (kiln_latch_is_raised(drain))
        return KILN_OK;
    return is_sick(w) ? kiln_fail(err, w->sickness.cause.status, "%s", w->sickness.cause.message)
                      : status;
}
