/* Each layer's ladder: the ways to lower it, from the most rewarding up to fp32. */
#ifndef KILN_WORKERS_SEARCH_LADDER_H
#define KILN_WORKERS_SEARCH_LADDER_H

#include "workers/pipeline/job.h"

enum { KILN_MAX_RUNGS = 6, KILN_MAX_ALTERNATIVES = 4 };

typedef struct {
    kiln_choice choice;
    double noise; /* The square of the relative error expected at the layer's own output. */
    double worth; /* What it gains toward the job's goal, as a share of the whole model. */
} kiln_rung;

typedef struct {
    kiln_layer layer;
    double macs;
    double gain; /* From the layer's noise to the square of the model's error. */
    size_t count;
    kiln_rung rungs[KILN_MAX_RUNGS]; /* Noise falls from each to the next. The last is fp32. */
} kiln_ladder;

typedef KILN_VECTOR(kiln_ladder) kiln_ladders;

/* May int8 convolutions become PatchConv, and not QuantConv? */
bool kiln_ladders_suit_patches(const kiln_job *job);

/* One ladder for each layer of the fused model. Free `ladders->items`. */
void kiln_ladders_build(const kiln_job *job, kiln_precision precision, bool uses_patches,
                        kiln_ladders *ladders);

/* Each adds methods that cost more: rotation and affine rows, which spread int8's values over more
 * codes, in every run; bias correction of the other formats, and compensation, in the conversion.
 */
typedef enum { KILN_EFFORT_PLAIN, KILN_EFFORT_SPREAD, KILN_EFFORT_COMPENSATE } kiln_effort;

/* False if no layer takes up the new method. */
bool kiln_ladders_try_harder(const kiln_job *job, kiln_effort effort, bool uses_patches,
                             kiln_ladders *ladders);

/* Other methods for the first rung that run as fast, and that the options allow. */
size_t kiln_ladder_alternatives(const kiln_job *job, const kiln_ladder *ladder,
                                kiln_choice *others);

/* Leaves only the rungs whose arithmetic is fp32. */
void kiln_ladder_drop_kernels(kiln_ladder *ladder);

/* Does the first rung change the layer's arithmetic? */
static inline bool kiln_ladder_has_kernel(const kiln_ladder *ladder)
{
    return ladder->count > 1 && !ladder->rungs[0].choice.weight_only;
}

#endif
