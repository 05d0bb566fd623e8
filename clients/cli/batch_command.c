/* kiln batch. A job's id follows from its spec and from a token that stays in the output folder
 * until the batch has succeeded, so running the command again finds the jobs of the last run. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clients/cli/batch_index.h"
#include "clients/cli/batch_plan.h"
#include "clients/cli/delivery.h"
#include "clients/cli/order.h"
#include "clients/cli/signals.h"
#include "common/files.h"
#include "common/map.h"

#define STATE_FOLDER ".kiln-batch"

typedef struct {
    const kiln_arguments *model;
    kiln_precision precision;
    kiln_delivery delivery;
    kiln_id id; /* Empty until it is submitted. */
    json_t *row;
} batch_job;

typedef struct {
    kiln_batch_plan plan;
    const char *folder, *state_folder;
    kiln_id token;
    kiln_service *service;
    KILN_VECTOR(batch_job) jobs;
    const kiln_arguments *packed_model; /* Whose order this is: its precisions share one. */
    kiln_order order;
    json_t *rows;
    int exit_status;
} batch;

static kiln_status read_plan(batch *b, const char *source, kiln_error *err)
{
    struct stat info;
    if (stat(source, &info) == 0 && S_ISDIR(info.st_mode))
        return kiln_batch_plan_scan(&b->plan, source, b->folder, err);
    kiln_bytes manifest;
    KILN_TRY(kiln_file_map(source, &manifest, err));
    char *folder = kiln_path_parent(source);
    kiln_status status = kiln_batch_plan_parse(&b->plan, manifest, folder, err);
    free(folder);
    kiln_file_unmap(&manifest);
    return status == KILN_OK ? KILN_OK : kiln_fail_within(err, "%s", source);
}

static void add_job(batch *b, const kiln_arguments *model, kiln_precision precision)
{
    static const char *const suffixes[KILN_OUTPUT_COUNT] = {[KILN_OUTPUT_MODEL] = "onnx",
                                                            [KILN_OUTPUT_RECIPE] = "recipe.json",
                                                            [KILN_OUTPUT_HTML] = "html",
                                                            [KILN_OUTPUT_REPORT] = "json"};
    batch_job job = {.model = model, .precision = precision};
    job.row = json_pack("{so ss}", "name", kiln_printable_string(kiln_argument(model, "name")),
                        "precision", kiln_precision_names[precision]);
    for (int i = 0; i < KILN_OUTPUT_COUNT; i++) {
        if (!suffixes[i])
            continue;
        char *name = kiln_delivery_file_name(kiln_field_text(job.row, "name"),
                                             kiln_precision_names[precision], suffixes[i]);
        job.delivery.paths[i] = kiln_format("%s/%s", b->folder, name);
        free(name);
    }
    json_array_append_new(b->rows, job.row);
    KILN_PUSH(b->jobs, job);
}

static kiln_status list_jobs(batch *b, kiln_error *err)
{
    KILN_EACH (model, b->plan.models) {
        kiln_order order;
        kiln_status status = kiln_order_read(model, &order, err);
        for (size_t i = 0; status == KILN_OK && i < order.precisions.count; i++)
            add_job(b, model, order.precisions.items[i]);
        kiln_order_free(&order);
        if (status != KILN_OK)
            return kiln_fail_within(err, "%s", model->operands.items[0]);
    }
    return KILN_OK;
}

static kiln_status check_not_an_input(const kiln_parcel *inputs, const char *path, kiln_error *err)
{
    return path && kiln_parcel_holds(inputs, path)
               ? kiln_fail(err, KILN_ERR_INPUT,
                           "%s is both an input and a result; write somewhere else", path)
               : KILN_OK;
}

static kiln_status spare_inputs(const batch *b, const kiln_parcel *inputs, kiln_error *err)
{
    KILN_EACH (job, b->jobs)
        KILN_TRY(check_not_an_input(inputs, job->delivery.paths[KILN_OUTPUT_MODEL], err));
    return check_not_an_input(inputs, kiln_arena_format(b->plan.arena, "%s/index.json", b->folder),
                              err);
}

static kiln_status check_collisions(const batch *b, const char *source, kiln_error *err)
{
    kiln_map taken = {0};
    kiln_parcel inputs = {0};
    KILN_PUSH(inputs.local_paths, kiln_strdup(source));
    KILN_EACH (model, b->plan.models)
        KILN_PUSH(inputs.local_paths, kiln_strdup(model->operands.items[0]));

    kiln_status status = spare_inputs(b, &inputs, err);
    KILN_EACH (job, b->jobs) {
        const char *path = job->delivery.paths[KILN_OUTPUT_MODEL];
        const batch_job *other = kiln_map_get(&taken, path);
        if (other)
            status =
                kiln_fail(err, KILN_ERR_INPUT,
                          "%s and %s would both be written to %s; name them in a manifest",
                          other->model->operands.items[0], job->model->operands.items[0], path);
        kiln_map_put(&taken, path, job);
    }
    kiln_map_free(&taken);
    kiln_parcel_free(&inputs);
    return status;
}

static kiln_status take_token(batch *b, bool start_afresh, kiln_error *err)
{
    KILN_TRY(kiln_folder_create(b->state_folder, 0777, err));
    const char *path = kiln_arena_format(b->plan.arena, "%s/token-1", b->state_folder);
    FILE *file = start_afresh ? NULL : fopen(path, "re");
    bool is_resumed = file && fgets(b->token.text, sizeof b->token.text, file);
    if (file)
        fclose(file);
    if (is_resumed)
        return KILN_OK;
    b->token = kiln_id_random();
    return kiln_file_write(path, (kiln_bytes){(uint8_t *)b->token.text, strlen(b->token.text)},
                           err);
}

static kiln_id next_id(kiln_id previous, const kiln_digest *key)
{
    char text[sizeof previous + sizeof(kiln_digest_hex)];
    int length = snprintf(text, sizeof text, "%s%s", previous.text, kiln_digest_to_hex(key).text);
    kiln_digest digest = kiln_sha256_bytes(text, (size_t)length);
    kiln_id id = {0};
    memcpy(id.text, kiln_digest_to_hex(&digest).text, sizeof id.text - 1);
    return id;
}

/* The first of the job's ids that is unused, or whose job is done or will be. */
static kiln_status choose_id(const batch *b, const kiln_order *order, kiln_id *id, kiln_error *err)
{
    kiln_digest key = kiln_spec_key(order->parcel.spec, &order->options);
    bool is_local = kiln_service_is_local(b->service);
    *id = b->token;
    for (bool is_usable = false; !is_usable;) {
        *id = next_id(*id, &key);

        /* What a killed local run left unfinished has lost its worker. A finished job stays. */
        json_t *view;
        kiln_status status =
            kiln_call(kiln_service_connection(b->service), is_local ? "cancel" : "job",
                      json_pack("{ss}", "job", id->text), &view, err);
        if (status != KILN_OK)
            return status == KILN_ERR_NOT_FOUND ? KILN_OK : status;
        is_usable = !json_object_get(view, "failure");
        json_decref(view);
    }
    return KILN_OK;
}

static kiln_progress progress_of(const batch *b, const batch_job *job)
{
    return (kiln_progress){.prefix =
                               kiln_arena_format(b->plan.arena, "[%zu/%zu] ",
                                                 (size_t)(job - b->jobs.items) + 1, b->jobs.count),
                           .is_quiet = kiln_argument(b->plan.common, "quiet")};
}

/* Packing may download or translate the model, so it is done once for all its precisions. */
static kiln_status pack_order(batch *b, const kiln_arguments *model, kiln_error *err)
{
    if (b->packed_model == model)
        return KILN_OK;
    b->packed_model = NULL;
    kiln_order_free(&b->order);
    KILN_TRY(kiln_order_read(model, &b->order, err));
    KILN_TRY(kiln_order_pack(&b->order, model, model->operands.items[0], err));
    b->packed_model = model;
    return KILN_OK;
}

/* A broker elsewhere only gets the job queued, to outlive this command. A local one runs it. */
static kiln_status start_job(batch *b, batch_job *job, kiln_error *err)
{
    kiln_order *order = &b->order;
    KILN_TRY(pack_order(b, job->model, err));
    KILN_TRY(kiln_delivery_check(&job->delivery, &order->parcel, err));
    order->options.precision = job->precision;
    kiln_id id;
    KILN_TRY(choose_id(b, order, &id, err));
    json_object_set_new(order->fields, "job", json_string(id.text));

    json_t *view;
    kiln_progress progress = progress_of(b, job);
    KILN_TRY(kiln_service_is_local(b->service)
                 ? kiln_order_run(order, b->service, job->precision, &progress, &view, err)
                 : kiln_order_submit(order, kiln_service_connection(b->service), job->precision,
                                     &view, err));
    kiln_id_parse(kiln_field_text(view, "job"), &job->id);
    json_object_set_new(job->row, "job", json_string(job->id.text));
    json_decref(view);
    return KILN_OK;
}

/* What an earlier run wrote must not pass for the model of a report that rejects it. */
static void note_rejection(batch *b, const batch_job *job)
{
    remove(job->delivery.paths[KILN_OUTPUT_MODEL]);
    remove(job->delivery.paths[KILN_OUTPUT_RECIPE]);
    b->exit_status = KILN_MAX(b->exit_status, KILN_EXIT_REJECTED);
}

static void note_file(batch_job *job, const char *key, kiln_delivery_part output)
{
    json_object_set_new(job->row, key, json_string(kiln_path_name(job->delivery.paths[output])));
}

static kiln_status finish_job(batch *b, batch_job *job, kiln_error *err)
{
    kiln_connection *connection = kiln_service_connection(b->service);
    kiln_progress progress = progress_of(b, job);
    json_t *view, *report;
    KILN_TRY(kiln_progress_follow(&progress, connection, job->id.text, &view, err));
    kiln_status status = kiln_deliver(connection, view, &job->delivery, &report, err);
    if (status == KILN_OK) {
        kiln_batch_row_add_report(job->row, report);
        note_file(job, "report", KILN_OUTPUT_REPORT);
        note_file(job, "page", KILN_OUTPUT_HTML);
        if (kiln_job_has_model(view))
            note_file(job, "model", KILN_OUTPUT_MODEL);
        else
            note_rejection(b, job);
        if (!progress.is_quiet)
            fprintf(stderr, "%s%s %s: %s\n", progress.prefix, kiln_field_text(job->row, "name"),
                    kiln_field_text(job->row, "precision"), kiln_field_text(job->row, "result"));
    }
    json_decref(report);
    json_decref(view);
    return status;
}

/* A job's failure goes into its row. Only an interruption or the loss of the broker ends the batch.
 */
static kiln_status bear_with(batch *b, batch_job *job, kiln_status status, kiln_error *err)
{
    if (status == KILN_OK)
        return KILN_OK;
    if (kiln_latch_is_raised(kiln_signals_catch(0).stop))
        return kiln_fail(err, KILN_ERR_CANCELLED, "interrupted; the same command resumes");
    if (kiln_connection_is_lost(kiln_service_connection(b->service)))
        return kiln_fail_within(err, "the batch stops, and the same command resumes it");
    json_object_update_new(job->row, json_pack("{ss so}", "result", "failed", "reason",
                                               kiln_printable_string(err->message)));
    kiln_fail_within(err, "%s%s", progress_of(b, job).prefix, kiln_argument(job->model, "name"));
    int exit_status = kiln_command_fail(err);
    b->exit_status = KILN_MAX(b->exit_status, exit_status);
    return KILN_OK;
}

static kiln_status run_jobs(batch *b, kiln_error *err)
{
    size_t lead = kiln_service_is_local(b->service) ? 1 : b->jobs.count, started = 0;
    for (size_t i = 0; i < b->jobs.count; i++) {
        for (; started < KILN_MIN(i + lead, b->jobs.count); started++) {
            batch_job *next = &b->jobs.items[started];
            KILN_TRY(bear_with(b, next, start_job(b, next, err), err));
        }
        batch_job *job = &b->jobs.items[i];
        if (job->id.text[0])
            KILN_TRY(bear_with(b, job, finish_job(b, job, err), err));
    }
    return KILN_OK;
}

/* With --no-cache the jobs of earlier runs are forgotten, but not those of a run that had the flag
 * too and was interrupted: that one left a mark. */
static kiln_status run_marked(batch *b, bool skips_cache, kiln_error *err)
{
    const char *mark = kiln_arena_format(b->plan.arena, "%s/unfinished-no-cache", b->state_folder);
    KILN_TRY(take_token(b, skips_cache && access(mark, F_OK) != 0, err));
    if (skips_cache)
        KILN_TRY(kiln_file_write(mark, (kiln_bytes){0}, err));
    else
        remove(mark);
    KILN_TRY(run_jobs(b, err));
    remove(mark);
    return KILN_OK;
}

static kiln_status run_batch(batch *b, const kiln_arguments *arguments, kiln_error *err)
{
    if (!(b->folder = kiln_argument(arguments, "output")))
        return kiln_fail(err, KILN_ERR_USAGE, "batch needs -o DIR");
    if (kiln_argument(arguments, "name"))
        return kiln_fail(err, KILN_ERR_USAGE, "a batch's models are named in its manifest");
    b->state_folder = kiln_arena_format(b->plan.arena, "%s/" STATE_FOLDER, b->folder);
    KILN_TRY(read_plan(b, arguments->operands.items[0], err));
    KILN_TRY(list_jobs(b, err));
    KILN_TRY(check_collisions(b, arguments->operands.items[0], err));

    const char *own_store = kiln_arena_format(b->plan.arena, "%s/store", b->state_folder);
    KILN_TRY(kiln_service_open(arguments, KILN_SERVICE_ANY, own_store, &b->service, err));
    KILN_TRY(kiln_call(kiln_service_connection(b->service), "status", NULL, NULL, err));
    KILN_TRY(run_marked(b, kiln_argument(arguments, "no-cache"), err));
    kiln_batch_index_print(b->rows);
    return kiln_batch_index_write(b->rows, b->folder, err);
}

static int run(const kiln_arguments *arguments)
{
    kiln_error err;
    batch b = {.plan = {.arena = kiln_arena_create(), .common = arguments}, .rows = json_array()};
    if (run_batch(&b, arguments, &err) != KILN_OK)
        b.exit_status = kiln_command_fail(&err);
    kiln_service_destroy(b.service);
    kiln_order_free(&b.order);
    if (b.exit_status == KILN_EXIT_OK)
        kiln_folder_remove(b.state_folder);
    KILN_EACH (job, b.jobs)
        kiln_delivery_free(&job->delivery);
    free(b.jobs.items);
    json_decref(b.rows);
    kiln_arena_destroy(b.plan.arena);
    kiln_signals_pass_on();
    return b.exit_status;
}

static const kiln_flag flags[] = {
    {"output", "DIR", "For the models, their reports, and index.html, .csv and .json", 'o'},
    {0},
};

const kiln_command kiln_batch_command = {
    .name = "batch",
    .operands = "DIR|MANIFEST",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Convert every model of a folder or a manifest",
    .examples = "kiln batch zoo/ --precision int8,fp16 -o converted/\n"
                "kiln batch models.json -o converted/ --broker tcp://127.0.0.1:7410\n",
    .flags = {flags, kiln_order_flags, kiln_service_flags},
    .takes_job_options = true,
    .run = run,
};
