/* A model that is right must also be of some use. */
#ifndef KILN_WORKERS_PIPELINE_GAIN_H
#define KILN_WORKERS_PIPELINE_GAIN_H

#include "passes/work.h"
#include "report/verification.h"

typedef struct {
    kiln_precision precision;
    bool for_speed;
    kiln_shares lowered;
    uint64_t source_bytes, converted_bytes;
} kiln_gain;

/* The speed-up on which the result's use depends, or 0 if it depends on none. */
double kiln_gain_speedup_in_question(const kiln_gain *gain);

/* Rejects a timed result that is of no use. */
void kiln_gain_judge(const kiln_gain *gain, kiln_verification *verification);

/* Most users cannot load the CPU's provider, and should learn what they then lose. */
void kiln_gain_advise_without_provider(kiln_precision precision, kiln_device device,
                                       kiln_verification *verification);

#endif
