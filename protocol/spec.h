/* What a job is to do, and what came of it.
 *
 * A spec is {"name", "options", "files", "model", "encoder"?, "generation"?, "samples"?, "recipe"?,
 * "about"?}, where those from "model" on are paths among the files. An outcome is {"verdict",
 * "reason", "files"} or {"error"}. */
#ifndef KILN_PROTOCOL_SPEC_H
#define KILN_PROTOCOL_SPEC_H

#include "common/sha256.h"
#include "protocol/message.h"
#include "protocol/options.h"

enum { KILN_MAX_FILES = 16384, KILN_MAX_NAME_BYTES = 127 };

/* The paths of an outcome's files. Any other is a companion, or the model's external data. */
#define KILN_OUTCOME_REPORT "report.json"
#define KILN_OUTCOME_MODEL "model.onnx"
#define KILN_OUTCOME_RECIPE "recipe.json"

/* Of a model of several files. The decoder stands for it where one file must. */
#define KILN_OUTCOME_ENCODER "encoder_model.onnx"
#define KILN_OUTCOME_DECODER "decoder_model_merged.onnx"
#define KILN_OUTCOME_TRANSCRIPTS                                                                   \
    "transcripts.json" /* Of the worst samples, for the page alone.                                \
                        */

/* The names that a result's ONNX files can have. It ends with NULL. */
extern const char *const kiln_model_file_names[];

/* KILN_OUTCOME_DECODER for the spec, outcome or report of a model of several files; otherwise
 * KILN_OUTCOME_MODEL. */
const char *kiln_main_file_name(const json_t *owner);

/* The hash that a report gives for the result's ONNX file of that name, or "". */
const char *kiln_report_model_hash(const json_t *report, const char *name);

/* A spec's files under this prefix are its companions: configuration and preprocessor files, which
 * go into the result's folder as they are. The outcome has them too, with a model card. */
#define KILN_COMPANIONS "folder/"
#define KILN_MODEL_CARD "README.md"

/* A companion's path within the result's folder, or NULL for a file with another role. */
const char *kiln_companion_path(const json_t *file);

/* Has a spec or an outcome any companion? */
bool kiln_files_make_a_folder(const json_t *owner);

/* Is it relative, with no part that is empty or hidden? */
bool kiln_folder_path_is_safe(const char *path);

/* Checks all of a spec and reads its options, which borrow from it. */
kiln_status kiln_spec_read(const json_t *spec, kiln_job_options *options, kiln_error *err);

/* Equal for two valid specs that ask for the same work, however they spell it. */
kiln_digest kiln_spec_key(const json_t *spec, const kiln_job_options *options);

/* Equal for two specs on the same model and external data, whatever else they ask. */
kiln_id kiln_spec_weights(const json_t *spec);

/* The options that differ from their defaults, as a map of strings. */
json_t *kiln_job_options_to_json(const kiln_job_options *options);

kiln_status kiln_outcome_check(const json_t *outcome, kiln_error *err);

/* The file at `path` in a spec or outcome, or NULL. */
json_t *kiln_files_find(const json_t *owner, const char *path);

/* The hash of a file that has been checked. */
kiln_digest kiln_file_digest(const json_t *file);

#endif
