#include "clients/cli/batch_index.h"

#include <locale.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include "common/files.h"
#include "protocol/message.h"
#include "report/render.h"

enum { INDEX_SCHEMA = 1, SHOWN_COLUMNS = 6 };

/* The terminal and the page show the first few; the files of data have them all. */
static const struct {
    const char *key, *heading, *number_format;
} columns[] = {
    {"name", "Model", NULL},
    {"precision", "Precision", NULL},
    {"result", "Result", NULL},
    {"rel_l2", "Error", "%.3g"},
    {"speedup", "Speed-up", "%.2fx"},
    {"lowered_macs", "Lowered", "%.2f"},
    {"reason", NULL, NULL},
    {"job", NULL, NULL},
    {"model", NULL, NULL},
    {"report", NULL, NULL},
    {"samples", NULL, NULL},
};

void kiln_batch_row_add_report(json_t *row, const json_t *report)
{
    json_t *worst = NULL, *output;
    size_t index;
    json_array_foreach (json_object_get(report, "outputs"), index, output) {
        json_t *error = json_object_get(output, "rel_l2");
        if (json_is_number(error) &&
            (!worst || json_number_value(error) > json_number_value(worst)))
            worst = error;
    }
    json_object_update_new(
        row,
        json_pack("{ss so sO? sO? sO?}", "result", kiln_field_text(report, "verdict"), "reason",
                  kiln_printable_string(kiln_field_text(report, "reason")), "rel_l2", worst,
                  "speedup", json_object_get(json_object_get(report, "latency"), "speedup"),
                  "lowered_macs", json_object_get(json_object_get(report, "lowered"), "macs")));
}

typedef struct {
    char text[4 * 128];
} cell;

static cell show_cell(const json_t *row, size_t column)
{
    cell shown;
    const json_t *value = json_object_get(row, columns[column].key);
    if (columns[column].number_format && json_is_number(value))
        snprintf(shown.text, sizeof shown.text, columns[column].number_format,
                 json_number_value(value));
    else
        snprintf(shown.text, sizeof shown.text, "%s",
                 !row                    ? columns[column].heading
                 : json_is_string(value) ? json_string_value(value)
                                         : "-");
    return shown;
}

/* The columns that it takes on a terminal. */
static int width_of(const cell *shown)
{
    wchar_t wide[sizeof shown->text];
    size_t length = mbstowcs(wide, shown->text, KILN_COUNT(wide));
    int width = length == (size_t)-1 ? -1 : wcswidth(wide, length);
    return width < 0 ? (int)strlen(shown->text) : width;
}

void kiln_batch_index_print(const json_t *rows)
{
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0), before = uselocale(utf8);
    int widths[SHOWN_COLUMNS] = {0};
    for (int is_printing = 0; is_printing < 2; is_printing++) {
        for (size_t i = 0; i <= json_array_size(rows); i++) {
            for (size_t c = 0; c < SHOWN_COLUMNS; c++) {
                cell shown = show_cell(i ? json_array_get(rows, i - 1) : NULL, c);
                widths[c] = KILN_MAX(widths[c], width_of(&shown) + 2);
                if (is_printing && c + 1 < SHOWN_COLUMNS)
                    printf("%s%*s", shown.text, widths[c] - width_of(&shown), "");
                else if (is_printing)
                    puts(shown.text);
            }
        }
    }
    uselocale(before);
    if (utf8)
        freelocale(utf8);
}

static void append_csv_field(kiln_buffer *csv, const json_t *value)
{
    if (json_is_number(value))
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
        for (size_t c = 0; c < KILN_COUNT(columns); c++) {
            if (i)
                append_csv_field(csv, json_object_get(json_array_get(rows, i - 1), columns[c].key));
            else
                kiln_buffer_printf(csv, "%s", columns[c].key);
            kiln_buffer_printf(csv, "%s", c + 1 < KILN_COUNT(columns) ? "," : "\r\n");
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
    for (size_t c = 0; c < SHOWN_COLUMNS; c++) {
        bool is_link = c == 0 && *page;
        kiln_buffer_printf(html, "<td>");
        if (is_link) {
            kiln_buffer_printf(html, "<a href=\"");
            kiln_buffer_append_url_escaped(html, page, "");
            kiln_buffer_printf(html, "\">");
        }
        kiln_html_text(html, show_cell(row, c).text);
        kiln_buffer_printf(html, "%s</td>", is_link ? "</a>" : "");
    }
    kiln_buffer_printf(html, "<td>");
    kiln_html_text(html, kiln_field_text(row, "reason"));
    kiln_buffer_printf(html, "</td></tr>\n");
}

static void render_html(const json_t *rows, kiln_buffer *html)
{
    kiln_buffer_printf(
        html,
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><title>Kiln batch</title>\n"
        "<style>body{font:15px/1.4 system-ui,sans-serif;margin:2rem}"
        "table{border-collapse:collapse}th,td{padding:.35rem .8rem;text-align:left;"
        "vertical-align:top;border-bottom:1px solid #ddd}th{white-space:nowrap}"
        "td:nth-child(3){font-weight:600;color:#b3261e}"
        ".verified td:nth-child(3){color:#17692f}.unproven td:nth-child(3){color:#8a5a00}"
        "td:last-child{color:#555}</style>\n<h1>Kiln batch</h1>\n<table>\n<tr>");
    for (size_t c = 0; c < SHOWN_COLUMNS; c++)
        kiln_buffer_printf(html, "<th>%s</th>", columns[c].heading);
    kiln_buffer_printf(html, "<th>Reason</th></tr>\n");
    for (size_t i = 0; i < json_array_size(rows); i++)
        append_html_row(html, json_array_get(rows, i));
    kiln_buffer_printf(html, "</table>\n</html>\n");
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
