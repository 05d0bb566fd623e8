/* The flat Q/DQ format. passes/lower.h has the pass that writes it. */
#ifndef KILN_PASSES_QDQ_QDQ_H
#define KILN_PASSES_QDQ_QDQ_H

#include "passes/plan.h"

/* Asks for all that kiln_lower_flat_qdq can need. */
void kiln_qdq_request_stats(const kiln_model *model, kiln_stats *stats);

#endif
