/* GPTQ: rounding in which later weights make up for the errors of earlier ones. Columns are
 * independent, so a panel of them is rounded at once, one to a lane. */
#ifndef KILN_PASSES_QUANT_GPTQ_H
#define KILN_PASSES_QUANT_GPTQ_H

#include "passes/quant/hessian.h"

enum { KILN_PANEL = 128 };

typedef float kiln_lanes[KILN_PANEL];

typedef struct {
    kiln_hessian_factor factor;
    float least, greatest;
    bool searches_scales; /* One in fp16 for each block of rows. Otherwise one is given for all. */

    kiln_lanes *exact, *values; /* By row. */
    kiln_lanes *scales;         /* By block. */
    kiln_lanes *errors;         /* By position. */
} kiln_gptq;

/* Takes over the factor. */
kiln_gptq kiln_gptq_create(kiln_hessian_factor factor, float least, float greatest,
                           bool searches_scales);
void kiln_gptq_free(kiln_gptq *panel);

/* From `exact`, and the first of `scales` unless they are searched, to the rest. */
void kiln_gptq_round(const kiln_gptq *panel);

#endif
