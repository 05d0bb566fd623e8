/* What the parts of the HTML page share. */
#ifndef KILN_REPORT_MARKUP_H
#define KILN_REPORT_MARKUP_H

#include "report/fields.h"
#include "report/render.h"

typedef enum {
    KILN_CELL_PLAIN,
    KILN_CELL_PROSE, /* May be long, and break anywhere. */
    KILN_CELL_PERCENT,
    KILN_CELL_RATIO,
    KILN_CELL_QUANTITY,
    KILN_CELL_ROW_NUMBER,
    KILN_CELL_RUN,
    KILN_CELL_WORST_SAMPLES,

    /* Plain, in a column that is left out if it is all zeros, or repeats "error". */
    KILN_CELL_UNLESS_ZERO,
    KILN_CELL_UNLESS_ERROR,
} kiln_cell_style;

/* Lists of columns end with a zeroed one. */
typedef struct {
    const char *heading, *key;
    kiln_cell_style style;
} kiln_column;

/* A member of `row`, with its interval if it has one. */
void kiln_html_cell(kiln_buffer *html, const json_t *row, const char *key, kiln_cell_style style);

/* Columns that no row fills are left out, and a long table starts folded. */
void kiln_html_table(kiln_buffer *html, const char *id, const json_t *rows,
                     const kiln_column *columns);

/* A row for each member of an object. */
void kiln_html_members(kiln_buffer *html, const char *id, json_t *object);

/* Error against latency for the plans tried. Nothing if there were none. */
void kiln_html_plan_plot(kiln_buffer *html, const json_t *report);

/* A bar for each layer: its error, in the colour of its precision. */
void kiln_html_layer_chart(kiln_buffer *html, const json_t *report);

#endif
