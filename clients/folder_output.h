/* The rule of outputs.h for a result that is a folder. The user or Kiln names the folder, and Kiln
 * the files in it. Its report.json lists them with their hashes, and so tells which are Kiln's. */
#ifndef KILN_CLIENTS_FOLDER_OUTPUT_H
#define KILN_CLIENTS_FOLDER_OUTPUT_H

#include "clients/outputs.h"

bool kiln_outputs_have_folder(const kiln_outputs *outputs);

/* The other outputs, less a report that is the folder's own. They borrow the paths. */
kiln_outputs kiln_outputs_beside_folder(const kiln_outputs *outputs);

/* Before the job, `connection` and `view` are NULL. */
kiln_status kiln_folder_output_check(const kiln_outputs *outputs, kiln_connection *connection,
                                     const json_t *view, kiln_error *err);

/* Writes a checked folder: its report, and the rest if kiln_job_is_fit. What an earlier result has
 * and this one lacks is set aside. `*model` is NULL, or the earlier model's new path, to free. */
kiln_status kiln_folder_output_save(const kiln_outputs *outputs, kiln_connection *connection,
                                    const json_t *view, char **model, kiln_error *err);

bool kiln_folder_output_is_saved(const kiln_outputs *outputs, const json_t *view);

/* Sets aside all of an earlier result, if a new one could have replaced it. */
kiln_status kiln_folder_output_withdraw(const kiln_outputs *outputs, char **model, kiln_error *err);

#endif
