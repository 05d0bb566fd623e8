/* kiln batch. A job's id follows from its spec and from a token that is kept until the batch has
 * succeeded, so running the command again finds the jobs of the last run. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "clients/cli/batch_index.h"
#include "clients/cli/batch_plan.h"
#include "clients/cli/batch_state.h"
#include "clients/cli/custom_ops.h"
#include "clients/cli/delivery.h"
#include "clients/cli/order.h"
#include "clients/cli/signals.h"
#include "clients/cli/sources.h"
#include "common/files.h"
#include "common/map.h"

typedef struct {
    const kiln_arguments *model;
    kiln_precision precision;
    kiln_outputs outputs;
    kiln_id id; /* Empty until it is submitted. */
    json_t *row;
} batch_job;

typedef struct {
    kiln_batch_plan plan;
    const char *source, *folder;
    kiln_parcel inputs; /* What the plan names. */
    kiln_batch_state state;

    /* With no broker or store named, each model has a temporary store, as under convert. */
    bool is_fleeting;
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

/* The index is published, so it gives a path from the batch's source on, where it can. */
static const char *show_samples(const batch *b, const char *path)
{
    if (!path)
        return "";
    char *root =
        kiln_path_is_folder(b->source) ? kiln_strdup(b->source) : kiln_path_parent(b->source);
    size_t length = strlen(root);
    if (strncmp(path, root, length) == 0 && path[length] == '/')
        path += length + 1;
    free(root);
    const char *name = kiln_path_name(path);
    return strcmp(name, ".") == 0 && path != kiln_argument(b->plan.common, "samples")
               ? kiln_arena_format(b->plan.arena, "%.*stest_data_set_*", (int)(name - path), path)
               : path;
}

static bool agree_on(const json_t *a, const json_t *b, const char *key)
{
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

static bool is_taken_by_another_target(const batch *b, const json_t *row)
{
    KILN_EACH (job, b->jobs)
        if (agree_on(job->row, row, "name") && agree_on(job->row, row, "precision"))
            return !agree_on(job->row, row, "target");
    return false;
}

static void add_job(batch *b, const kiln_arguments *model, kiln_precision precision,
                    kiln_target target)
{
    char *place = kiln_source_place(model->operands.items[0]);
    batch_job job = {.model = model,
                     .precision = precision,
                     .outputs = {.keeps_receipts = true,
                                 .inputs = &b->inputs,
                                 .origin.place = kiln_arena_strdup(b->plan.arena, place)}};
    free(place);
    job.row = json_pack("{so ss so}", "name", kiln_printable_string(kiln_argument(model, "name")),
                        "precision", kiln_precision_names[precision], "samples",
                        kiln_printable_string(show_samples(b, kiln_argument(model, "samples"))));
    json_object_set_new(job.row, "target", json_string(kiln_target_names[target]));
    const char *suffix = kiln_precision_names[precision];
    if (is_taken_by_another_target(b, job.row))
        suffix = kiln_arena_format(b->plan.arena, "%s.%s", suffix, kiln_target_names[target]);
    for (kiln_output_part part = 0; part < KILN_OUTPUT_COUNT; part++)
        if (part != KILN_OUTPUT_TUNING)
            kiln_outputs_set_default(&job.outputs, part, b->folder,
                                     kiln_field_text(job.row, "name"), suffix);
    if (kiln_checkpoint_names(model->operands.items[0]))
        kiln_outputs_expect_folder(&job.outputs);
    json_array_append_new(b->rows, job.row);
    KILN_PUSH(b->jobs, job);
}

static kiln_status list_jobs(batch *b, kiln_error *err)
{
    kiln_parcel_spare(&b->inputs, b->source);
    KILN_EACH (model, b->plan.models) {
        const char *paths[] = {model->operands.items[0], kiln_argument(model, "samples"),
                               kiln_argument(model, "recipe")};
        for (size_t i = 0; i < KILN_COUNT(paths); i++)
            if (paths[i])
                kiln_parcel_spare(&b->inputs, paths[i]);

        kiln_order order;
        kiln_status status = kiln_order_read(model, &order, err);
        for (size_t i = 0; status == KILN_OK && i < order.precisions.count; i++)
            add_job(b, model, order.precisions.items[i], order.options.target);
        kiln_order_free(&order);
        if (status != KILN_OK)
            return kiln_fail_within(err, "%s", model->operands.items[0]);
    }
    return KILN_OK;
}

static kiln_status check_collisions(const batch *b, kiln_error *err)
{
    kiln_map taken = {0};
    kiln_status status = kiln_batch_index_check(b->folder, &b->inputs, err);
    KILN_EACH (job, b->jobs) {
        const char *path = job->outputs.paths[KILN_OUTPUT_MODEL];
        const batch_job *other = kiln_map_get(&taken, path);
        if (kiln_parcel_holds(&b->inputs, path))
            status = kiln_fail(err, KILN_ERR_INPUT,
                               "%s is both an input and a result; write somewhere else", path);
        else if (other)
            status =
                kiln_fail(err, KILN_ERR_INPUT,
                          "%s and %s would both be written to %s; name them in a manifest",
                          other->model->operands.items[0], job->model->operands.items[0], path);
        kiln_map_put(&taken, path, job);
    }
    kiln_map_free(&taken);
    return status;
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
static kiln_status choose_id(const batch *b, const kiln_digest *key, kiln_id *id, kiln_error *err)
{
    bool is_local = kiln_service_is_local(b->service);
    *id = b->state.token;
    for (bool is_usable = false; !is_usable;) {
        *id = next_id(*id, key);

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
    if (b->is_fleeting) {
        kiln_service_destroy(b->service);
        b->service = NULL;
    }
    KILN_TRY(kiln_order_read(model, &b->order, err));
    KILN_TRY(kiln_order_pack(&b->order, model, model->operands.items[0], err));
    b->packed_model = model;
    return KILN_OK;
}

/* Whatever else the job reads is known now, and so is the hash of its source. Its page gets no
 * previews of raw samples, since the index is published. */
static kiln_status check_job(batch *b, batch_job *job, kiln_error *err)
{
    kiln_outputs packed = job->outputs;
    kiln_order_describe(&b->order, &packed);
    job->outputs.allows_unproven = packed.allows_unproven;
    job->outputs.origin.source_hash = kiln_arena_strdup(b->plan.arena, packed.origin.source_hash);
    for (int i = 0; i < KILN_OUTPUT_COUNT; i++)
        if (packed.paths[i] && kiln_parcel_holds(packed.inputs, packed.paths[i]))
            kiln_parcel_spare(&b->inputs, packed.paths[i]);

    if (!kiln_argument(job->model, "samples") && !packed.allows_unproven)
        return kiln_fail(
            err, KILN_ERR_INPUT,
            "it has no samples, or several files that might be; put one beside it, name them with "
            "--samples or in a manifest, or take an unproven model with --allow-unproven");
    return kiln_outputs_check(&job->outputs, err);
}

static void note_file(const batch *b, batch_job *job, const char *key, kiln_output_part part)
{
    json_object_set_new(job->row, key,
                        json_string(job->outputs.paths[part] + strlen(b->folder) + 1));
}

static void note_result(batch *b, batch_job *job, const json_t *view, const kiln_saved *saved)
{
    json_object_set_new(job->row, "job", json_string(kiln_field_text(view, "job")));
    kiln_batch_row_add_report(job->row, saved->report);
    note_file(b, job, "report", KILN_OUTPUT_REPORT);
    note_file(b, job, "page", KILN_OUTPUT_HTML);
    if (saved->has_model)
        note_file(b, job, "model", KILN_OUTPUT_MODEL);
    else
        b->exit_status = KILN_MAX(b->exit_status, KILN_EXIT_REJECTED);

    kiln_progress progress = progress_of(b, job);
    if (!progress.is_quiet)
        fprintf(stderr, "%s%s %s: %s\n", progress.prefix, kiln_field_text(job->row, "name"),
                kiln_field_text(job->row, "precision"), kiln_field_text(job->row, "result"));
    kiln_delivery_explain(view, saved);
}

/* An earlier run's temporary store is gone, but the results that it saved may still be whole. */
static bool resume_job(batch *b, batch_job *job, const kiln_id *id)
{
    json_t *view = kiln_batch_state_recall(&b->state, id);
    kiln_saved saved = {.has_model = kiln_job_is_fit(view, job->outputs.allows_unproven)};
    if (view && kiln_outputs_are_saved(&job->outputs, view))
        saved.report = json_load_file(job->outputs.paths[KILN_OUTPUT_REPORT], 0, NULL);
    bool is_done = saved.report;
    if (is_done)
        note_result(b, job, view, &saved);
    kiln_saved_free(&saved);
    json_decref(view);
    return is_done;
}

/* A broker elsewhere only gets the job queued, to outlive this command. A local one runs it. */
static kiln_status start_job(batch *b, batch_job *job, kiln_error *err)
{
    kiln_order *order = &b->order;
    KILN_TRY(pack_order(b, job->model, err));
    KILN_TRY(check_job(b, job, err));
    order->options.precision = job->precision;
    kiln_digest key = kiln_spec_key(order->parcel.spec, &order->options);
    kiln_id id = next_id(b->state.token, &key);
    if (b->is_fleeting && resume_job(b, job, &id))
        return KILN_OK;
    if (!b->service)
        KILN_TRY(kiln_service_open(b->plan.common, KILN_SERVICE_ANY, &b->service, err));
    KILN_TRY(choose_id(b, &key, &id, err));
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

static kiln_status finish_job(batch *b, batch_job *job, kiln_error *err)
{
    kiln_connection *connection = kiln_service_connection(b->service);
    kiln_progress progress = progress_of(b, job);
    json_t *view;
    KILN_TRY(kiln_progress_follow(&progress, connection, job->id.text, &view, err));
    if (b->is_fleeting && kiln_job_check_done(view, err) == KILN_OK)
        kiln_batch_state_remember(&b->state, view);
    kiln_saved saved;
    kiln_status status = kiln_outputs_save(&job->outputs, connection, view, &saved, err);
    if (status == KILN_OK)
        note_result(b, job, view, &saved);
    kiln_saved_free(&saved);
    json_decref(view);
    return status;
}

static void note_failure(batch *b, batch_job *job, kiln_error *err)
{
    json_object_update_new(job->row, json_pack("{ss so}", "result", "failed", "reason",
                                               kiln_printable_string(err->message)));
    kiln_fail_within(err, "%s%s", progress_of(b, job).prefix, kiln_argument(job->model, "name"));
    int exit_status = kiln_command_fail(err);

    kiln_saved saved = {0};
    if (kiln_outputs_withdraw(&job->outputs, &saved.set_aside_model, err) != KILN_OK)
        exit_status = kiln_command_fail(err);
    kiln_delivery_explain(NULL, &saved);
    kiln_saved_free(&saved);
    b->exit_status = KILN_MAX(b->exit_status, exit_status);
}

/* A job's failure goes into its row. Only an interruption or the loss of the broker ends the batch.
 */
static kiln_status bear_with(batch *b, batch_job *job, kiln_status status, kiln_error *err)
{
    if (kiln_latch_is_raised(kiln_signals_catch(0).stop))
        return kiln_fail(err, KILN_ERR_CANCELLED, "interrupted; the same command resumes");
    if (status == KILN_OK)
        return KILN_OK;
    if (b->service && kiln_connection_is_lost(kiln_service_connection(b->service)))
        return kiln_fail_within(err, "the batch stops, and the same command resumes it");
    note_failure(b, job, err);
    return KILN_OK;
}

static kiln_status run_jobs(batch *b, kiln_error *err)
{
    bool is_local = b->is_fleeting || kiln_service_is_local(b->service);
    size_t lead = is_local ? 1 : b->jobs.count, started = 0;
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

/* Opening a temporary service too finds what is wrong with the flags or with TMPDIR. */
static kiln_status open_service(batch *b, const kiln_arguments *arguments, kiln_error *err)
{
    b->is_fleeting = !kiln_service_address(arguments).endpoint &&
                     !kiln_argument_or_variable(arguments, "store", "KILN_STORE");
    KILN_TRY(kiln_service_open(arguments, KILN_SERVICE_ANY, &b->service, err));
    return kiln_call(kiln_service_connection(b->service), "status", NULL, NULL, err);
}

static kiln_status run_batch(batch *b, const kiln_arguments *arguments, kiln_error *err)
{
    if (!(b->folder = kiln_argument(arguments, "output")))
        return kiln_fail(err, KILN_ERR_USAGE, "batch needs -o DIR");
    if (kiln_argument(arguments, "name"))
        return kiln_fail(err, KILN_ERR_USAGE, "a batch's models are named in its manifest");
    b->source = arguments->operands.items[0];
    KILN_TRY(read_plan(b, b->source, err));
    KILN_TRY(list_jobs(b, err));
    KILN_TRY(check_collisions(b, err));
    KILN_TRY(open_service(b, arguments, err));

    KILN_TRY(kiln_folder_create(b->folder, 0777, err));
    kiln_batch_state_open(&b->state, b->folder, kiln_argument(arguments, "no-cache"));
    KILN_TRY(run_jobs(b, err));
    KILN_TRY(kiln_batch_index_write(b->rows, b->folder, err));
    kiln_batch_state_finish(&b->state, b->exit_status == KILN_EXIT_OK);
    if (b->exit_status ==
        KILN_EXIT_OK) /* Kiln 0.1.0 kept its state here until then, samples and all. */
        kiln_folder_remove(kiln_arena_format(b->plan.arena, "%s/.kiln-batch", b->folder));
    kiln_batch_index_print(b->rows);
    return KILN_OK;
}

static int run(const kiln_arguments *arguments)
{
    kiln_error err;
    batch b = {.plan = {.arena = kiln_arena_create(), .common = arguments}, .rows = json_array()};
    if (run_batch(&b, arguments, &err) != KILN_OK)
        b.exit_status = kiln_command_fail(&err);
    kiln_service_destroy(b.service);
    kiln_order_free(&b.order);
    kiln_batch_state_free(&b.state);
    kiln_parcel_free(&b.inputs);
    KILN_EACH (job, b.jobs)
        kiln_outputs_free(&job->outputs);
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
    .flags = {flags, kiln_order_flags, kiln_service_flags, kiln_custom_ops_flags},
    .takes_job_options = true,
    .run = run,
};
