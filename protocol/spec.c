#include "protocol/spec.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/files.h"
#include "common/map.h"

#define MAX_TOTAL_BYTES ((uint64_t)322 << 30) /* A model, its external data and its samples. */

const char *const kiln_model_file_names[] = {KILN_OUTCOME_MODEL, KILN_OUTCOME_ENCODER,
                                             KILN_OUTCOME_DECODER, NULL};

const char *kiln_main_file_name(const json_t *owner)
{
    bool has_parts = *kiln_field_text(owner, "encoder") || json_object_get(owner, "parts") ||
                     kiln_files_find(owner, KILN_OUTCOME_DECODER);
    return has_parts ? KILN_OUTCOME_DECODER : KILN_OUTCOME_MODEL;
}

const char *kiln_report_model_hash(const json_t *report, const char *name)
{
    size_t index;
    json_t *part, *parts = json_object_get(report, "parts");
    json_array_foreach (parts, index, part)
        if (strcmp(kiln_field_text(part, "file"), name) == 0)
            return kiln_field_text(part, "hash");
    return parts || strcmp(name, KILN_OUTCOME_MODEL) != 0
               ? ""
               : kiln_field_text(json_object_get(report, "hashes"), "result");
}

const char *kiln_companion_path(const json_t *file)
{
    const char *path = kiln_field_text(file, "path");
    size_t length = strlen(KILN_COMPANIONS);
    return strncmp(path, KILN_COMPANIONS, length) == 0 ? path + length : NULL;
}

bool kiln_files_make_a_folder(const json_t *owner)
{
    size_t index;
    json_t *file;
    json_array_foreach (json_object_get(owner, "files"), index, file)
        if (kiln_companion_path(file))
            return true;
    return false;
}

bool kiln_folder_path_is_safe(const char *path)
{
    for (;; path++) {
        if (!*path || *path == '.' || *path == '/')
            return false;
        if (!*(path += strcspn(path, "/")))
            return true;
    }
}

/* None may take the place of what was verified. */
static bool is_fit_companion(const char *path)
{
    return kiln_folder_path_is_safe(path) && kiln_name_index(kiln_model_file_names, path) < 0 &&
           strcmp(path, KILN_OUTCOME_REPORT) != 0;
}

static kiln_status check_files(const json_t *files, kiln_error *err)
{
    if (json_array_size(files) > KILN_MAX_FILES)
        return kiln_fail(err, KILN_ERR_LIMIT,
                         "a job can have %d files, not %zu; put more samples in each .npz, or the "
                         "weights in one file",
                         KILN_MAX_FILES, json_array_size(files));
    kiln_status status = KILN_OK;
    kiln_map paths = {0};
    uint64_t total_bytes = 0;
    for (size_t i = 0; status == KILN_OK && i < json_array_size(files); i++) {
        json_t *file = json_array_get(files, i);
        const char *path = kiln_field_text(file, "path");
        kiln_digest digest;
        total_bytes += kiln_field_count(file, "size");
        if (!kiln_path_stays_inside(path) || kiln_map_get(&paths, path))
            status = kiln_fail(err, KILN_ERR_INPUT,
                               "the path '%s' is repeated or leaves the job's folder", path);
        else if (kiln_companion_path(file) && !is_fit_companion(kiln_companion_path(file)))
            status = kiln_fail(err, KILN_ERR_INPUT, "'%s' cannot go into a result's folder", path);
        else if (!kiln_digest_from_hex(kiln_field_text(file, "hash"), &digest) ||
                 strpbrk(kiln_field_text(file, "hash"), "ABCDEF"))
            status = kiln_fail(err, KILN_ERR_PROTOCOL, "'%s' needs a lower-case SHA-256", path);
        else if (total_bytes > MAX_TOTAL_BYTES)
            status = kiln_fail(err, KILN_ERR_LIMIT, "a job's files can total %d GiB at most",
                               (int)(MAX_TOTAL_BYTES >> 30));
        kiln_map_put(&paths, path, file);
    }
    kiln_map_free(&paths);
    return status;
}

kiln_status kiln_spec_read(const json_t *spec, kiln_job_options *options, kiln_error *err)
{
    size_t name_bytes = strlen(kiln_field_text(spec, "name"));
    if (name_bytes == 0 || name_bytes > KILN_MAX_NAME_BYTES)
        return kiln_fail(err, KILN_ERR_LIMIT,
                         "a job's name takes 1 to %d bytes; set it with --name",
                         KILN_MAX_NAME_BYTES);
    KILN_TRY(check_files(json_object_get(spec, "files"), err));

    const char *samples = kiln_field_text(spec, "samples");
    static const char *const optional[] = {"encoder", "generation", "recipe", "about"};
    bool has_all = kiln_files_find(spec, kiln_field_text(spec, "model"));
    for (size_t i = 0; i < KILN_COUNT(optional); i++)
        has_all &= !*kiln_field_text(spec, optional[i]) ||
                   kiln_files_find(spec, kiln_field_text(spec, optional[i]));
    if (!has_all || (*samples && !kiln_path_stays_inside(samples)))
        return kiln_fail(err, KILN_ERR_INPUT,
                         "a job's model, samples and recipe must be among its files");

    *options = kiln_job_options_default();
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(spec, "options"), name, value) {
        if (!json_is_string(value))
            return kiln_fail(err, KILN_ERR_PROTOCOL, "the option '%s' must be a string", name);
        KILN_TRY(kiln_job_options_set(options, name, json_string_value(value), err));
    }
    return KILN_OK;
}

json_t *kiln_job_options_to_json(const kiln_job_options *options)
{
    json_t *map = json_object();
    kiln_buffer text = {0};
    for (size_t i = 0; kiln_job_option_at(i); i++) {
        text.size_bytes = 0;
        if (kiln_job_option_print(options, i, &text))
            json_object_set_new(map, kiln_job_option_at(i)->name, json_string_nocheck(text.data));
    }
    kiln_buffer_free(&text);
    return map;
}

typedef struct {
    const char *name;
    const json_t *value;
} member;

typedef KILN_VECTOR(member) members;

static int by_name(const void *a, const void *b)
{
    return strcmp(((const member *)a)->name, ((const member *)b)->name);
}

/* Those of a map's members that say more than their absence would. */
static members members_of(const json_t *map)
{
    members found = {0};
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)map, name, value)
        if (!json_is_null(value) && !(json_is_string(value) && !json_string_length(value)))
            KILN_PUSH(found, (member){name, value});
    return found;
}

/* Appends bytes that depend on the members and not on their order, and releases them. */
static void append_members(members list, kiln_buffer *bytes)
{
    static const char mark = '\xC1'; /* No MessagePack value begins with it. */
    if (list.count)
        qsort(list.items, list.count, sizeof *list.items, by_name);
    kiln_buffer_append(bytes, &mark, 1);
    kiln_buffer_append(bytes, &list.count, sizeof list.count);
    KILN_EACH (each, list) {
        kiln_buffer_append(bytes, each->name, strlen(each->name) + 1);
        if (json_is_object(each->value))
            append_members(members_of(each->value), bytes);
        else
            kiln_message_pack(each->value, bytes);
    }
    free(list.items);
}

/* Every field counts, known or not. Even the name does, because the report carries it. */
kiln_digest kiln_spec_key(const json_t *spec, const kiln_job_options *options)
{
    members rest = members_of(spec), files = {0};
    for (size_t i = rest.count; i-- > 0;)
        if (!strcmp(rest.items[i].name, "files") || !strcmp(rest.items[i].name, "options"))
            rest.items[i] = rest.items[--rest.count];
    size_t index;
    json_t *file, *spelled = kiln_job_options_to_json(options);
    json_array_foreach (json_object_get(spec, "files"), index, file)
        KILN_PUSH(files, (member){kiln_field_text(file, "path"), file});

    kiln_buffer bytes = {0};
    append_members(rest, &bytes);
    append_members(files, &bytes);
    append_members(members_of(spelled), &bytes);
    kiln_digest key = kiln_sha256_bytes(bytes.data, bytes.size_bytes);
    kiln_buffer_free(&bytes);
    json_decref(spelled);
    return key;
}

static bool is_within(const char *path, const char *place)
{
    size_t length = strlen(place);
    return length && strncmp(path, place, length) == 0 && (!path[length] || path[length] == '/');
}

kiln_id kiln_spec_weights(const json_t *spec)
{
    uint64_t sum = 0; /* So that neither the files' order nor their names count. */
    size_t index;
    json_t *file;
    json_array_foreach (json_object_get(spec, "files"), index, file) {
        const char *path = kiln_field_text(file, "path");
        bool is_other = is_within(path, kiln_field_text(spec, "samples")) ||
                        is_within(path, kiln_field_text(spec, "recipe")) ||
                        is_within(path, kiln_field_text(spec, "about")) ||
                        is_within(path, kiln_field_text(spec, "generation")) ||
                        kiln_companion_path(file);
        kiln_digest digest = kiln_file_digest(file);
        uint64_t start;
        memcpy(&start, &digest, sizeof start);
        if (!is_other || strcmp(path, kiln_field_text(spec, "model")) == 0)
            sum += be64toh(start);
    }
    kiln_id id;
    snprintf(id.text, sizeof id.text, "%016" PRIx64, sum);
    return id;
}

kiln_status kiln_outcome_check(const json_t *outcome, kiln_error *err)
{
    static const char *const verdicts[] = {"rejected", "verified", "unproven", NULL};
    KILN_TRY(check_files(json_object_get(outcome, "files"), err));
    if (json_object_get(outcome, "error"))
        return KILN_OK;

    int verdict = kiln_name_index(verdicts, kiln_field_text(outcome, "verdict"));
    if (verdict < 0 || !kiln_files_find(outcome, KILN_OUTCOME_REPORT))
        return kiln_fail(err, KILN_ERR_PROTOCOL, "a result needs a verdict and a report");
    /* An unproven job may have stopped before it made one. */
    if (verdict < 2 &&
        (verdict > 0) != (kiln_files_find(outcome, kiln_main_file_name(outcome)) != NULL))
        return kiln_fail(err, KILN_ERR_PROTOCOL, "a result that is %s must have %s model",
                         verdicts[verdict], verdict ? "a" : "no");
    return KILN_OK;
}

json_t *kiln_files_find(const json_t *owner, const char *path)
{
    size_t index;
    json_t *file;
    json_array_foreach (json_object_get(owner, "files"), index, file)
        if (strcmp(kiln_field_text(file, "path"), path) == 0)
            return file;
    return NULL;
}

kiln_digest kiln_file_digest(const json_t *file)
{
    kiln_digest digest = {0};
    kiln_digest_from_hex(kiln_field_text(file, "hash"), &digest);
    return digest;
}
