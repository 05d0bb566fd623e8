/* A subcommand of kiln: its flags, its help and its entry point. Each is a row in main.c. */
#ifndef KILN_CLIENTS_CLI_COMMAND_H
#define KILN_CLIENTS_CLI_COMMAND_H

#include <jansson.h>
#include <stdbool.h>

#include "common/error.h"
#include "common/memory.h"

enum { KILN_EXIT_OK, KILN_EXIT_REJECTED, KILN_EXIT_BAD_INPUT, KILN_EXIT_FAILURE };

/* Lists of flags end with a zeroed one. */
typedef struct {
    const char *name;       /* Without dashes. Users may write _ for -. */
    const char *value_name; /* NULL for a flag that takes no value. */
    const char *help;
    char letter; /* Its short form, or 0. */
} kiln_flag;

typedef struct {
    const char *name, *value;
} kiln_setting;

/* A parsed command line. The strings last as long as the program. */
typedef struct {
    KILN_VECTOR(const char *) operands;
    KILN_VECTOR(kiln_setting) settings;
} kiln_arguments;

typedef struct {
    const char *name;
    const char *operands; /* As help shows them: "ORIGINAL CONVERTED". */
    size_t least_operands, most_operands;
    const char *summary;       /* One line. NULL hides the command. */
    const char *examples;      /* Lines, each ending in a newline. */
    const kiln_flag *flags[5]; /* Up to five lists. */
    bool takes_job_options;

    /* Returns the exit status. */
    int (*run)(const kiln_arguments *arguments);
} kiln_command;

/* All the commands, in the order of the help, and then NULL. */
extern const kiln_command *const kiln_commands[];

typedef KILN_VECTOR(kiln_flag) kiln_flag_list;

/* The command's own flags, then the job options. Free the items. */
kiln_flag_list kiln_command_flags(const kiln_command *command);

/* `argv` starts after the command's name. Release `arguments` even if this fails. */
kiln_status kiln_arguments_parse(const kiln_command *command, int argc, char **argv,
                                 kiln_arguments *arguments, kiln_error *err);
void kiln_arguments_free(kiln_arguments *arguments);

/* The flag's last value, "" if it takes none, or NULL if it was not given. */
const char *kiln_argument(const kiln_arguments *arguments, const char *name);

/* These leave `*value` alone if the flag was not given. A size is in bytes, or ends in K, M, G or
 * T. */
kiln_status kiln_argument_int(const kiln_arguments *arguments, const char *name, int least,
                              int most, int *value, kiln_error *err);
kiln_status kiln_argument_size(const kiln_arguments *arguments, const char *name, uint64_t *value,
                               kiln_error *err);

void kiln_command_print_help(const kiln_command *command);

/* --json, and the way to obey it. */
extern const kiln_flag kiln_json_flags[];
void kiln_command_print_json(const json_t *value);

/* Prints a line on stderr. Other people's text is safe in it. */
void kiln_command_tell(const char *format, ...) KILN_PRINTF(1);

/* Prints the error on stderr and returns the exit status that it calls for. */
int kiln_command_fail(const kiln_error *err);

/* Finds the name that a mistyped one most likely meant. Start it as {.typed = ...}. */
typedef struct {
    const char *typed, *best;
    size_t distance;
} kiln_suggestion;

void kiln_suggestion_consider(kiln_suggestion *suggestion, const char *name);

#endif
