/* Reads a measure as --metric spells it: NAME[:ARGUMENT][@AXIS]. */
#include <string.h>

#include "verify/judge/measure.h"

static const kiln_measure known[] = {
    {.kind = KILN_MEASURE_L2, .name = "rel_l2"},
    {.kind = KILN_MEASURE_L2, .name = "l2"},
    {.kind = KILN_MEASURE_TOP_K, .name = "topk", .argument = 5},
    {.kind = KILN_MEASURE_TOP_K, .name = "top", .argument = 1},
    {.kind = KILN_MEASURE_COSINE, .name = "cosine"},
    {.kind = KILN_MEASURE_IOU, .name = "iou", .argument = 0.5},
    {.kind = KILN_MEASURE_PSNR, .name = "psnr", .argument = NAN},
    {.kind = KILN_MEASURE_ACCURACY, .name = "accuracy", .labels = "labels"},
    {.kind = KILN_MEASURE_CTC, .name = "ctc"},
};

static bool parse_number(const char *text, double *number)
{
    char *end;
    *number = strtod(text, &end);
    return end != text && !*end && isfinite(*number);
}

static bool argument_is_valid(const kiln_measure *measure)
{
    double value = measure->argument;
    switch (measure->kind) {
    case KILN_MEASURE_TOP_K:
        return value >= 1 && value <= 1e6 && value == floor(value);
    case KILN_MEASURE_CTC:
        return value >= 0 && value <= 1e9 && value == floor(value);
    case KILN_MEASURE_PSNR:
        return value > 0;
    default:
        return measure->kind == KILN_MEASURE_IOU;
    }
}

/* `rest` follows the name. */
static bool parse_argument(const char *rest, kiln_measure *measure)
{
    bool ranks = measure->kind == KILN_MEASURE_TOP_K;
    if (!*rest)
        return true;
    if (*rest == ':' || (*rest == '-' && ranks))
        rest++;
    else if (!ranks)
        return false;
    if (!measure->labels)
        return parse_number(rest, &measure->argument) && argument_is_valid(measure);
    measure->labels = rest;
    return *rest != '\0';
}

static bool parse_axis(const char *text, kiln_measure *measure)
{
    double axis;
    measure->has_axis = kiln_measure_reads_rows(measure) && measure->kind != KILN_MEASURE_CTC &&
                        parse_number(text, &axis) && fabs(axis) <= KILN_MAX_RANK &&
                        axis == floor(axis);
    measure->axis = measure->has_axis ? (int)axis : 0;
    return measure->has_axis;
}

kiln_status kiln_measure_parse(const char *text, kiln_arena *arena, kiln_measure *measure,
                               kiln_error *err)
{
    char *axis = kiln_arena_strdup(arena, text);
    const char *head = strsep(&axis, "@");
    for (size_t i = 0; i < KILN_COUNT(known); i++) {
        size_t length = strlen(known[i].name);
        *measure = known[i];
        if (strncmp(head, known[i].name, length) == 0 && parse_argument(head + length, measure) &&
            (!axis || parse_axis(axis, measure))) {
            measure->name =
                measure->kind == KILN_MEASURE_L2 ? known[0].name : kiln_arena_strdup(arena, text);
            return KILN_OK;
        }
    }
    return kiln_fail(err, KILN_ERR_USAGE,
                     "--metric: '%s' is no measure; use topK[@AXIS], cosine[@AXIS], "
                     "iou[:THRESHOLD], psnr[:PEAK], accuracy[:LABELS][@AXIS], ctc[:BLANK] or l2",
                     text);
}
