#include "report/figures.h"

#include <string.h>

#include "report/fields.h"

static json_t *number_of(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_number(value) ? value : json_null();
}

static json_t *text_of(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_string(value) ? value : json_null();
}

/* The outputs' distinct measures, and the largest of their relative L2 errors. */
static void add_outputs(json_t *figures, const json_t *outputs)
{
    kiln_buffer measures = {0};
    json_t *seen = json_object(), *worst = json_null();
    const json_t *output;
    KILN_EACH_ITEM (output, outputs) {
        const char *measure = kiln_member_text(output, "measure");
        if (*measure && !json_object_get(seen, measure))
            kiln_buffer_printf(&measures, "%s%s", measures.size_bytes ? "," : "", measure);
        json_object_set(seen, measure, json_true());
        json_t *rel_l2 = number_of(output, "rel_l2");
        if (json_is_null(worst) || json_number_value(rel_l2) > json_number_value(worst))
            worst = rel_l2;
    }
    json_object_update_new(figures,
                           json_pack("{ss? sO}", "measure", measures.data, "rel_l2", worst));
    json_decref(seen);
    kiln_buffer_free(&measures);
}

json_t *kiln_figures_of(const json_t *report)
{
    const json_t *latency = json_object_get(report, "latency");
    const json_t *size = json_object_get(report, "size");
    json_t *figures = json_object();
    json_object_set(figures, "verdict", text_of(report, "verdict"));
    json_object_set_new(figures, "earlier_verifier",
                        json_boolean(kiln_is_of_earlier_verifier(report)));
    json_object_set(figures, "precision", text_of(report, "precision"));
    json_object_set(figures, "target", text_of(json_object_get(report, "target"), "name"));
    json_object_set(figures, "budget", number_of(report, "budget"));
    json_object_set(figures, "error", number_of(report, "error"));
    add_outputs(figures, json_object_get(report, "outputs"));
    json_object_set(figures, "source_bytes", number_of(size, "source_bytes"));
    json_object_set(figures, "converted_bytes", number_of(size, "converted_bytes"));
    json_object_set(figures, "speedup", number_of(latency, "speedup"));
    json_object_set(figures, "stock_speedup", number_of(latency, "stock_speedup"));
    json_object_set(figures, "converted_ms", number_of(latency, "converted_ms"));
    json_object_set_new(figures, "noisy",
                        json_boolean(json_is_true(json_object_get(latency, "noisy"))));
    json_object_set(figures, "lowered_macs", number_of(json_object_get(report, "lowered"), "macs"));
    return figures;
}

static void show_text(const json_t *figures, const char *key, kiln_buffer *text)
{
    const char *value = kiln_member_text(figures, key);
    kiln_buffer_printf(text, "%s", *value ? value : "-");
}

/* Appends "-" in place of a number that is not known. */
static bool is_known(double number, kiln_buffer *text)
{
    if (isnan(number))
        kiln_buffer_printf(text, "-");
    return !isnan(number);
}

static void show_verdict(const json_t *figures, kiln_buffer *text)
{
    show_text(figures, "verdict", text);
    if (json_is_true(json_object_get(figures, "earlier_verifier")))
        kiln_buffer_printf(text, " (earlier verifier)");
}

static void show_precision(const json_t *figures, kiln_buffer *text)
{
    show_text(figures, "precision", text);
}

static void show_target(const json_t *figures, kiln_buffer *text)
{
    show_text(figures, "target", text);
}

static void show_budget(const json_t *figures, kiln_buffer *text)
{
    double budget = kiln_member_number(figures, "budget");
    if (is_known(budget, text))
        kiln_buffer_printf(text, "%g", budget);
}

static void show_error(const json_t *figures, kiln_buffer *text)
{
    double error = kiln_member_number(figures, "error");
    const char *measure = kiln_member_text(figures, "measure");
    if (!is_known(error, text))
        return;
    kiln_buffer_printf(text, "%s", kiln_figure(error).text);
    if (*measure && strcmp(measure, "rel_l2") != 0)
        kiln_buffer_printf(text, " by %s", measure);
}

static void show_size(const json_t *figures, kiln_buffer *text)
{
    double before = kiln_member_number(figures, "source_bytes");
    double after = kiln_member_number(figures, "converted_bytes");
    if (!is_known(after, text))
        return;
    kiln_buffer_printf(text, "%s", kiln_quantity(after, "B").text);
    if (before > 0)
        kiln_buffer_printf(text, " (%.0f%%)", 100 * after / before);
}

static void show_timing(const json_t *figures, const char *key, bool is_ratio, kiln_buffer *text)
{
    double value = kiln_member_number(figures, key);
    if (!is_known(value, text))
        return;
    if (is_ratio)
        kiln_buffer_printf(text, "%.2fx", value);
    else
        kiln_buffer_printf(text, "%s ms", kiln_figure(value).text);
    if (json_is_true(json_object_get(figures, "noisy")))
        kiln_buffer_printf(text, " (noisy)");
}

static void show_speedup(const json_t *figures, kiln_buffer *text)
{
    show_timing(figures, "speedup", true, text);
}

static void show_stock_speedup(const json_t *figures, kiln_buffer *text)
{
    show_timing(figures, "stock_speedup", true, text);
}

static void show_latency(const json_t *figures, kiln_buffer *text)
{
    show_timing(figures, "converted_ms", false, text);
}

static void show_lowered(const json_t *figures, kiln_buffer *text)
{
    double share = kiln_member_number(figures, "lowered_macs");
    if (is_known(share, text))
        kiln_buffer_printf(text, "%.0f%%", 100 * share);
}

const kiln_figure_column kiln_column_verdict = {"Verdict", show_verdict};
const kiln_figure_column kiln_column_precision = {"Precision", show_precision};
const kiln_figure_column kiln_column_target = {"Target", show_target};
const kiln_figure_column kiln_column_budget = {"Budget", show_budget};
const kiln_figure_column kiln_column_error = {"Error", show_error};
const kiln_figure_column kiln_column_size = {"Size (of fp32)", show_size};
const kiln_figure_column kiln_column_speedup = {"Speed-up with provider", show_speedup};
const kiln_figure_column kiln_column_stock_speedup = {"Without provider", show_stock_speedup};
const kiln_figure_column kiln_column_latency = {"Latency", show_latency};
const kiln_figure_column kiln_column_lowered = {"Lowered", show_lowered};

json_t *kiln_figure_cell(const kiln_figure_column *column, const json_t *figures)
{
    kiln_buffer raw = {0}, printable = {0};
    column->show(figures, &raw);
    kiln_buffer_append_printable(&printable, kiln_buffer_text(&raw));
    json_t *cell = json_string(kiln_buffer_text(&printable));
    kiln_buffer_free(&printable);
    kiln_buffer_free(&raw);
    return cell;
}
