/* Converted models that came from any tool, and with no job to say what they are. */
#ifndef KILN_VERIFY_FOREIGN_H
#define KILN_VERIFY_FOREIGN_H

#include "passes/graph.h"

/* The coarsest precision that `converted` has more constants in than `original`. */
kiln_precision kiln_foreign_precision(const kiln_model *converted, const kiln_model *original);

/* Gives `converted` the original's order of inputs and outputs and, through casts, its
 * floating-point types there. False if nothing had to change. */
bool kiln_foreign_adapt(kiln_model *converted, const kiln_model *original);

#endif
