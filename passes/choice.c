#include "passes/choice.h"

#define FIELD(key, type, member) .name = (key), KILN_CHOICE_##type, offsetof(kiln_choice, member)

static bool is_static(const kiln_choice *choice)
{
    return choice->scaling == KILN_SCALING_STATIC;
}

const kiln_choice_field kiln_choice_fields[] = {
    {FIELD("precision", NAME, precision), 0, KILN_PRECISION_AUTO - 1, NULL, kiln_precision_names},
    {FIELD("weight_only", FLAG, weight_only), 0, 1, ", weight only"},
    {FIELD("scaling", NAME, scaling), 0, KILN_SCALING_BLOCK, ", ", kiln_scaling_names},
    {FIELD("grain", NAME, granularity), 0, KILN_GRANULARITY_BLOCK, NULL, kiln_granularity_names},
    {FIELD("calibration", NAME, calibration), 0, KILN_CALIBRATION_COUNT - 1, " ",
     kiln_calibration_names, is_static},
    {FIELD("wide", FLAG, full_range), 0, 1, ", 8-bit weights"},
    {FIELD("smoothing", REAL, smoothing), 0, 1, ", smoothed "},
    {FIELD("rotation", INTEGER, rotation), 0, KILN_MAX_ROTATION, ", rotated by "},
    {FIELD("outliers", INTEGER, outliers), 0, KILN_MAX_OUTLIERS, ", channels in fp32: "},
    {FIELD("correct_bias", FLAG, correct_bias), 0, 1, ", bias corrected"},
    {FIELD("compensate", FLAG, gptq), 0, 1, ", compensated"},
    {FIELD("ties_away", FLAG, ties_away), 0, 1},
    {FIELD("bounds", INTEGER, bound_min), INT8_MIN, 0, .position = 1},
    {FIELD("bounds", INTEGER, bound_max), 0, INT8_MAX, .position = 2},
    {0},
};

double kiln_choice_get(const kiln_choice *choice, const kiln_choice_field *field)
{
    const void *member = (const char *)choice + field->offset;
    if (field->type == KILN_CHOICE_REAL)
        return *(const float *)member;
    return field->type == KILN_CHOICE_FLAG ? *(const bool *)member : *(const int *)member;
}

bool kiln_choice_set(kiln_choice *choice, const kiln_choice_field *field, double value)
{
    void *member = (char *)choice + field->offset;
    if (!(value >= field->least && value <= field->most))
        return false;
    if (field->type == KILN_CHOICE_FLAG)
        *(bool *)member = value != 0;
    else if (field->type == KILN_CHOICE_REAL)
        *(float *)member = (float)value;
    else
        *(int *)member = (int)value;
    return true;
}

bool kiln_choice_equal(const kiln_choice *a, const kiln_choice *b)
{
    KILN_EACH_FIELD (field)
        if (kiln_choice_get(a, field) != kiln_choice_get(b, field))
            return false;
    return true;
}

void kiln_choice_describe(const kiln_choice *choice, kiln_buffer *text)
{
    bool is_first = true;
    KILN_EACH_FIELD (field) {
        double value = kiln_choice_get(choice, field);
        if (!field->label || !(field->is_used ? field->is_used(choice) : value != 0))
            continue;
        kiln_buffer_printf(text, "%s", field->label + (is_first ? 2 : 0));
        is_first = false;
        if (field->type == KILN_CHOICE_NAME)
            kiln_buffer_printf(text, "%s", field->names[(int)value]);
        else if (field->type != KILN_CHOICE_FLAG)
            kiln_buffer_printf(text, field->type == KILN_CHOICE_REAL ? "%.2g" : "%.0f", value);
    }
}
