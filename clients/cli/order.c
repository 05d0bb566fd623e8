#include "clients/cli/order.h"

#include <limits.h>
#include <string.h>
#include <strings.h>

#include "clients/cli/signals.h"
#include "clients/cli/sources.h"
#include "common/files.h"
#include "passes/onnx.h"

const kiln_flag kiln_order_flags[] = {
    {"samples", "PATH", "Real inputs: tensors, a file of text, or a folder of images or audio", 0},
    {"task", "NAME", "What a checkpoint does, which sets the measure (default: its own)", 0},
    {"columns", "A,B", "The fields of a table of samples that hold the text", 0},
    {"preprocessor", "NAME|FOLDER", "The tokenizer or processor for raw samples", 0},
    {"trust-remote-code", NULL, "Let a repository's own Python code run", 0},
    {"recipe", "FILE", "Replay a saved plan instead of searching", 0},
    {"name", "NAME", "What to call the model (default: after its file)", 0},
    {"priority", "N", "From -100 to 100; higher goes first (default: 0)", 0},
    {"memory", "SIZE", "The job's memory limit, and what its worker must have, such as 8G", 0},
    {"timeout", "SECONDS", "Kill the job after this long (default: 6 hours)", 0},
    {"no-cache", NULL, "Do the work even if the store has its result", 0},
    {"quiet", NULL, "Show no progress", 'q'},
    {0},
};

static kiln_status follow_recipe(const kiln_arguments *arguments, kiln_order *order,
                                 kiln_error *err)
{
    const char *recipe = kiln_argument(arguments, "recipe");
    if (!recipe)
        return KILN_OK;
    if (order->precisions.count > 1)
        return kiln_fail(err, KILN_ERR_USAGE, "a recipe has one precision; leave out --precision");
    json_t *given = json_object();
    KILN_EACH (setting, arguments->settings)
        json_object_set_new(given, setting->name, kiln_printable_string(setting->value));
    order->options.precision = order->precisions.items[0];
    kiln_status status = kiln_job_options_follow_recipe(&order->options, given, recipe, err);
    order->precisions.items[0] = order->options.precision;
    json_decref(given);
    return status;
}

kiln_status kiln_order_read(const kiln_arguments *arguments, kiln_order *order, kiln_error *err)
{
    *order = (kiln_order){.options = kiln_job_options_default()};
    const char *precisions = kiln_argument(arguments, "precision");
    KILN_TRY(kiln_precision_list_parse(precisions ? precisions : "int8", &order->precisions, err));
    const kiln_job_option *option;
    for (size_t i = 0; (option = kiln_job_option_at(i)); i++) {
        const char *value = kiln_argument(arguments, option->name);
        if (value && value != precisions)
            KILN_TRY(kiln_job_options_set(&order->options, option->name, value, err));
    }

    int priority = 0, timeout_s = 0;
    uint64_t memory_bytes = 0;
    KILN_TRY(kiln_argument_int(arguments, "priority", -100, 100, &priority, err));
    KILN_TRY(kiln_argument_int(arguments, "timeout", 1, INT_MAX, &timeout_s, err));
    KILN_TRY(kiln_argument_size(arguments, "memory", &memory_bytes, err));
    order->fields = json_pack("{si si sI sb}", "priority", priority, "timeout_s", timeout_s,
                              "memory_mib", (json_int_t)KILN_CEIL_DIV(memory_bytes, 1 << 20),
                              "no_cache", kiln_argument(arguments, "no-cache") != NULL);
    KILN_TRY(follow_recipe(arguments, order, err));
    return kiln_target_check_device(order->options.target, order->options.device, err);
}

void kiln_order_free(kiln_order *order)
{
    json_decref(order->fields);
    json_decref(order->prepared);
    kiln_parcel_free(&order->parcel);
    kiln_scratch_remove(&order->scratch);
    free(order->place);
    *order = (kiln_order){0};
}

/* The second that is packed is the encoder of the first. */
static kiln_status pack_model(kiln_parcel *parcel, const char *path, const char *name,
                              kiln_error *err)
{
    kiln_paths files = {0};
    kiln_status status = kiln_model_list_external_files(path, &files, err);
    if (status == KILN_OK)
        status = parcel->spec ? kiln_parcel_add_encoder(parcel, path, err)
                              : kiln_parcel_add_model(parcel, path, name, err);
    KILN_EACH (file, files) {
        if (status == KILN_OK)
            status = kiln_parcel_add_external_file(parcel, *file, err);
        free(*file);
    }
    free(files.items);
    return status;
}

static kiln_status check_tensors_given(const kiln_arguments *arguments, kiln_error *err)
{
    static const char *const suffixes[] = {".txt", ".csv", ".tsv", ".jsonl"};
    const char *samples = kiln_argument(arguments, "samples");
    const char *dot = samples ? strrchr(kiln_path_name(samples), '.') : NULL;
    for (size_t i = 0; dot && i < KILN_COUNT(suffixes); i++)
        if (strcasecmp(dot, suffixes[i]) == 0)
            return kiln_fail(err, KILN_ERR_USAGE,
                             "%s is text, and an ONNX file has no tokenizer; name one with "
                             "--preprocessor, or give tensors in an .npz",
                             samples);
    if (kiln_argument(arguments, "task") || kiln_argument(arguments, "columns"))
        return kiln_fail(err, KILN_ERR_USAGE,
                         "--task and --columns need a checkpoint, or --preprocessor");
    return KILN_OK;
}

/* Gives the path of the ONNX file, to be freed even if this fails. */
static kiln_status make_local(kiln_order *order, const kiln_arguments *arguments,
                              const char *source, char **path, kiln_error *err)
{
    bool has_preprocessor =
        kiln_argument(arguments, "preprocessor") || kiln_checkpoint_names(source);
    bool needs_front_end = has_preprocessor || kiln_hub_names(source);
    bool is_paddle = !kiln_hub_names(source) && kiln_paddle_names(source);
    if (!has_preprocessor)
        KILN_TRY(check_tensors_given(arguments, err));
    if (needs_front_end || is_paddle) {
        KILN_TRY(
            kiln_job_check_provable(&order->options, kiln_argument(arguments, "samples"), err));
        kiln_signals_catch(0);
        KILN_TRY(kiln_scratch_create(NULL, &order->scratch, err));
    }
    if (is_paddle) {
        kiln_paddle_spare_files(source, &order->parcel);
        KILN_TRY(kiln_paddle_translate(source, order->scratch.path, path, err));
    } else {
        *path = kiln_strdup(source);
    }
    if (!needs_front_end)
        return KILN_OK;
    KILN_TRY(kiln_front_end_prepare(arguments, *path, order->scratch.path, &order->prepared, err));
    free(*path);
    *path = kiln_strdup(kiln_field_text(order->prepared, "model"));
    return KILN_OK;
}

/* The options borrow from what was prepared. */
static kiln_status pack_prepared(kiln_order *order, kiln_error *err)
{
    const char *key;
    size_t index;
    json_t *value;
    const char *encoder = kiln_field_text(order->prepared, "encoder");
    const char *generation = kiln_field_text(order->prepared, "generation");
    if (*encoder)
        KILN_TRY(pack_model(&order->parcel, encoder, NULL, err));
    if (*generation)
        KILN_TRY(kiln_parcel_add_generation(&order->parcel, generation, err));
    json_object_foreach (json_object_get(order->prepared, "options"), key, value)
        KILN_TRY(kiln_job_options_set(&order->options, key, json_string_value(value), err));
    json_object_foreach (json_object_get(order->prepared, "companions"), key, value)
        KILN_TRY(kiln_parcel_add_companion(&order->parcel, json_string_value(value), key, err));
    json_array_foreach (json_object_get(order->prepared, "inputs"), index, value)
        kiln_parcel_spare(&order->parcel, json_string_value(value));
    return kiln_parcel_add_about(&order->parcel, kiln_field_text(order->prepared, "about"), err);
}

/* A link in the last place is kept, since people repoint one at each new checkpoint. */
char *kiln_source_place(const char *source)
{
    if (kiln_hub_names(source))
        return kiln_strdup(source);
    bool is_folder = kiln_path_is_folder(source);
    char *folder = is_folder ? kiln_strdup(source) : kiln_path_parent(source);
    char *real = realpath(folder, NULL);
    char *place =
        kiln_format("%s/%s", real ? real : folder, is_folder ? "" : kiln_path_name(source));
    free(real);
    free(folder);
    return place;
}

void kiln_order_describe(const kiln_order *order, kiln_outputs *outputs)
{
    outputs->inputs = &order->parcel;
    outputs->previews = json_object_get(order->prepared, "previews");
    outputs->allows_unproven = order->options.allow_unproven;
    outputs->origin = (kiln_origin){.place = order->place, .source_hash = order->source_hash.text};
}

kiln_status kiln_order_pack(kiln_order *order, const kiln_arguments *arguments, const char *source,
                            kiln_error *err)
{
    const char *samples = kiln_argument(arguments, "samples");
    const char *recipe = kiln_argument(arguments, "recipe");
    char *path = NULL;
    kiln_status status = make_local(order, arguments, source, &path, err);
    const char *name = kiln_argument(arguments, "name");
    if (!name)
        name = json_string_value(json_object_get(order->prepared, "name"));
    if (status == KILN_OK)
        status = pack_model(&order->parcel, path, name, err);
    free(path);
    KILN_TRY(status);
    if (order->prepared) {
        KILN_TRY(pack_prepared(order, err));
        samples = json_string_value(json_object_get(order->prepared, "samples"));
    }

    order->place = kiln_source_place(source);
    order->source_hash = kiln_parcel_source_hash(&order->parcel);
    if (samples)
        KILN_TRY(kiln_parcel_add_samples(&order->parcel, samples, err));
    return recipe ? kiln_parcel_add_recipe(&order->parcel, recipe, err) : KILN_OK;
}

kiln_status kiln_order_submit(kiln_order *order, kiln_connection *connection,
                              kiln_precision precision, json_t **view, kiln_error *err)
{
    order->options.precision = precision;
    return kiln_job_submit(connection, &order->parcel, &order->options, order->fields, view, err);
}

static kiln_status follow(kiln_service *service, const char *job, kiln_progress *progress,
                          json_t **view, kiln_error *err)
{
    kiln_connection *connection = kiln_service_connection(service);
    kiln_status status = kiln_progress_follow(progress, connection, job, view, err);
    if (status != KILN_ERR_CANCELLED || !progress->keeps_long_search ||
        !kiln_signals_were_one_interrupt() || !kiln_progress_has_searched_long(progress) ||
        !kiln_service_end_search(service, job))
        return status;
    kiln_signals_resume();
    kiln_command_tell("verifying and saving what the search has found; Ctrl-C again cancels");
    return kiln_progress_follow(progress, connection, job, view, err);
}

kiln_status kiln_order_run(kiln_order *order, kiln_service *service, kiln_precision precision,
                           kiln_progress *progress, json_t **view, kiln_error *err)
{
    kiln_connection *connection = kiln_service_connection(service);
    *view = NULL;
    KILN_TRY(kiln_service_attach(service, &order->options, order->fields, err));
    progress->is_attached = true;

    /* The job is abandoned if this process was suspended, or cut off, for long. */
    kiln_status status;
    do {
        kiln_id id;
        if (!kiln_id_parse(kiln_field_text(order->fields, "job"), &id))
            id = kiln_id_random();
        json_object_set_new(order->fields, "job", json_string(id.text));
        json_decref(*view);
        *view = NULL;
        json_t *queued;
        if ((status = kiln_order_submit(order, connection, precision, &queued, err)) == KILN_OK)
            status = follow(service, id.text, progress, view, err);
        json_decref(queued);
        json_object_del(order->fields, "job");
        if (status == KILN_ERR_CANCELLED)
            kiln_service_detach(service, id.text);
    } while (status == KILN_OK && kiln_field_flag(*view, "abandoned"));
    return status;
}
