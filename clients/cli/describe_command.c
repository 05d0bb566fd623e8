/* kiln describe: the build runs it to make the man page and the completion scripts. */
#include <stdio.h>
#include <string.h>

#include "clients/cli/describe.h"

static int run(const kiln_arguments *arguments)
{
    static const struct {
        const char *name;
        void (*print)(void);
    } formats[] = {
        {"man", kiln_describe_man_page},
        {"bash", kiln_describe_bash},
        {"zsh", kiln_describe_zsh},
        {"fish", kiln_describe_fish},
    };
    for (size_t i = 0; i < KILN_COUNT(formats); i++) {
        if (strcmp(formats[i].name, arguments->operands.items[0]) == 0) {
            formats[i].print();
            return KILN_EXIT_OK;
        }
    }
    kiln_error err;
    kiln_fail(&err, KILN_ERR_USAGE, "describe takes man, bash, zsh or fish");
    return kiln_command_fail(&err);
}

const kiln_command kiln_describe_command = {
    .name = "describe",
    .operands = "FORMAT",
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
