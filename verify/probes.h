/* Probes: inputs derived from the samples, of kinds that the model accepts and the samples may
 * lack. docs/probes.md lists them. */
#ifndef KILN_VERIFY_PROBES_H
#define KILN_VERIFY_PROBES_H

#include "verify/judge.h"

/* A probe passes within this many times the budget. */
enum { KILN_PROBE_ALLOWANCE = 2 };

typedef struct kiln_probes kiln_probes;

#endif
