/* The measures, and how one sample's outputs count towards them. */
#ifndef KILN_VERIFY_JUDGE_MEASURE_H
#define KILN_VERIFY_JUDGE_MEASURE_H

#include <math.h>

#include "common/arena.h"
#include "common/tensor.h"

/* A reference whose root mean square is under this counts as zero. */
#define KILN_ABSOLUTE_FLOOR 1e-6

typedef enum {
    KILN_MEASURE_L2,
    KILN_MEASURE_AGREEMENT, /* Element by element, for integers. */
    KILN_MEASURE_TOP_K,
    KILN_MEASURE_COSINE,
    KILN_MEASURE_IOU,
    KILN_MEASURE_PSNR,
    KILN_MEASURE_ACCURACY,
    KILN_MEASURE_CTC,
} kiln_measure_kind;

typedef struct {
    kiln_measure_kind kind;
    const char *name;
    double argument;    /* k, the threshold, the peak or the blank; NaN for a default peak. */
    const char *labels; /* The array that ACCURACY compares with. */
    bool has_axis;      /* Did the user say where the vectors lie? */
    int axis;
} kiln_measure;

/* Does it read vectors along an axis, and not single elements? */
bool kiln_measure_reads_rows(const kiln_measure *measure);

/* That axis, from 0: the user's; for classes, the channels of a rank-4 map; otherwise the last. */
int kiln_measure_axis(const kiln_measure *measure, const kiln_tensor *tensor);

/* Parses one item of --metric, such as "top5", "iou:0.3" or "top1@-1". */
kiln_status kiln_measure_parse(const char *text, kiln_arena *arena, kiln_measure *measure,
                               kiln_error *err);

/* Every measure is a sum over the samples divided by another, or the root of that. */
typedef struct {
    double part, whole;
} kiln_ratio;

/* One tensor of the reference, with the candidate's. */
typedef struct {
    const kiln_tensor *want;
    const kiln_tensor *got; /* Of the same type and shape, or NULL: that disagrees throughout. */
    const kiln_tensor *labels;
    double tie_margin; /* Reference scores this close are a tie. */
    size_t *excused;   /* Counts them. */
} kiln_pair;

/* Is it infinite, or one of the values that models mask with: fp16's least, or a power of ten
 * from −10⁴ down? */
static inline bool kiln_is_marker(double value)
{
    if (!(value <= -1e4))
        return value >= 1e30;
    return value <= -1e30 || value == -65504 ||
           (float)-value == (float)pow(10, round(log10(-value)));
}

typedef struct {
    kiln_ratio squares;  /* Of the difference and of the reference. */
    size_t count;        /* Of the elements in those sums. */
    size_t marker_count; /* Elements that are infinite or masked in the reference. */
    size_t wrong_markers, new_non_finite;
} kiln_l2_sums;

/* Adds to `sums`. A masked logit would drown every other element, so it is compared apart: it must
 * be within `tolerance` of itself. */
void kiln_l2_add(const kiln_tensor *want, const kiln_tensor *got, double tolerance,
                 kiln_l2_sums *sums);

/* Adds a pair to the ratio of any measure but L2 and PSNR, which come from kiln_l2_add. */
void kiln_measure_add(const kiln_measure *measure, const kiln_pair *pair, kiln_ratio *ratio);

/* A tensor as vectors along one axis: element i of row r is at kiln_row_start(r) + i · stride. */
typedef struct {
    size_t count, width, stride;
} kiln_rows;

kiln_rows kiln_rows_along(const kiln_tensor *tensor, int axis);

kiln_rows kiln_measure_rows(const kiln_measure *measure, const kiln_tensor *tensor);

static inline size_t kiln_row_start(kiln_rows rows, size_t row)
{
    return row / rows.stride * rows.width * rows.stride + row % rows.stride;
}

/* The median, over the rows, of the lead of the best score over the second. */
double kiln_rows_typical_lead(const kiln_tensor *tensor, kiln_rows rows);

/* How many rows' best class is their label. */
size_t kiln_count_correct(const kiln_measure *measure, const kiln_tensor *tensor,
                          const kiln_tensor *labels);

#endif
