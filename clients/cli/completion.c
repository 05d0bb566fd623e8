/* Completion scripts for bash, zsh and fish. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "clients/cli/describe.h"
#include "protocol/options.h"

/* A flag of a job option's name may mean something else in a command that makes no job. */
static const char *const *choices_of(const kiln_command *command, const kiln_flag *flag)
{
    bool is_job_option = command->takes_job_options || strcmp(flag->name, "precision") == 0;
    return is_job_option ? kiln_job_option_choices(flag->name) : NULL;
}

static bool takes_path(const kiln_flag *flag)
{
    static const char *const paths[] = {"FILE", "PATH", "DIR", "PROGRAM", NULL};
    return strncmp(flag->value_name, "OUT.", 4) == 0 ||
           kiln_name_index(paths, flag->value_name) >= 0;
}

static void print_words(const char *const *words)
{
    for (const char *const *word = words; word && *word; word++)
        printf("%s%s", word == words ? "" : " ", *word);
}

/* Operands that start in lower case, as in "check | backup DIR", are actions to choose from. */
static bool has_actions(const kiln_command *command)
{
    return command->operands && islower((unsigned char)*command->operands);
}

static void print_actions(const kiln_command *command)
{
    for (const char *at = command->operands; *at; at += strspn(at, "| ")) {
        printf("%s%.*s", at == command->operands ? "" : " ", (int)strcspn(at, " "), at);
        at += strcspn(at, "|");
    }
}

/* For use inside single quotes, with a backslash before each of `special`. */
static void print_quoted(const char *text, const char *special)
{
    for (; *text; text++) {
        if (*text == '\'')
            printf("'\\''");
        else
            printf("%s%c", strchr(special, *text) ? "\\" : "", *text);
    }
}

static void print_bash_command(const kiln_command *command)
{
    kiln_flag_list flags = kiln_command_flags(command);
    printf("    %s)\n        flags='--help", command->name);
    KILN_EACH (flag, flags)
        printf(" --%s", flag->name);
    printf("'\n        case $previous in\n");
    KILN_EACH (flag, flags) {
        if (!flag->value_name || takes_path(flag))
            continue;
        printf("        --%s) words='", flag->name);
        print_words(choices_of(command, flag));
        printf("' ;;\n");
    }
    if (has_actions(command)) {
        printf("        %s) words='", command->name);
        print_actions(command);
        printf("' ;;\n");
    }
    printf("        *) paths=1 ;;\n        esac ;;\n");
    free(flags.items);
}

void kiln_describe_bash(void)
{
    printf("_kiln() {\n"
           "    local current=$2 previous=$3 flags='--help --version' words= paths=\n"
           "    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
           "    case $( ((COMP_CWORD > 1)) && echo \"${COMP_WORDS[1]}\") in\n");
    KILN_EACH_LISTED_COMMAND (command)
        print_bash_command(*command);
    printf("    *) words='");
    KILN_EACH_LISTED_COMMAND (command)
        printf(" %s", (*command)->name);
    printf("' ;;\n"
           "    esac\n"
           "    [[ $current == -* ]] && words=$flags paths=\n"
           "    [[ $paths ]] && compopt -o default 2>/dev/null\n"
           "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$current\")\n"
           "}\n"
           "complete -F _kiln kiln\n");
}

static void print_zsh_flag(const kiln_command *command, const kiln_flag *flag, bool is_short)
{
    if (is_short)
        printf(" \\\n        '*-%c[", flag->letter);
    else
        printf(" \\\n        '*--%s%s[", flag->name, flag->value_name ? "=" : "");
    print_quoted(flag->help, "[]:\\");
    putchar(']');
    if (flag->value_name)
        printf(":%s:%s", flag->value_name, takes_path(flag) ? "_files" : "");
    if (flag->value_name && choices_of(command, flag)) {
        putchar('(');
        print_words(choices_of(command, flag));
        putchar(')');
    }
    putchar('\'');
}

static void print_zsh_command(const kiln_command *command)
{
    kiln_flag_list flags = kiln_command_flags(command);
    printf("%s)\n    _arguments '--help[Show the flags, with examples]'", command->name);
    KILN_EACH (flag, flags) {
        print_zsh_flag(command, flag, false);
        if (flag->letter)
            print_zsh_flag(command, flag, true);
    }
    if (has_actions(command)) {
        printf(" '1:action:(");
        print_actions(command);
        printf(")'");
    }
    printf("%s ;;\n", command->most_operands ? " '*:operand:_files'" : "");
    free(flags.items);
}

void kiln_describe_zsh(void)
{
    printf("#compdef kiln\n\nif ((CURRENT == 2)); then\n    local -a listed=(\n");
    KILN_EACH_LISTED_COMMAND (command) {
        printf("        '%s:", (*command)->name);
        print_quoted((*command)->summary, "");
        printf("'\n");
    }
    printf("    )\n    _describe command listed\n    return\nfi\n\n"
           "shift words\n((CURRENT--))\ncase $words[1] in\n");
    KILN_EACH_LISTED_COMMAND (command)
        print_zsh_command(*command);
    printf("esac\n");
}

static void print_fish_flag(const kiln_command *command, const kiln_flag *flag)
{
    printf("complete -c kiln -n '__kiln_is %s' -l %s", command->name, flag->name);
    if (flag->letter)
        printf(" -s %c", flag->letter);
    if (flag->value_name)
        printf(takes_path(flag) ? " -r" : " -x");
    if (choices_of(command, flag)) {
        printf(" -a '");
        print_words(choices_of(command, flag));
        putchar('\'');
    }
    printf(" -d '");
    print_quoted(flag->help, "\\");
    printf("'\n");
}

static void print_fish_command(const kiln_command *command)
{
    printf("\ncomplete -c kiln -n __fish_use_subcommand -f -a %s -d '", command->name);
    print_quoted(command->summary, "\\");
    printf("'\n");
    if (has_actions(command)) {
        printf("complete -c kiln -n '__kiln_is %s' -a '", command->name);
        print_actions(command);
        printf("'\n");
    }
    kiln_flag_list flags = kiln_command_flags(command);
    KILN_EACH (flag, flags)
        print_fish_flag(command, flag);
    free(flags.items);
}

void kiln_describe_fish(void)
{
    printf("function __kiln_is\n"
           "    set -l words (commandline -opc)\n"
           "    test \"$words[2]\" = $argv[1]\n"
           "end\n\n"
           "complete -c kiln -l help -s h -d 'Show the flags, with examples'\n"
           "complete -c kiln -n __fish_use_subcommand -l version -d 'Show the version'\n");
    KILN_EACH_LISTED_COMMAND (command)
        print_fish_command(*command);
}
