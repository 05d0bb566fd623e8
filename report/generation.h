/* What the verdict of a language model adds to a report. */
#ifndef KILN_REPORT_GENERATION_H
#define KILN_REPORT_GENERATION_H

#include <jansson.h>
#include <stdbool.h>

#include "common/buffer.h"

typedef struct {
    double prompt, decode; /* In tokens a second. */
} kiln_token_speeds;

/* What the two models write after a held-out prompt. */
typedef struct {
    size_t sample;
    const char *original, *converted;
} kiln_continuation;

/* The figures are those of the run with the most error. */
typedef struct {
    size_t token_count; /* Zero for any other model. */
    double kl, kl_p99, top1_agreement, perplexity_ratio;
    bool shares_cache; /* It was verified, and is timed, with past and present in one buffer. */

    size_t timed_prompt_length; /* Zero if it was not timed. */
    kiln_token_speeds fp32, converted;
    KILN_VECTOR(kiln_continuation) continuations;
} kiln_report_generation;

json_t *kiln_report_generation_to_json(const kiln_report_generation *generation);

/* For the summary and the page. Both add nothing if the report has no such block. */
void kiln_render_generation(const json_t *report, kiln_buffer *text);
void kiln_html_generation(kiln_buffer *html, const json_t *report);

#endif
