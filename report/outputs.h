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

typedef struct {
    const char *name;    /* The judge owns these two. */
    const char *measure; /* "rel_l2", "agreement", or as --metric spells it. */
    kiln_estimate error; /* In that measure. 0 is perfect. */
    kiln_estimate rel_l2;
    size_t excused_ties;

    /* For outputs that look like probabilities. */
    kiln_estimate top1_agreement, threshold_agreement;

    size_t worst_count;
    struct {
        size_t sample;
        double error;
    } worst[KILN_WORST_SAMPLES];
} kiln_output_score;

/* An output in a report. Each figure is the worst of the runs'. */
typedef struct {
    kiln_output_score score;
    const char *run; /* The one with the most error. */
} kiln_report_output;

json_t *kiln_report_output_to_json(const kiln_report_output *output);

#endif
