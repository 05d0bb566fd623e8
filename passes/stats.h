/* What was seen of a model's tensors on the tuning samples. calibration/ fills it in. */
#ifndef KILN_PASSES_STATS_H
#define KILN_PASSES_STATS_H

#include "common/arena.h"
#include "common/map.h"
#include "common/tensor.h"

typedef enum {
    KILN_CALIBRATION_MINMAX,
    KILN_CALIBRATION_PERCENTILE,
    KILN_CALIBRATION_ENTROPY,
    KILN_CALIBRATION_MSE,
    KILN_CALIBRATION_COUNT
} kiln_calibration;

extern const char *const kiln_calibration_names[];

typedef struct {
    float min, max;
} kiln_range;

/* What to gather of a tensor, beyond its shape and extremes. */
enum {
    KILN_OBSERVE_HISTOGRAM = 1,
    KILN_OBSERVE_CHANNELS = 2,
    KILN_OBSERVE_ROWS = 4,
    KILN_OBSERVE_HESSIAN = 8,
};

enum { KILN_MAX_HESSIAN_WIDTH = 20480 }; /* Factoring it takes 3.4 GB. */

/* Of one fp32 tensor. All figures leave out NaN and infinities. */
typedef struct {
    /* The request. */
    const char *name;
    unsigned wanted;
    int channel_axis; /* For CHANNELS and ROWS: −1 or 1. */

    uint64_t call_count; /* Zero if no sample reached it; nothing below is set then. */
    double elements_per_sample;
    int rank; /* With `dims`, as in the first call. */
    int64_t dims[KILN_MAX_RANK];
    bool has_non_finite;
    double rms;

    /* For 8 bits. Without HISTOGRAM, all are the extremes. */
    kiln_range ranges[KILN_CALIBRATION_COUNT];

    /* Of each call's largest magnitude, where that is not zero. */
    size_t peak_count;
    double log_peak_mean, log_peak_deviation;
    bool has_open_range; /* It depends on a size, a position or a branch that no sample took. */

    /* CHANNELS. The count is zero if it varied between calls. */
    size_t channel_count;
    float *channel_min, *channel_max, *channel_mean, *channel_rms;

    /* ROWS: a uniform, seeded sample of bounded size, of vectors along the channels' axis. */
    size_t row_count, row_width;
    float *rows;

    /* HESSIAN: Σ x·xᵀ over the vectors along the last axis, in LAPACK's rectangular full packed
     * form. It lies in the observed model's weight file. The count is zero if there is none. */
    size_t hessian_row_count, hessian_width;
    float *hessian;
} kiln_tensor_stats;

typedef struct {
    kiln_arena *arena; /* Owns the entries and their arrays. */
    KILN_VECTOR(kiln_tensor_stats *) tensors;
    kiln_map by_name;

    /* Rows are not taken from this many of the last samples, so that what is fitted to rows can be
     * scored on samples that it has not seen. */
    size_t rowless_samples;
} kiln_stats;

kiln_stats *kiln_stats_create(void);
void kiln_stats_destroy(kiln_stats *stats);

/* Asks for a value to be observed, adding to any earlier request for it. */
kiln_tensor_stats *kiln_stats_request(kiln_stats *stats, const char *name, unsigned wanted,
                                      int channel_axis);

/* NULL if it was not requested or no sample reached it. */
const kiln_tensor_stats *kiln_stats_find(const kiln_stats *stats, const char *name);

#endif
