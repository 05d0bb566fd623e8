#include "verify/measures/elements.h"

#include "common/memory.h"
#include "verify/quantile.h"

void kiln_l2_add(const kiln_tensor *want, const kiln_tensor *got, double tolerance,
                 kiln_l2_sums *sums)
{
    kiln_l2_sums total = *sums;
    for (size_t i = 0, count = kiln_tensor_count(want); i < count; i++) {
        double a = kiln_element(want, i), b = kiln_element(got, i);
        if (isnan(a))
            continue; /* The reference has no answer to compare with. */
        if (!isfinite(b) && a != b) {
            total.new_non_finite++;
        } else if (kiln_is_marker(a)) {
            total.wrong_markers += a != b && !(fabs(b / a - 1) <= tolerance);
        } else {
            total.squares.part += (a - b) * (a - b);
            total.squares.whole += a * a;
            total.count++;
        }
    }
    *sums = total;
}

kiln_rows kiln_rows_along(const kiln_tensor *tensor, int axis)
{
    kiln_rows rows = {1, 1, 1};
    axis += axis < 0 ? tensor->rank : 0;
    for (int i = 0; i < tensor->rank; i++) {
        size_t size = (size_t)tensor->dims[i];
        rows.count *= i == axis ? 1 : size;
        rows.width *= i == axis ? size : 1;
        rows.stride *= i > axis ? size : 1;
    }
    if (!rows.width)
        rows.count = 0;
    return rows;
}

size_t kiln_row_best(const kiln_tensor *tensor, kiln_rows rows, size_t row, size_t skipped)
{
    size_t best = skipped == 0 && rows.width > 1, start = kiln_row_start(rows, row);
    double most = -INFINITY;
    for (size_t i = 0; i < rows.width; i++) {
        double score = kiln_element(tensor, start + i * rows.stride);
        if (score > most && i != skipped) {
            most = score;
            best = i;
        }
    }
    return best;
}

void kiln_row_rank(const kiln_tensor *tensor, kiln_rows rows, size_t row, bool least_wins,
                   size_t *columns, size_t count)
{
    double sign = least_wins ? -1 : 1;
    size_t start = kiln_row_start(rows, row);
    for (size_t i = 0; i < rows.width; i++) {
        double score = sign * kiln_element(tensor, start + i * rows.stride);
        size_t at = KILN_MIN(i, count);
        for (; at && score > sign * kiln_element(tensor, start + columns[at - 1] * rows.stride);
             at--)
            if (at < count)
                columns[at] = columns[at - 1];
        if (at < count)
            columns[at] = i;
    }
}

double kiln_rows_typical_lead(const kiln_tensor *tensor, kiln_rows rows)
{
    double *leads = kiln_alloc(rows.count, sizeof *leads);
    size_t count = 0;
    for (size_t row = 0; rows.width > 1 && row < rows.count; row++) {
        size_t best = kiln_row_best(tensor, rows, row, SIZE_MAX);
        double second = kiln_row_element(tensor, rows, row, kiln_row_best(tensor, rows, row, best));
        double lead = kiln_row_element(tensor, rows, row, best) - second;
        if (isfinite(lead) && !kiln_is_marker(second))
            leads[count++] = lead;
    }
    double median = count ? kiln_quantile(leads, count, 0.5) : 0;
    free(leads);
    return median;
}
