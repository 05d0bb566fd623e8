/* A table of versions, from the rows that a broker lists. */
#ifndef KILN_REPORT_VERSIONS_H
#define KILN_REPORT_VERSIONS_H

#include "report/fields.h"

/* A grid whose first column is NAME@VERSION. */
json_t *kiln_versions_grid(const json_t *versions);

/* Who FIELD and FIELD_name of a row stand for: the name, the start of the key, or "local". */
kiln_figure_text kiln_person(const json_t *row, const char *field);

/* A time in Unix milliseconds, to the minute and in the local zone. */
kiln_figure_text kiln_date(const json_t *row, const char *field);

#endif
