/* Bias correction. The means of an input's channels turn the weights' rounding errors into a drift
 * of the output's mean, the same at every position, which no later sum averages away. */
#ifndef KILN_PASSES_QUANT_BIAS_H
#define KILN_PASSES_QUANT_BIAS_H

#include "kernels/quantise/qparams.h"
#include "passes/quant/matrix.h"

/* For a weight that is later rounded to nearest on the grid of `qparams`. The bias, if any, takes
 * up as much of the drift as `bias_dtype` can hold. For the rest, a few weights move to their other
 * neighbour on the grid: `*moved` then gets a changed copy, to be freed, and otherwise NULL. */
void kiln_bias_correct(const kiln_matrix *w, const kiln_tensor_stats *input,
                       const kiln_qparams *qparams, kiln_dtype bias_dtype, float *bias,
                       float **moved);

#endif
