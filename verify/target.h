/* How a target's models are run: the runtimes that a machine has, and the sessions to open. */
#ifndef KILN_VERIFY_TARGET_H
#define KILN_VERIFY_TARGET_H

#include "verify/session.h"

typedef struct {
    kiln_executor executor;   /* Opens a file as the runtime's users would. */
    const char *run, *phrase; /* What a report and a reason call that. */

    /* KILN_ERR_UNAVAILABLE, with the command that installs it, if it is missing. */
    kiln_status (*load)(const char **version, kiln_error *err);

    /* The library that `load` would load, or NULL; free it. NULL for a runtime that is linked. */
    char *(*locate)(void);
} kiln_runtime_row;

extern const kiln_runtime_row kiln_runtimes[KILN_RUNTIME_COUNT];

static inline const kiln_runtime_row *kiln_target_runtime(kiln_target target)
{
    return &kiln_runtimes[kiln_targets[target].runtime];
}

/* Loads the target's runtime, and settles the machine's device: `asked` is the user's choice. */
kiln_status kiln_machine_aim(kiln_machine *machine, kiln_target target, kiln_device asked,
                             kiln_error *err);

/* What runs a result at its best. */
kiln_executor kiln_result_executor(const kiln_machine *machine);

/* What runs the fp32 model that every speed-up is measured against. */
kiln_executor kiln_baseline_executor(const kiln_machine *machine);

#endif
