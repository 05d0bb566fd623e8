/* Tables of text. A grid is a JSON list of rows, headings first, and each row is a list of strings.
 * The text may be anyone's. A cell may also be {"text", "link"}, where the URL is ours. */
#ifndef KILN_REPORT_GRID_H
#define KILN_REPORT_GRID_H

#include <jansson.h>

#include "common/buffer.h"

/* Aligned for a terminal. */
void kiln_grid_text(const json_t *grid, kiln_buffer *text);

void kiln_grid_html(const json_t *grid, const char *id, kiln_buffer *html);

#endif
