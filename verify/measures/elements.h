/* Reading a tensor's elements, singly and as rows. */
#ifndef KILN_VERIFY_MEASURES_ELEMENTS_H
#define KILN_VERIFY_MEASURES_ELEMENTS_H

#include <math.h>

#include "common/tensor.h"

/* A reference whose root mean square is under this counts as zero. */
#define KILN_ABSOLUTE_FLOOR 1e-6

static inline double kiln_element(const kiln_tensor *tensor, size_t index)
{
    return tensor->dtype == KILN_FLOAT32 ? ((const float *)tensor->data)[index]
                                         : kiln_tensor_get(tensor, index);
}

/* Is it infinite, or one of the values that models mask with: fp16's least, or a power of ten
 * from −10⁴ down? */
static inline bool kiln_is_marker(double value)
{
    if (!(value <= -1e4))
        return value >= 1e30;
    return value <= -1e30 || value == -65504 ||
           (float)-value == (float)pow(10, round(log10(-value)));
}

/* Every measure is a sum over the samples divided by another, or the root of that. */
typedef struct {
    double part, whole;
} kiln_ratio;

typedef struct {
    kiln_ratio squares; /* Of the difference and of the reference. */
    size_t count;       /* Of the elements in those sums. */
    size_t wrong_markers, new_non_finite;
} kiln_l2_sums;

/* Adds to `sums`. A masked logit would drown every other element, so it is compared apart: it must
 * be within `tolerance` of itself. */
void kiln_l2_add(const kiln_tensor *want, const kiln_tensor *got, double tolerance,
                 kiln_l2_sums *sums);

/* A tensor as vectors along one axis: element i of row r is at kiln_row_start(r) + i · stride. */
typedef struct {
    size_t count, width, stride;
} kiln_rows;

/* A negative axis counts from the end. */
kiln_rows kiln_rows_along(const kiln_tensor *tensor, int axis);

static inline size_t kiln_row_start(kiln_rows rows, size_t row)
{
    return row / rows.stride * rows.width * rows.stride + row % rows.stride;
}

static inline double kiln_row_element(const kiln_tensor *tensor, kiln_rows rows, size_t row,
                                      size_t column)
{
    return kiln_element(tensor, kiln_row_start(rows, row) + column * rows.stride);
}

/* The first of a row's best columns, leaving out `skipped`, which may be SIZE_MAX. */
size_t kiln_row_best(const kiln_tensor *tensor, kiln_rows rows, size_t row, size_t skipped);

enum { KILN_MAX_RANKED = 1024 }; /* Ranking takes time as the square of this. */

/* Writes the row's best `count` columns, from the best down. It has at least that many. */
void kiln_row_rank(const kiln_tensor *tensor, kiln_rows rows, size_t row, bool least_wins,
                   size_t *columns, size_t count);

/* The median, over the rows, of the lead of the best score over the second. */
double kiln_rows_typical_lead(const kiln_tensor *tensor, kiln_rows rows);

#endif
