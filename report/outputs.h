/* What the judge finds of one output. */
#ifndef KILN_REPORT_OUTPUTS_H
#define KILN_REPORT_OUTPUTS_H

#include <jansson.h>
#include <stdbool.h>

enum { KILN_WORST_SAMPLES = 3 };

/* A figure with its 95% confidence interval. NaN where it does not apply. */
typedef struct {
    double value, low, high;
} kiln_estimate;

/* One more thing that an output is held to. NaN if it does not apply. */
typedef struct {
    double error, bound;
    double budget; /* Infinite if it is only shown. */
} kiln_check_score;

typedef struct {
    const char *name;    /* The judge owns all the text. */
    const char *measure; /* "rel_l2", "agreement", or as --metric spells it. */
    const char *reading; /* What it was taken to hold, such as "class logits". */
    kiln_estimate error; /* In that measure. 0 is perfect. */
    double bound;        /* That error's upper confidence bound. */
    kiln_estimate rel_l2;
    size_t excused_ties;

    kiln_check_score answers;  /* The share that changed, near-ties included. */
    kiln_check_score channels; /* The worst of those with a scale of their own. */
    const char *channels_name;
    kiln_check_score neighbours;    /* The share of an embedding's nearest that it loses. */
    double accuracy, fp32_accuracy; /* Against the samples' labels; NaN without any. */

    /* For class scores, and for outputs that look like probabilities. */
    kiln_estimate top1_agreement, threshold_agreement;

    size_t worst_count;
    struct {
        size_t sample;
        double error;
    } worst[KILN_WORST_SAMPLES];
} kiln_output_score;

/* With every figure marked as not applying. */
kiln_output_score kiln_output_score_blank(const char *name, const char *measure,
                                          const char *reading);

/* An output in a report. Each figure is the worst of the runs'. */
typedef struct {
    kiln_output_score score;
    const char *run; /* The one with the most error. */
} kiln_report_output;

json_t *kiln_report_output_to_json(const kiln_report_output *output);

#endif
