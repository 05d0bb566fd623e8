/* Gathers a tensor's KILN_OBSERVE_HESSIAN. kiln_lapack_load must have succeeded. */
#ifndef KILN_CALIBRATION_HESSIAN_H
#define KILN_CALIBRATION_HESSIAN_H

#include "passes/graph.h"
#include "passes/stats.h"

/* Rows wait here until there are enough for an efficient update. It starts zeroed. */
typedef struct {
    float *rows;
    double *powers;
    size_t count;
    bool is_abandoned; /* The rows are too wide, or their width varies. */
} kiln_hessian_batch;

/* The sums are kept in the weight file of `home`. */
void kiln_hessian_add(kiln_hessian_batch *batch, const kiln_tensor *tensor, kiln_model *home,
                      kiln_tensor_stats *stats);

/* Adds the rows that wait, and frees the batch. */
void kiln_hessian_finish(kiln_hessian_batch *batch, const kiln_model *home,
                         kiln_tensor_stats *stats);

#endif
