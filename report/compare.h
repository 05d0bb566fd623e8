/* Two reports, side by side. docs/commands.md has the comparison's fields, and the Python client's
 * compare.py makes the same. */
#ifndef KILN_REPORT_COMPARE_H
#define KILN_REPORT_COMPARE_H

#include <jansson.h>

#include "common/buffer.h"

typedef struct {
    const char *label; /* What the user called it, in UTF-8. */
    const json_t *report;
} kiln_compared;

json_t *kiln_compare(kiln_compared a, kiln_compared b);

void kiln_comparison_text(const json_t *comparison, kiln_buffer *text);
void kiln_comparison_html(const json_t *comparison, kiln_buffer *html);

#endif
