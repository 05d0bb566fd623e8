#include "clients/jobs.h"

#include <string.h>

#include "common/text.h"
#include "protocol/transfer.h"

enum { UPLOAD_TRIES = 3 };

static kiln_status upload_all(kiln_connection *connection, const kiln_parcel *parcel,
                              kiln_error *err)
{
    size_t index;
    json_t *file;
    json_array_foreach (json_object_get(parcel->spec, "files"), index, file)
        KILN_TRY(kiln_upload(connection, file, parcel->local_paths.items[index], err));
    return KILN_OK;
}

static kiln_status submit_packed(kiln_connection *connection, const kiln_parcel *parcel,
                                 json_t *fields, kiln_bytes spec, json_t **view, kiln_error *err)
{
    json_t *readable;
    if (spec.size_bytes > KILN_MAX_FRAME_BYTES)
        return kiln_fail(err, KILN_ERR_LIMIT,
                         "the list of the job's files exceeds 2 MiB; use fewer");
    if (kiln_message_unpack(spec, &readable, err) != KILN_OK)
        return kiln_fail(err, KILN_ERR_USAGE, "a job's options must be UTF-8 text");
    json_decref(readable);

    if (kiln_field_flag(fields, "no_cache"))
        KILN_TRY(kiln_check_stored(connection, parcel->spec, err));

    /* The store may have everything already, and a clean-up may take what was just uploaded. */
    for (int uploads = 0;; uploads++) {
        kiln_status status = kiln_call_with_payload(connection, "submit", json_incref(fields), spec,
                                                    view, NULL, err);
        if (status != KILN_ERR_NOT_FOUND || uploads == UPLOAD_TRIES)
            return status;
        KILN_TRY(upload_all(connection, parcel, err));
    }
}

kiln_status kiln_job_check_provable(const kiln_job_options *options, bool has_samples,
                                    kiln_error *err)
{
    if (has_samples || options->allow_unproven)
        return KILN_OK;
    return kiln_fail(err, KILN_ERR_USAGE,
                     "without samples no result can be verified; give real inputs with --samples, "
                     "or take an unproven model with --allow-unproven");
}

kiln_status kiln_job_submit(kiln_connection *connection, kiln_parcel *parcel,
                            const kiln_job_options *options, const json_t *fields, json_t **view,
                            kiln_error *err)
{
    *view = NULL;
    KILN_TRY(kiln_job_check_provable(options, json_object_get(parcel->spec, "samples"), err));
    json_object_set_new(parcel->spec, "options", kiln_job_options_to_json(options));
    json_t *request = json_pack("{ss}", "job", kiln_id_random().text);
    json_object_update(request, (json_t *)fields);
    kiln_buffer spec = {0};
    kiln_message_pack(parcel->spec, &spec);
    kiln_status status =
        submit_packed(connection, parcel, request, kiln_buffer_bytes(&spec), view, err);
    kiln_buffer_free(&spec);
    json_decref(request);
    return status;
}

kiln_status kiln_job_look_up(kiln_connection *connection, json_t *fields, json_t **view,
                             kiln_error *err)
{
    kiln_buffer packed = {0};
    json_t *outcome = NULL;
    kiln_status status =
        kiln_call_with_payload(connection, "job", fields, (kiln_bytes){0}, view, &packed, err);
    if (status == KILN_OK && json_object_get(*view, "verdict") &&
        (status = kiln_message_unpack(kiln_buffer_bytes(&packed), &outcome, err)) == KILN_OK)
        status = kiln_outcome_check(outcome, err);
    json_object_set_new(*view, "outcome", outcome);
    kiln_buffer_free(&packed);
    if (status != KILN_OK) {
        json_decref(*view);
        *view = NULL;
    }
    return status;
}

static bool is_finished(const json_t *view)
{
    return json_object_get(view, "verdict") || json_object_get(view, "failure");
}

kiln_status kiln_job_wait(kiln_connection *connection, const char *job, bool is_attached,
                          kiln_job_watcher watch, void *context, json_t **view, kiln_error *err)
{
    json_t *fields = json_pack("{so si}", "job", kiln_printable_string(job), "revision", 0);
    for (;;) {
        json_object_set_new(fields, "attached", json_boolean(is_attached));
        KILN_TRY(kiln_job_look_up(connection, fields, view, err));
        if (is_finished(*view))
            return KILN_OK;
        if (watch)
            watch(context, *view);
        fields = json_pack("{ss sI}", "job", kiln_field_text(*view, "job"), "revision",
                           (json_int_t)kiln_field_count(*view, "revision"));
        json_decref(*view);
    }
}

kiln_status kiln_job_check_done(const json_t *view, kiln_error *err)
{
    if (json_object_get(view, "failure"))
        return kiln_error_from_json(json_object_get(view, "failure"), err);
    if (!is_finished(view))
        return kiln_fail(err, KILN_ERR_USAGE, "job %s is still %s; wait for it first",
                         kiln_field_text(view, "job"), kiln_field_text(view, "state"));
    return KILN_OK;
}

static bool has_model(const json_t *view)
{
    const json_t *outcome = json_object_get(view, "outcome");
    return kiln_files_find(outcome, kiln_main_file_name(outcome));
}

bool kiln_job_is_fit(const json_t *view, bool allows_unproven)
{
    return has_model(view) &&
           (allows_unproven || strcmp(kiln_field_text(view, "verdict"), "verified") == 0);
}

#define WHAT_PROVES "As a rule, more samples from real use, with varied answers, would prove it"

const char *kiln_job_unproven_remedy(const json_t *view)
{
    return has_model(view) ? WHAT_PROVES "; --allow-unproven takes it as it is."
                           : WHAT_PROVES ". This job made no model; one that is submitted with "
                                         "--allow-unproven does.";
}

static kiln_status find_file(const json_t *view, const char *name, const json_t **file,
                             kiln_error *err)
{
    KILN_TRY(kiln_job_check_done(view, err));
    if (!(*file = kiln_files_find(json_object_get(view, "outcome"), name)))
        return kiln_fail(err, KILN_ERR_NOT_FOUND, "job %s is %s and has no %s",
                         kiln_field_text(view, "job"), kiln_field_text(view, "verdict"), name);
    return KILN_OK;
}

kiln_status kiln_job_fetch_bytes(kiln_connection *connection, const json_t *view, const char *name,
                                 kiln_buffer *content, kiln_error *err)
{
    const json_t *file = NULL;
    KILN_TRY(find_file(view, name, &file, err));
    return kiln_download_bytes(connection, file, content, err);
}

kiln_status kiln_report_parse(kiln_bytes text, json_t **report, kiln_error *err)
{
    *report = NULL;
    KILN_TRY(kiln_text_decode(text, &text, err));
    *report = json_loadb((const char *)text.data, text.size_bytes, 0, NULL);
    return json_is_string(json_object_get(*report, "verdict"))
               ? KILN_OK
               : kiln_fail(err, KILN_ERR_INPUT, "it is not one of Kiln's reports");
}
