/* How one layer is lowered, and the table of its fields. Recipes, labels and validation read the
 * table, so a new field is a member and a row. */
#ifndef KILN_PASSES_CHOICE_H
#define KILN_PASSES_CHOICE_H

#include "common/buffer.h"
#include "kernels/ops/linear.h"
#include "passes/stats.h"

enum { KILN_MAX_OUTLIERS = 64 };

/* Zeroed, it leaves the layer in fp32. Zero is every field's default. */
typedef struct {
    kiln_precision precision;
    bool weight_only; /* The weight is stored narrow, and the arithmetic stays fp32. */
    kiln_scaling scaling;
    kiln_granularity granularity;
    kiln_calibration calibration; /* For static scales. */
    bool full_range;              /* int8 weights use all 8 bits, at some cost in speed. */
    float smoothing;              /* SmoothQuant's alpha; 0 for none. */
    int rotation;                 /* How many input channels are mixed; 0 for none. */
    bool correct_bias;
    bool gptq; /* GPTQ: each weight's rounding makes up for that of the others. */

    /* For a linear layer's static int8 scale. Bounds make it symmetric; both 0 means none. */
    bool ties_away;
    int bound_min, bound_max;

    int outliers; /* How many of an int8 linear layer's input channels stay in fp32. */
} kiln_choice;

typedef enum {
    KILN_CHOICE_FLAG,    /* A bool. */
    KILN_CHOICE_NAME,    /* An enum, whose index in `names` is stored. */
    KILN_CHOICE_INTEGER, /* An int. */
    KILN_CHOICE_REAL,    /* A float. */
} kiln_choice_type;

typedef struct {
    const char *name; /* In a recipe. */
    kiln_choice_type type;
    size_t offset;
    double least, most;

    /* What a report says of a value other than zero, followed by that value unless it is a flag's.
     * NULL for nothing. */
    const char *label;
    const char *const *names;
    bool (*is_used)(const kiln_choice *); /* If given, this decides whether it has a label. */
    size_t position; /* From 1, where several fields share one name, as a list. */
} kiln_choice_field;

/* It ends with a row that has no name. */
extern const kiln_choice_field kiln_choice_fields[];

#define KILN_EACH_FIELD(field)                                                                     \
    for (const kiln_choice_field *(field) = kiln_choice_fields; (field)->name; (field)++)

double kiln_choice_get(const kiln_choice *choice, const kiln_choice_field *field);

/* False, with nothing set, if `value` is outside the field's range. */
bool kiln_choice_set(kiln_choice *choice, const kiln_choice_field *field, double value);

bool kiln_choice_equal(const kiln_choice *a, const kiln_choice *b);

/* Appends the methods, such as "row, smoothed 0.5", if there are any. */
void kiln_choice_describe(const kiln_choice *choice, kiln_buffer *text);

static inline bool kiln_precision_is_half(kiln_precision precision)
{
    return precision == KILN_PRECISION_FP16 || precision == KILN_PRECISION_BF16;
}

#endif
