#include "workers/attempt.h"

#include <dirent.h>
#include <string.h>
#include <unistd.h>

#include "common/arena.h"
#include "common/clock.h"
#include "common/files.h"
#include "protocol/spec.h"
#include "protocol/transfer.h"
#include "verify/custom_ops.h"
#include "workers/child.h"
#include "workers/convert.h"
#include "workers/health.h"
#include "workers/job_folder.h"
#include "workers/process.h"
#include "workers/scratch.h"

enum { UPLOAD_TRIES = 3, STORE_PATIENCE_MS = 3600000, STORE_PAUSE_MS = 1000 };

typedef struct {
    const kiln_attempt *attempt;
    kiln_arena *arena;
    kiln_scratch folder;
    json_t *spec, *report, *outcome;
    bool is_handing_in;
} workplace;

static char *path_of(const workplace *w, const char *name)
{
    return kiln_arena_format(w->arena, "%s/%s", w->folder.path, name);
}

static char *result_path(const workplace *w, const char *name)
{
    return kiln_arena_format(w->arena, "%s/" KILN_JOB_RESULTS "/%s", w->folder.path, name);
}

/* Releases `value`. */
static kiln_status write_json(json_t *value, const char *path, kiln_error *err)
{
    int code = json_dump_file(value, path, 0);
    json_decref(value);
    return code == 0 ? KILN_OK : kiln_fail_errno(err, KILN_ERR_IO, "cannot write %s", path);
}

static kiln_status fetch_input(const workplace *w, const json_t *file, kiln_error *err)
{
    char *path = kiln_arena_format(w->arena, "%s/" KILN_JOB_INPUTS "/%s", w->folder.path,
                                   kiln_field_text(file, "path"));
    char *parent = kiln_path_parent(path);
    kiln_status status = kiln_folder_create(parent, 0700, err);
    free(parent);
    if (status == KILN_OK)
        status = kiln_download_scratch(w->attempt->connection, file, path, err);
    return status;
}

static kiln_status fetch_tuning(const workplace *w, kiln_error *err)
{
    json_t *reply;
    KILN_TRY(kiln_call(w->attempt->connection, "tuning", NULL, &reply, err));
    json_t *tuning = json_object_get(reply, "tuning");
    kiln_status status = json_object_size(json_object_get(tuning, "choices"))
                             ? write_json(json_incref(tuning), path_of(w, KILN_JOB_TUNING), err)
                             : KILN_OK;
    json_decref(reply);
    return status;
}

static kiln_status prepare(workplace *w, kiln_error *err)
{
    const kiln_worker_config *config = w->attempt->config;
    kiln_job_options options;
    KILN_TRY(kiln_message_unpack(w->attempt->spec, &w->spec, err));
    KILN_TRY(kiln_spec_read(w->spec, &options, err));
    KILN_TRY(kiln_scratch_create(config->scratch, &w->folder, err));
    KILN_TRY(kiln_folder_create(path_of(w, KILN_JOB_SCRATCH), 0700, err));
    KILN_TRY(kiln_folder_create(path_of(w, KILN_JOB_RESULTS), 0700, err));

    kiln_heartbeat_set_progress(w->attempt->heartbeat, "download", 0);
    size_t index;
    json_t *file;
    json_array_foreach (json_object_get(w->spec, "files"), index, file)
        KILN_TRY(fetch_input(w, file, err));
    KILN_TRY(fetch_tuning(w, err));
    json_t *libraries = json_array();
    for (size_t i = 0; kiln_custom_ops_path(i); i++)
        json_array_append_new(libraries, json_string(kiln_custom_ops_path(i)));
    return write_json(json_pack("{si sO ss si si so}", "version", KILN_JOB_ORDERS_VERSION, "spec",
                                w->spec, "device", kiln_device_names[config->device],
                                "device_index", config->device_index, "threads", config->threads,
                                "custom_ops", libraries),
                      path_of(w, KILN_JOB_ORDERS), err);
}

static kiln_status run_child(const workplace *w, kiln_error *err)
{
    const kiln_attempt *attempt = w->attempt;
    char *own[] = {"/proc/self/exe", KILN_RUN_JOB_COMMAND, w->folder.path, NULL};
    char *other[] = {(char *)attempt->config->runner, w->folder.path, NULL};
    uint64_t memory_bytes = kiln_field_count(attempt->grant, "memory_mib") << 20;
    uint64_t timeout_s = kiln_field_count(attempt->grant, "timeout_s");
    kiln_child child = {
        .argv = attempt->config->runner ? other : own,
        .directory = path_of(w, KILN_JOB_INPUTS),
        .memory_bytes = memory_bytes ? memory_bytes : attempt->config->memory_bytes,
        .timeout_s = timeout_s ? timeout_s : KILN_DEFAULT_TIMEOUT_S,
        .heartbeat = attempt->heartbeat,
        .stop = attempt->stop,
    };
    kiln_heartbeat_set_end_search_path(attempt->heartbeat, path_of(w, KILN_JOB_END_SEARCH));
    kiln_status status = kiln_child_run(&child, err);
    kiln_heartbeat_set_end_search_path(attempt->heartbeat, NULL);
    return status;
}

/* `folder` is empty, or ends with a slash. */
static kiln_status describe_results(const workplace *w, const char *folder, json_t *files,
                                    kiln_error *err)
{
    DIR *results = opendir(result_path(w, folder));
    kiln_status status = KILN_OK;
    for (struct dirent *entry; results && status == KILN_OK && (entry = readdir(results));) {
        const char *name = kiln_arena_format(w->arena, "%s%s", folder, entry->d_name);
        const char *inner = kiln_arena_format(w->arena, "%s/", name);
        json_t *file;
        if (entry->d_name[0] == '.' || strcmp(name, KILN_RESULT_TUNING) == 0)
            continue;
        if ((*folder || strcmp(inner, KILN_COMPANIONS) == 0) &&
            kiln_path_is_folder(result_path(w, name)))
            status = describe_results(w, inner, files, err);
        else if ((status = kiln_file_describe(result_path(w, name), name, &file, err)) == KILN_OK)
            json_array_append_new(files, file);
    }
    if (results)
        closedir(results);
    return status;
}

static kiln_status gather_outcome(workplace *w, kiln_error *err)
{
    if (!(w->report = json_load_file(result_path(w, KILN_RESULT_REPORT), 0, NULL)))
        return kiln_fail(err, KILN_ERR_INTERNAL, "the job ended without a report");
    char *reason = kiln_arena_format(w->arena, "%.900s", kiln_field_text(w->report, "reason"));
    w->outcome = json_pack("{ss so s[]}", "verdict", kiln_field_text(w->report, "verdict"),
                           "reason", kiln_printable_string(reason), "files");
    KILN_TRY(describe_results(w, "", json_object_get(w->outcome, "files"), err));
    KILN_TRY(kiln_outcome_check(w->outcome, err));

    /* Whoever fetches the model checks these same hashes, so what they get is what was verified. */
    for (const char *const *name = kiln_model_file_names; *name; name++) {
        const json_t *file = kiln_files_find(w->outcome, *name);
        if (file &&
            strcmp(kiln_report_model_hash(w->report, *name), kiln_field_text(file, "hash")) != 0)
            return kiln_fail(err, KILN_ERR_INTERNAL,
                             "the model is not the one that its report names");
    }

    json_t *tuning = json_load_file(result_path(w, KILN_RESULT_TUNING), 0, NULL);
    if (tuning && json_dumpb(tuning, NULL, 0, JSON_COMPACT) < KILN_CHUNK_BYTES)
        json_object_set(w->outcome, "tuning", tuning);
    json_decref(tuning);
    return KILN_OK;
}

static kiln_status send_finish(const kiln_attempt *attempt, const json_t *outcome, const char *flag,
                               bool value, kiln_error *err)
{
    kiln_buffer packed = {0};
    kiln_message_pack(outcome, &packed);
    json_t *fields = json_deep_copy(attempt->fields);
    json_object_set_new(fields, flag, json_boolean(value));
    kiln_status status = kiln_heartbeat_flush(attempt->heartbeat, attempt->connection, err);
    if (status == KILN_OK)
        status = kiln_call_with_payload(attempt->connection, "finish", json_incref(fields),
                                        kiln_buffer_bytes(&packed), NULL, NULL, err);
    json_decref(fields);
    kiln_buffer_free(&packed);
    return status;
}

static kiln_status hand_in(const workplace *w, kiln_error *err)
{
    kiln_heartbeat_set_progress(w->attempt->heartbeat, "store", 1);
    KILN_TRY(kiln_check_stored(w->attempt->connection, w->outcome, err));
    size_t index;
    json_t *file;
    json_array_foreach (json_object_get(w->outcome, "files"), index, file)
        KILN_TRY(kiln_upload(w->attempt->connection, file,
                             result_path(w, kiln_field_text(file, "path")), err));
    /* A repeat asks for the whole search, unless its own options cut that short. */
    bool was_ended = kiln_field_flag(w->report, "search_cut") &&
                     access(path_of(w, KILN_JOB_END_SEARCH), F_OK) == 0;
    return send_finish(w->attempt, w->outcome, "cacheable", !was_ended, err);
}

/* A quota stays as it is, but the store's disk may get room again, or recover. */
static bool is_store_ailing(const kiln_error *err)
{
    return (err->status == KILN_ERR_FULL || err->status == KILN_ERR_IO) &&
           !strstr(err->message, "--quota");
}

/* The result is kept while the store cannot take it: computing it again would not help. */
static kiln_status hand_in_patiently(const workplace *w, kiln_error *err)
{
    const kiln_attempt *attempt = w->attempt;
    uint64_t end_ms = kiln_monotonic_ms() + (attempt->config->is_private ? 0 : STORE_PATIENCE_MS);
    for (int losses = 0, refusals = 0; hand_in(w, err) != KILN_OK;) {
        /* A broker that restarts forgets its pins, so a clean-up can take an upload away. */
        if (err->status == KILN_ERR_NOT_FOUND && ++losses < UPLOAD_TRIES)
            continue;
        if (err->status == KILN_ERR_NOT_FOUND)
            return err->status = KILN_ERR_UNAVAILABLE;
        if (!is_store_ailing(err) || kiln_monotonic_ms() >= end_ms ||
            kiln_health_check_folder(w->folder.path, &(kiln_error){0}) != KILN_OK)
            return err->status;
        if (refusals++ == 0)
            kiln_heartbeat_log(attempt->heartbeat,
                               kiln_arena_format(w->arena, "waiting: %s", err->message));
        kiln_heartbeat_set_progress(attempt->heartbeat, "waiting for the store", 1);
        if (kiln_latch_wait(kiln_heartbeat_revoked(attempt->heartbeat), STORE_PAUSE_MS))
            return kiln_fail(err, KILN_ERR_CANCELLED, "the job was stopped");
    }
    return KILN_OK;
}

static kiln_status work(workplace *w, kiln_error *err)
{
    KILN_TRY(prepare(w, err));
    KILN_TRY(run_child(w, err));
    KILN_TRY(gather_outcome(w, err));
    w->is_handing_in = true;
    return hand_in_patiently(w, err);
}

/* A full disk can show as any failure, so it is tried before the job's files are removed. */
static bool is_machines_fault(workplace *w, kiln_status status, kiln_sickness *sickness)
{
    if (kiln_status_blames_input(status))
        return false;
    kiln_error cause;
    bool needs_room = (!w->is_handing_in && (status == KILN_ERR_FULL || status == KILN_ERR_IO)) ||
                      (w->folder.path && kiln_health_check_folder(w->folder.path, &cause));
    kiln_scratch_remove(&w->folder);
    if (kiln_health_check(w->attempt->config, needs_room, &cause) == KILN_OK)
        return false;
    *sickness = (kiln_sickness){cause, needs_room};
    return true;
}

/* Bad input, a fault that Kiln finds in itself, a damaged blob and a store without room would only
 * come again. So would a full disk, for a job that only this worker may run. */
static bool is_worth_retrying(const workplace *w, kiln_status status)
{
    return !kiln_status_blames_input(status) && status != KILN_ERR_INTERNAL &&
           status != KILN_ERR_STORE &&
           !(status == KILN_ERR_FULL && (w->is_handing_in || w->attempt->config->is_private));
}

static void report_failure(workplace *w, const kiln_error *err, kiln_sickness *sickness)
{
    const kiln_attempt *attempt = w->attempt;
    kiln_error unheard;
    kiln_heartbeat_log(attempt->heartbeat, err->message);
    if (!attempt->config->is_private && is_machines_fault(w, err->status, sickness)) {
        kiln_heartbeat_log(attempt->heartbeat,
                           kiln_arena_format(w->arena,
                                             "the worker is sick, and hands the job back: %s",
                                             sickness->cause.message));
        kiln_heartbeat_flush(attempt->heartbeat, attempt->connection, &unheard);
        return;
    }
    json_t *outcome = json_pack("{so}", "error", kiln_error_to_json(err));
    send_finish(attempt, outcome, "retry", is_worth_retrying(w, err->status), &unheard);
    json_decref(outcome);
}

kiln_status kiln_attempt_run(const kiln_attempt *attempt, kiln_sickness *sickness, kiln_error *err)
{
    workplace w = {.attempt = attempt, .arena = kiln_arena_create()};
    kiln_status status = work(&w, err);

    /* A broker that was away is no fault of the job's: it will give the same lease again. */
    if (status != KILN_OK && status != KILN_ERR_CANCELLED &&
        !kiln_connection_is_lost(attempt->connection))
        report_failure(&w, err, sickness);
    kiln_scratch_remove(&w.folder);
    json_decref(w.spec);
    json_decref(w.report);
    json_decref(w.outcome);
    kiln_arena_destroy(w.arena);
    return status;
}
