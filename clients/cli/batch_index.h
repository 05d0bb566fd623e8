/* What came of a batch, as a table, CSV, JSON and a page. A row is a map of the columns' names. */
#ifndef KILN_CLIENTS_CLI_BATCH_INDEX_H
#define KILN_CLIENTS_CLI_BATCH_INDEX_H

#include <jansson.h>

#include "clients/outputs.h"

/* Adds the verdict, reason and figures of a report to a row. */
void kiln_batch_row_add_report(json_t *row, const json_t *report);

void kiln_batch_index_print(const json_t *rows);

/* May the index be written there? */
kiln_status kiln_batch_index_check(const char *folder, const kiln_parcel *inputs, kiln_error *err);

/* Writes index.csv, index.json and index.html. */
kiln_status kiln_batch_index_write(const json_t *rows, const char *folder, kiln_error *err);

#endif
