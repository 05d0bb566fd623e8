#include "verify/judge/measure.h"

#include <math.h>
#include <string.h>

#include "verify/quantile.h"

static inline double element(const kiln_tensor *tensor, size_t index)
{
    return tensor->dtype == KILN_FLOAT32 ? ((const float *)tensor->data)[index]
                                         : kiln_tensor_get(tensor, index);
}

void kiln_l2_add(const kiln_tensor *want, const kiln_tensor *got, double tolerance,
                 kiln_l2_sums *sums)
{
    kiln_l2_sums total = *sums;
    for (size_t i = 0, count = kiln_tensor_count(want); i < count; i++) {
        double a = element(want, i), b = element(got, i);
        if (isnan(a))
            continue; /* The reference has no answer to compare with. */
        if (!isfinite(b) && a != b) {
            total.new_non_finite++;
        } else if (kiln_is_marker(a)) {
            total.marker_count++;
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

bool kiln_measure_reads_rows(const kiln_measure *measure)
{
    return measure->kind == KILN_MEASURE_TOP_K || measure->kind == KILN_MEASURE_ACCURACY ||
           measure->kind == KILN_MEASURE_COSINE || measure->kind == KILN_MEASURE_CTC;
}

int kiln_measure_axis(const kiln_measure *measure, const kiln_tensor *tensor)
{
    if (measure->has_axis)
        return measure->axis + (measure->axis < 0 ? tensor->rank : 0);
    bool reads_classes = measure->kind != KILN_MEASURE_COSINE && measure->kind != KILN_MEASURE_CTC;
    return reads_classes && tensor->rank == 4 ? 1 : tensor->rank - 1;
}

kiln_rows kiln_measure_rows(const kiln_measure *measure, const kiln_tensor *tensor)
{
    return kiln_rows_along(tensor, kiln_measure_axis(measure, tensor));
}

static double score_at(const kiln_tensor *tensor, kiln_rows rows, size_t row, size_t column)
{
    return element(tensor, kiln_row_start(rows, row) + column * rows.stride);
}

/* The first of the best columns, leaving out `skipped`. */
static size_t best_column(const kiln_tensor *tensor, kiln_rows rows, size_t row, size_t skipped)
{
    size_t best = skipped == 0, start = kiln_row_start(rows, row);
    double most = -INFINITY;
    for (size_t i = 0; i < rows.width; i++) {
        double score = element(tensor, start + i * rows.stride);
        if (score > most && i != skipped) {
            most = score;
            best = i;
        }
    }
    return best;
}

double kiln_rows_typical_lead(const kiln_tensor *tensor, kiln_rows rows)
{
    double *leads = kiln_alloc(rows.count, sizeof *leads);
    size_t count = 0;
    for (size_t row = 0; rows.width > 1 && row < rows.count; row++) {
        size_t best = best_column(tensor, rows, row, SIZE_MAX);
        double second = score_at(tensor, rows, row, best_column(tensor, rows, row, best));
        double lead = score_at(tensor, rows, row, best) - second;
        if (isfinite(lead) && !kiln_is_marker(second))
            leads[count++] = lead;
    }
    double median = count ? kiln_quantile(leads, count, 0.5) : 0;
    free(leads);
    return median;
}

/* The candidate's class for a row; or the reference's, if the reference all but ties the two. */
static size_t forgiven_column(const kiln_pair *pair, kiln_rows rows, size_t row, size_t wanted)
{
    size_t chosen = best_column(pair->got, rows, row, SIZE_MAX);
    double lead = score_at(pair->want, rows, row, wanted) - score_at(pair->want, rows, row, chosen);
    if (chosen == wanted || !(lead <= pair->tie_margin))
        return chosen;
    ++*pair->excused;
    return wanted;
}

/* Is the reference's best class among the candidate's best k? A tie counts against it. */
static bool is_in_top(const kiln_pair *pair, kiln_rows rows, size_t row, size_t k)
{
    size_t wanted = best_column(pair->want, rows, row, SIZE_MAX), ahead = 0;
    if (k == 1)
        return forgiven_column(pair, rows, row, wanted) == wanted;
    double score = score_at(pair->got, rows, row, wanted);
    for (size_t i = 0; i < rows.width; i++)
        ahead += i != wanted && !(score_at(pair->got, rows, row, i) < score);
    return ahead < k;
}

static double cosine_distance(const kiln_pair *pair, kiln_rows rows, size_t row)
{
    double dot = 0, want_squares = 0, got_squares = 0;
    for (size_t i = 0, at = kiln_row_start(rows, row); i < rows.width; i++, at += rows.stride) {
        double a = element(pair->want, at), b = element(pair->got, at);
        if (isnan(a) || kiln_is_marker(a))
            continue;
        dot += a * b;
        want_squares += a * a;
        got_squares += b * b;
    }
    if (want_squares == 0 || got_squares == 0)
        return want_squares != got_squares;
    return KILN_MAX(1 - dot / sqrt(want_squares * got_squares), 0);
}

/* Do the rows from `first` on decode to the same line, once repeats and blanks are dropped? */
static bool same_line(const kiln_pair *pair, kiln_rows rows, size_t first, size_t steps,
                      size_t blank)
{
    size_t *lines = kiln_alloc(2 * steps, sizeof *lines);
    size_t lengths[2] = {0, 0}, previous[2] = {blank, blank};
    for (size_t row = first; row < first + steps; row++) {
        size_t wanted = best_column(pair->want, rows, row, SIZE_MAX);
        size_t columns[2] = {wanted, forgiven_column(pair, rows, row, wanted)};
        for (size_t side = 0; side < 2; side++) {
            if (columns[side] != blank && columns[side] != previous[side])
                lines[side * steps + lengths[side]++] = columns[side];
            previous[side] = columns[side];
        }
    }
    bool same =
        lengths[0] == lengths[1] && memcmp(lines, lines + steps, lengths[0] * sizeof *lines) == 0;
    free(lines);
    return same;
}

size_t kiln_count_correct(const kiln_measure *measure, const kiln_tensor *tensor,
                          const kiln_tensor *labels)
{
    size_t correct = 0;
    kiln_rows rows = kiln_measure_rows(measure, tensor);
    for (size_t i = 0, count = kiln_tensor_count(labels); i < count; i++) {
        int64_t answer = kiln_dtype_is_float(tensor->dtype)
                             ? (int64_t)best_column(tensor, rows, i, SIZE_MAX)
                             : kiln_tensor_get_int(tensor, i);
        correct += answer == kiln_tensor_get_int(labels, i);
    }
    return correct;
}

static kiln_ratio threshold_ratio(const kiln_pair *pair, double threshold)
{
    kiln_ratio ratio = {0};
    for (size_t i = 0, count = kiln_tensor_count(pair->want); i < count; i++) {
        bool a = element(pair->want, i) > threshold;
        bool b = pair->got ? element(pair->got, i) > threshold : !a;
        ratio.part += a != b;
        ratio.whole += a || b;
    }
    return ratio;
}

/* The share of elements that differ. In a mask that is nearly all background, the background that
 * both have is left out: an empty mask would otherwise agree almost perfectly. */
static kiln_ratio element_ratio(const kiln_pair *pair)
{
    enum { LEAST_MASK_SIZE = 64 };
    size_t count = kiln_tensor_count(pair->want), wrong = 0, zeros = 0, shared_zeros = 0;
    if (!pair->got)
        return (kiln_ratio){1, 1};
    for (size_t i = 0; i < count; i++) {
        int64_t a = kiln_tensor_get_int(pair->want, i), b = kiln_tensor_get_int(pair->got, i);
        wrong += a != b;
        zeros += a == 0;
        shared_zeros += a == 0 && b == 0;
    }
    if (count >= LEAST_MASK_SIZE && zeros < count && (double)zeros >= 0.9 * (double)count)
        count -= shared_zeros;
    return (kiln_ratio){wrong ? (double)wrong / (double)count : 0, 1};
}

static kiln_ratio ratio_of(const kiln_measure *measure, const kiln_pair *pair)
{
    const kiln_tensor *want = pair->want;
    kiln_rows rows = kiln_measure_rows(measure, want);
    kiln_ratio ratio = {0};
    switch (measure->kind) {
    case KILN_MEASURE_TOP_K:
        for (size_t row = 0; row < rows.count; row++, ratio.whole++)
            ratio.part += !pair->got || !is_in_top(pair, rows, row, (size_t)measure->argument);
        return ratio;
    case KILN_MEASURE_COSINE:
        for (size_t row = 0; row < rows.count; row++, ratio.whole++)
            ratio.part += pair->got ? cosine_distance(pair, rows, row) : 1;
        return ratio;
    case KILN_MEASURE_CTC: {
        size_t steps = want->rank > 1 ? (size_t)want->dims[want->rank - 2] : 1;
        for (size_t row = 0; row < rows.count; row += steps, ratio.whole++)
            ratio.part +=
                !pair->got || !same_line(pair, rows, row, steps, (size_t)measure->argument);
        return ratio;
    }
    case KILN_MEASURE_ACCURACY:
        ratio.whole = (double)kiln_tensor_count(pair->labels);
        ratio.part = (double)kiln_count_correct(measure, want, pair->labels) -
                     (double)(pair->got ? kiln_count_correct(measure, pair->got, pair->labels) : 0);
        return ratio;
    case KILN_MEASURE_IOU:
        return threshold_ratio(pair, measure->argument);
    default:
        return element_ratio(pair);
    }
}

void kiln_measure_add(const kiln_measure *measure, const kiln_pair *pair, kiln_ratio *ratio)
{
    kiln_ratio added = ratio_of(measure, pair);
    ratio->part += added.part;
    ratio->whole += added.whole;
}
