/* What a job adds to its results for the folder that users ship. */
#ifndef KILN_WORKERS_PACKAGE_H
#define KILN_WORKERS_PACKAGE_H

#include <jansson.h>

#include "common/error.h"

/* Adds the client's account of the source to the report. If the spec has companions, copies them to
 * the results with a model card, and lists them in the report. The spec's paths are relative to the
 * current folder. */
kiln_status kiln_results_package(const json_t *spec, const char *results, kiln_error *err);

#endif
