/* The models of a batch, from a folder or from a manifest. */
#ifndef KILN_CLIENTS_CLI_BATCH_PLAN_H
#define KILN_CLIENTS_CLI_BATCH_PLAN_H

#include "clients/cli/command.h"
#include "common/arena.h"

/* Each model is the command line that would convert it: one operand, and a name among the settings.
 * Everything belongs to the arena. */
typedef struct {
    kiln_arena *arena;
    const kiln_arguments *common; /* What a model's own settings add to. */
    KILN_VECTOR(kiln_arguments) models;
} kiln_batch_plan;

/* Nothing in `skipped`, a folder, is taken for a model. */
kiln_status kiln_batch_plan_scan(kiln_batch_plan *plan, const char *folder, const char *skipped,
                                 kiln_error *err);

/* The paths in a manifest are relative to `folder`. */
kiln_status kiln_batch_plan_parse(kiln_batch_plan *plan, kiln_bytes manifest, const char *folder,
                                  kiln_error *err);

#endif
