#include "clients/cli/batch_index.h"

#include <stdio.h>
#include <string.h>

#include "common/files.h"
#include "report/figures.h"
#include "report/grid.h"
#include "report/render.h"

enum { INDEX_SCHEMA = 1 };

/* New columns go at the end, since scripts count them. */
static const char *const csv_columns[] = {
    "name",         "precision",     "result", "rel_l2",       "speedup",
    "lowered_macs", "reason",        "job",    "model",        "report",
    "samples",      "stock_speedup", "noisy",  "source_bytes", "converted_bytes",
    "measure",      "error",         "budget", "target"};

static void show_name(const json_t *row, kiln_buffer *text)
{
    kiln_buffer_printf(text, "%s", kiln_field_text(row, "name"));
}

static void show_result(const json_t *row, kiln_buffer *text)
{
    kiln_buffer_printf(text, "%s%s", kiln_field_text(row, "result"),
                       kiln_field_flag(row, "earlier_verifier") ? " (earlier verifier)" : "");
}

static void show_samples(const json_t *row, kiln_buffer *text)
{
    const char *samples = kiln_field_text(row, "samples");
    kiln_buffer_printf(text, "%s", *samples ? samples : "none");
}

static const kiln_figure_column name_column = {"Model", show_name};
static const kiln_figure_column result_column = {"Result", show_result};
static const kiln_figure_column samples_column = {"Samples", show_samples};

/* Those of the terminal and the page. */
static const kiln_figure_column *const columns[] = {&name_column,
                                                    &kiln_column_precision,
                                                    &result_column,
                                                    &kiln_column_error,
                                                    &kiln_column_size,
                                                    &kiln_column_speedup,
                                                    &kiln_column_stock_speedup,
                                                    &kiln_column_lowered,
                                                    &samples_column};

void kiln_batch_row_add_report(json_t *row, const json_t *report)
{
    json_t *figures = kiln_figures_of(report);
    json_object_set(row, "result", json_object_get(figures, "verdict"));
    json_object_set_new(row, "reason", kiln_printable_string(kiln_field_text(report, "reason")));
    json_object_del(figures, "verdict");
    json_object_update_missing_new(row, figures);
}

void kiln_batch_index_print(const json_t *rows)
{
    json_t *grid = json_array();
    for (size_t i = 0; i <= json_array_size(rows); i++) {
        json_t *cells = json_array();
        for (size_t c = 0; c < KILN_COUNT(columns); c++)
            json_array_append_new(cells,
                                  i ? kiln_figure_cell(columns[c], json_array_get(rows, i - 1))
                                    : json_string(columns[c]->heading));
        json_array_append_new(grid, cells);
    }
    kiln_buffer text = {0};
    kiln_grid_text(grid, &text);
    fputs(kiln_buffer_text(&text), stdout);
    kiln_buffer_free(&text);
    json_decref(grid);
}

static void append_csv_field(kiln_buffer *csv, const json_t *value)
{
    if (json_is_boolean(value))
        kiln_buffer_printf(csv, "%s", json_is_true(value) ? "true" : "false");
    else if (json_is_integer(value))
        kiln_buffer_printf(csv, "%lld", json_integer_value(value));
    else if (json_is_number(value))
        kiln_buffer_printf(csv, "%.6g", json_number_value(value));
    const char *text = json_string_value(value);
    if (!text || !*text)
        return;
    /* A spreadsheet would run a field that starts like a formula. */
    kiln_buffer_printf(csv, "\"%s", strchr("=+-@", text[0]) ? "'" : "");
    for (; *text; text++)
        kiln_buffer_printf(csv, "%s%c", *text == '"' ? "\"" : "", *text);
    kiln_buffer_printf(csv, "\"");
}

static void render_csv(const json_t *rows, kiln_buffer *csv)
{
    for (size_t i = 0; i <= json_array_size(rows); i++) {
        for (size_t c = 0; c < KILN_COUNT(csv_columns); c++) {
            if (i)
                append_csv_field(csv, json_object_get(json_array_get(rows, i - 1), csv_columns[c]));
            else
                kiln_buffer_printf(csv, "%s", csv_columns[c]);
            kiln_buffer_printf(csv, "%s", c + 1 < KILN_COUNT(csv_columns) ? "," : "\r\n");
        }
    }
}

static void render_json(const json_t *rows, kiln_buffer *text)
{
    json_t *index = json_pack("{si sO}", "schema", INDEX_SCHEMA, "jobs", rows);
    char *dumped = json_dumps(index, JSON_INDENT(1) | JSON_REAL_PRECISION(15));
    kiln_buffer_printf(text, "%s\n", dumped);
    free(dumped);
    json_decref(index);
}

static void append_html_row(kiln_buffer *html, const json_t *row)
{
    const char *page = kiln_field_text(row, "page");
    kiln_buffer_printf(html, "<tr class=\"");
    kiln_html_text(html, kiln_field_text(row, "result"));
    kiln_buffer_printf(html, "\">");
    for (size_t c = 0; c < KILN_COUNT(columns); c++) {
        bool is_link = c == 0 && *page;
        kiln_buffer_printf(html, "<td>");
        if (is_link) {
            kiln_buffer_printf(html, "<a href=\"");
            kiln_buffer_append_url_escaped(html, page, "");
            kiln_buffer_printf(html, "\">");
        }
        json_t *cell = kiln_figure_cell(columns[c], row);
        kiln_html_text(html, json_string_value(cell));
        json_decref(cell);
        kiln_buffer_printf(html, "%s</td>", is_link ? "</a>" : "");
    }
    kiln_buffer_printf(html, "</tr><tr class=reason><td colspan=%zu>", KILN_COUNT(columns));
    kiln_html_text(html, kiln_field_text(row, "reason"));
    kiln_buffer_printf(html, "</td></tr>\n");
}

static void render_html(const json_t *rows, kiln_buffer *html)
{
    kiln_html_open_page(html);
    kiln_buffer_printf(html, "<title>Kiln batch</title>\n<style>body{max-width:1280px}"
                             "td{border:0;padding-bottom:0}"
                             "td:nth-child(3){font-weight:600;color:var(--tone,var(--bad))}"
                             ".reason td{color:var(--soft);font-size:13px;padding:0 0 6px;"
                             "border-bottom:1px solid var(--line);overflow-wrap:anywhere}</style>\n"
                             "<h1>Kiln batch</h1>\n<section><div class=scroll><table>\n<tr>");
    for (size_t c = 0; c < KILN_COUNT(columns); c++)
        kiln_buffer_printf(html, "<th>%s</th>", columns[c]->heading);
    kiln_buffer_printf(html, "</tr>\n");
    for (size_t i = 0; i < json_array_size(rows); i++)
        append_html_row(html, json_array_get(rows, i));
    kiln_buffer_printf(html, "</table></div></section></html>\n");
}

/* A signature is what every version of that file holds. */
static const struct {
    const char *suffix, *signature;
    void (*render)(const json_t *rows, kiln_buffer *text);
} forms[] = {
    {"csv", "name,precision,result,", render_csv},
    {"json", "{\n \"schema\": 1,\n \"jobs\":", render_json},
    {"html", "<title>Kiln batch</title>", render_html},
};

kiln_status kiln_batch_index_check(const char *folder, const kiln_parcel *inputs, kiln_error *err)
{
    for (size_t i = 0; i < KILN_COUNT(forms); i++) {
        char *path = kiln_format("%s/index.%s", folder, forms[i].suffix);
        kiln_status status = kiln_outputs_check_extra(path, forms[i].signature, inputs, err);
        free(path);
        KILN_TRY(status);
    }
    return KILN_OK;
}

kiln_status kiln_batch_index_write(const json_t *rows, const char *folder, kiln_error *err)
{
    for (size_t i = 0; i < KILN_COUNT(forms); i++) {
        kiln_buffer text = {0};
        forms[i].render(rows, &text);
        char *path = kiln_format("%s/index.%s", folder, forms[i].suffix);
        kiln_status status = kiln_file_write(path, kiln_buffer_bytes(&text), err);
        free(path);
        kiln_buffer_free(&text);
        KILN_TRY(status);
    }
    return KILN_OK;
}
