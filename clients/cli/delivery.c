#include "clients/cli/delivery.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "clients/folder_output.h"
#include "common/files.h"
#include "passes/onnx.h"
#include "report/render.h"

const kiln_flag kiln_model_output_flags[] = {
    {"output", "OUT.onnx|DIR/", "The result (default: NAME.PRECISION.onnx, or NAME.PRECISION/)",
     'o'},
    {"tuning", "OUT.json", "The store's GPU tuning cache, for the CUDA provider", 0},
    {0},
};

const kiln_flag kiln_report_output_flags[] = {
    {"report", "OUT.json", "The report", 0},
    {"html", "OUT.html", "The report as one self-contained page", 0},
    {"save-recipe", "OUT.json", "The plan, which --recipe replays", 0},
    {0},
};

static const struct {
    const char *flag, *suffix;
} parts[KILN_OUTPUT_COUNT] = {
    {"output", "onnx"}, {"save-recipe", "recipe.json"}, {"tuning", "tuning.json"}, {"html", "html"},
    {"report", "json"},
};

kiln_outputs kiln_outputs_read(const kiln_arguments *arguments, const char *variant)
{
    kiln_outputs outputs = {.allows_unproven = kiln_argument(arguments, "allow-unproven"),
                            .keeps_receipts = true};
    for (int i = 0; i < KILN_OUTPUT_COUNT; i++) {
        const char *path = kiln_argument(arguments, parts[i].flag);
        if (!path)
            continue;
        if (variant && i == KILN_OUTPUT_MODEL && kiln_path_has_suffix(path, "/")) {
            outputs.paths[i] = kiln_format("%s%s/", path, variant);
            continue;
        }
        const char *dot = strrchr(kiln_path_name(path), '.');
        dot = dot ? dot : path + strlen(path);
        outputs.paths[i] = variant && i != KILN_OUTPUT_TUNING && *kiln_path_name(path)
                               ? kiln_format("%.*s.%s%s", (int)(dot - path), path, variant, dot)
                               : kiln_strdup(path);
    }
    return outputs;
}

void kiln_outputs_set_default(kiln_outputs *outputs, kiln_output_part part, const char *folder,
                              const char *name, const char *precision)
{
    char *file = kiln_format("%s.%s.%s", name, precision, parts[part].suffix);
    for (char *c = file; *c; c++)
        if (*c == '/' || *c == '\\' || (c == file && (*c == '.' || *c == '-')))
            *c = '_';
    outputs->paths[part] = folder ? kiln_format("%s/%s", folder, file) : kiln_strdup(file);
    outputs->is_default[part] = true;
    free(file);
}

/* A model that cannot be read is named by whoever reads it next. */
static void spare_model(kiln_parcel *inputs, const char *path)
{
    kiln_paths files = {0};
    char *folder = kiln_path_parent(path);
    kiln_parcel_spare(inputs, path);
    kiln_model_name_external_files(path, &files, &(kiln_error){0});
    KILN_EACH (file, files) {
        char *external = kiln_format("%s/%s", folder, *file);
        kiln_parcel_spare(inputs, external);
        free(external);
        free(*file);
    }
    free(files.items);
    free(folder);
}

kiln_status kiln_delivery_check_in_place(const kiln_arguments *arguments, kiln_error *err)
{
    kiln_parcel inputs = {0};
    KILN_EACH (operand, arguments->operands)
        spare_model(&inputs, *operand);
    if (kiln_argument(arguments, "samples"))
        kiln_parcel_spare_samples(&inputs, kiln_argument(arguments, "samples"));
    kiln_outputs outputs = kiln_outputs_read(arguments, NULL);
    outputs.inputs = &inputs;
    kiln_status status = kiln_outputs_check(&outputs, err);
    kiln_outputs_free(&outputs);
    kiln_parcel_free(&inputs);
    return status;
}

void kiln_delivery_print(const kiln_outputs *outputs, const json_t *view, const kiln_saved *saved)
{
    kiln_buffer text = {0};
    kiln_render_summary(saved->report, &text);
    if (kiln_field_count(view, "version")) {
        kiln_buffer_printf(&text, "  %-8s ", "version");
        kiln_buffer_append_printable(&text, kiln_field_text(view, "name"));
        kiln_buffer_printf(&text, "@%" PRIu64 "%s\n", kiln_field_count(view, "version"),
                           kiln_field_flag(view, "earlier_verifier") ? " (earlier verifier)" : "");
    }
    if (kiln_field_flag(view, "cached"))
        kiln_buffer_printf(&text, "  %-8s from the cache; --no-cache does the work again\n",
                           "result");
    if (!saved->has_model && kiln_outputs_have_folder(outputs)) {
        kiln_buffer_printf(&text, "  %-8s ", "report");
        kiln_buffer_append_printable(&text, outputs->paths[KILN_OUTPUT_MODEL]);
        kiln_buffer_printf(&text, KILN_OUTCOME_REPORT "\n");
    }
    for (int i = saved->has_model ? 0 : KILN_OUTPUT_TUNING; i < KILN_OUTPUT_COUNT; i++) {
        if (!outputs->paths[i])
            continue;
        kiln_buffer_printf(&text, "  %-8s ", kiln_output_labels[i]);
        kiln_buffer_append_printable(&text, outputs->paths[i]);
        kiln_buffer_printf(&text, "\n");
    }
    fputs(kiln_buffer_text(&text), stdout);
    fflush(stdout);
    kiln_buffer_free(&text);
}

void kiln_delivery_explain(const json_t *view, const kiln_saved *saved)
{
    if (!saved->has_model && strcmp(kiln_field_text(view, "verdict"), "unproven") == 0)
        kiln_command_tell("%s is unproven, so no model is handed out. %s",
                          kiln_field_text(view, "name"), kiln_job_unproven_remedy(view));
    if (saved->set_aside_model)
        kiln_command_tell("the earlier model is kept as %s", saved->set_aside_model);
}

kiln_status kiln_deliver_aloud(kiln_connection *connection, const json_t *view,
                               const kiln_outputs *outputs, int *exit_status, kiln_error *err)
{
    kiln_saved saved;
    kiln_status status = kiln_outputs_save(outputs, connection, view, &saved, err);
    if (status == KILN_OK) {
        kiln_delivery_print(outputs, view, &saved);
        kiln_delivery_explain(view, &saved);
        *exit_status = saved.has_model ? KILN_EXIT_OK : KILN_EXIT_REJECTED;
    }
    kiln_saved_free(&saved);
    return status;
}
