#include "clients/include/kiln.h"

#include <stdio.h>
#include <string.h>

#include "clients/outputs.h"

struct kiln_client {
    kiln_connection *connection;
    kiln_error error;
    KILN_VECTOR(kiln_id) unproven_allowed;
};

static kiln_result result_of(kiln_status status)
{
    return status == KILN_OK                  ? KILN_SUCCESS
           : kiln_status_blames_input(status) ? KILN_BAD_INPUT
                                              : KILN_FAILURE;
}

kiln_result kiln_client_open(const char *endpoint, const char *key_path,
                             const char *broker_key_path, kiln_client **client)
{
    kiln_client *c = *client = kiln_alloc(1, sizeof *c);
    kiln_address address = {endpoint, key_path, broker_key_path, false};
    return result_of(kiln_connection_create(&address, KILN_NO_LATCH, &c->connection, &c->error));
}

void kiln_client_close(kiln_client *client)
{
    if (!client)
        return;
    kiln_connection_destroy(client->connection);
    free(client->unproven_allowed.items);
    free(client);
}

const char *kiln_client_error(const kiln_client *client)
{
    return client->error.message;
}

static void allow_unproven(kiln_client *client, const json_t *view)
{
    kiln_id id;
    if (kiln_id_parse(kiln_field_text(view, "job"), &id))
        KILN_PUSH(client->unproven_allowed, id);
}

static bool allows_unproven(const kiln_client *client, const json_t *view)
{
    KILN_EACH (id, client->unproven_allowed)
        if (strcmp(id->text, kiln_field_text(view, "job")) == 0)
            return true;
    return false;
}

typedef struct {
    kiln_parcel parcel;
    kiln_job_options options;
    json_t *fields, *given;
    const char *recipe;
} submission;

static kiln_status apply_setting(submission *s, const char *name, const char *value,
                                 kiln_error *err)
{
    if (!value)
        return kiln_fail(err, KILN_ERR_USAGE, "the setting '%s' has no value", name);
    if (strcmp(name, "external-data") == 0)
        return kiln_parcel_add_external_file(&s->parcel, value, err);
    if (json_object_get(s->given, name))
        return kiln_fail(err, KILN_ERR_USAGE, "the setting '%s' is given twice", name);
    json_object_set_new(s->given, name, kiln_printable_string(value));
    if (strcmp(name, "samples") == 0)
        return kiln_parcel_add_samples(&s->parcel, value, err);
    if (strcmp(name, "recipe") == 0)
        return kiln_parcel_add_recipe(&s->parcel, s->recipe = value, err);
    if (strcmp(name, "name") == 0) {
        json_object_set_new(s->parcel.spec, "name", kiln_printable_string(value));
        return KILN_OK;
    }
    if (strcmp(name, "priority") != 0)
        return kiln_job_options_set(&s->options, name, value, err);

    char *end;
    json_object_set_new(s->fields, "priority", json_integer(strtol(value, &end, 10)));
    return end > value && !*end ? KILN_OK
                                : kiln_fail(err, KILN_ERR_USAGE, "'%s' is not a priority", value);
}

kiln_result kiln_client_submit(kiln_client *client, const char *model_path,
                               const char *const *settings, kiln_job_id *job)
{
    kiln_error *err = &client->error;
    submission s = {
        .options = kiln_job_options_default(), .fields = json_object(), .given = json_object()};
    json_t *view = NULL;
    kiln_status status = kiln_parcel_add_model(&s.parcel, model_path, NULL, err);
    for (; status == KILN_OK && settings && settings[0]; settings += 2)
        status = apply_setting(&s, settings[0], settings[1], err);
    if (status == KILN_OK && s.recipe)
        status = kiln_job_options_follow_recipe(&s.options, s.given, s.recipe, err);
    if (status == KILN_OK)
        status = kiln_job_submit(client->connection, &s.parcel, &s.options, s.fields, &view, err);
    snprintf(job->text, sizeof job->text, "%s", kiln_field_text(view, "job"));
    if (status == KILN_OK && s.options.allow_unproven)
        allow_unproven(client, view);
    json_decref(view);
    json_decref(s.given);
    json_decref(s.fields);
    kiln_parcel_free(&s.parcel);
    return result_of(status);
}

/* Releases the view. */
static kiln_result conclude(kiln_client *client, kiln_status status, json_t *view)
{
    kiln_result result =
        result_of(status == KILN_OK ? kiln_job_check_done(view, &client->error) : status);
    if (result == KILN_SUCCESS && !kiln_job_is_fit(view, allows_unproven(client, view))) {
        const char *verdict = kiln_field_text(view, "verdict");
        result = KILN_REJECTED;
        kiln_fail(&client->error, KILN_OK, "%s: %s", verdict,
                  kiln_field_text(json_object_get(view, "outcome"), "reason"));
        if (strcmp(verdict, "unproven") == 0)
            kiln_fail(&client->error, KILN_OK, "%s %s", client->error.message,
                      kiln_job_unproven_remedy(view));
    }
    json_decref(view);
    return result;
}

kiln_result kiln_client_wait(kiln_client *client, const char *job)
{
    json_t *view;
    kiln_status status =
        kiln_job_wait(client->connection, job, false, NULL, NULL, &view, &client->error);
    return conclude(client, status, view);
}

static json_t *name_job(const char *job)
{
    return json_pack("{so}", "job", kiln_printable_string(job));
}

kiln_result kiln_client_allow_unproven(kiln_client *client, const char *job)
{
    json_t *view = NULL;
    kiln_status status = kiln_call(client->connection, "job", name_job(job), &view, &client->error);
    if (status == KILN_OK)
        allow_unproven(client, view);
    json_decref(view);
    return result_of(status);
}

kiln_result kiln_client_fetch(kiln_client *client, const char *job, const char *model_path,
                              const char *report_path)
{
    json_t *view;
    kiln_saved saved = {0};
    kiln_status status = kiln_job_look_up(client->connection, name_job(job), &view, &client->error);
    kiln_outputs outputs = {.paths = {[KILN_OUTPUT_MODEL] = (char *)model_path,
                                      [KILN_OUTPUT_REPORT] = (char *)report_path},
                            .allows_unproven = allows_unproven(client, view)};
    if (status == KILN_OK)
        status = kiln_outputs_save(&outputs, client->connection, view, &saved, &client->error);
    kiln_saved_free(&saved);
    return conclude(client, status, view);
}

kiln_result kiln_client_cancel(kiln_client *client, const char *job)
{
    return result_of(kiln_call(client->connection, "cancel", name_job(job), NULL, &client->error));
}

kiln_result kiln_client_find(kiln_client *client, const char *reference, kiln_job_id *job,
                             unsigned *version)
{
    json_t *fields = name_job(reference), *view = NULL;
    json_object_set_new(fields, "by_name", json_true());
    kiln_status status = kiln_call(client->connection, "job", fields, &view, &client->error);
    snprintf(job->text, sizeof job->text, "%s", kiln_field_text(view, "job"));
    *version = (unsigned)kiln_field_count(view, "version");
    json_decref(view);
    return result_of(status);
}

kiln_result kiln_client_alias(kiln_client *client, const char *name, const char *alias,
                              unsigned version)
{
    json_t *fields = json_pack("{so so so}", "name", kiln_printable_string(name), "alias",
                               kiln_printable_string(alias), "to", json_sprintf("%u", version));
    return result_of(kiln_call(client->connection, "alias", fields, NULL, &client->error));
}
