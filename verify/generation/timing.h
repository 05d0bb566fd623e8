/* Times encoders and decoders as they are used: step by step, each on the same tokens. */
#ifndef KILN_VERIFY_GENERATION_TIMING_H
#define KILN_VERIFY_GENERATION_TIMING_H

#include "verify/generation/reference.h"
#include "verify/timing.h"

enum { KILN_MOST_TIMED_GENERATORS = 3 };

/* As kiln_time_contest, on a typical sample and a text of typical length, cut at `most_steps`. A
 * generator may lack either session, and is then timed without it. */
kiln_status kiln_time_generators(const kiln_text_reference *reference,
                                 const kiln_generator *generators, size_t count, size_t most_steps,
                                 const kiln_machine *machine, kiln_contest contest,
                                 kiln_latency *latencies, kiln_error *err);

#endif
