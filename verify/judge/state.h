/* What a judge knows of the original model. */
#ifndef KILN_VERIFY_JUDGE_STATE_H
#define KILN_VERIFY_JUDGE_STATE_H

#include "verify/judge.h"
#include "verify/judge/statistics.h"
#include "verify/measures/measure.h"
#include "verify/spool.h"

typedef enum {
    KILN_ROLE_MAIN, /* The output's own measure. It comes first. */
    KILN_ROLE_L2,   /* Relative L2, whatever that measure. It comes second. */
    KILN_ROLE_TOP1, /* These three are only shown, as is the one before. */
    KILN_ROLE_THRESHOLD,
    KILN_ROLE_ACCURACY,
    KILN_ROLE_ANSWERS,
    KILN_ROLE_CHANNELS,
    KILN_ROLE_NEIGHBOURS,
} kiln_role;

typedef struct {
    kiln_check check;
    kiln_role role;
    double budget; /* Infinite if it is only shown. */

    /* From the reference, over all the samples. */
    kiln_tally own;        /* Against itself. */
    kiln_moments own_size; /* That tally's whole, over its count. */
    kiln_margin_windows windows;
    kiln_moments exposure; /* Over the whole. Zero if it has no margins. */
} kiln_judged_check;

static inline bool kiln_check_is_bounded(const kiln_judged_check *judged)
{
    return judged->role == KILN_ROLE_MAIN || judged->role >= KILN_ROLE_ANSWERS;
}

/* From logits on, they are class scores. */
typedef enum {
    KILN_READ_AS_VALUES,
    KILN_READ_AS_INTEGERS,
    KILN_READ_AS_DETECTIONS,
    KILN_READ_AS_LABELS,
    KILN_READ_AS_LOGITS,
    KILN_READ_AS_PROBABILITIES,
    KILN_READ_AS_SIGMOIDS,
    KILN_READ_AS_SPAN_END,
} kiln_reading;

extern const char *const kiln_reading_names[];

typedef struct {
    const char *name;
    kiln_decision decision;
    const char *exposed_name; /* For a candidate's scores behind that, unless they are an output. */
    bool is_named, is_covered; /* By --metric: as OUTPUT=MEASURE, and in any way. */
    KILN_VECTOR(kiln_judged_check) checks;
    const char *labels;           /* For KILN_ROLE_ACCURACY, or NULL. */
    const kiln_check *aligned_by; /* The set whose members its rows describe, or NULL. */

    /* From the reference, over all the samples. */
    kiln_profile profile;
    kiln_reading reading;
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
    double risk; /* Of one bound's being too low. */
    bool holds_answers, is_exact;

    KILN_VECTOR(kiln_judged_output) outputs;
    kiln_ports inputs_declared, outputs_declared;
    kiln_spool *reference; /* By sample: each output's tensors, under its name. */
    kiln_spool *decisions; /* By sample: the scores behind the outputs that have a decision. */

    kiln_meter *meter;
    kiln_language *language; /* If there is one, it has no outputs or spools of its own. */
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

/* Why these samples can prove nothing of any model, as a clause; or NULL. */
const char *kiln_samples_doubt(const kiln_samples *samples, kiln_arena *arena);

/* Settles each output's own measure from the profiles, and adds the other checks that it gets. */
kiln_status kiln_judge_choose_checks(kiln_judge *judge, kiln_error *err);

/* Has every sample the labels that `check` compares this output with? */
bool kiln_judge_has_labels(const kiln_judge *judge, const kiln_judged_output *output,
                           const kiln_check *check);

/* The share of their nearest neighbours that embeddings may lose is the angle, in radians, that the
 * budget lets them turn by: a tenth at a cosine of 0.995. */
static inline double kiln_neighbours_budget(double cosine_distance)
{
    return sqrt(2 * cosine_distance);
}

/* What an output holds, and the axis of its classes. `has_scales` says that its channels differ in
 * scale, as classes do not. */
kiln_reading kiln_output_read(const kiln_judged_output *output, bool has_scales, int *axis);

/* The least that one sample's root mean square counts as. A few numbers may be near zero by chance,
 * and class scores mean the same at any size. */
double kiln_sample_floor(const kiln_judged_output *output, double element_count);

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
kiln_status kiln_model_check_interface(const kiln_model *original, const kiln_model *model,
                                       kiln_error *err);

#endif
