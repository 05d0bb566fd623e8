/* Runs a command's work in a child process, under a job's limits on time and memory. A model that
 * crashes ONNX Runtime is named, and neither that nor an interruption leaves scratch files. */
#ifndef KILN_CLIENTS_CLI_SHIELD_H
#define KILN_CLIENTS_CLI_SHIELD_H

#include "clients/cli/command.h"

/* --memory and --timeout. */
extern const kiln_flag kiln_shield_flags[];

typedef struct {
    const char *scratch; /* A folder that is removed afterwards. */
    const char *suspect; /* The work sets it to the running model's path, from argv. */
} kiln_shield;

/* Returns the exit status. */
typedef int (*kiln_shielded_work)(kiln_shield *shield, const kiln_arguments *arguments);

/* Call it before any thread is started. It returns in both processes, each time with the exit
 * status for main to return. */
int kiln_shield_run(kiln_shielded_work work, const kiln_arguments *arguments);

#endif
