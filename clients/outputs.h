/* Where a job's results go, and the one rule for what they may replace.
 *
 *  1. No input of the job is written over, under any of its names, and no two outputs share a file.
 *  2. A name that the user gave is written. A name that Kiln or a worker chose is written only if
 * it is free, or holds Kiln's unchanged result for the same model.
 *  3. Nothing is deleted. An earlier model is set aside, by renaming it with its recipe and report,
 *     where a report that hands out no model is written. So is one under a name of Kiln's that has
 *     Kiln's ops but no known origin, as after a run in another container.
 *
 * A model's path that ends with a slash is a folder, for which folder_output.h applies the rule.
 * The Python client's outputs.py follows the same rule. */
#ifndef KILN_CLIENTS_OUTPUTS_H
#define KILN_CLIENTS_OUTPUTS_H

#include "clients/jobs.h"

typedef enum {
    KILN_OUTPUT_MODEL,
    KILN_OUTPUT_RECIPE,
    KILN_OUTPUT_TUNING,
    KILN_OUTPUT_HTML,
    KILN_OUTPUT_REPORT,
    KILN_OUTPUT_COUNT
} kiln_output_part;

extern const char *const kiln_output_labels[KILN_OUTPUT_COUNT];

/* What makes two results those of the same model: any one of these in common. Each may be NULL. */
typedef struct {
    const char *place;       /* The source's absolute path, or its address on the hub. */
    const char *source_hash; /* As the report gives it. */

    /* The model was asked for by its name, so any result that this broker still has will do. */
    kiln_connection *registry;
} kiln_origin;

/* Starts zeroed. Only the paths are owned. */
typedef struct {
    char *paths[KILN_OUTPUT_COUNT];     /* NULL for what is not wanted. */
    bool is_default[KILN_OUTPUT_COUNT]; /* Kiln chose the name. */
    bool allows_unproven;
    bool keeps_receipts;       /* So that a later command may replace these by default. */
    const kiln_parcel *inputs; /* NULL if they are not at hand; the broker then knows them. */
    kiln_origin origin;
    const json_t *previews;    /* Of raw samples, for the page alone; or NULL. */
    const json_t *transcripts; /* Likewise. Saving fetches them. */
} kiln_outputs;

void kiln_outputs_free(kiln_outputs *outputs);

/* For a job with companions: makes the model's path a folder's, unless the user named an .onnx. */
void kiln_outputs_expect_folder(kiln_outputs *outputs);

/* Does the rule let every path be written? For asking before the work; saving asks again. */
kiln_status kiln_outputs_check(const kiln_outputs *outputs, kiln_error *err);

/* The same for one more file under a name of Kiln's, whose earlier versions hold `signature`. */
kiln_status kiln_outputs_check_extra(const char *path, const char *signature,
                                     const kiln_parcel *inputs, kiln_error *err);

/* Refuses a file that is one of the job's inputs. Whoever fetches may not be who submitted, so it
 * is known only by its content. */
kiln_status kiln_outputs_check_not_submitted(const char *path, kiln_connection *connection,
                                             const json_t *view, kiln_error *err);

typedef struct {
    json_t *report;
    bool has_model;        /* Whether the job's model may be handed out, wanted or not. */
    char *set_aside_model; /* Where the earlier model went, or NULL. */
} kiln_saved;

void kiln_saved_free(kiln_saved *saved);

/* Writes a finished job's results: its report, and the rest if kiln_job_is_fit. A failure to fetch
 * or write replaces none of the earlier files. Free `saved` either way. */
kiln_status kiln_outputs_save(const kiln_outputs *outputs, kiln_connection *connection,
                              const json_t *view, kiln_saved *saved, kiln_error *err);

/* Writes only a report and its page, as far as they are wanted. */
kiln_status kiln_outputs_save_report(const kiln_outputs *outputs, kiln_bytes text, json_t **report,
                                     kiln_error *err);

/* Are the job's results there already, as saving would leave them? */
bool kiln_outputs_are_saved(const kiln_outputs *outputs, const json_t *view);

/* Follows the third part of the rule for a failed job, whose report is a batch's index. What is not
 * Kiln's to replace stays. `*model` is NULL, or a path to free. */
kiln_status kiln_outputs_withdraw(const kiln_outputs *outputs, char **model, kiln_error *err);

#endif
