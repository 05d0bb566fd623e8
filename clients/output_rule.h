/* The parts of the rule in outputs.h that saving applies. */
#ifndef KILN_CLIENTS_OUTPUT_RULE_H
#define KILN_CLIENTS_OUTPUT_RULE_H

#include "clients/outputs.h"

bool kiln_file_has_hash(const char *path, const char *hash);

/* A link counts, even one that leads nowhere. NULL is not taken. */
bool kiln_path_is_taken(const char *path);
bool kiln_path_is_link(const char *path);

/* Neither need exist yet, but their folders must. */
bool kiln_paths_name_one_file(const char *a, const char *b);

kiln_status kiln_refuse_foreign(const char *path, kiln_error *err);

/* The first number under which all of the paths can be set aside. Some may be NULL. */
int kiln_free_aside_number(char *const *paths, size_t count);

/* `*aside`, to be freed, is NULL if this fails. */
kiln_status kiln_file_set_aside(const char *path, int number, char **aside, kiln_error *err);

/* The file of the job's outcome that goes to output `part`, or NULL. */
const json_t *kiln_output_file(const json_t *view, kiln_output_part part);

/* Where one of an outcome's files goes if it is the model's external data, or else NULL. Free it.
 */
char *kiln_output_weights_path(const kiln_outputs *outputs, const json_t *file);

/* kiln_outputs_check, now that the job's results are known. */
kiln_status kiln_outputs_check_job(const kiln_outputs *outputs, kiln_connection *connection,
                                   const json_t *view, kiln_error *err);

/* Must the model that is there be set aside before the job's takes its name? */
bool kiln_outputs_must_keep_model(const kiln_outputs *outputs, const json_t *view);

/* Renames the earlier model, and what goes with it. `*model` is NULL, or a path to free. */
kiln_status kiln_outputs_set_aside(const kiln_outputs *outputs, char **model, kiln_error *err);

#endif
