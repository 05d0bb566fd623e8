#include "broker/references.h"

#include <inttypes.h>
#include <string.h>

#include "broker/bare_name.h"

enum { SHORTEST_PREFIX = 4 };

static kiln_status find_by_prefix(const kiln_queue *queue, const char *prefix, kiln_job **found,
                                  kiln_error *err)
{
    if ((*found = kiln_map_get(&queue->jobs_by_id, prefix)))
        return KILN_OK;
    size_t length = strlen(prefix);
    for (size_t i = 0; length >= SHORTEST_PREFIX && i < queue->jobs.count; i++) {
        kiln_job *job = queue->jobs.items[i];
        if (strncmp(job->record.id.text, prefix, length) != 0)
            continue;
        if (*found)
            return kiln_fail(err, KILN_ERR_USAGE, "'%s' begins both %s and %s; give more of the id",
                             prefix, (*found)->record.id.text, job->record.id.text);
        *found = job;
    }
    return *found ? KILN_OK
                  : kiln_fail(err, KILN_ERR_NOT_FOUND, "there is no job '%s'; see 'kiln list'",
                              prefix);
}

static kiln_registered_model *find_model(const kiln_queue *queue, const char *name, size_t length)
{
    char *raw = kiln_format("%.*s", (int)length, name);
    kiln_buffer printable = {0};
    kiln_buffer_append_printable(&printable, raw);
    kiln_registered_model *model =
        kiln_registry_find(&queue->registry, kiln_buffer_text(&printable));
    kiln_buffer_free(&printable);
    free(raw);
    return model;
}

static kiln_status refuse_name(const char *name, size_t length, kiln_error *err)
{
    return kiln_fail(err, KILN_ERR_NOT_FOUND, "there is no model '%.*s'; see 'kiln models'",
                     (int)length, name);
}

kiln_status kiln_reference_find_model(const kiln_queue *queue, const char *name,
                                      kiln_registered_model **model, kiln_error *err)
{
    *model = find_model(queue, name, strlen(name));
    return *model ? KILN_OK : refuse_name(name, strlen(name), err);
}

kiln_status kiln_reference_find_version(const kiln_registered_model *model, const char *tag,
                                        kiln_job **holder, kiln_error *err)
{
    const kiln_alias *alias = kiln_registry_find_alias(model, tag);
    bool is_number = *tag && !tag[strspn(tag, "0123456789")];
    uint64_t version = alias ? alias->version : is_number ? strtoull(tag, NULL, 10) : 0;
    if ((*holder = kiln_registry_find_version(model, version)))
        return KILN_OK;
    if (version && version <= model->last_version)
        return kiln_fail(err, KILN_ERR_NOT_FOUND, "version %" PRIu64 " of '%s' has been removed",
                         version, model->name);
    return kiln_fail(err, KILN_ERR_NOT_FOUND, "'%s' has no %s '%s'; see 'kiln models'", model->name,
                     is_number ? "version" : "alias", tag);
}

/* A name may hold an @ itself. But were that reading tried first, a model named "x@production"
 * would capture the alias of another. */
kiln_status kiln_reference_resolve(kiln_store *store, const kiln_queue *queue, const json_t *fields,
                                   kiln_job **job, kiln_error *err)
{
    const char *text = kiln_field_text(fields, "job"), *at = strrchr(text, '@');
    bool by_name = kiln_field_flag(fields, "by_name");
    kiln_registered_model *tagged = at ? find_model(queue, text, (size_t)(at - text)) : NULL;
    kiln_registered_model *named = by_name ? find_model(queue, text, strlen(text)) : NULL;
    if (named && !(tagged && tagged->last_version))
        return kiln_bare_name_resolve(store, named, fields, job, err);
    if (at && !tagged)
        return refuse_name(text, (size_t)(at - text), err);

    kiln_status status = tagged ? kiln_reference_find_version(tagged, at + 1, job, err)
                                : find_by_prefix(queue, text, job, err);
    if (status == KILN_ERR_NOT_FOUND && by_name && !tagged)
        return kiln_fail(err, status, "'%s' is neither a model nor a job; see 'kiln models'", text);
    KILN_TRY(status);
    return kiln_bare_name_check_flags(store, *job, fields, err);
}
