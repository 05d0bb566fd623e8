/* Builds the JSON report. docs/verification.md lists its fields.
 *
 * Setters copy what they are given and take any text, UTF-8 or not. A figure that is not finite
 * becomes null. Release a report with json_decref. */
#ifndef KILN_VERIFY_REPORT_H
#define KILN_VERIFY_REPORT_H

#include <jansson.h>

#include "verify/timing.h"
#include "verify/verdict.h"

enum { KILN_REPORT_SCHEMA = 1 };

typedef struct {
    const char *name, *kind, *precision;
    const char *method; /* Such as "row, smoothed"; may be NULL. */
    double error;       /* What lowering it costs, or would; NaN if unknown. */
    double macs;        /* For one sample. */
} kiln_report_layer;

typedef struct {
    const char *label;
    double error, bound;
    double ms; /* NaN if it was not timed. */
    double lowered_macs;
    bool chosen;
} kiln_report_plan;

/* Starts as a rejection, with every field of the contract, the hardware and the versions. */
json_t *kiln_report_create(const char *name, const char *precision, double budget,
                           const kiln_machine *machine);

void kiln_report_set_samples(json_t *report, const kiln_samples *samples);

/* Sets the verdict, its reason, the outputs, the runs and the result's hash. */
void kiln_report_set_verification(json_t *report, const kiln_verification *verification);

/* Rejects the job, whatever was set before. */
void kiln_report_reject(json_t *report, const char *format, ...) KILN_PRINTF(2);

/* `what` is "source" or "recipe". */
void kiln_report_set_hash(json_t *report, const char *what, const kiln_digest *digest);

/* All three were timed together, `fp32` first. `stock` is the result without Kiln's provider, and
 * may be NULL. */
void kiln_report_set_latency(json_t *report, const kiln_latency *fp32,
                             const kiln_latency *converted, const kiln_latency *stock);
void kiln_report_set_size(json_t *report, uint64_t source_bytes, uint64_t converted_bytes);
void kiln_report_set_lowered(json_t *report, double macs, double weight_bytes);

/* Counts the converted model's fused ops by family, and lists its notes as what was declined. */
void kiln_report_set_model(json_t *report, const kiln_model *model);

void kiln_report_add_layer(json_t *report, const kiln_report_layer *layer);
void kiln_report_add_plan(json_t *report, const kiln_report_plan *plan);

/* Adds to the stage's time if it is there already. */
void kiln_report_add_stage(json_t *report, const char *stage, double seconds);

/* What the user should know or try, as a sentence. */
void kiln_report_add_advice(json_t *report, const char *format, ...) KILN_PRINTF(2);

kiln_status kiln_report_write(const json_t *report, const char *path, kiln_error *err);

/* For other fields: JSON values that are never NULL. */
json_t *kiln_json_text(const char *text);
json_t *kiln_json_number(double value);

#endif
