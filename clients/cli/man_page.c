/* kiln(1), in roff. */
#include <stdio.h>

#include "clients/cli/describe.h"
#include "protocol/options.h"

static const char opening[] =
    ".TH KILN 1 \"\" \"Kiln " KILN_VERSION "\"\n"
    ".SH NAME\n"
    "kiln \\- convert ONNX models to int8, fp8 or fp16, and check the result\n"
    ".SH SYNOPSIS\n"
    ".B kiln\n"
    ".I COMMAND\n"
    "[arguments] [flags]\n"
    ".br\n"
    ".B kiln \\-\\-help | \\-\\-version\n"
    ".SH DESCRIPTION\n"
    "Kiln lowers the precision of an fp32 model within an error budget, runs the result against\n"
    "the original on samples that it held out, and times both.\n"
    "The result is standard ONNX, and runs faster with Kiln's execution provider.\n"
    ".SH COMMANDS\n";

static const char closing[] =
    ".SH EXIT STATUS\n"
    ".TP\n0\nVerified: within the budget on held-out samples.\n"
    "With \\-\\-allow\\-unproven, also unproven.\n"
    ".TP\n1\nRejected, or unproven: within the budget on evidence that proves little.\n"
    "The report is written, and the model is not.\n"
    ".TP\n2\nBad usage or input.\n"
    ".TP\n3\nA failure of the service or of Kiln, or a cancelled job.\n"
    ".SH ENVIRONMENT\n"
    ".TP\n.B KILN_BROKER, KILN_STORE, KILN_KEY, KILN_BROKER_KEY\n"
    "Defaults for the flags of those names.\n"
    ".TP\n.B KILN_PROVIDER_DIR\nThe providers' folder, in place of ../lib beside the program.\n"
    ".TP\n.B KILN_PYTHON\nThe Python for hub names, checkpoints and raw samples (python3).\n"
    ".TP\n.B HF_TOKEN, HF_ENDPOINT, HF_HOME, HF_HUB_OFFLINE\nAs huggingface_hub reads them.\n"
    ".TP\n.B XDG_CACHE_HOME\nWhere exports of checkpoints are kept.\n"
    ".TP\n.B TMPDIR\nWhere a job keeps its files.\n"
    ".TP\n.B XDG_STATE_HOME\nWhere receipts for results, and the state of batches, are kept.\n"
    ".SH SEE ALSO\n"
    "The manual, in share/doc/kiln/docs; start with guide.md.\n";

/* Lines of plain text. \& keeps a leading dot from being read as a request. */
static void print_lines(const char *text)
{
    for (const char *at = text; *at; at++) {
        if (at == text || at[-1] == '\n')
            printf("\\&");
        if (*at == '\\' || *at == '-')
            printf("\\%c", *at == '-' ? '-' : 'e');
        else
            putchar(*at);
    }
}

static void print_flag(const kiln_flag *flag)
{
    printf(".TP\n\\fB");
    if (flag->letter)
        printf("\\-%c, ", flag->letter);
    printf("\\-\\-");
    print_lines(flag->name);
    if (flag->value_name)
        printf(" \\fI%s", flag->value_name);
    printf("\\fR\n");
    print_lines(flag->help);
    putchar('\n');
}

static void print_command(const kiln_command *command)
{
    printf(".SS \"kiln %s %s\"\n", command->name, command->operands ? command->operands : "");
    print_lines(command->summary);
    printf(".\n%s", command->takes_job_options ? "It takes the job options too.\n" : "");
    for (size_t i = 0; i < KILN_COUNT(command->flags); i++)
        for (const kiln_flag *flag = command->flags[i]; flag && flag->name; flag++)
            print_flag(flag);
    printf(".PP\n.EX\n");
    print_lines(command->examples);
    printf(".EE\n");
}

void kiln_describe_man_page(void)
{
    fputs(opening, stdout);
    KILN_EACH_LISTED_COMMAND (command)
        print_command(*command);
    printf(".SH JOB OPTIONS\n");
    const kiln_job_option *option;
    for (size_t i = 0; (option = kiln_job_option_at(i)); i++)
        print_flag(&(kiln_flag){option->name, option->value_name, option->help, 0});
    fputs(closing, stdout);
}
