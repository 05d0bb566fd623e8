/* What a report says of its target. */
#ifndef KILN_REPORT_TARGET_H
#define KILN_REPORT_TARGET_H

#include <jansson.h>

#include "common/buffer.h"
#include "common/target.h"

/* A report of the first release names none, and is taken to have the default. */
const kiln_target_traits *kiln_report_target(const json_t *report);

/* Appends the runtime and its version, and what stood in for it if it did not run the result. */
void kiln_render_target(const json_t *report, kiln_buffer *text);

#endif
