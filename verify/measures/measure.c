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
