/* Runs a command's work in a child process, so that a model that crashes ONNX Runtime is named, and
 * neither that nor an interruption leaves scratch files behind. */
#ifndef KILN_CLIENTS_CLI_SHIELD_H
#define KILN_CLIENTS_CLI_SHIELD_H

#include "common/error.h"

typedef struct {
    const char *scratch; /* A folder that is removed afterwards. */
    const char *suspect; /* The work sets it to the running model's path, from argv. */
} kiln_shield;

/* Call it before any thread is started. It returns in both processes, each time with the exit
 * status for main to return. */
int kiln_shield_run(int (*work)(kiln_shield *shield, const void *context), const void *context);

#endif
