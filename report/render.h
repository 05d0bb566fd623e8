/* A report for people. Both forms are made from its JSON alone, and bear with missing fields. */
#ifndef KILN_REPORT_RENDER_H
#define KILN_REPORT_RENDER_H

#include <jansson.h>

#include "common/buffer.h"

/* Appends a few lines for a terminal: verdict, error, size and speed-up. */
void kiln_render_summary(const json_t *report, kiln_buffer *text);

/* Appends one page that needs no script and no other file. */
void kiln_render_html(const json_t *report, kiln_buffer *html);

/* Appends the README.md of a result's folder. */
void kiln_render_model_card(const json_t *report, kiln_buffer *card);

/* Appends all that comes before a page's title. It lets no script run. */
void kiln_html_open_page(kiln_buffer *html);

/* Appends someone else's text, safe in an element or a quoted attribute. */
void kiln_html_text(kiln_buffer *html, const char *text);

#endif
