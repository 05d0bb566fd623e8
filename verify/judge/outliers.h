/* What single samples show, which a figure over all of them would average away. */
#ifndef KILN_VERIFY_JUDGE_OUTLIERS_H
#define KILN_VERIFY_JUDGE_OUTLIERS_H

#include "verify/judge/tally.h"

/* Lists the samples with the most error. */
void kiln_series_find_worst(const kiln_series *series, kiln_output_score *score);

/* Continues "output 'y' ", and is true, if a sample has another type or a new NaN. */
bool kiln_series_is_broken(const kiln_series *series, kiln_buffer *reason);

/* The greater of `error` and a tenth of the worst sample's, which then continues the reason. */
double kiln_series_limit_outlier(const kiln_series *series, double error, kiln_buffer *reason);

/* Do half of the samples have more than that relative error? */
bool kiln_series_is_mostly_over(const kiln_series *series, double error);

/* Do rare samples cause most of the error? */
bool kiln_series_is_heavy_tailed(const kiln_series *series);

#endif
