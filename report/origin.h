/* A report's source, task and raw samples. Both append nothing for a report without them. */
#ifndef KILN_REPORT_ORIGIN_H
#define KILN_REPORT_ORIGIN_H

#include <jansson.h>

#include "common/buffer.h"

/* Lines of the summary. */
void kiln_render_origin(const json_t *report, kiln_buffer *text);

/* Sections of the page. A client that has the raw samples may add "previews" to the report, with
 * "place" and "text" or "jpeg" for each; the worst are then shown. So are its
 * "transcripts", with "sample", "original" and "converted" for each. */
void kiln_html_origin(kiln_buffer *html, const json_t *report);

#endif
