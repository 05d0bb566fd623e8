/* --custom-ops, for the commands that run models on this machine. */
#ifndef KILN_CLIENTS_CLI_CUSTOM_OPS_H
#define KILN_CLIENTS_CLI_CUSTOM_OPS_H

#include "clients/cli/command.h"

extern const kiln_flag kiln_custom_ops_flags[];

/* Loads each library that the arguments name. */
kiln_status kiln_custom_ops_load(const kiln_arguments *arguments, kiln_error *err);

#endif
