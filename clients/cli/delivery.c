#include "clients/cli/delivery.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/files.h"
#include "report/render.h"

const kiln_flag kiln_model_output_flags[] = {
    {"output", "OUT.onnx", "The converted model (default: NAME.PRECISION.onnx)", 'o'},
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
    const char *flag, *label;
} outputs[KILN_OUTPUT_COUNT] = {
    {"output", "model"}, {"save-recipe", "recipe"}, {"tuning", "tuning"},
    {"html", "page"},    {"report", "report"},
};

kiln_delivery kiln_delivery_read(const kiln_arguments *arguments, const char *variant)
{
    kiln_delivery delivery = {0};
    for (int i = 0; i < KILN_OUTPUT_COUNT; i++) {
        const char *path = kiln_argument(arguments, outputs[i].flag);
        if (!path)
            continue;
        const char *dot = strrchr(kiln_path_name(path), '.');
        dot = dot ? dot : path + strlen(path);
        delivery.paths[i] = variant && i != KILN_OUTPUT_TUNING
                                ? kiln_format("%.*s.%s%s", (int)(dot - path), path, variant, dot)
                                : kiln_strdup(path);
    }
    return delivery;
}

void kiln_delivery_free(kiln_delivery *delivery)
{
    for (int i = 0; i < KILN_OUTPUT_COUNT; i++)
        free(delivery->paths[i]);
    *delivery = (kiln_delivery){0};
}

char *kiln_delivery_file_name(const char *name, const char *precision, const char *suffix)
{
    char *file = kiln_format("%s.%s.%s", name, precision, suffix);
    for (char *c = file; *c; c++)
        if (*c == '/' || *c == '\\' || (c == file && (*c == '.' || *c == '-')))
            *c = '_';
    return file;
}

static kiln_status check_path(const char *path, const kiln_parcel *inputs, kiln_error *err)
{
    struct stat info;
    if (!*kiln_path_name(path) || (stat(path, &info) == 0 && !S_ISREG(info.st_mode)))
        return kiln_fail(err, KILN_ERR_USAGE, "cannot write '%s': name a regular file", path);
    if (inputs && kiln_parcel_holds(inputs, path))
        return kiln_fail(err, KILN_ERR_USAGE, "%s is an input of the job; write somewhere else",
                         path);

    char *folder = kiln_path_parent(path);
    kiln_status status = access(folder, W_OK | X_OK) == 0
                             ? KILN_OK
                             : kiln_fail_errno(err, KILN_ERR_USAGE, "cannot write in %s", folder);
    free(folder);
    return status;
}

kiln_status kiln_delivery_check(const kiln_delivery *delivery, const kiln_parcel *inputs,
                                kiln_error *err)
{
    for (int i = 0; i < KILN_OUTPUT_COUNT; i++) {
        const char *path = delivery->paths[i];
        if (path)
            KILN_TRY(check_path(path, inputs, err));
        for (int j = 0; path && j < i; j++)
            if (delivery->paths[j] && strcmp(path, delivery->paths[j]) == 0)
                return kiln_fail(err, KILN_ERR_USAGE, "--%s and --%s both name %s", outputs[j].flag,
                                 outputs[i].flag, path);
    }
    return KILN_OK;
}

static kiln_status deliver_recipe(kiln_connection *connection, const json_t *view, const char *path,
                                  kiln_error *err)
{
    kiln_buffer recipe = {0};
    kiln_status status = kiln_job_fetch_bytes(connection, view, KILN_OUTCOME_RECIPE, &recipe, err);
    if (status == KILN_OK)
        status = kiln_file_write(path, kiln_buffer_bytes(&recipe), err);
    kiln_buffer_free(&recipe);
    return status;
}

static kiln_status deliver_tuning(kiln_connection *connection, const char *path, kiln_error *err)
{
    json_t *reply;
    KILN_TRY(kiln_call(connection, "tuning", NULL, &reply, err));
    char *text = json_dumps(json_object_get(reply, "tuning"), JSON_INDENT(1) | JSON_SORT_KEYS);
    kiln_status status =
        text ? kiln_file_write(path, (kiln_bytes){(const uint8_t *)text, strlen(text)}, err)
             : kiln_fail(err, KILN_ERR_PROTOCOL, "the broker sent no tuning cache");
    free(text);
    json_decref(reply);
    return status;
}

kiln_status kiln_deliver_report(const kiln_delivery *delivery, kiln_bytes text, json_t **report,
                                kiln_error *err)
{
    *report = json_loadb((const char *)text.data, text.size_bytes, 0, NULL);
    if (!json_object_get(*report, "verdict"))
        return kiln_fail(err, KILN_ERR_INPUT, "it is not one of Kiln's reports");

    char *const *paths = delivery->paths;
    if (paths[KILN_OUTPUT_HTML]) {
        kiln_buffer page = {0};
        kiln_render_html(*report, &page);
        kiln_status status =
            kiln_file_write(paths[KILN_OUTPUT_HTML], kiln_buffer_bytes(&page), err);
        kiln_buffer_free(&page);
        KILN_TRY(status);
    }
    return paths[KILN_OUTPUT_REPORT] ? kiln_file_write(paths[KILN_OUTPUT_REPORT], text, err)
                                     : KILN_OK;
}

kiln_status kiln_deliver(kiln_connection *connection, const json_t *view,
                         const kiln_delivery *delivery, json_t **report, kiln_error *err)
{
    char *const *paths = delivery->paths;
    *report = NULL;
    KILN_TRY(kiln_job_check_done(view, err));
    if (paths[KILN_OUTPUT_MODEL] && kiln_job_has_model(view))
        KILN_TRY(kiln_job_fetch_model(connection, view, paths[KILN_OUTPUT_MODEL], err));
    if (paths[KILN_OUTPUT_RECIPE] && kiln_job_has_model(view))
        KILN_TRY(deliver_recipe(connection, view, paths[KILN_OUTPUT_RECIPE], err));
    if (paths[KILN_OUTPUT_TUNING])
        KILN_TRY(deliver_tuning(connection, paths[KILN_OUTPUT_TUNING], err));

    kiln_buffer text = {0};
    kiln_status status = kiln_job_fetch_bytes(connection, view, KILN_OUTCOME_REPORT, &text, err);
    if (status == KILN_OK)
        status = kiln_deliver_report(delivery, kiln_buffer_bytes(&text), report, err);
    kiln_buffer_free(&text);
    return status;
}

void kiln_delivery_print(const kiln_delivery *delivery, const json_t *view, const json_t *report)
{
    kiln_buffer text = {0};
    kiln_render_summary(report, &text);
    if (kiln_field_flag(view, "cached"))
        kiln_buffer_printf(&text, "  %-8s from the cache; --no-cache does the work again\n",
                           "result");
    for (int i = kiln_job_has_model(view) ? 0 : KILN_OUTPUT_TUNING; i < KILN_OUTPUT_COUNT; i++) {
        if (!delivery->paths[i])
            continue;
        kiln_buffer_printf(&text, "  %-8s ", outputs[i].label);
        kiln_buffer_append_printable(&text, delivery->paths[i]);
        kiln_buffer_printf(&text, "\n");
    }
    fputs(kiln_buffer_text(&text), stdout);
    fflush(stdout);
    kiln_buffer_free(&text);
}

kiln_status kiln_deliver_aloud(kiln_connection *connection, const json_t *view,
                               const kiln_delivery *delivery, int *exit_status, kiln_error *err)
{
    json_t *report;
    kiln_status status = kiln_deliver(connection, view, delivery, &report, err);
    if (status == KILN_OK) {
        kiln_delivery_print(delivery, view, report);
        *exit_status = kiln_job_has_model(view) ? KILN_EXIT_OK : KILN_EXIT_REJECTED;
    }
    json_decref(report);
    return status;
}
