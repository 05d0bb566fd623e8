#include "workers/package.h"

#include <string.h>

#include "common/files.h"
#include "protocol/spec.h"
#include "report/render.h"

/* Only these: nothing that a client sends can change the verdict. */
static kiln_status add_about(const char *path, json_t *report, kiln_error *err)
{
    static const char *const keys[] = {"source", "task", "raw_samples"};
    json_t *about = json_load_file(path, 0, NULL);
    if (!about)
        return kiln_fail(err, KILN_ERR_INPUT, "the job's %s is not JSON", path);
    for (size_t i = 0; i < KILN_COUNT(keys); i++)
        if (json_is_object(json_object_get(about, keys[i])))
            json_object_set(report, keys[i], json_object_get(about, keys[i]));
    json_decref(about);
    return KILN_OK;
}

static kiln_status add_companion(const char *results, const char *name, kiln_bytes content,
                                 json_t *hashes, kiln_error *err)
{
    kiln_digest digest = kiln_sha256_bytes(content.data, content.size_bytes);
    json_object_set_new(hashes, name, json_string(kiln_digest_to_hex(&digest).text));
    char *path = kiln_format("%s/" KILN_COMPANIONS "%s", results, name);
    char *parent = kiln_path_parent(path);
    kiln_status status = kiln_folder_create(parent, 0700, err);
    if (status == KILN_OK)
        status = kiln_file_write(path, content, err);
    free(parent);
    free(path);
    return status;
}

/* Only the verdict shows whether onnxruntime-genai may fill the cache in place. NULL to leave the
 * file as it is; otherwise free it. */
static char *with_shared_cache(const char *name, kiln_bytes content, const json_t *report)
{
    if (strcmp(name, "genai_config.json") != 0 ||
        !kiln_field_flag(json_object_get(report, "generation"), "shares_cache") ||
        strcmp(kiln_field_text(json_object_get(report, "target"), "name"),
               kiln_target_names[KILN_TARGET_ONNXRUNTIME]) != 0)
        return NULL;
    json_t *settings = json_loadb((const char *)content.data, content.size_bytes, 0, NULL);
    json_object_set_new(json_object_get(settings, "search"), "past_present_share_buffer",
                        json_true());
    char *text = json_dumps(settings, JSON_INDENT(2));
    json_decref(settings);
    return text;
}

static kiln_status add_companions(const json_t *spec, const char *results, json_t *report,
                                  kiln_error *err)
{
    json_t *hashes = json_object(), *file;
    json_object_set_new(report, "files", hashes);
    size_t index;
    json_array_foreach (json_object_get(spec, "files"), index, file) {
        kiln_bytes content;
        if (!kiln_companion_path(file))
            continue;
        KILN_TRY(kiln_file_map(kiln_field_text(file, "path"), &content, err));
        char *edited = with_shared_cache(kiln_companion_path(file), content, report);
        kiln_status status = add_companion(
            results, kiln_companion_path(file),
            edited ? (kiln_bytes){(const uint8_t *)edited, strlen(edited)} : content, hashes, err);
        free(edited);
        kiln_file_unmap(&content);
        KILN_TRY(status);
    }
    kiln_buffer card = {0};
    kiln_render_model_card(report, &card);
    kiln_status status =
        add_companion(results, KILN_MODEL_CARD, kiln_buffer_bytes(&card), hashes, err);
    kiln_buffer_free(&card);
    return status;
}

static kiln_status package(const json_t *spec, const char *results, const char *report_path,
                           json_t *report, kiln_error *err)
{
    if (*kiln_field_text(spec, "about"))
        KILN_TRY(add_about(kiln_field_text(spec, "about"), report, err));
    if (kiln_files_make_a_folder(spec))
        KILN_TRY(add_companions(spec, results, report, err));
    kiln_buffer text = {0};
    char *dumped = json_dumps(report, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
    kiln_buffer_printf(&text, "%s\n", dumped);
    free(dumped);
    kiln_status status = kiln_file_write(report_path, kiln_buffer_bytes(&text), err);
    kiln_buffer_free(&text);
    return status;
}

kiln_status kiln_results_package(const json_t *spec, const char *results, kiln_error *err)
{
    if (!*kiln_field_text(spec, "about") && !kiln_files_make_a_folder(spec))
        return KILN_OK;
    char *path = kiln_format("%s/" KILN_OUTCOME_REPORT, results);
    json_t *report = json_load_file(path, 0, NULL);
    kiln_status status = report
                             ? package(spec, results, path, report, err)
                             : kiln_fail(err, KILN_ERR_INTERNAL, "the job ended without a report");
    json_decref(report);
    free(path);
    return status;
}
