/* What a judge knows of the original model. */
#ifndef KILN_VERIFY_JUDGE_STATE_H
#define KILN_VERIFY_JUDGE_STATE_H

#include "verify/judge.h"
#include "verify/judge/channels.h"
#include "verify/judge/measure.h"
#include "verify/spool.h"

/* The scores that an integer output was chosen from, by ArgMax, ArgMin, TopK or a comparison. */
typedef struct {
    const char *scores; /* The name of their value, or NULL. */
    int axis;
    bool least_wins;
    double threshold; /* NaN unless it was a comparison. */
} kiln_decision;

typedef struct {
    const char *name;
    kiln_measure measure;
    kiln_decision decision;

    /* From the reference, over all the samples. */
    bool has_floats, is_probability, sums_to_one;
    double typical_rms, peak, tie_margin;
    int guessed_axis; /* Of the measure's rows, if another could have been meant; or 0. */
    kiln_quiet_channels quiet;

    /* From the held-out ones. */
    double blind_error; /* Of answering each sample with the reference's answer to another. */
    bool is_empty;
} kiln_judged_output;

/* A graph input or output, as the file declares it. */
typedef struct {
    const char *name;
    kiln_tensor form;
} kiln_port;

typedef KILN_VECTOR(kiln_port) kiln_ports;

struct kiln_judge {
    kiln_arena *arena;
    kiln_samples *samples;
    const char *scratch;
    double budget;

    KILN_VECTOR(kiln_judged_output) outputs;
    kiln_ports inputs_declared, outputs_declared;
    kiln_spool *reference; /* By sample: each output's tensors, under its name. */
    kiln_spool *decisions; /* By sample: the scores behind the outputs that have a decision. */

    const char *doubt;
    bool is_random;
};

/* Fills both spools, and sets `is_random`. */
kiln_status kiln_judge_run_reference(kiln_judge *judge, const kiln_judge_setup *setup,
                                     kiln_error *err);

/* Reads the reference's outputs, to settle each one's measure and scales and to set `doubt`. */
kiln_status kiln_judge_survey(kiln_judge *judge, kiln_error *err);

/* Sets each output's `blind_error` and `is_empty`, once its measure is settled. */
kiln_status kiln_judge_score_blindly(kiln_judge *judge, kiln_error *err);

/* Is the output the same, by its measure and but for rounding, on every held-out sample? */
static inline bool kiln_output_is_constant(const kiln_judged_output *output)
{
    return output->blind_error <= (output->measure.kind == KILN_MEASURE_COSINE ? 1e-12 : 1e-6);
}

/* The tensors of one output in a record of the reference. */
kiln_output kiln_record_output(const kiln_feed *record, const char *name);

/* Looks back from an integer output for the scores that decided it. */
kiln_decision kiln_decision_find(const kiln_value *output, kiln_arena *arena);
double kiln_decision_typical_lead(const kiln_decision *decision, const kiln_tensor *scores);

/* A copy of `pair->got` in `arena`, with the reference's answer wherever the two all but tie. */
kiln_tensor kiln_decision_forgive(const kiln_decision *decision, const kiln_tensor *scores,
                                  const kiln_pair *pair, kiln_arena *arena);

/* KILN_ERR_INPUT, with the difference, unless `model` has the original's inputs and outputs. */
kiln_status kiln_judge_check_interface(const kiln_judge *judge, const kiln_model *model,
                                       kiln_error *err);

#endif
