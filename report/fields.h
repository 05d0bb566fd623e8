/* Reads a report that may lack any field. */
#ifndef KILN_REPORT_FIELDS_H
#define KILN_REPORT_FIELDS_H

#include <jansson.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>

#include "common/buffer.h"
#include "common/verifier.h"

#define KILN_EACH_ITEM(item, list)                                                                 \
    for (size_t item##_index = 0; ((item) = json_array_get(list, item##_index)); item##_index++)

static inline const char *kiln_member_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* NaN if it is absent or null. */
static inline double kiln_member_number(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

#define KILN_EARLIER_VERIFIER_NOTE                                                                 \
    "This is the verdict of an earlier verifier, which asked for less. Submit the model again "    \
    "for today's."

/* The first verifier's reports state no version. */
static inline bool kiln_is_of_earlier_verifier(const json_t *report)
{
    return json_number_value(json_object_get(report, "verifier")) < KILN_VERIFIER_VERSION;
}

typedef struct {
    char text[32];
} kiln_figure_text;

/* Three significant digits, and no exponent for what is merely large. */
static inline kiln_figure_text kiln_figure(double value)
{
    kiln_figure_text figure = {"n/a"};
    if (!isnan(value))
        snprintf(figure.text, sizeof figure.text,
                 fabs(value) >= 999.5 && fabs(value) < 1e9 ? "%.0f" : "%.3g", value);
    return figure;
}

/* With a prefix from k to T, and then `unit`. */
static inline kiln_figure_text kiln_quantity(double value, const char *unit)
{
    static const char *const prefixes[] = {"", "k", "M", "G", "T"};
    size_t step = 0;
    for (; value >= 999.5 && step + 1 < KILN_COUNT(prefixes); step++)
        value /= 1000;
    kiln_figure_text figure = {"n/a"};
    if (!isnan(value))
        snprintf(figure.text, sizeof figure.text, "%.3g %s%.8s", value, prefixes[step], unit);
    return figure;
}

#endif
