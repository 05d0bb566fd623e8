/* What lets a batch resume. It lies in the user's state folder, apart from the results that people
 * publish, and holds no model and no sample. */
#ifndef KILN_CLIENTS_CLI_BATCH_STATE_H
#define KILN_CLIENTS_CLI_BATCH_STATE_H

#include "protocol/message.h"

/* Starts zeroed. */
typedef struct {
    char *folder;  /* NULL if there is nowhere to keep it. */
    kiln_id token; /* From which the ids of the batch's jobs follow. */
} kiln_batch_state;

/* Takes up the state of the last run into `output_folder`, which must exist. With `skips_cache`
 * that run is forgotten, unless it had the flag too and was interrupted. */
void kiln_batch_state_open(kiln_batch_state *state, const char *output_folder, bool skips_cache);

/* Notes that every job has had its turn. If all succeeded, nothing is left to resume. */
void kiln_batch_state_finish(const kiln_batch_state *state, bool has_succeeded);
void kiln_batch_state_free(kiln_batch_state *state);

/* The view of a job whose results were saved, for when its store is gone. Recalling gives NULL, or
 * a view to release. */
void kiln_batch_state_remember(const kiln_batch_state *state, const json_t *view);
json_t *kiln_batch_state_recall(const kiln_batch_state *state, const kiln_id *job);

#endif
