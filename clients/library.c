#include "clients/include/kiln.h"

#include <stdio.h>
#include <string.h>

#include "clients/jobs.h"
#include "common/files.h"

struct kiln_client {
    kiln_connection *connection;
    kiln_error error;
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
    if (client)
        kiln_connection_destroy(client->connection);
    free(client);
}

const char *kiln_client_error(const kiln_client *client)
{
    return client->error.message;
}

typedef struct {
    kiln_parcel parcel;
    kiln_job_options options;
    json_t *fields;
} submission;

static kiln_status apply_setting(submission *s, const char *name, const char *value,
                                 kiln_error *err)
{
    if (!value)
        return kiln_fail(err, KILN_ERR_USAGE, "the setting '%s' has no value", name);
    if (strcmp(name, "samples") == 0)
        return kiln_parcel_add_samples(&s->parcel, value, err);
    if (strcmp(name, "recipe") == 0)
        return kiln_parcel_add_recipe(&s->parcel, value, err);
    if (strcmp(name, "external-data") == 0)
        return kiln_parcel_add_external_file(&s->parcel, value, err);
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
    submission s = {.options = kiln_job_options_default(), .fields = json_object()};
    json_t *view = NULL;
    kiln_status status = kiln_parcel_add_model(&s.parcel, model_path, NULL, err);
    for (; status == KILN_OK && settings && settings[0]; settings += 2)
        status = apply_setting(&s, settings[0], settings[1], err);
    if (status == KILN_OK)
        status = kiln_job_submit(client->connection, &s.parcel, &s.options, s.fields, &view, err);
    snprintf(job->text, sizeof job->text, "%s", kiln_field_text(view, "job"));
    json_decref(view);
    json_decref(s.fields);
    kiln_parcel_free(&s.parcel);
    return result_of(status);
}

/* Releases the view. */
static kiln_result conclude(kiln_client *client, kiln_status status, json_t *view)
{
    kiln_result result =
        result_of(status == KILN_OK ? kiln_job_check_done(view, &client->error) : status);
    if (result == KILN_SUCCESS && !kiln_job_has_model(view)) {
        result = KILN_REJECTED;
        kiln_fail(&client->error, KILN_OK, "rejected: %s",
                  kiln_field_text(json_object_get(view, "outcome"), "reason"));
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

kiln_result kiln_client_fetch(kiln_client *client, const char *job, const char *model_path,
                              const char *report_path)
{
    kiln_error *err = &client->error;
    kiln_buffer report = {0};
    json_t *view;
    kiln_status status = kiln_job_look_up(client->connection, name_job(job), &view, err);
    if (status == KILN_OK && model_path && kiln_job_has_model(view))
        status = kiln_job_fetch_model(client->connection, view, model_path, err);
    if (status == KILN_OK && report_path)
        status = kiln_job_fetch_bytes(client->connection, view, KILN_OUTCOME_REPORT, &report, err);
    if (status == KILN_OK && report_path)
        status = kiln_file_write(report_path, kiln_buffer_bytes(&report), err);
    kiln_buffer_free(&report);
    return conclude(client, status, view);
}

kiln_result kiln_client_cancel(kiln_client *client, const char *job)
{
    return result_of(kiln_call(client->connection, "cancel", name_job(job), NULL, &client->error));
}
