/* The report's JSON. */
#ifndef KILN_REPORT_JSON_H
#define KILN_REPORT_JSON_H

#include "common/buffer.h"
#include "report/report.h"

void kiln_report_print_json(const kiln_report *report, kiln_buffer *text);

/* Values that are never NULL. Text that is not UTF-8 is escaped, and a figure that is not finite
 * becomes null. */
json_t *kiln_json_text(const char *text);
json_t *kiln_json_number(double value);
json_t *kiln_json_interval(double low, double high);

#endif
