/* A streaming histogram, and the calibrations that read it. */
#ifndef KILN_CALIBRATION_OBSERVE_HISTOGRAM_H
#define KILN_CALIBRATION_OBSERVE_HISTOGRAM_H

#include "passes/stats.h"

enum { KILN_HISTOGRAM_BINS = 8192 };

/* Starts zeroed. The bins span (−reach, reach), and `reach` is a power of two, so growing merges
 * whole bins and the counts do not depend on the order of the data. */
typedef struct {
    double reach;
    uint64_t bins[KILN_HISTOGRAM_BINS]; /* Zeros are left out: every range holds them exactly. */
} kiln_histogram;

/* `extremes` are those of the finite values. The others are left out. */
void kiln_histogram_add(kiln_histogram *histogram, const float *values, size_t count,
                        kiln_range extremes);

/* The range to quantise to 8 bits, within the `extremes` of all that was added. */
kiln_range kiln_histogram_calibrate(const kiln_histogram *histogram, kiln_calibration calibration,
                                    kiln_range extremes);

#endif
