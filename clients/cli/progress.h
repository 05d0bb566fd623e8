/* Shows on stderr how a job is going: a bar on a terminal, and a line for each stage elsewhere. */
#ifndef KILN_CLIENTS_CLI_PROGRESS_H
#define KILN_CLIENTS_CLI_PROGRESS_H

#include "clients/cli/service.h"

typedef struct {
    const char *prefix; /* Such as "[2/7] ", or NULL. */
    bool is_quiet;
    bool is_attached;       /* As in kiln_job_wait. */
    bool keeps_long_search; /* At a first Ctrl-C. */

    /* The rest starts zeroed. */
    uint64_t began_ms, search_began_ms, printed_ms;
    char stage[32];
    bool has_bar, has_warned;
} kiln_progress;

/* Waits for the job while showing it. */
kiln_status kiln_progress_follow(kiln_progress *progress, kiln_connection *connection,
                                 const char *job, json_t **view, kiln_error *err);

/* Has the job done so much since its search began that it should not be lost to one key? */
bool kiln_progress_has_searched_long(const kiln_progress *progress);

/* Says so if the view is of a queued job that no connected worker can run. */
bool kiln_progress_warn_if_stranded(const json_t *view);

#endif
