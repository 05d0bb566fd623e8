/* The ops on versions and aliases, and the way in to the page that shows them. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "broker/ops.h"
#include "broker/references.h"
#include "broker/summary.h"

enum { MAX_LINK_S = 30 * 24 * 3600 };

static json_t *list_aliases(const kiln_job *holder)
{
    json_t *names = json_array();
    KILN_EACH (alias, holder->model->aliases)
        if (alias->version == holder->record.version)
            json_array_append_new(names, json_string(alias->name));
    return names;
}

static json_t *describe_version(kiln_store *store, const kiln_job *holder)
{
    const kiln_job_record *r = &holder->record;
    json_t *row = json_pack("{ss sI so ss si sb}", "name", holder->model->name, "version",
                            (json_int_t)r->version, "aliases", list_aliases(holder), "job",
                            r->id.text, "verifier", r->verifier, "earlier_verifier",
                            kiln_job_record_has_earlier_verifier(r));
    json_object_update_new(row, kiln_summary_read(store, holder));
    return row;
}

typedef struct {
    kiln_store *store;
    bool is_brief; /* Only each model's newest version, and those with an alias. */
    size_t limit, weight;
    json_t *rows;
} listing;

/* Adds the model's versions below `before`, newest first. False if the page has no room for one.
 * An alias weighs as much as a row, which keeps any page within a frame. */
static bool list_model(listing *page, const kiln_registered_model *model, uint64_t before)
{
    for (size_t i = model->holders.count; i-- > 0;) {
        const kiln_job *holder = model->holders.items[i];
        if (holder->record.version >= before ||
            (page->is_brief && i + 1 < model->holders.count && !kiln_registry_alias_of(holder)))
            continue;
        if (json_array_size(page->rows) >= page->limit || page->weight >= KILN_MAX_PAGE_ROWS)
            return false;
        json_t *row = describe_version(page->store, holder);
        page->weight += 1 + json_array_size(json_object_get(row, "aliases"));
        json_object_set_new(row, "versions", json_integer((json_int_t)model->holders.count));
        json_array_append_new(page->rows, row);
    }
    return true;
}

static kiln_status models(kiln_broker_state *state, kiln_request *request, kiln_error *err)
{
    const json_t *fields = request->fields, *after = json_object_get(fields, "after");
    const char *name = kiln_field_text(fields, "name"),
               *after_name = kiln_field_text(after, "name");
    kiln_registry *registry = &state->queue->registry;
    kiln_registered_model *named = NULL;
    if (*name)
        KILN_TRY(kiln_reference_find_model(state->queue, name, &named, err));
    kiln_registered_models scope =
        named ? (kiln_registered_models){&named, 1, 1} : *kiln_registry_sorted(registry);

    uint64_t limit = kiln_field_count(fields, "limit");
    listing page = {state->store, kiln_field_flag(fields, "brief"), limit ? limit : SIZE_MAX, 0,
                    json_array()};
    bool has_room = true;
    for (size_t i = 0; has_room && i < scope.count; i++) {
        int order = strcmp(scope.items[i]->name, after_name);
        if (order >= 0)
            has_room = list_model(&page, scope.items[i],
                                  order ? UINT64_MAX : kiln_field_count(after, "version"));
    }
    request->reply =
        json_pack("{so sb sI}", "versions", page.rows, "more", !has_room, "total",
                  (json_int_t)(named ? named->holders.count : registry->version_count));
    return KILN_OK;
}

static json_t *describe_alias(const kiln_registered_model *model, const kiln_alias *alias)
{
    const kiln_job *holder = kiln_registry_find_version(model, alias->version);
    json_t *row = json_pack("{ss ss sI sb sI}", "name", model->name, "alias", alias->name,
                            "version", (json_int_t)alias->version, "earlier_verifier",
                            holder && kiln_job_record_has_earlier_verifier(&holder->record),
                            "moved_ms", (json_int_t)alias->moved_ms);
    kiln_identity_describe(&alias->mover, "by", row);
    return row;
}

static kiln_status aliases(kiln_broker_state *state, kiln_request *request, kiln_error *err)
{
    kiln_registered_model *model;
    KILN_TRY(kiln_reference_find_model(state->queue, kiln_field_text(request->fields, "name"),
                                       &model, err));
    json_t *rows = json_array();
    KILN_EACH (alias, model->aliases)
        json_array_append_new(rows, describe_alias(model, alias));
    request->reply = json_pack("{so}", "aliases", rows);
    return KILN_OK;
}

static kiln_status check_right(const kiln_request *request, const kiln_registered_model *model,
                               kiln_error *err)
{
    if (request->roles & KILN_ROLE_OPERATOR)
        return KILN_OK;
    KILN_EACH (job, model->jobs)
        if ((*job)->record.version && kiln_request_is_from(request, &(*job)->record.submitter))
            return KILN_OK;
    return kiln_fail(
        err, KILN_ERR_DENIED,
        "only the submitters of versions of '%s', or an operator, may move its aliases",
        model->name);
}

/* A command on a local store has no broker's log, so the version's own log keeps the move too. */
static void note_in_job_log(kiln_broker_state *state, const kiln_registered_model *model,
                            uint32_t version, const char *what, const kiln_alias *alias)
{
    kiln_job *holder = kiln_registry_find_version(model, version);
    if (!holder)
        return;
    kiln_buffer line = {0};
    kiln_buffer_printf(&line, "alias %s %s version %" PRIu32 " by %s at %s\n", alias->name, what,
                       version, kiln_identity_label(&alias->mover),
                       kiln_log_time(alias->moved_ms).text);
    kiln_job_store_append_log(state->store, state->queue, holder, kiln_buffer_bytes(&line));
    kiln_buffer_free(&line);
}

/* By number or alias, with or without the name before it; or by a job's whole id. */
static kiln_status find_target(const kiln_queue *queue, const kiln_registered_model *model,
                               const char *text, kiln_job **target, kiln_error *err)
{
    size_t length = strlen(model->name);
    if (strncmp(text, model->name, length) == 0 && text[length] == '@')
        text += length + 1;
    if (!(*target = kiln_map_get(&queue->jobs_by_id, text)))
        return kiln_reference_find_version(model, text, target, err);
    if ((*target)->model != model)
        return kiln_fail(err, KILN_ERR_USAGE, "job %s is of '%s', not of '%s'", text,
                         (*target)->model->name, model->name);
    if (!(*target)->record.version)
        return kiln_fail(err, KILN_ERR_USAGE, "job %s (%s) is not verified, so it has no version",
                         text, kiln_job_standing(*target));
    return KILN_OK;
}

static kiln_status set_alias(kiln_broker_state *state, kiln_request *request, kiln_error *err)
{
    const json_t *fields = request->fields;
    const char *name = kiln_field_text(fields, "alias");
    kiln_registered_model *model;
    kiln_job *holder = NULL;
    KILN_TRY(kiln_alias_check_name(name, err));
    KILN_TRY(kiln_reference_find_model(state->queue, kiln_field_text(fields, "name"), &model, err));
    KILN_TRY(check_right(request, model, err));
    if (!kiln_field_flag(fields, "delete"))
        KILN_TRY(find_target(state->queue, model, kiln_field_text(fields, "to"), &holder, err));

    kiln_alias alias = {.version = holder ? holder->record.version : 0,
                        .mover = request->sender,
                        .moved_ms = state->queue->unix_ms};
    snprintf(alias.name, sizeof alias.name, "%s", name);
    const kiln_alias *old = kiln_registry_find_alias(model, name);
    uint32_t previous = old ? old->version : 0;
    if (previous != alias.version) {
        KILN_TRY(kiln_registry_set_alias(&state->queue->registry, model, &alias, err));
        note_in_job_log(state, model, previous, "taken from", &alias);
        note_in_job_log(state, model, alias.version, "set to", &alias);
        kiln_broker_note(state, "alias", request,
                         json_pack("{ss ss sI sI}", "name", model->name, "alias", name, "version",
                                   (json_int_t)alias.version, "previous", (json_int_t)previous));
    }
    request->reply = describe_alias(model, old && previous == alias.version ? old : &alias);
    json_object_set_new(request->reply, "previous", json_integer(previous));
    return KILN_OK;
}

static kiln_status grant_link(kiln_broker_state *state, kiln_request *request, kiln_error *err)
{
    uint64_t seconds = kiln_field_count(request->fields, "seconds");
    if (!state->page)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "this broker serves no page; start 'kiln broker' with --page PORT");
    if (!seconds || seconds > MAX_LINK_S)
        return kiln_fail(err, KILN_ERR_USAGE, "a link lasts from 1 to %d seconds", MAX_LINK_S);
    uint64_t expires_ms = state->queue->unix_ms + 1000 * seconds;
    char *link;
    KILN_TRY(kiln_page_grant(state->page, 1000 * seconds, &link, err));
    request->reply = json_pack("{so sI}", "link", kiln_printable_string(link), "expires_ms",
                               (json_int_t)expires_ms);
    free(link);
    kiln_broker_note(state, "page_link", request,
                     json_pack("{sI}", "seconds", (json_int_t)seconds));
    return KILN_OK;
}

const kiln_broker_op kiln_version_ops[] = {
    {"models", KILN_ROLE_CLIENT, false, models},
    {"aliases", KILN_ROLE_CLIENT, false, aliases},
    {"alias", KILN_ROLE_CLIENT, true, set_alias},
    {"page", KILN_ROLE_CLIENT, false, grant_link},
    {0},
};
