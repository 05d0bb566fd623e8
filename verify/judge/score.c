/* From the series of an output's checks to its part of the score, with the reasons. */
#include <stdio.h>

#include "verify/judge/tally.h"
#include "verify/quantile.h"

enum { SAMPLE_ALLOWANCE = 10, TYPICAL_ALLOWANCE = 4, MANY_ELEMENTS = 64 };

/* The best constant answer has half the error of another sample's answer, or 0.71 of it in L2. */
#define BLIND_SHARE 0.4

/* Channels with this relative error have lost their meaning. */
#define LOST_ERROR 0.5

/* Gaussian noise on a single number has a root mean square of 1.48 times its median. */
#define HEAVY_TAIL_SPREAD 1.75

/* A sample far smaller than the typical one is measured against this share of that. */
#define SMALL_SHARE 0.01

static const kiln_series *find_role(const kiln_series *main, kiln_role role)
{
    for (const kiln_series *s = main; s < main + main->output->checks.count; s++)
        if (s->judged->role == role)
            return s;
    return NULL;
}

static kiln_estimate estimate_agreement(const kiln_series *s)
{
    if (!s || kiln_series_sum(s).ratio.whole == 0)
        return (kiln_estimate){NAN, NAN, NAN};
    kiln_estimate error = kiln_series_estimate(s);
    return (kiln_estimate){1 - error.value, 1 - error.high, 1 - error.low};
}

static double entry_error(const kiln_series *s, const kiln_entry *entry)
{
    double floor = fmax(KILN_ABSOLUTE_FLOOR, SMALL_SHARE * s->output->typical_rms);
    return kiln_tally_error(s->judged->check.measure, &entry->tally, floor);
}

static void find_worst(const kiln_series *s, kiln_output_score *score)
{
    KILN_EACH (entry, s->entries) {
        double error =
            entry->new_non_finite ? INFINITY : fmax(entry_error(s, entry), entry->is_mismatch);
        size_t at = score->worst_count;
        score->worst_count = KILN_MIN(at + 1, (size_t)KILN_WORST_SAMPLES);
        for (; at > 0 && error > score->worst[at - 1].error; at--)
            if (at < KILN_WORST_SAMPLES)
                score->worst[at] = score->worst[at - 1];
        if (at < KILN_WORST_SAMPLES) {
            score->worst[at].sample = entry->sample;
            score->worst[at].error = error;
        }
    }
}

/* What one sample is held to. A different shape counts in the overall figure alone. */
static double sample_error(const kiln_series *s, const kiln_entry *entry)
{
    return fmax(s->judged->check.measure->is_relative ? entry_error(s, entry) : 0,
                entry->lost_mask);
}

/* Class probabilities move only where the model is unsure, and the samples may lack such a case. */
static bool is_heavy_tailed(const kiln_series *s)
{
    const kiln_measure *measure = s->judged->check.measure;
    if (!measure->is_relative)
        return false;
    if (find_role(s, KILN_ROLE_TOP1))
        return true;
    size_t count = s->entries.count;
    double *errors = kiln_alloc(count, sizeof *errors), squares = 0;
    for (size_t i = 0; i < count; i++) {
        errors[i] = kiln_tally_error(measure, &s->entries.items[i].tally, s->output->typical_rms);
        squares += errors[i] * errors[i];
    }
    double median = kiln_quantile(errors, count, 0.5);
    free(errors);
    return sqrt(squares / (double)count) > HEAVY_TAIL_SPREAD * median;
}

static void name_sample(size_t sample, kiln_buffer *reason)
{
    if (sample == KILN_NO_SAMPLE)
        kiln_buffer_printf(reason, " on one input");
    else
        kiln_buffer_printf(reason, " on sample %zu", sample);
}

/* The one number to hold against the budget, and the words for it. */
static double judge_output(const kiln_series *s, kiln_output_score *score, kiln_buffer *reason)
{
    const kiln_check *check = &s->judged->check;
    const kiln_entry *outlier = s->entries.items;
    size_t other_shapes = 0;
    kiln_buffer_printf(reason, "output '%.200s' ", s->output->name);
    KILN_EACH (entry, s->entries) {
        other_shapes += entry->other_shape;
        if (sample_error(s, entry) > sample_error(s, outlier))
            outlier = entry;
        if (entry->other_type || entry->new_non_finite) {
            kiln_buffer_printf(reason, "has %s",
                               entry->other_type ? "another type" : "a new NaN or infinity");
            name_sample(entry->sample, reason);
            score->error = score->rel_l2 = (kiln_estimate){INFINITY, INFINITY, INFINITY};
            return INFINITY;
        }
    }
    check->measure->describe(check, score->error.value, reason);
    if (s->output->guessed_axis)
        kiln_buffer_printf(reason, " along axis %d", s->output->guessed_axis);
    if (other_shapes)
        kiln_buffer_printf(reason, ", counting another shape on %zu of %zu samples", other_shapes,
                           s->entries.count);
    double outlier_error = sample_error(s, outlier);
    if (outlier_error / SAMPLE_ALLOWANCE <= score->error.value)
        return score->error.value;
    if (outlier->lost_mask)
        kiln_buffer_printf(reason, ", and loses a masked value");
    else
        kiln_buffer_printf(reason, ", and of %.3g", outlier_error);
    name_sample(outlier->sample, reason);
    if (!outlier->lost_mask && outlier->sample != KILN_NO_SAMPLE)
        kiln_buffer_printf(reason, ", where one sample may have ten times the budget");
    return outlier_error / SAMPLE_ALLOWANCE;
}

/* Says so if this error could be within the budget while the output is of no use. */
static void doubt_output(const kiln_series *s, double error, double budget, char *doubt,
                         size_t size)
{
    const kiln_judged_output *output = s->output;
    const kiln_series *small = find_role(s, KILN_ROLE_CHANNELS);
    size_t poor_count = 0;
    KILN_EACH (entry, s->entries)
        poor_count += sample_error(s, entry) > TYPICAL_ALLOWANCE * budget;

    if (!kiln_output_is_constant(output) && error > BLIND_SHARE * output->blind_error)
        snprintf(
            doubt, size,
            "output '%.100s' varies too little for that budget: another sample's answer would "
            "score %.3g, and the model scores %.3g; give more varied samples, or --max-error %.2g",
            output->name, output->blind_error, error, output->blind_error / 10);
    else if (small && kiln_series_error(small) > LOST_ERROR)
        snprintf(doubt, size,
                 "output '%.100s' has small channels that its large ones hide: %zu along axis %d, "
                 "whose own error is %.3g; lower --max-error, or make them an output of their own",
                 output->name, small->judged->check.channels.count, small->judged->check.axis,
                 kiln_series_error(small));
    else if (!kiln_profile_is_probability(&output->profile) && 2 * poor_count >= s->entries.count)
        snprintf(doubt, size,
                 "output '%.100s' has %d times that error on half of the samples or more, which a "
                 "few with large values hide; lower --max-error",
                 output->name, TYPICAL_ALLOWANCE);
}

/* Many elements show an error on each run alone. A few, or a share, only all together. */
static double evident_error(const kiln_series *s)
{
    const kiln_measure *measure = s->judged->check.measure;
    kiln_tally sum = kiln_series_sum(s);
    double count = (double)s->entries.count;
    double error = kiln_share_low(kiln_series_mismatch(s), count);
    if (measure->is_share)
        return fmax(error, kiln_share_low(fmin(kiln_tally_error(measure, &sum, 0), 1), sum.count));
    if (sum.count >= MANY_ELEMENTS * count && !kiln_profile_is_probability(&s->output->profile)) {
        double floor = fmax(s->output->least_rms, SMALL_SHARE * s->output->typical_rms);
        KILN_EACH (entry, s->entries)
            error =
                fmax(fmax(error, entry->lost_mask),
                     kiln_tally_error(measure, &entry->tally, fmax(floor, KILN_ABSOLUTE_FLOOR)));
        return error;
    }
    double pooled =
        kiln_tally_error(measure, &sum, fmax(s->output->typical_rms, KILN_ABSOLUTE_FLOOR));
    return fmax(error, pooled / (1 + 1.2 / sqrt(fmax(sum.count, 1))));
}

void kiln_score_add_output(const kiln_judge *judge, const kiln_series *series, kiln_score *score)
{
    const kiln_judged_output *output = series->output;
    kiln_output_score added = {
        .name = output->name,
        .measure = series->judged->check.name,
        .error = kiln_series_estimate(series),
        .rel_l2 = kiln_series_estimate(find_role(series, KILN_ROLE_L2)),
        .excused_ties = (size_t)kiln_series_sum(series).excused,
        .top1_agreement = estimate_agreement(find_role(series, KILN_ROLE_TOP1)),
        .threshold_agreement = estimate_agreement(find_role(series, KILN_ROLE_THRESHOLD)),
    };
    find_worst(series, &added);

    kiln_buffer reason = {0};
    double error = judge_output(series, &added, &reason);
    if (error > score->error || !score->outputs.count) {
        score->error = error;
        snprintf(score->reason, sizeof score->reason, "%s", reason.data);
    }
    kiln_buffer_free(&reason);
    if (!*score->doubt)
        doubt_output(series, added.error.value, judge->budget, score->doubt, sizeof score->doubt);

    double bound = kiln_series_bound(series, kiln_samples_describe(judge->samples)->held_out.count);
    score->bound = fmax(score->bound, fmax(bound, error));
    if (is_heavy_tailed(series))
        score->heavy_tail_bound = fmax(score->heavy_tail_bound, fmax(bound, error));
    score->evident = fmax(score->evident, isfinite(error) ? evident_error(series) : error);
    score->l2 = fmax(score->l2, output->profile.has_floats ? added.rel_l2.value : error);
    KILN_PUSH(score->outputs, added);
}
