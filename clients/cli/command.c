#include "clients/cli/command.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/buffer.h"
#include "protocol/options.h"

kiln_flag_list kiln_command_flags(const kiln_command *command)
{
    kiln_flag_list flags = {0};
    for (size_t i = 0; i < KILN_COUNT(command->flags); i++)
        for (const kiln_flag *flag = command->flags[i]; flag && flag->name; flag++)
            KILN_PUSH(flags, *flag);
    const kiln_job_option *option;
    for (size_t i = 0; command->takes_job_options && (option = kiln_job_option_at(i)); i++)
        KILN_PUSH(flags, (kiln_flag){option->name, option->value_name, option->help, 0});
    return flags;
}

static size_t edit_distance(const char *a, const char *b)
{
    size_t length = strlen(b);
    size_t *row = kiln_alloc(length + 1, sizeof *row);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (*a != b[j - 1]);
            diagonal = row[j];
            row[j] = KILN_MIN(replaced, KILN_MIN(row[j], row[j - 1]) + 1);
        }
    }
    size_t distance = row[length];
    free(row);
    return distance;
}

void kiln_suggestion_consider(kiln_suggestion *suggestion, const char *name)
{
    size_t length = strlen(suggestion->typed);
    bool is_part = length >= 3 && strstr(name, suggestion->typed);
    size_t distance = is_part ? name[length] != '\0' : edit_distance(suggestion->typed, name);
    if (distance <= KILN_MAX(2, length / 3) && distance < length &&
        (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = name;
        suggestion->distance = distance;
    }
}

/* `word` is -x, --name or --name=value. */
static kiln_status find_flag(const kiln_command *command, const kiln_flag_list *flags,
                             const char *word, const kiln_flag **found, kiln_error *err)
{
    const char *start = word + strspn(word, "-");
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(start, "="), start);
    for (char *c = name; (c = strchr(c, '_'));)
        *c = '-';

    bool is_long = word[1] == '-';
    kiln_suggestion suggestion = {.typed = name};
    KILN_EACH (flag, *flags) {
        *found = flag;
        if (is_long ? strcmp(flag->name, name) == 0 : word[1] == flag->letter && !word[2])
            return KILN_OK;
        kiln_suggestion_consider(&suggestion, flag->name);
    }
    if (suggestion.best)
        return kiln_fail(err, KILN_ERR_USAGE, "%s has no flag %s; did you mean --%s?",
                         command->name, word, suggestion.best);
    return kiln_fail(err, KILN_ERR_USAGE, "%s has no flag %s; see 'kiln %s --help'", command->name,
                     word, command->name);
}

/* A flag's last value overrides the others. These could be meant to add up, and do not. */
static kiln_status check_not_repeated(const kiln_arguments *arguments, const char *name,
                                      const char *value, kiln_error *err)
{
    static const char *const lists[] = {"precision", "keep-ops",     "keep-nodes", "metric",
                                        "samples",   "input-shapes", "state",      "clients",
                                        "workers",   "operators",    NULL};
    const char *earlier = kiln_argument(arguments, name);
    if (earlier && strcmp(earlier, value) != 0 && kiln_name_index(lists, name) >= 0)
        return kiln_fail(
            err, KILN_ERR_USAGE,
            "--%s is given twice, as '%s' and '%s'; give it once, for all that you mean", name,
            earlier, value);
    return KILN_OK;
}

static kiln_status parse_words(const kiln_command *command, const kiln_flag_list *flags, int argc,
                               char **argv, kiln_arguments *arguments, kiln_error *err)
{
    bool only_operands = false;
    for (int i = 0; i < argc; i++) {
        const char *word = argv[i];
        if (only_operands || word[0] != '-' || !word[1]) {
            KILN_PUSH(arguments->operands, word);
            continue;
        }
        if ((only_operands = strcmp(word, "--") == 0))
            continue;

        const kiln_flag *flag = NULL;
        KILN_TRY(find_flag(command, flags, word, &flag, err));
        const char *equals = strchr(word, '=');
        if (!flag->value_name && equals)
            return kiln_fail(err, KILN_ERR_USAGE, "--%s takes no value", flag->name);
        if (flag->value_name && !equals && i + 1 == argc)
            return kiln_fail(err, KILN_ERR_USAGE, "--%s needs a value: %s", flag->name,
                             flag->value_name);
        const char *value = !flag->value_name ? "" : equals ? equals + 1 : argv[++i];
        KILN_TRY(check_not_repeated(arguments, flag->name, value, err));
        KILN_PUSH(arguments->settings, (kiln_setting){flag->name, value});
    }
    return KILN_OK;
}

kiln_status kiln_arguments_parse(const kiln_command *command, int argc, char **argv,
                                 kiln_arguments *arguments, kiln_error *err)
{
    *arguments = (kiln_arguments){0};
    kiln_flag_list flags = kiln_command_flags(command);
    kiln_status status = parse_words(command, &flags, argc, argv, arguments, err);
    free(flags.items);
    KILN_TRY(status);

    if (arguments->operands.count < command->least_operands)
        return kiln_fail(err, KILN_ERR_USAGE, "%s needs %s; see 'kiln %s --help'", command->name,
                         command->operands, command->name);
    if (arguments->operands.count > command->most_operands)
        return kiln_fail(err, KILN_ERR_USAGE, "%s does not expect '%s'; see 'kiln %s --help'",
                         command->name, arguments->operands.items[command->most_operands],
                         command->name);
    return KILN_OK;
}

void kiln_arguments_free(kiln_arguments *arguments)
{
    free(arguments->operands.items);
    free(arguments->settings.items);
    *arguments = (kiln_arguments){0};
}

const char *kiln_argument(const kiln_arguments *arguments, const char *name)
{
    const char *value = NULL;
    KILN_EACH (setting, arguments->settings)
        if (strcmp(setting->name, name) == 0)
            value = setting->value;
    return value;
}

kiln_status kiln_argument_int(const kiln_arguments *arguments, const char *name, int least,
                              int most, int *value, kiln_error *err)
{
    const char *text = kiln_argument(arguments, name);
    if (!text)
        return KILN_OK;
    char *end;
    long number = strtol(text, &end, 10);
    if (end == text || *end || number < least || number > most)
        return kiln_fail(err, KILN_ERR_USAGE, "--%s takes a whole number from %d to %d, not '%s'",
                         name, least, most, text);
    *value = (int)number;
    return KILN_OK;
}

kiln_status kiln_argument_size(const kiln_arguments *arguments, const char *name, uint64_t *value,
                               kiln_error *err)
{
    static const char units[] = "KMGT";
    const char *text = kiln_argument(arguments, name);
    if (!text)
        return KILN_OK;
    char *end;
    double size = strtod(text, &end);
    const char *unit = end > text && *end ? strchr(units, *end & ~0x20) : NULL;
    if (unit && *unit) {
        size = ldexp(size, 10 * (int)(unit - units + 1));
        end += 1 + strspn(end + 1, "iBb");
    }
    if (end == text || *end || !(size >= 1 && size <= 0x1p50))
        return kiln_fail(err, KILN_ERR_USAGE, "--%s takes a size such as 512M or 8G, not '%s'",
                         name, text);
    *value = (uint64_t)size;
    return KILN_OK;
}

void kiln_command_print_help(const kiln_command *command)
{
    kiln_flag_list flags = kiln_command_flags(command);
    const char *operands = command->operands ? command->operands : "";
    printf("usage: kiln %s%s%s%s\n\n%s.\n%s", command->name, *operands ? " " : "", operands,
           flags.count ? " [flags]" : "", command->summary, flags.count ? "\nFlags:\n" : "");
    KILN_EACH (flag, flags) {
        if (flag->help == kiln_job_option_at(0)->help)
            printf("\nJob options:\n");
        int width = flag->letter ? printf("  -%c, ", flag->letter) : printf("  ");
        width += printf("--%s %s", flag->name, flag->value_name ? flag->value_name : "");
        printf("%*s %s\n", KILN_MAX(0, 26 - width), "", flag->help);
    }
    free(flags.items);

    if (command->examples)
        printf("\nExamples:\n");
    for (const char *line = command->examples; line && *line;) {
        int length = (int)strcspn(line, "\n");
        printf("  %.*s\n", length, line);
        line += length + (line[length] == '\n');
    }
}

const kiln_flag kiln_json_flags[] = {{"json", NULL, "Print JSON", 0}, {0}};

void kiln_command_print_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    putchar('\n');
}

void kiln_command_tell(const char *format, ...)
{
    kiln_buffer raw = {0}, text = {0};
    va_list args;
    va_start(args, format);
    kiln_buffer_vprintf(&raw, format, args);
    va_end(args);
    kiln_buffer_append_printable(&text, kiln_buffer_text(&raw));
    fprintf(stderr, "kiln: %s\n", kiln_buffer_text(&text));
    kiln_buffer_free(&text);
    kiln_buffer_free(&raw);
}

int kiln_command_fail(const kiln_error *err)
{
    kiln_command_tell("%s", err->message);
    return kiln_status_blames_input(err->status) ? KILN_EXIT_BAD_INPUT : KILN_EXIT_FAILURE;
}
