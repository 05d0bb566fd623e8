/* list, status, logs and cancel: the commands that look at the queue. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "clients/cli/service.h"
#include "report/versions.h"

enum { DEFAULT_ROWS = 50 };

static void print_job(const json_t *job)
{
    const char *verdict = kiln_field_text(job, "verdict"), *stage = kiln_field_text(job, "stage");
    printf("%-16s  %-9s  %-11s  %s  %s", kiln_field_text(job, "job"),
           *verdict ? verdict : kiln_field_text(job, "state"), kiln_field_text(job, "precision"),
           kiln_date(job, "submitted_ms").text, kiln_field_text(job, "name"));
    if (kiln_field_count(job, "version"))
        printf("@%" PRIu64, kiln_field_count(job, "version"));
    if (*kiln_field_text(job, "submitter"))
        printf("  by %s", kiln_person(job, "submitter").text);
    if (kiln_field_flag(job, "earlier_verifier"))
        printf("  (earlier verifier)");
    if (*stage)
        printf("  (%s, %.0f%%)", stage, 100 * json_number_value(json_object_get(job, "fraction")));
    printf("%s\n", kiln_field_flag(job, "cached") ? "  (cached)" : "");
}

static kiln_status gather_jobs(kiln_connection *connection, const char *state, size_t limit,
                               json_t *jobs, kiln_error *err)
{
    for (size_t got = KILN_MAX_PAGE_ROWS;
         got == KILN_MAX_PAGE_ROWS && json_array_size(jobs) < limit;) {
        size_t count = json_array_size(jobs);
        uint64_t before = count ? kiln_field_count(json_array_get(jobs, count - 1), "sequence") : 0;
        json_t *page;
        KILN_TRY(kiln_call(connection, "list",
                           json_pack("{so sI sI}", "state", kiln_printable_string(state), "before",
                                     (json_int_t)before, "limit", (json_int_t)(limit - count)),
                           &page, err));
        json_array_extend(jobs, json_object_get(page, "jobs"));
        json_decref(page);
        got = json_array_size(jobs) - count;
    }
    return KILN_OK;
}

static kiln_status list(kiln_connection *connection, const kiln_arguments *arguments,
                        int *exit_status, kiln_error *err)
{
    (void)exit_status;
    bool as_json = kiln_argument(arguments, "json");
    int limit = as_json ? INT_MAX : DEFAULT_ROWS;
    KILN_TRY(kiln_argument_int(arguments, "limit", 1, INT_MAX, &limit, err));
    const char *state = kiln_argument(arguments, "state");
    json_t *jobs = json_array();
    kiln_status status = gather_jobs(connection, state ? state : "", (size_t)limit, jobs, err);
    if (status == KILN_OK && as_json) {
        kiln_command_print_json(jobs);
    } else if (status == KILN_OK) {
        printf("%-16s  %-9s  %-11s  %-16s  NAME\n", "JOB", "STATE", "PRECISION", "SUBMITTED");
        for (size_t i = 0; i < json_array_size(jobs); i++)
            print_job(json_array_get(jobs, i));
    }
    json_decref(jobs);
    return status;
}

static void print_status(const json_t *status)
{
    const char *state;
    json_t *count, *workers = json_object_get(status, "workers"), *worker;
    printf("jobs    ");
    json_object_foreach (json_object_get(status, "jobs"), state, count)
        printf(" %lld %s ", json_integer_value(count), state);
    printf("\nstore    %.1f MiB\nworkers  %zu\n", kiln_field_count(status, "store_bytes") / 0x1p20,
           json_array_size(workers));
    size_t index;
    json_array_foreach (workers, index, worker) {
        const char *job = kiln_field_text(worker, "job");
        const char *sickness = kiln_field_text(worker, "sick");
        printf("  %s  %-4s  %6" PRIu64 " MiB  %-16s  %s", kiln_field_text(worker, "worker"),
               kiln_field_text(worker, "device"), kiln_field_count(worker, "memory_mib"),
               *job        ? job
               : *sickness ? "sick"
                           : "idle",
               kiln_field_text(worker, "description"));
        const json_t *runtimes = json_object_get(worker, "runtimes");
        for (size_t i = 0; json_is_string(json_array_get(runtimes, i)); i++)
            printf("%s%s", i ? ", " : "; has ", json_string_value(json_array_get(runtimes, i)));
        printf("\n");
        if (*sickness)
            printf("    %s\n", sickness);
    }
}

static json_t *name_job(const kiln_arguments *arguments)
{
    return json_pack("{so}", "job", kiln_printable_string(arguments->operands.items[0]));
}

/* Makes a request about the job that is named, or else the whole queue, and prints the answer. */
static kiln_status ask(kiln_connection *connection, const kiln_arguments *arguments, const char *op,
                       kiln_error *err)
{
    json_t *reply;
    bool is_about_job = arguments->operands.count;
    KILN_TRY(kiln_call(connection, op, is_about_job ? name_job(arguments) : NULL, &reply, err));
    const json_t *failure = json_object_get(reply, "failure");
    if (kiln_argument(arguments, "json")) {
        kiln_command_print_json(reply);
    } else {
        (is_about_job ? print_job : print_status)(reply);
        if (strcmp(kiln_field_text(reply, "state"), "failed") == 0)
            puts(kiln_field_text(failure, "message"));
    }
    json_decref(reply);
    return KILN_OK;
}

static kiln_status status(kiln_connection *connection, const kiln_arguments *arguments,
                          int *exit_status, kiln_error *err)
{
    (void)exit_status;
    return ask(connection, arguments, arguments->operands.count ? "job" : "status", err);
}

static kiln_status cancel(kiln_connection *connection, const kiln_arguments *arguments,
                          int *exit_status, kiln_error *err)
{
    (void)exit_status;
    return ask(connection, arguments, "cancel", err);
}

/* Prints the whole lines of `text`, and leaves the rest in it. */
static void print_lines(kiln_buffer *text, bool as_json)
{
    char *line = text->data, *end = text->data + text->size_bytes;
    for (char *newline; (newline = memchr(line, '\n', (size_t)(end - line))); line = newline + 1) {
        *newline = '\0';
        json_t *record = json_pack("{so}", "line", kiln_printable_string(line));
        if (as_json)
            json_dumpf(record, stdout, JSON_COMPACT);
        puts(as_json ? "" : kiln_field_text(record, "line"));
        json_decref(record);
    }
    text->size_bytes = (size_t)(end - line);
    memmove(text->data, line, text->size_bytes);
    fflush(stdout);
}

static kiln_status logs(kiln_connection *connection, const kiln_arguments *arguments,
                        int *exit_status, kiln_error *err)
{
    (void)exit_status;
    bool follows = kiln_argument(arguments, "follow"), more = true;
    kiln_buffer part = {0}, text = {0};
    kiln_status result = KILN_OK;
    for (json_int_t offset = 0; more; offset += (json_int_t)part.size_bytes) {
        json_t *fields = name_job(arguments), *reply;
        json_object_update_new(fields, json_pack("{sI sb}", "offset", offset, "follow", follows));
        result =
            kiln_call_with_payload(connection, "logs", fields, (kiln_bytes){0}, &reply, &part, err);
        if (result != KILN_OK)
            break;
        kiln_buffer_append(&text, part.data, part.size_bytes);
        print_lines(&text, kiln_argument(arguments, "json"));
        more = part.size_bytes || (follows && !kiln_field_flag(reply, "finished"));
        json_decref(reply);
    }
    kiln_buffer_free(&part);
    kiln_buffer_free(&text);
    return result;
}

static int run_list(const kiln_arguments *arguments)
{
    return kiln_service_converse(arguments, list);
}

static int run_status(const kiln_arguments *arguments)
{
    return kiln_service_converse(arguments, status);
}

static int run_logs(const kiln_arguments *arguments)
{
    return kiln_service_converse(arguments, logs);
}

static int run_cancel(const kiln_arguments *arguments)
{
    return kiln_service_converse(arguments, cancel);
}

static const kiln_flag list_flags[] = {
    {"state", "STATE", "Only jobs that are queued, running, done, failed or cancelled", 0},
    {"limit", "N", "At most this many (default: 50, or all with --json)", 'n'},
    {0},
};

static const kiln_flag logs_flags[] = {{"follow", NULL, "Go on until the job ends", 'f'}, {0}};

const kiln_command kiln_list_command = {
    .name = "list",
    .summary = "List jobs, newest first",
    .examples = "kiln list --state failed\n",
    .flags = {list_flags, kiln_json_flags, kiln_service_flags},
    .run = run_list,
};

const kiln_command kiln_status_command = {
    .name = "status",
    .operands = "[JOB]",
    .most_operands = 1,
    .summary = "Show the queue and the workers, or one job",
    .examples = "kiln status\nkiln status 3fa9 --json\n",
    .flags = {kiln_json_flags, kiln_service_flags},
    .run = run_status,
};

const kiln_command kiln_logs_command = {
    .name = "logs",
    .operands = "JOB",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Print a job's log",
    .examples = "kiln logs 3fa9 --follow\n",
    .flags = {logs_flags, kiln_json_flags, kiln_service_flags},
    .run = run_logs,
};

const kiln_command kiln_cancel_command = {
    .name = "cancel",
    .operands = "JOB",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Cancel a job that is queued or running",
    .examples = "kiln cancel 3fa9\n",
    .flags = {kiln_json_flags, kiln_service_flags},
    .run = run_cancel,
};
