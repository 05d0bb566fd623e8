/* What the parts of the HTML page share. */
#ifndef KILN_VERIFY_RENDER_MARKUP_H
#define KILN_VERIFY_RENDER_MARKUP_H

#include "verify/render/fields.h"

/* Appends someone else's text, safe in an element or a quoted attribute. */
void kiln_html_text(kiln_buffer *html, const char *text);

/* Error against latency for the plans tried. Nothing if there were none. */
void kiln_html_plan_plot(kiln_buffer *html, const json_t *report);

/* A bar for each layer: its error, in the colour of its precision. */
void kiln_html_layer_chart(kiln_buffer *html, const json_t *report);

#endif
