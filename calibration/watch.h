/* Running sums over one tensor, on the way to its statistics. */
#ifndef KILN_CALIBRATION_WATCH_H
#define KILN_CALIBRATION_WATCH_H

#include "calibration/hessian.h"
#include "calibration/histogram.h"
#include "common/random.h"

/* What the watches of one model share. */
typedef struct {
    kiln_arena *arena;     /* The statistics' own. */
    size_t row_limit;      /* For each tensor. */
    size_t row_bytes_left; /* For all of them. */
    bool takes_rows;       /* From the present sample. */
    kiln_model *home;      /* Of the Hessians. */
} kiln_watch_room;

/* Starts zeroed but for the first two fields. */
typedef struct {
    kiln_tensor_stats *stats;
    kiln_watch_room *room;

    double elements, finite_count, squares;
    double log_peaks, log_peak_squares;
    kiln_range extremes;
    kiln_histogram *histogram;
    double *channel_sums, *channel_squares, *channel_counts;
    size_t row_capacity;
    uint64_t rows_seen;
    kiln_random random;
    kiln_hessian_batch batch;
} kiln_watch;

void kiln_watch_add(kiln_watch *watch, const kiln_tensor *tensor);

/* Completes the statistics and frees the sums. */
void kiln_watch_finish(kiln_watch *watch, size_t sample_count);

#endif
