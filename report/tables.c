/* Text and tables for the HTML page. */
#include <string.h>

#include "report/markup.h"

enum { MAX_ROWS = 2000, MAX_OPEN_ROWS = 12 };

void kiln_html_text(kiln_buffer *html, const char *text)
{
    kiln_buffer printable = {0};
    kiln_buffer_append_printable(&printable, text);
    for (const char *at = kiln_buffer_text(&printable); *at; at++) {
        if (strchr("<>&\"'", *at))
            kiln_buffer_printf(html, "&#%d;", *at);
        else
            kiln_buffer_append(html, at, 1);
    }
    kiln_buffer_free(&printable);
}

static const char *explain_run(const char *name)
{
    if (strcmp(name, "portable") == 0)
        return "stock runtime";
    if (strcmp(name, "rounded") == 0)
        return "true 16-bit values";
    return strcmp(name, "fused") == 0 ? "Kiln's provider" : "the target";
}

static void add_value(kiln_buffer *html, const json_t *value, kiln_cell_style style)
{
    double number = json_number_value(value);
    const json_t *item;
    if (json_is_string(value)) {
        kiln_html_text(html, json_string_value(value));
        if (style == KILN_CELL_RUN)
            kiln_buffer_printf(html, " <small>%s</small>", explain_run(json_string_value(value)));
    } else if (json_is_boolean(value)) {
        kiln_buffer_printf(html, json_is_true(value) ? "yes" : "no");
    } else if (style == KILN_CELL_WORST_SAMPLES) {
        KILN_EACH_ITEM (item, value)
            kiln_buffer_printf(html, "#%.0f&nbsp;<small>%s</small>&ensp;",
                               kiln_member_number(item, "sample"),
                               kiln_figure(kiln_member_number(item, "error")).text);
    } else if (!json_is_number(value)) {
        kiln_buffer_printf(html, "&ndash;");
    } else if (style == KILN_CELL_PERCENT) {
        kiln_buffer_printf(html, "%.1f%%", 100 * number);
    } else if (style == KILN_CELL_RATIO) {
        kiln_buffer_printf(html, "%.2f&times;", number);
    } else {
        kiln_buffer_printf(
            html, "%s",
            (style == KILN_CELL_QUANTITY ? kiln_quantity(number, "") : kiln_figure(number)).text);
    }
}

void kiln_html_cell(kiln_buffer *html, const json_t *row, const char *key, kiln_cell_style style)
{
    char *interval_key = kiln_format("%s_interval", key);
    const json_t *interval = json_object_get(row, interval_key);
    free(interval_key);
    kiln_buffer_printf(html, style == KILN_CELL_PROSE ? "<td class=prose>" : "<td>");
    add_value(html, json_object_get(row, key), style);
    if (!json_is_number(json_array_get(interval, 0)))
        return;
    kiln_buffer_printf(html, " <small>");
    add_value(html, json_array_get(interval, 0), style);
    kiln_buffer_printf(html, "&nbsp;to&nbsp;");
    add_value(html, json_array_get(interval, 1), style);
    kiln_buffer_printf(html, "</small>");
}

static bool says_anything(const json_t *rows, const kiln_column *column)
{
    const json_t *row;
    KILN_EACH_ITEM (row, rows) {
        const json_t *value = json_object_get(row, column->key);
        if (value && !json_is_null(value) &&
            !(column->style == KILN_CELL_UNLESS_ZERO && json_number_value(value) == 0) &&
            !(column->style == KILN_CELL_UNLESS_ERROR &&
              json_equal(value, json_object_get(row, "error"))))
            return true;
    }
    return false;
}

void kiln_html_table(kiln_buffer *html, const char *id, const json_t *rows,
                     const kiln_column *columns)
{
    size_t count = json_array_size(rows);
    bool folded = count > MAX_OPEN_ROWS;
    uint32_t shown = 0;
    if (folded)
        kiln_buffer_printf(html, "<details><summary>%zu rows%s</summary>", count,
                           count > MAX_ROWS ? "; the JSON report has them all" : "");
    kiln_buffer_printf(html, "<div class=scroll><table id=%s><tr>", id);
    for (int i = 0; columns[i].key; i++) {
        if (says_anything(rows, &columns[i])) {
            shown |= 1U << i;
            kiln_buffer_printf(html, "<th>%s", columns[i].heading);
        }
    }
    for (size_t row = 0; row < count && row < MAX_ROWS; row++) {
        kiln_buffer_printf(html, "\n<tr>");
        for (int i = 0; columns[i].key; i++) {
            if (!(shown >> i & 1))
                continue;
            if (columns[i].style == KILN_CELL_ROW_NUMBER)
                kiln_buffer_printf(html, "<td>%zu", row + 1);
            else
                kiln_html_cell(html, json_array_get(rows, row), columns[i].key, columns[i].style);
        }
    }
    kiln_buffer_printf(html, "</table></div>%s\n", folded ? "</details>" : "");
}

void kiln_html_members(kiln_buffer *html, const char *id, json_t *object)
{
    const char *name;
    json_t *value;
    kiln_buffer_printf(html, "<table class=members id=%s>", id);
    json_object_foreach (object, name, value) {
        kiln_buffer_printf(html, "<tr><th>");
        kiln_html_text(html, name);
        kiln_buffer_printf(html, "<td class=prose>");
        add_value(html, value, KILN_CELL_PLAIN);
    }
    kiln_buffer_printf(html, "</table>");
}
