#include "report/grid.h"

#include <locale.h>
#include <wchar.h>

#include "report/fields.h"
#include "report/render.h"

enum { GAP = 2 };

static const char *text_of(const json_t *cell)
{
    return json_is_string(cell) ? json_string_value(cell) : kiln_member_text(cell, "text");
}

/* Appends the cell, and returns the columns that it takes on a terminal. */
static int append_cell(const json_t *cell, kiln_buffer *text)
{
    size_t start = text->size_bytes;
    kiln_buffer_append_printable(text, text_of(cell));
    size_t size_bytes = text->size_bytes - start;
    wchar_t *wide = kiln_alloc(size_bytes + 1, sizeof *wide);
    size_t length = mbstowcs(wide, kiln_buffer_text(text) + start, size_bytes + 1);
    int width = length == (size_t)-1 ? -1 : wcswidth(wide, length);
    free(wide);
    return width < 0 ? (int)size_bytes : width;
}

void kiln_grid_text(const json_t *grid, kiln_buffer *text)
{
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0), before = uselocale(utf8);
    size_t column_count = json_array_size(json_array_get(grid, 0));
    int *widths = kiln_alloc(column_count, sizeof *widths);
    kiln_buffer trial = {0};
    const json_t *row;
    KILN_EACH_ITEM (row, grid) {
        for (size_t c = 0; c < column_count; c++) {
            int width = append_cell(json_array_get(row, c), &trial);
            widths[c] = KILN_MAX(widths[c], width);
        }
    }
    KILN_EACH_ITEM (row, grid) {
        for (size_t c = 0; c < column_count; c++) {
            int width = append_cell(json_array_get(row, c), text);
            kiln_buffer_printf(text, "%*s", c + 1 < column_count ? widths[c] + GAP - width : 0, "");
        }
        kiln_buffer_printf(text, "\n");
    }
    kiln_buffer_free(&trial);
    free(widths);
    uselocale(before);
    if (utf8)
        freelocale(utf8);
}

static void append_html_cell(const json_t *cell, kiln_buffer *html)
{
    const char *link = kiln_member_text(cell, "link");
    if (*link) {
        kiln_buffer_printf(html, "<a href='");
        kiln_html_text(html, link);
        kiln_buffer_printf(html, "'>");
    }
    kiln_html_text(html, text_of(cell));
    kiln_buffer_printf(html, "%s", *link ? "</a>" : "");
}

void kiln_grid_html(const json_t *grid, const char *id, kiln_buffer *html)
{
    const json_t *row, *cell;
    kiln_buffer_printf(html, "<div class=scroll><table id=%s>", id);
    KILN_EACH_ITEM (row, grid) {
        kiln_buffer_printf(html, "\n<tr>");
        KILN_EACH_ITEM (cell, row) {
            kiln_buffer_printf(html, row_index ? "<td class=prose>" : "<th>");
            append_html_cell(cell, html);
        }
    }
    kiln_buffer_printf(html, "</table></div>\n");
}
