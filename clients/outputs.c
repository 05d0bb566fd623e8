/* Saves a job's results. output_rule.c says what they may replace. */
#include "clients/outputs.h"

#include <string.h>
#include <unistd.h>

#include "clients/folder_output.h"
#include "clients/output_rule.h"
#include "clients/receipts.h"
#include "common/files.h"
#include "protocol/transfer.h"
#include "report/render.h"

/* The small files are written under temporary names first, and renamed after the model. */
typedef struct {
    kiln_new_file *files[KILN_OUTPUT_COUNT];
} staged_files;

void kiln_outputs_free(kiln_outputs *outputs)
{
    for (int i = 0; i < KILN_OUTPUT_COUNT; i++)
        free(outputs->paths[i]);
    *outputs = (kiln_outputs){0};
}

void kiln_saved_free(kiln_saved *saved)
{
    json_decref(saved->report);
    free(saved->set_aside_model);
    *saved = (kiln_saved){0};
}

static kiln_status stage(const kiln_outputs *outputs, kiln_output_part part, kiln_bytes content,
                         staged_files *staged, kiln_error *err)
{
    if (!outputs->paths[part])
        return KILN_OK;
    KILN_TRY(kiln_new_file_create(outputs->paths[part], &staged->files[part], err));
    return kiln_new_file_append(staged->files[part], content.data, content.size_bytes, err);
}

/* Commits the files if `status` is KILN_OK, and releases them either way. */
static kiln_status conclude(staged_files *staged, kiln_status status, kiln_error *err)
{
    for (int i = 0; i < KILN_OUTPUT_COUNT; i++) {
        if (status == KILN_OK && staged->files[i])
            status = kiln_new_file_commit(staged->files[i], err);
        kiln_new_file_destroy(staged->files[i]);
    }
    return status;
}

static kiln_status stage_report(const kiln_outputs *outputs, kiln_bytes text, const json_t *report,
                                staged_files *staged, kiln_error *err)
{
    kiln_buffer page = {0};
    if (outputs->paths[KILN_OUTPUT_HTML]) {
        json_t *shown = json_copy((json_t *)report);
        json_object_set(shown, "previews", (json_t *)outputs->previews);
        json_object_set(shown, "transcripts", (json_t *)outputs->transcripts);
        kiln_render_html(shown, &page);
        json_decref(shown);
    }
    kiln_status status = stage(outputs, KILN_OUTPUT_HTML, kiln_buffer_bytes(&page), staged, err);
    kiln_buffer_free(&page);
    return status == KILN_OK ? stage(outputs, KILN_OUTPUT_REPORT, text, staged, err) : status;
}

static kiln_status stage_recipe(const kiln_outputs *outputs, kiln_connection *connection,
                                const json_t *view, staged_files *staged, kiln_error *err)
{
    kiln_buffer recipe = {0};
    kiln_status status = kiln_job_fetch_bytes(connection, view, KILN_OUTCOME_RECIPE, &recipe, err);
    if (status == KILN_OK)
        status = stage(outputs, KILN_OUTPUT_RECIPE, kiln_buffer_bytes(&recipe), staged, err);
    kiln_buffer_free(&recipe);
    return status;
}

static kiln_status stage_tuning(const kiln_outputs *outputs, kiln_connection *connection,
                                staged_files *staged, kiln_error *err)
{
    json_t *reply;
    KILN_TRY(kiln_call(connection, "tuning", NULL, &reply, err));
    char *text = json_dumps(json_object_get(reply, "tuning"), JSON_INDENT(1) | JSON_SORT_KEYS);
    kiln_status status = text
                             ? stage(outputs, KILN_OUTPUT_TUNING,
                                     (kiln_bytes){(const uint8_t *)text, strlen(text)}, staged, err)
                             : kiln_fail(err, KILN_ERR_PROTOCOL, "the broker sent no tuning cache");
    free(text);
    json_decref(reply);
    return status;
}

/* The weights come first, so that the model is never there without them. */
static kiln_status download_model(const kiln_outputs *outputs, kiln_connection *connection,
                                  const json_t *view, kiln_error *err)
{
    size_t index;
    json_t *file;
    json_array_foreach (json_object_get(json_object_get(view, "outcome"), "files"), index, file) {
        char *path = kiln_output_weights_path(outputs, file);
        kiln_status status = path && !kiln_file_has_hash(path, kiln_field_text(file, "hash"))
                                 ? kiln_download(connection, file, path, err)
                                 : KILN_OK;
        free(path);
        KILN_TRY(status);
    }
    return kiln_download(connection, kiln_output_file(view, KILN_OUTPUT_MODEL),
                         outputs->paths[KILN_OUTPUT_MODEL], err);
}

/* A receipt comes before its file, so that a kill between the two leaves no file unaccounted for.
 */
static kiln_status hand_out(const kiln_outputs *outputs, kiln_connection *connection,
                            const json_t *view, staged_files *staged, kiln_error *err)
{
    for (kiln_output_part part = 0; part <= KILN_OUTPUT_RECIPE; part++)
        if (outputs->keeps_receipts && outputs->paths[part] && kiln_output_file(view, part))
            kiln_receipt_write(kiln_field_text(kiln_output_file(view, part), "hash"),
                               &outputs->origin, kiln_field_text(view, "job"));
    if (outputs->paths[KILN_OUTPUT_RECIPE])
        KILN_TRY(stage_recipe(outputs, connection, view, staged, err));
    return outputs->paths[KILN_OUTPUT_MODEL] ? download_model(outputs, connection, view, err)
                                             : KILN_OK;
}

static kiln_status save_files(kiln_outputs outputs, kiln_connection *connection, const json_t *view,
                              kiln_bytes report, kiln_saved *saved, kiln_error *err)
{
    bool writes_report = outputs.paths[KILN_OUTPUT_REPORT] || outputs.paths[KILN_OUTPUT_HTML];
    if (!saved->has_model && !writes_report)
        outputs.paths[KILN_OUTPUT_MODEL] = outputs.paths[KILN_OUTPUT_RECIPE] = NULL;
    KILN_TRY(kiln_outputs_check_job(&outputs, connection, view, err));

    staged_files staged = {0};
    kiln_status status = stage_report(&outputs, report, saved->report, &staged, err);
    if (status == KILN_OK && outputs.paths[KILN_OUTPUT_TUNING])
        status = stage_tuning(&outputs, connection, &staged, err);
    if (status == KILN_OK && (!saved->has_model || kiln_outputs_must_keep_model(&outputs, view)))
        status = kiln_outputs_set_aside(&outputs, &saved->set_aside_model, err);
    if (status == KILN_OK && saved->has_model)
        status = hand_out(&outputs, connection, view, &staged, err);
    return conclude(&staged, status, err);
}

static kiln_status save_all(kiln_outputs outputs, kiln_connection *connection, const json_t *view,
                            kiln_bytes report, kiln_saved *saved, kiln_error *err)
{
    const char *source_hash = kiln_field_text(json_object_get(saved->report, "hashes"), "source");
    if (!outputs.origin.source_hash && *source_hash)
        outputs.origin.source_hash = source_hash;
    if (!kiln_outputs_have_folder(&outputs))
        return save_files(outputs, connection, view, report, saved, err);

    KILN_TRY(kiln_folder_output_check(&outputs, connection, view, err));
    KILN_TRY(kiln_folder_create(outputs.paths[KILN_OUTPUT_MODEL], 0777, err));
    kiln_outputs rest = kiln_outputs_beside_folder(&outputs);
    KILN_TRY(kiln_outputs_check_job(&rest, connection, view, err));
    KILN_TRY(kiln_folder_output_save(&outputs, connection, view, &saved->set_aside_model, err));
    kiln_saved of_rest = {.report = saved->report, .has_model = saved->has_model};
    return save_files(rest, connection, view, report, &of_rest, err);
}

static kiln_status fetch_transcripts(kiln_connection *connection, const json_t *view,
                                     json_t **transcripts, kiln_error *err)
{
    if (!kiln_files_find(json_object_get(view, "outcome"), KILN_OUTCOME_TRANSCRIPTS))
        return KILN_OK;
    kiln_buffer text = {0};
    kiln_status status =
        kiln_job_fetch_bytes(connection, view, KILN_OUTCOME_TRANSCRIPTS, &text, err);
    *transcripts = json_loads(kiln_buffer_text(&text), 0, NULL);
    kiln_buffer_free(&text);
    return status;
}

kiln_status kiln_outputs_save(const kiln_outputs *outputs, kiln_connection *connection,
                              const json_t *view, kiln_saved *saved, kiln_error *err)
{
    *saved = (kiln_saved){.has_model = kiln_job_is_fit(view, outputs->allows_unproven)};
    kiln_buffer text = {0};
    kiln_status status = kiln_job_fetch_bytes(connection, view, KILN_OUTCOME_REPORT, &text, err);
    if (status == KILN_OK)
        status = kiln_report_parse(kiln_buffer_bytes(&text), &saved->report, err);
    json_t *transcripts = NULL;
    if (status == KILN_OK && outputs->paths[KILN_OUTPUT_HTML])
        status = fetch_transcripts(connection, view, &transcripts, err);
    kiln_outputs own = *outputs;
    own.transcripts = transcripts;
    if (status == KILN_OK)
        status = save_all(own, connection, view, kiln_buffer_bytes(&text), saved, err);
    json_decref(transcripts);
    kiln_buffer_free(&text);
    return status;
}

kiln_status kiln_outputs_save_report(const kiln_outputs *outputs, kiln_bytes text, json_t **report,
                                     kiln_error *err)
{
    KILN_TRY(kiln_report_parse(text, report, err));
    staged_files staged = {0};
    return conclude(&staged, stage_report(outputs, text, *report, &staged, err), err);
}

bool kiln_outputs_are_saved(const kiln_outputs *outputs, const json_t *view)
{
    if (kiln_outputs_have_folder(outputs)) {
        kiln_outputs rest = kiln_outputs_beside_folder(outputs);
        return kiln_folder_output_is_saved(outputs, view) && kiln_outputs_are_saved(&rest, view);
    }
    bool has_model = kiln_job_is_fit(view, outputs->allows_unproven);
    for (kiln_output_part part = 0; part < KILN_OUTPUT_COUNT; part++) {
        const char *path = outputs->paths[part];
        const json_t *file = kiln_output_file(view, part);
        bool is_wanted = has_model || part > KILN_OUTPUT_RECIPE;
        if (path && (is_wanted && file ? !kiln_file_has_hash(path, kiln_field_text(file, "hash"))
                                       : is_wanted != (access(path, F_OK) == 0)))
            return false;
    }

    bool has_weights = true;
    size_t index;
    json_t *file;
    json_array_foreach (json_object_get(json_object_get(view, "outcome"), "files"), index, file) {
        char *path = has_model ? kiln_output_weights_path(outputs, file) : NULL;
        has_weights &= !path || kiln_file_has_hash(path, kiln_field_text(file, "hash"));
        free(path);
    }
    return has_weights;
}
