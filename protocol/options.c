#include "protocol/options.h"

#include <assert.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

typedef enum { CHOICE, INTEGER, REAL, SIZE, TEXT, BOUNDS, FLAG, TARGET, FORMAT } option_kind;

typedef struct {
    kiln_job_option about;
    option_kind kind;
    size_t offset;
    const char *const *names; /* Of a CHOICE, and of a TEXT that has only some values. */
    double most;              /* Of a number. The least is zero. */
} option;

static_assert(sizeof(kiln_precision) == sizeof(int), "a CHOICE is written as an int");

#define FIELD(name) offsetof(kiln_job_options, name)
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static const char *const switch_names[] = {"auto", "on", "off", NULL};

// clang-format off
static const option table[] = {
    {{"precision", "NAME", "int8 (default), int4, fp8, fp16, bf16, int16, int31, int_with_ll, fp32 or auto"},
     CHOICE, FIELD(precision), kiln_precision_names, 0},
    {{"max-error", "X", "Error budget (default: by precision, 0.05 for int8)"},
     REAL, FIELD(max_error), NULL, 1e30},
    {{"max-size", "SIZE", "Give the least error that fits in so many bytes, as in 100MB"},
     SIZE, FIELD(max_bytes), NULL, 1e15},
    {{"metric", "SPEC", "A task measure to judge by, in place of relative L2"},
     TEXT, FIELD(metric), NULL, 0},
    {{"allow-unproven", NULL, "Hand out a model that is within budget on evidence that proves little"},
     FLAG, FIELD(allow_unproven), NULL, 0},
    {{"goal", "NAME", "speed: keep fp32 where it is faster; size: lower all that the budget allows"},
     CHOICE, FIELD(goal), NAMES("default", "speed", "size"), 0},
    {{"device", "NAME", "Where to verify and time: cpu, cuda or any (default)"},
     CHOICE, FIELD(device), kiln_device_names, 0},
    {{"target", "NAME", "Where it will run: kiln (default), onnxruntime, openvino or tensorrt"},
     TARGET, FIELD(target), kiln_target_names, 0},
    {{"format", "NAME", "fused means --target kiln, and qdq --target tensorrt"},
     FORMAT, FIELD(format), NAMES("fused", "qdq"), 0},
    {{"keep-ops", "TYPES", "Op types to leave in fp32, separated by commas"},
     TEXT, FIELD(keep_ops), NULL, 0},
    {{"keep-nodes", "REGEX", "Names of nodes to leave in fp32"},
     TEXT, FIELD(keep_nodes), NULL, 0},
    {{"input-shapes", "SPEC", "The shapes that you will serve, as in ids:1..8x16..128"},
     TEXT, FIELD(input_shapes), NULL, 0},
    {{"threads", "N", "Threads for running the model (default: the worker's)"},
     INTEGER, FIELD(threads), NULL, 4096},
    {{"seed", "N", "Seed of the split into tuning and held-out samples"},
     INTEGER, FIELD(seed), NULL, INT_MAX},
    {{"time-limit", "SECONDS", "End the search then, with the best plan so far"},
     REAL, FIELD(time_limit_s), NULL, 1e9},
    {{"autotune", "N", "Timed repeats of each cuBLASLt candidate"},
     INTEGER, FIELD(autotune), NULL, 10000},
    {{"calibration", "NAME", "Override: minmax, percentile, entropy or mse"},
     TEXT, FIELD(calibration), NAMES("minmax", "percentile", "entropy", "mse"), 0},
    {{"scaling", "NAME", "Override: row, row-affine, static, tensor or block"},
     TEXT, FIELD(scaling), NAMES("row", "row-affine", "static", "tensor", "block"), 0},
    {{"rounding", "NAME", "Override: round ties to even, or away from zero"},
     TEXT, FIELD(rounding), NAMES("even", "away"), 0},
    {{"quant-bounds", "MIN,MAX", "Override: the range of static int8 activations"},
     BOUNDS, FIELD(quant_bounds), NULL, 0},
    {{"activations", "NAME", "Override: fp32 or fp16 between int8 or fp8 layers (default: fp16 on a GPU)"},
     TEXT, FIELD(activations), NAMES("fp32", "fp16"), 0},
    {{"smooth", "on|off", "Override: SmoothQuant"},
     CHOICE, FIELD(smooth), switch_names, 0},
    {{"rotate", "on|off", "Override: Hadamard rotation of int8 and int4 layers' inputs"},
     CHOICE, FIELD(rotate), switch_names, 0},
    {{"correct-bias", "on|off", "Override: bias correction"},
     CHOICE, FIELD(correct_bias), switch_names, 0},
    {{"compensate", "on|off", "Override: error-compensating rounding of weights"},
     CHOICE, FIELD(compensate), switch_names, 0},
};
// clang-format on

kiln_job_options kiln_job_options_default(void)
{
    return (kiln_job_options){
        .precision = KILN_PRECISION_INT8, .device = KILN_DEVICE_ANY, .max_error = -1};
}

const kiln_job_option *kiln_job_option_at(size_t index)
{
    return index < KILN_COUNT(table) ? &table[index].about : NULL;
}

const char *const *kiln_job_option_choices(const char *name)
{
    for (size_t i = 0; i < KILN_COUNT(table); i++)
        if (strcmp(table[i].about.name, name) == 0)
            return table[i].names;
    return NULL;
}

static kiln_status refuse_name(const option *row, const char *value, kiln_error *err)
{
    kiln_buffer names = {0};
    for (const char *const *name = row->names; *name; name++)
        kiln_buffer_printf(&names, "%s%s", name == row->names ? "" : ", ", *name);
    kiln_fail(err, KILN_ERR_USAGE, "--%s cannot be '%s'; it is one of %s", row->about.name, value,
              kiln_buffer_text(&names));
    kiln_buffer_free(&names);
    return err->status;
}

static kiln_status set_number(const option *row, void *field, const char *value, kiln_error *err)
{
    char *end;
    double number = strtod(value, &end);
    bool whole = row->kind == INTEGER;
    if (end == value || *end || !(number >= 0 && number <= row->most) ||
        (whole && number != floor(number)))
        return kiln_fail(err, KILN_ERR_USAGE, "--%s takes a %snumber from 0 to %.10g, not '%s'",
                         row->about.name, whole ? "whole " : "", row->most, value);
    if (whole)
        *(int *)field = (int)number;
    else
        *(double *)field = number;
    return KILN_OK;
}

/* In the units of the report: an M is 10⁶, and a Mi 2²⁰. */
static kiln_status set_size(const option *row, double *field, const char *value, kiln_error *err)
{
    static const char units[] = "KMGT";
    char *end;
    double size = strtod(value, &end);
    const char *unit = end > value && *end ? strchr(units, *end & ~0x20) : NULL;
    if (unit && *unit) {
        size *= pow(end[1] == 'i' ? 1024 : 1000, (double)(unit - units + 1));
        end += 1 + (end[1] == 'i');
    }
    end += *end == 'B' || *end == 'b';
    if (*end || !(size >= 1 && size <= row->most))
        return kiln_fail(err, KILN_ERR_USAGE, "--%s takes a size such as 100MB or 2GiB, not '%s'",
                         row->about.name, value);
    *field = round(size);
    return KILN_OK;
}

kiln_status kiln_quant_bounds_parse(const char *text, int *least, int *most, kiln_error *err)
{
    char *comma, *end = NULL;
    long low = strtol(text, &comma, 10);
    long high = comma > text && *comma == ',' ? strtol(comma + 1, &end, 10) : 0;
    if (!end || *end || low < INT8_MIN || low > 0 || high <= 0 || high > INT8_MAX)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "--quant-bounds takes MIN,MAX, with MIN from -128 to 0 and MAX from 1 to "
                         "127, not '%s'",
                         text);
    *least = (int)low;
    *most = (int)high;
    return KILN_OK;
}

/* On the command line a flag has no value. In a manifest or on the wire it has. */
static kiln_status set_flag(const option *row, bool *field, const char *value, kiln_error *err)
{
    if (kiln_name_index(NAMES("", "true", "false"), value) < 0)
        return kiln_fail(err, KILN_ERR_USAGE, "--%s is true or false, not '%s'", row->about.name,
                         value);
    *field = strcmp(value, "false") != 0;
    return KILN_OK;
}

/* Whichever of --target and --format comes first, they must agree. */
static kiln_status set_target(const option *row, kiln_job_options *options, int choice,
                              kiln_error *err)
{
    if (row->kind == TARGET)
        options->target = (kiln_target)choice, options->has_target = true;
    else
        options->format = choice ? KILN_FORMAT_QDQ : KILN_FORMAT_FUSED;
    if (!options->format)
        return KILN_OK;
    bool is_qdq = options->format == KILN_FORMAT_QDQ;
    kiln_target spelled = is_qdq ? KILN_TARGET_TENSORRT : KILN_TARGET_KILN;
    if (options->has_target && options->target != spelled)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "--format %s means --target %s, not %s; leave out --format",
                         is_qdq ? "qdq" : "fused", kiln_target_names[spelled],
                         kiln_target_names[options->target]);
    options->target = spelled;
    return KILN_OK;
}

kiln_status kiln_job_options_set(kiln_job_options *options, const char *name, const char *value,
                                 kiln_error *err)
{
    for (const option *row = table; row < table + KILN_COUNT(table); row++) {
        if (strcmp(row->about.name, name) != 0)
            continue;
        void *field = (char *)options + row->offset;
        int choice = row->names ? kiln_name_index(row->names, value) : 0;
        if (choice < 0)
            return refuse_name(row, value, err);
        if (row->kind == BOUNDS)
            KILN_TRY(kiln_quant_bounds_parse(value, &(int){0}, &(int){0}, err));
        if (row->kind == SIZE)
            return set_size(row, field, value, err);
        if (row->kind == FLAG)
            return set_flag(row, field, value, err);
        if (row->kind == TARGET || row->kind == FORMAT)
            return set_target(row, options, choice, err);
        if (row->kind == CHOICE)
            memcpy(field, &choice, sizeof choice);
        else if (row->kind == TEXT || row->kind == BOUNDS)
            *(const char **)field = *value ? value : NULL;
        else
            return set_number(row, field, value, err);
        return KILN_OK;
    }
    return kiln_fail(err, KILN_ERR_USAGE, "there is no job option named '%s'", name);
}

kiln_status kiln_precision_list_parse(const char *text, kiln_precision_list *list, kiln_error *err)
{
    list->count = 0;
    for (bool more = true; more; text++) {
        size_t length = strcspn(text, ",");
        char name[32];
        snprintf(name, sizeof name, "%.*s", (int)length, text);
        kiln_job_options options = {0};
        KILN_TRY(kiln_job_options_set(&options, "precision", name, err));
        for (size_t i = 0; i < list->count; i++)
            if (list->items[i] == options.precision)
                return kiln_fail(err, KILN_ERR_USAGE, "--precision names %s twice", name);
        list->items[list->count++] = options.precision;
        more = *(text += length);
    }
    return KILN_OK;
}

static void print_real(double value, kiln_buffer *text)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%.15g", value);
    kiln_buffer_printf(text, "%.*g", strtod(digits, NULL) == value ? 15 : 17, value);
}

bool kiln_job_option_print(const kiln_job_options *options, size_t index, kiln_buffer *text)
{
    const option *row = &table[index];
    kiln_job_options defaults = kiln_job_options_default();
    const void *field = (const char *)options + row->offset;
    static const size_t sizes_bytes[] = {[CHOICE] = sizeof(int),    [INTEGER] = sizeof(int),
                                         [REAL] = sizeof(double),   [TEXT] = sizeof(char *),
                                         [BOUNDS] = sizeof(char *), [FLAG] = sizeof(bool),
                                         [TARGET] = sizeof(int),    [FORMAT] = 0,
                                         [SIZE] = sizeof(double)};
    if (memcmp(field, (const char *)&defaults + row->offset, sizes_bytes[row->kind]) == 0)
        return false;

    if (row->kind == CHOICE || row->kind == TARGET)
        kiln_buffer_printf(text, "%s", row->names[*(const int *)field]);
    else if (row->kind == INTEGER)
        kiln_buffer_printf(text, "%d", *(const int *)field);
    else if (row->kind == REAL || row->kind == SIZE)
        print_real(*(const double *)field, text);
    else if (row->kind == FLAG)
        kiln_buffer_printf(text, "true");
    else
        kiln_buffer_printf(text, "%s", *(const char *const *)field);
    return true;
}
