/* What a judge knows of the original model. */
#ifndef KILN_VERIFY_JUDGE_STATE_H
#define KILN_VERIFY_JUDGE_STATE_H

#include "verify/judge.h"
#include "verify/measures/measure.h"
#include "verify/spool.h"

typedef enum {
    KILN_ROLE_MAIN, /* The output's own measure. It comes first. */
    KILN_ROLE_L2,   /* Relative L2, whatever that measure. It comes second. */
    KILN_ROLE_TOP1,
    KILN_ROLE_THRESHOLD,
    KILN_ROLE_CHANNELS,
} kiln_role;

typedef struct {
    kiln_check check;
    kiln_role role;
    kiln_tally own; /* Of the reference against itself, over all the samples. */
} kiln_judged_check;

typedef struct {
    const char *name;
    kiln_decision decision;
    KILN_VECTOR(kiln_judged_check) checks;

    /* From the reference, over all the samples. */
    kiln_profile profile;
    double typical_rms, least_rms;
    int guessed_axis; /* Of the measure's rows, if another could have been meant; or 0. */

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

/* Opens the original as the reference runs it. `model` is that file as read. */
kiln_status kiln_judge_open_original(const char *path, const kiln_model *model, int threads,
                                     kiln_session **session, kiln_error *err);

/* Fills both spools, and sets `is_random`. */
kiln_status kiln_judge_run_reference(kiln_judge *judge, const kiln_judge_setup *setup,
                                     kiln_error *err);

/* Reads the reference's outputs, to settle each one's checks and to set `doubt`. */
kiln_status kiln_judge_survey(kiln_judge *judge, kiln_error *err);

/* Settles an output's own measure from its profile, and adds the other checks that it gets. */
kiln_status kiln_judge_choose_checks(kiln_judge *judge, kiln_judged_output *output,
                                     kiln_error *err);

/* Sets each output's `blind_error` and `is_empty`, once its measure is settled. */
kiln_status kiln_judge_score_blindly(kiln_judge *judge, kiln_error *err);

static inline const kiln_check *kiln_main_check(const kiln_judged_output *output)
{
    return &output->checks.items[0].check;
}

/* Is the output the same, by its measure and but for rounding, on every held-out sample? */
static inline bool kiln_output_is_constant(const kiln_judged_output *output)
{
    return output->blind_error <= kiln_main_check(output)->measure->constant_error;
}

/* The tensors of one output in a record of the reference. */
kiln_output kiln_record_output(const kiln_feed *record, const char *name);

/* KILN_ERR_INPUT, with the difference, unless `model` has the original's inputs and outputs. */
kiln_status kiln_judge_check_interface(const kiln_judge *judge, const kiln_model *model,
                                       kiln_error *err);

#endif
