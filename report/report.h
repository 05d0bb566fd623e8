/* A report as data. docs/report.md lists the fields of its JSON.
 *
 * Text need not be UTF-8. What the report does not hold in its arena must outlive it. */
#ifndef KILN_REPORT_REPORT_H
#define KILN_REPORT_REPORT_H

#include "common/precision.h"
#include "common/sha256.h"
#include "common/target.h"
#include "report/verification.h"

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

typedef struct {
    const char *family;
    size_t count;
} kiln_report_op;

typedef struct {
    const char *pass, *node, *reason;
} kiln_report_decline;

typedef struct {
    const char *name;
    double seconds;
} kiln_report_stage;

typedef struct {
    const char *device, *kind, *architecture;
    int threads, cores;
} kiln_report_hardware;

typedef struct {
    bool generated;
    size_t count, distinct, tuning, held_out;
    int seed; /* Of the split. */
} kiln_report_samples;

/* One file of a model of several. */
typedef struct {
    const char *role, *file;
    kiln_digest digest; /* Zeroed if it was not written. */
    uint64_t source_bytes, converted_bytes;
    double lowered_macs;
} kiln_report_part;

typedef struct {
    kiln_arena *arena;
    const char *name;
    kiln_precision precision;
    double budget;
    kiln_verification verification;
    kiln_sentences advice; /* Of the job. The verification's follows it. */

    kiln_report_samples samples;
    uint64_t source_bytes, converted_bytes;    /* The second is zero if no model was written. */
    double lowered_macs, lowered_weight_bytes; /* Shares; NaN if unknown. */
    KILN_VECTOR(kiln_report_part) parts;
    KILN_VECTOR(kiln_report_op) ops;
    KILN_VECTOR(kiln_report_layer) layers;
    KILN_VECTOR(kiln_report_decline) declined;

    KILN_VECTOR(kiln_report_plan) plans;
    size_t attempt, attempt_count; /* From 1; zero if no plan was verified. */
    bool search_was_cut;
    KILN_VECTOR(kiln_report_stage) stages;

    struct {
        kiln_digest source, graph, samples, recipe, result; /* Zeroed where there is none. */
    } hashes;
    kiln_report_hardware hardware;
    const char *runtime_version; /* ONNX Runtime's, which gives the reference. */
    kiln_target target;
    const char *target_runtime_version; /* Of what the result was run on. */
} kiln_report;

/* Starts as a rejection. */
kiln_report *kiln_report_create(const char *name, kiln_precision precision, double budget);
void kiln_report_destroy(kiln_report *report);

/* Adds what the user should know or try, as a sentence. */
void kiln_report_add_advice(kiln_report *report, const char *format, ...) KILN_PRINTF(2);

/* Rejects the job, whatever was set before. */
void kiln_report_reject(kiln_report *report, const char *format, ...) KILN_PRINTF(2);

/* For a job that stops before its search. `doubt` is a clause. */
void kiln_report_end_unproven(kiln_report *report, const char *doubt);

/* Copies the plan and its label. */
void kiln_report_add_plan(kiln_report *report, const kiln_report_plan *plan);

/* Adds to the stage's time if it is there already. */
void kiln_report_add_stage(kiln_report *report, const char *stage, double seconds);

#endif
