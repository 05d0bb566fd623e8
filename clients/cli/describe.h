/* The commands' tables, printed in the forms that other programs read. */
#ifndef KILN_CLIENTS_CLI_DESCRIBE_H
#define KILN_CLIENTS_CLI_DESCRIBE_H

#include "clients/cli/command.h"

/* Each command that the help lists. `command` is a pointer to its row. */
#define KILN_EACH_LISTED_COMMAND(command)                                                          \
    for (const kiln_command *const *(command) = kiln_commands; *(command); (command)++)            \
        if ((*(command))->summary)

void kiln_describe_man_page(void);
void kiln_describe_bash(void);
void kiln_describe_zsh(void);
void kiln_describe_fish(void);

#endif
