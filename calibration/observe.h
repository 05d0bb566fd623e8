/* Gathers statistics of a model's tensors while it runs. */
#ifndef KILN_CALIBRATION_OBSERVE_H
#define KILN_CALIBRATION_OBSERVE_H

#include "common/meter.h"
#include "passes/stats.h"
#include "verify/samples.h"

/* Runs `model` once over `set` and fills in what `stats` requests. Names that are no fp32 tensor of
 * the model are left unreached. The figures do not depend on the number of threads. It runs on
 * the CPU, whatever the machine's device. `meter` may be NULL. */
kiln_status kiln_observe(const kiln_model *model, kiln_samples *samples, kiln_sample_set set,
                         const kiln_machine *machine, kiln_meter *meter, kiln_stats *stats,
                         kiln_error *err);

#endif
