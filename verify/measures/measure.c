/* What several measures share. */
#include "verify/measures/measure.h"

int kiln_check_axis(const kiln_check *check, const kiln_tensor *tensor)
{
    if (check->has_axis)
        return check->axis + (check->axis < 0 ? tensor->rank : 0);
    kiln_row_layout layout = check->measure->layout;
    bool is_last = layout == KILN_READS_STEPS || layout == KILN_READS_VECTORS || tensor->rank != 4;
    return is_last ? tensor->rank - 1 : 1;
}

kiln_rows kiln_check_rows(const kiln_check *check, const kiln_tensor *tensor)
{
    return kiln_rows_along(tensor, kiln_check_axis(check, tensor));
}

kiln_status kiln_check_wider_than(const kiln_check *check, const char *output,
                                  const kiln_tensor *tensor, double width, kiln_error *err)
{
    kiln_rows rows = kiln_check_rows(check, tensor);
    if (!rows.count || (double)rows.width > width)
        return KILN_OK;
    return kiln_fail(err, KILN_ERR_USAGE,
                     "--metric %s cannot judge output '%s', whose rows have only %zu values; "
                     "name the outputs that it is for, as in OUTPUT=%s",
                     check->name, output, rows.width, check->name);
}

void kiln_describe_share(const kiln_check *check, double error, kiln_buffer *text)
{
    kiln_buffer_printf(text, "has an error of %.3g by %s (%.1f%% agree)", error, check->name,
                       100 * (1 - error));
}

double kiln_typical_class_lead(const kiln_check *check, const kiln_pair *pair)
{
    kiln_rows rows = kiln_check_rows(check, pair->want);
    return rows.count ? kiln_rows_typical_lead(pair->want, rows) : NAN;
}

size_t kiln_forgiven_class(const kiln_check *check, const kiln_pair *pair, kiln_rows rows,
                           size_t row, size_t wanted, kiln_tally *tally)
{
    size_t chosen = kiln_row_best(pair->got, rows, row, SIZE_MAX);
    double lead = kiln_row_element(pair->want, rows, row, wanted) -
                  kiln_row_element(pair->want, rows, row, chosen);
    if (chosen == wanted || !(lead <= check->tie_margin))
        return chosen;
    tally->excused++;
    return wanted;
}

void kiln_class_margin(const kiln_check *check, const kiln_pair *pair, kiln_rows rows, size_t row,
                       const size_t columns[2], double weight, const kiln_margin_sink *sink)
{
    double want[2], got[2];
    for (size_t i = 0; i < 2; i++) {
        want[i] = kiln_row_element(pair->want, rows, row, columns[i]);
        got[i] = kiln_row_element(pair->got, rows, row, columns[i]);
    }
    kiln_margin_add_lead(sink, check->link, want, got, weight);
}

void kiln_threshold_margins(const kiln_check *check, const kiln_pair *pair,
                            const kiln_margin_sink *sink)
{
    bool is_inside = check->link != KILN_LINK_NONE && check->argument > 0 && check->argument < 1;
    for (size_t i = 0, count = kiln_tensor_count(pair->want); i < count; i++)
        kiln_margin_add_threshold(sink, is_inside ? KILN_LINK_LOGIT : KILN_LINK_NONE,
                                  check->argument, kiln_element(pair->want, i),
                                  kiln_element(pair->got, i), 1);
}
