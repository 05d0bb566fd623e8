/* The kiln command: finds the subcommand, parses its flags and runs it. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "clients/cli/command.h"

/* In the order of the help. Row `name` is the kiln_command called kiln_name_command. */
// clang-format off
#define COMMANDS(ROW) \
    ROW(convert) \
    ROW(batch) \
    ROW(generate) \
    ROW(verify) \
    ROW(inspect) \
    ROW(submit) \
    ROW(wait) \
    ROW(fetch) \
    ROW(report) \
    ROW(compare) \
    ROW(models) \
    ROW(alias) \
    ROW(page) \
    ROW(list) \
    ROW(status) \
    ROW(logs) \
    ROW(cancel) \
    ROW(broker) \
    ROW(worker) \
    ROW(store) \
    ROW(doctor) \
    ROW(keygen) \
    ROW(run_job) \
    ROW(check_gpu) \
    ROW(describe) \
    /* End of the table. */
// clang-format on

#define DECLARE(name) extern const kiln_command kiln_##name##_command;
#define ADDRESS(name) &kiln_##name##_command,
COMMANDS(DECLARE)
const kiln_command *const kiln_commands[] = {COMMANDS(ADDRESS) NULL};

static void print_overview(FILE *out)
{
    fprintf(out, "Kiln converts ONNX models to int8, int4, fp8 or fp16, and checks the result.\n\n"
                 "usage: kiln COMMAND [arguments]\n\nCommands:\n");
    for (const kiln_command *const *command = kiln_commands; *command; command++)
        if ((*command)->summary)
            fprintf(out, "  %-9s %s\n", (*command)->name, (*command)->summary);
    fprintf(out, "\nExample:\n"
                 "  kiln convert model.onnx --precision int8 --samples samples.npz -o out.onnx\n\n"
                 "'kiln COMMAND --help' lists a command's flags; 'kiln --version' the version.\n"
                 "Exit status: 0 verified, 1 rejected or unproven, 2 bad usage or input, "
                 "3 failure.\n");
}

static kiln_status find_command(const char *name, const kiln_command **found, kiln_error *err)
{
    kiln_suggestion suggestion = {.typed = name};
    for (const kiln_command *const *command = kiln_commands; (*found = *command); command++) {
        if (strcmp((*command)->name, name) == 0)
            return KILN_OK;
        if ((*command)->summary)
            kiln_suggestion_consider(&suggestion, (*command)->name);
    }
    if (suggestion.best)
        return kiln_fail(err, KILN_ERR_USAGE, "there is no command '%s'; did you mean '%s'?", name,
                         suggestion.best);
    return kiln_fail(err, KILN_ERR_USAGE, "there is no command '%s'; see 'kiln --help'", name);
}

static bool asks_for_help(int argc, char **argv)
{
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++)
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0)
            return true;
    return false;
}

static int run(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return KILN_EXIT_BAD_INPUT;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("kiln %s\n", KILN_VERSION);
        return KILN_EXIT_OK;
    }
    bool help_first = strcmp(argv[1], "help") == 0 || asks_for_help(2, argv);
    if (help_first && argc == 2) {
        print_overview(stdout);
        return KILN_EXIT_OK;
    }

    kiln_error err = {0};
    const kiln_command *command;
    if (find_command(argv[help_first ? 2 : 1], &command, &err) != KILN_OK)
        return kiln_command_fail(&err);
    if (command->summary && (help_first || asks_for_help(argc, argv))) {
        kiln_command_print_help(command);
        return KILN_EXIT_OK;
    }

    signal(SIGXFSZ, SIG_IGN); /* A limit on file size then fails the write, which names the file. */
    kiln_arguments arguments;
    int status = kiln_arguments_parse(command, argc - 2, argv + 2, &arguments, &err) == KILN_OK
                     ? command->run(&arguments)
                     : kiln_command_fail(&err);
    kiln_arguments_free(&arguments);
    return status;
}

int main(int argc, char **argv)
{
    /* The next file opened would otherwise get a closed stream's number, and its text. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDONLY);

    int status = run(argc, argv);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    kiln_command_tell("cannot write to stdout; its disk may be full");
    return KILN_EXIT_FAILURE;
}
