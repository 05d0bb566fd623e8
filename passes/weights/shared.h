/* Weights that several layers read: a tied embedding, or a layer in both branches of an If. Each is
 * stored once, so its readers cannot choose apart. */
#ifndef KILN_PASSES_WEIGHTS_SHARED_H
#define KILN_PASSES_WEIGHTS_SHARED_H

#include "passes/lower.h"

/* May two of its readers run in one pass through the model? Those in different branches of an If
 * do not, and are lowered as one layer. */
bool kiln_weight_has_concurrent_readers(const kiln_value *weight);

/* A lowering whose readers of one weight agree. It borrows from the one that was given. */
typedef struct {
    kiln_lowering lowering;
    kiln_plan *plan;
    kiln_stats stats;
} kiln_agreed_lowering;

/* Branches get a constant each, which kiln_merge_weights makes one again after the lowering. */
void kiln_lowering_agree(const kiln_lowering *given, kiln_agreed_lowering *agreed);
void kiln_agreed_lowering_free(kiln_agreed_lowering *agreed);

/* Do the samples reach it, or will the probe that turns a flag? Any other layer stays in fp32, at
 * the cost of a copy. */
bool kiln_layer_can_be_judged(const kiln_layer *layer, const kiln_stats *stats);

#endif
