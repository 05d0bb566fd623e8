#include "clients/cli/order.h"

#include <limits.h>

#include "clients/cli/sources.h"
#include "passes/onnx.h"

const kiln_flag kiln_order_flags[] = {
    {"samples", "PATH", "Real inputs: an .npz file, or a folder. Without them nothing is verified",
     0},
    {"recipe", "FILE", "Replay a saved plan instead of searching", 0},
    {"name", "NAME", "What to call the model (default: after its file)", 0},
    {"priority", "N", "From -100 to 100; higher goes first (default: 0)", 0},
    {"memory", "SIZE", "The job's memory limit, and what its worker must have, such as 8G", 0},
    {"timeout", "SECONDS", "Kill the job after this long (default: 6 hours)", 0},
    {"no-cache", NULL, "Do the work even if the store has its result", 0},
    {"quiet", NULL, "Show no progress", 'q'},
    {0},
};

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
    return KILN_OK;
}

void kiln_order_free(kiln_order *order)
{
    json_decref(order->fields);
    kiln_parcel_free(&order->parcel);
    kiln_scratch_remove(&order->scratch);
    *order = (kiln_order){0};
}

static kiln_status pack_model(kiln_parcel *parcel, const char *path, const char *name,
                              kiln_error *err)
{
    kiln_paths files = {0};
    kiln_status status = kiln_model_list_external_files(path, &files, err);
    if (status == KILN_OK)
        status = kiln_parcel_add_model(parcel, path, name, err);
    KILN_EACH (file, files) {
        if (status == KILN_OK)
            status = kiln_parcel_add_external_file(parcel, *file, err);
        free(*file);
    }
    free(files.items);
    return status;
}

static kiln_status make_local(const char *source, kiln_scratch *scratch, char **path,
                              kiln_error *err)
{
    bool is_on_hub = kiln_hub_names(source);
    if (!is_on_hub && !kiln_paddle_names(source)) {
        *path = kiln_strdup(source);
        return KILN_OK;
    }
    KILN_TRY(kiln_scratch_create(NULL, scratch, err));
    return (is_on_hub ? kiln_hub_fetch : kiln_paddle_translate)(source, scratch->path, path, err);
}

kiln_status kiln_order_pack(kiln_order *order, const kiln_arguments *arguments, const char *source,
                            kiln_error *err)
{
    char *path = NULL;
    kiln_status status = make_local(source, &order->scratch, &path, err);
    if (status == KILN_OK)
        status = pack_model(&order->parcel, path, kiln_argument(arguments, "name"), err);
    free(path);
    KILN_TRY(status);

    const char *samples = kiln_argument(arguments, "samples");
    const char *recipe = kiln_argument(arguments, "recipe");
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

kiln_status kiln_order_run(kiln_order *order, kiln_service *service, kiln_precision precision,
                           kiln_progress *progress, json_t **view, kiln_error *err)
{
    kiln_connection *connection = kiln_service_connection(service);
    *view = NULL;
    KILN_TRY(kiln_service_attach(service, order->options.device, order->fields, err));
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
            status = kiln_progress_follow(progress, connection, id.text, view, err);
        json_decref(queued);
        json_object_del(order->fields, "job");
        if (status == KILN_ERR_CANCELLED)
            kiln_service_detach(service, id.text);
    } while (status == KILN_OK && kiln_field_flag(*view, "abandoned"));
    return status;
}
