/* The table of measures, and --metric's spelling of a row: NAME[:ARGUMENT][@AXIS]. */
#include <string.h>

#include "verify/measures/measure.h"

const kiln_measure *const kiln_measures[] = {
    &kiln_measure_top_k,
    &kiln_measure_cosine,
    &kiln_measure_iou,
    &kiln_measure_psnr,
    &kiln_measure_accuracy,
    &kiln_measure_ctc,
    &kiln_measure_boxes,
    &kiln_measure_order,
    &kiln_measure_pooled_mean,
    &kiln_measure_pooled_cls,
    &kiln_measure_pooled_last,
    &kiln_measure_pooled_max,
    &kiln_measure_kl,
    &kiln_measure_l2,
    &kiln_measure_agreement,
    &kiln_measure_threshold,
    NULL,
};

kiln_check kiln_check_default(const kiln_measure *measure)
{
    return (kiln_check){.measure = measure,
                        .name = measure->name,
                        .argument = measure->argument.fallback,
                        .labels = measure->labels};
}

static bool parse_number(const char *text, double least, double most, bool is_whole, double *number)
{
    char *end;
    *number = strtod(text, &end);
    return end != text && !*end && *number >= least && *number <= most &&
           (!is_whole || *number == floor(*number));
}

/* `rest` follows the name. */
static bool parse_argument(const char *rest, kiln_check *check)
{
    const kiln_measure *measure = check->measure;
    if (!*rest)
        return true;
    if (*rest == ':' || (*rest == '-' && measure->argument.is_count))
        rest++;
    else if (!measure->argument.is_count)
        return false;
    if (measure->labels) {
        check->labels = rest;
        return *rest != '\0';
    }
    return measure->argument.most != 0 &&
           parse_number(rest, measure->argument.least, measure->argument.most,
                        measure->argument.is_whole, &check->argument);
}

static bool parse_axis(const char *text, kiln_check *check)
{
    double axis;
    check->has_axis = check->measure->layout >= KILN_READS_VECTORS &&
                      parse_number(text, -KILN_MAX_RANK, KILN_MAX_RANK, true, &axis);
    check->axis = check->has_axis ? (int)axis : 0;
    return check->has_axis;
}

static bool parse_as(const char *name, const char *head, const char *axis, kiln_check *check)
{
    return name && strncmp(head, name, strlen(name)) == 0 &&
           parse_argument(head + strlen(name), check) && (!axis || parse_axis(axis, check));
}

static bool parse_row(const kiln_measure *measure, const char *head, const char *axis,
                      kiln_check *check)
{
    *check = kiln_check_default(measure);
    if (parse_as(measure->name, head, axis, check))
        return true;
    check->argument = measure->argument.alias_fallback;
    return parse_as(measure->alias, head, axis, check);
}

kiln_status kiln_check_parse(const char *text, kiln_arena *arena, kiln_check *check,
                             kiln_error *err)
{
    char *axis = kiln_arena_strdup(arena, text);
    const char *head = strsep(&axis, "@");
    for (const kiln_measure *const *row = kiln_measures; *row; row++) {
        if (!(*row)->syntax || !parse_row(*row, head, axis, check))
            continue;
        if ((*row)->argument.most != 0 || (*row)->labels || axis)
            check->name = kiln_arena_strdup(arena, text);
        return KILN_OK;
    }
    kiln_buffer offered = {0};
    for (const kiln_measure *const *row = kiln_measures; *row; row++)
        if ((*row)->syntax)
            kiln_buffer_printf(&offered, "%s%s", offered.size_bytes ? ", " : "", (*row)->syntax);
    kiln_fail(err, KILN_ERR_USAGE, "--metric: '%s' is no measure; use one of %s", text,
              offered.data);
    kiln_buffer_free(&offered);
    return err->status;
}
