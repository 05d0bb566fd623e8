/* The few figures of a report by which results are listed and compared, as one flat map: verdict,
 * earlier_verifier, precision, target, measure, budget, error, rel_l2, source_bytes,
 * converted_bytes, speedup, stock_speedup, converted_ms, noisy and lowered_macs. What a report
 * lacks is null. */
#ifndef KILN_REPORT_FIGURES_H
#define KILN_REPORT_FIGURES_H

#include <jansson.h>

#include "common/buffer.h"

json_t *kiln_figures_of(const json_t *report);

typedef struct {
    const char *heading;

    /* Appends plain text, which is "-" for what is not known. */
    void (*show)(const json_t *figures, kiln_buffer *text);
} kiln_figure_column;

extern const kiln_figure_column kiln_column_verdict, kiln_column_precision, kiln_column_target,
    kiln_column_budget, kiln_column_error, kiln_column_size, kiln_column_speedup,
    kiln_column_stock_speedup, kiln_column_latency, kiln_column_lowered;

/* What the column shows, as a JSON string that is safe on a terminal. */
json_t *kiln_figure_cell(const kiln_figure_column *column, const json_t *figures);

#endif
