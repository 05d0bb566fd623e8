/* kiln store. Check and backup read the files, so they run on the store's machine, with or without
 * a broker. Gc and remove change the queue, so they go through one. */
#include <stdio.h>
#include <string.h>

#include "broker/audit.h"
#include "clients/cli/service.h"
#include "clients/cli/signals.h"
#include "common/clock.h"

enum { GC_PATIENCE_MS = 3600000 }; /* It may have to wait for a backup. */

static kiln_status audit_folder(const char *folder, bool as_json, kiln_error *err)
{
    kiln_store *store;
    kiln_audit audit = {0};
    KILN_TRY(kiln_store_open(folder, KILN_STORE_READ_ONLY, 0, &store, err));
    kiln_status status = kiln_audit_store(store, &audit, err);
    kiln_store_destroy(store);

    json_t *result =
        json_pack("{sI sI sI ss}", "jobs", (json_int_t)audit.jobs, "blobs", (json_int_t)audit.blobs,
                  "faults", (json_int_t)audit.faults, "details", kiln_buffer_text(&audit.text));
    if (status == KILN_OK && as_json)
        kiln_command_print_json(result);
    else if (status == KILN_OK)
        printf("%s%zu jobs, %zu blobs, %zu faults\n", kiln_buffer_text(&audit.text), audit.jobs,
               audit.blobs, audit.faults);
    json_decref(result);
    kiln_buffer_free(&audit.text);
    if (status == KILN_OK && audit.faults)
        return kiln_fail(err, KILN_ERR_STORE,
                         "%s is damaged; submit the jobs concerned again with --no-cache, or "
                         "remove them and run gc, or restore a backup",
                         folder);
    return status;
}

static kiln_status check_or_back_up(const kiln_arguments *arguments, const char *backup,
                                    kiln_error *err)
{
    const char *folder = kiln_argument_or_variable(arguments, "store", "KILN_STORE");
    if (!folder)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "this reads the store's files, so it needs --store DIR");
    for (const kiln_flag *flag = kiln_service_flags; flag->name; flag++)
        if (strcmp(flag->name, "store") != 0 && kiln_argument(arguments, flag->name))
            return kiln_fail(err, KILN_ERR_USAGE,
                             "this reads the store's files, so --%s does not apply", flag->name);
    if (backup) {
        kiln_store *store;
        KILN_TRY(kiln_store_open(folder, KILN_STORE_READ_ONLY, 0, &store, err));
        kiln_status status = kiln_store_backup(store, backup, err);
        kiln_store_destroy(store);
        KILN_TRY(status);
    }
    return audit_folder(backup ? backup : folder, kiln_argument(arguments, "json"), err);
}

static kiln_status collect(kiln_connection *connection, const kiln_arguments *arguments,
                           int *exit_status, kiln_error *err)
{
    (void)exit_status;
    json_t *reply;
    kiln_connection_set_limits(connection, kiln_signals_catch(0).stop, GC_PATIENCE_MS);
    KILN_TRY(kiln_call(connection, "gc", NULL, &reply, err));
    if (kiln_argument(arguments, "json"))
        kiln_command_print_json(reply);
    else
        printf("freed %.1f MiB in %zu blobs\n", kiln_field_count(reply, "bytes") / 0x1p20,
               (size_t)kiln_field_count(reply, "blobs"));
    json_decref(reply);
    return KILN_OK;
}

/* Releases `fields`, and adds the ids of the jobs that went to `removed`. */
static kiln_status remove_matching(kiln_connection *connection, json_t *fields, json_t *removed,
                                   kiln_error *err)
{
    kiln_status status = KILN_OK;
    for (size_t count = KILN_MAX_PAGE_ROWS; count == KILN_MAX_PAGE_ROWS;) {
        json_t *reply;
        status = kiln_call(connection, "remove", json_incref(fields), &reply, err);
        count = json_array_size(json_object_get(reply, "removed"));
        json_array_extend(removed, json_object_get(reply, "removed"));
        if (count < KILN_MAX_PAGE_ROWS && kiln_field_count(reply, "kept"))
            kiln_command_tell("kept %zu jobs that an alias names, or that are not yours",
                              (size_t)kiln_field_count(reply, "kept"));
        json_decref(reply);
    }
    json_decref(fields);
    return status;
}

static kiln_status remove_jobs(kiln_connection *connection, const kiln_arguments *arguments,
                               int *exit_status, kiln_error *err)
{
    (void)exit_status;
    int days = -1;
    KILN_TRY(kiln_argument_int(arguments, "older-than", 0, 36500, &days, err));
    if ((days < 0) == (arguments->operands.count == 1))
        return kiln_fail(err, KILN_ERR_USAGE,
                         "store remove takes either jobs or --older-than DAYS");

    json_t *removed = json_array();
    kiln_status status = KILN_OK;
    if (days >= 0)
        status = remove_matching(
            connection,
            json_pack("{sI}", "finished_before_ms", (json_int_t)kiln_unix_ms() - days * 86400000LL),
            removed, err);
    for (size_t i = 1; status == KILN_OK && i < arguments->operands.count; i++)
        status = remove_matching(
            connection,
            json_pack("{so}", "job", kiln_printable_string(arguments->operands.items[i])), removed,
            err);
    if (kiln_argument(arguments, "json"))
        kiln_command_print_json(removed);
    else if (status == KILN_OK || json_array_size(removed))
        printf("removed %zu jobs; 'kiln store gc' frees their files\n", json_array_size(removed));
    json_decref(removed);
    return status;
}

static int run(const kiln_arguments *arguments)
{
    const char *action = arguments->operands.items[0];
    size_t count = arguments->operands.count;
    if (strcmp(action, "remove") == 0)
        return kiln_service_converse(arguments, remove_jobs);

    kiln_error err;
    kiln_status status;
    if (kiln_argument(arguments, "older-than"))
        status = kiln_fail(&err, KILN_ERR_USAGE, "--older-than is for 'store remove'");
    else if (strcmp(action, "gc") == 0 && count == 1)
        return kiln_service_converse(arguments, collect);
    else if (strcmp(action, "check") == 0 && count == 1)
        status = check_or_back_up(arguments, NULL, &err);
    else if (strcmp(action, "backup") == 0 && count == 2)
        status = check_or_back_up(arguments, arguments->operands.items[1], &err);
    else
        status =
            kiln_fail(&err, KILN_ERR_USAGE, "store takes check, gc, backup DIR or remove JOB...");
    return status == KILN_OK ? KILN_EXIT_OK : kiln_command_fail(&err);
}

static const kiln_flag flags[] = {
    {"older-than", "DAYS", "With remove: every job that finished this long ago", 0},
    {0},
};

const kiln_command kiln_store_command = {
    .name = "store",
    .operands = "check | gc | backup DIR | remove JOB...",
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Check, clean up or back up a store",
    .examples = "kiln store check --store store\n"
                "kiln store backup backup-monday --store store\n"
                "kiln store remove --older-than 30 && kiln store gc\n",
    .flags = {flags, kiln_json_flags, kiln_service_flags},
    .run = run,
};
