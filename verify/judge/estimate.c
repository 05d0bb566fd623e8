/* From an output's tallies to its figures, their confidence intervals and the reason. */
#include <stdio.h>

#include "common/random.h"
#include "verify/judge/tally.h"
#include "verify/quantile.h"

enum { RESAMPLES = 400, SAMPLE_ALLOWANCE = 10, TYPICAL_ALLOWANCE = 4 };

/* The best constant answer has half the error of another sample's answer, or 0.71 of it in L2. */
#define BLIND_SHARE 0.4

/* Channels with this relative error have lost their meaning. */
#define LOST_ERROR 0.5

/* Gaussian noise on a single number has a root mean square of 1.48 times its median. */
#define ERRATIC_SPREAD 1.75

/* A sample far quieter than the typical one is measured against this share of that. */
#define QUIET_SHARE 0.01

typedef struct {
    const kiln_judged_output *output;
    const kiln_tally *tallies;
    size_t count;
} series;

static void accumulate(kiln_tally *sum, const kiln_tally *tally)
{
    for (int figure = 0; figure < KILN_FIGURE_COUNT; figure++) {
        sum->ratios[figure].part += tally->ratios[figure].part;
        sum->ratios[figure].whole += tally->ratios[figure].whole;
    }
    sum->count += tally->count;
    sum->excused += tally->excused;
}

/* A figure that overflowed must fail, and must sort. */
static double never_nan(double value)
{
    return isnan(value) ? INFINITY : value;
}

static double relative_l2(const kiln_tally *sum, double floor)
{
    kiln_ratio squares = sum->ratios[KILN_FIGURE_L2];
    if (squares.part == 0)
        return 0;
    return never_nan(
        sqrt(squares.part / KILN_MAX(squares.whole, floor * floor * (double)sum->count)));
}

static double share(kiln_ratio ratio)
{
    return ratio.part <= 0 ? 0 : never_nan(ratio.part / ratio.whole);
}

static double figure_of(const series *s, const kiln_tally *sum, kiln_figure figure, double floor)
{
    kiln_measure_kind kind = s->output->measure.kind;
    if (figure == KILN_FIGURE_L2)
        return relative_l2(sum, floor);
    if (figure != KILN_FIGURE_MEASURE)
        return share(sum->ratios[figure]);
    double error = kind == KILN_MEASURE_L2     ? relative_l2(sum, floor)
                   : kind == KILN_MEASURE_PSNR ? sqrt(share(sum->ratios[figure]))
                                               : share(sum->ratios[figure]);
    return KILN_MAX(error, share(sum->ratios[KILN_FIGURE_MISMATCH]));
}

static kiln_tally sum_all(const series *s)
{
    kiln_tally sum = {0};
    for (size_t i = 0; i < s->count; i++)
        accumulate(&sum, &s->tallies[i]);
    return sum;
}

double kiln_tallies_error(const kiln_judged_output *output, const kiln_tally *tallies, size_t count)
{
    series s = {output, tallies, count};
    kiln_tally sum = sum_all(&s);
    return figure_of(&s, &sum, KILN_FIGURE_MEASURE, KILN_ABSOLUTE_FLOOR);
}

/* The figure on each of many seeded draws, with replacement, of `size` samples. */
static void bootstrap(const series *s, kiln_figure figure, size_t size, double values[RESAMPLES])
{
    kiln_random random = {0};
    for (int draw = 0; draw < RESAMPLES; draw++) {
        kiln_tally sum = {0};
        for (size_t i = 0; i < size; i++)
            accumulate(&sum, &s->tallies[kiln_random_below(&random, s->count)]);
        values[draw] = figure_of(s, &sum, figure, KILN_ABSOLUTE_FLOOR);
    }
}

/* Wilson's upper limit for a proportion. A bootstrap alone would take no disagreement among eight
 * samples for certainty. */
static double wilson_high(double proportion, double count)
{
    const double z2 = 1.96 * 1.96;
    double spread = sqrt(z2 * (proportion * (1 - proportion) + z2 / (4 * count)) / count);
    return (proportion + z2 / (2 * count) + spread) / (1 + z2 / count);
}

static kiln_estimate estimate(const series *s, kiln_figure figure)
{
    double values[RESAMPLES];
    kiln_tally sum = sum_all(s);
    bootstrap(s, figure, s->count, values);
    kiln_estimate result = {figure_of(s, &sum, figure, KILN_ABSOLUTE_FLOOR),
                            kiln_quantile(values, RESAMPLES, 0.025),
                            kiln_quantile(values, RESAMPLES, 0.975)};

    kiln_measure_kind kind = s->output->measure.kind;
    bool is_continuous =
        kind == KILN_MEASURE_L2 || kind == KILN_MEASURE_PSNR || kind == KILN_MEASURE_COSINE;
    bool is_proportion = figure == KILN_FIGURE_MEASURE ? !is_continuous : figure != KILN_FIGURE_L2;
    double count = sum.ratios[figure].whole;
    if (is_proportion && count > 0 && result.value <= 1) {
        result.low = fmax(fmin(result.low, 1 - wilson_high(1 - result.value, count)), 0);
        result.high = fmax(result.high, wilson_high(result.value, count));
    }
    return result;
}

static kiln_estimate estimate_agreement(const series *s, kiln_figure figure)
{
    if (sum_all(s).ratios[figure].whole == 0)
        return (kiln_estimate){NAN, NAN, NAN};
    kiln_estimate error = estimate(s, figure);
    return (kiln_estimate){1 - error.value, 1 - error.high, 1 - error.low};
}

/* Both these samples and the held-out ones are draws, so their variances add: that is the variance
 * of a draw of 1 / (1/n + 1/m). */
static double upper_bound(const series *s, size_t held_out_count)
{
    double values[RESAMPLES];
    size_t size = s->count * held_out_count / (s->count + held_out_count);
    bootstrap(s, KILN_FIGURE_MEASURE, KILN_MAX(size, 1), values);
    return kiln_quantile(values, RESAMPLES, 0.95);
}

static double sample_floor(const series *s)
{
    return KILN_MAX(KILN_ABSOLUTE_FLOOR, QUIET_SHARE * s->output->typical_rms);
}

static void find_worst(const series *s, kiln_output_score *score)
{
    double floor = sample_floor(s);
    for (const kiln_tally *tally = s->tallies; tally < s->tallies + s->count; tally++) {
        double error =
            tally->new_non_finite ? INFINITY : figure_of(s, tally, KILN_FIGURE_MEASURE, floor);
        size_t at = score->worst_count;
        score->worst_count = KILN_MIN(at + 1, (size_t)KILN_WORST_SAMPLES);
        for (; at > 0 && error > score->worst[at - 1].error; at--)
            if (at < KILN_WORST_SAMPLES)
                score->worst[at] = score->worst[at - 1];
        if (at < KILN_WORST_SAMPLES) {
            score->worst[at].sample = tally->sample;
            score->worst[at].error = error;
        }
    }
}

/* What one sample is held to. A different shape counts in the overall figure alone. */
static double sample_error(const series *s, const kiln_tally *tally)
{
    double error =
        s->output->measure.kind == KILN_MEASURE_L2 ? relative_l2(tally, sample_floor(s)) : 0;
    return fmax(error, tally->lost_mask);
}

static const kiln_tally *find_outlier(const series *s, double *error)
{
    const kiln_tally *outlier = s->tallies;
    for (const kiln_tally *tally = s->tallies; tally < s->tallies + s->count; tally++)
        if (sample_error(s, tally) > sample_error(s, outlier))
            outlier = tally;
    *error = sample_error(s, outlier);
    return outlier;
}

/* Class probabilities move only where the model is unsure, and the samples may lack such a case. */
static bool is_erratic(const series *s)
{
    if (s->output->measure.kind != KILN_MEASURE_L2)
        return false;
    if (s->output->sums_to_one)
        return true;
    double *errors = kiln_alloc(s->count, sizeof *errors), squares = 0;
    for (size_t i = 0; i < s->count; i++) {
        errors[i] = relative_l2(&s->tallies[i], s->output->typical_rms);
        squares += errors[i] * errors[i];
    }
    double median = kiln_quantile(errors, s->count, 0.5);
    free(errors);
    return sqrt(squares / (double)s->count) > ERRATIC_SPREAD * median;
}

static void describe_measure(const series *s, double error, kiln_buffer *reason)
{
    const kiln_measure *measure = &s->output->measure;
    if (measure->kind == KILN_MEASURE_L2)
        kiln_buffer_printf(reason, "has a relative L2 error of %.3g", error);
    else if (measure->kind == KILN_MEASURE_PSNR)
        kiln_buffer_printf(reason, "has an error of %.3g by %s (%.1f dB)", error, measure->name,
                           -20 * log10(error));
    else if (measure->kind == KILN_MEASURE_COSINE)
        kiln_buffer_printf(reason, "has a mean cosine distance of %.3g", error);
    else if (measure->kind == KILN_MEASURE_ACCURACY)
        kiln_buffer_printf(reason, "has an accuracy drop of %.3g", error);
    else
        kiln_buffer_printf(reason, "has an error of %.3g by %s (%.1f%% agree)", error,
                           measure->name, 100 * (1 - error));
}

/* The one number to hold against the budget, and the words for it. */
static double judge_output(const series *s, kiln_output_score *score, kiln_buffer *reason)
{
    size_t other_shapes = 0;
    kiln_buffer_printf(reason, "output '%.200s' ", s->output->name);
    for (const kiln_tally *tally = s->tallies; tally < s->tallies + s->count; tally++) {
        other_shapes += tally->other_shape;
        if (tally->other_type || tally->new_non_finite) {
            kiln_buffer_printf(reason, "has %s on sample %zu",
                               tally->other_type ? "another type" : "a new NaN or infinity",
                               tally->sample);
            score->error = score->rel_l2 = (kiln_estimate){INFINITY, INFINITY, INFINITY};
            return INFINITY;
        }
    }
    double outlier_error;
    const kiln_tally *outlier = find_outlier(s, &outlier_error);
    describe_measure(s, score->error.value, reason);
    if (s->output->guessed_axis)
        kiln_buffer_printf(reason, " along axis %d", s->output->guessed_axis);
    if (other_shapes)
        kiln_buffer_printf(reason, ", counting another shape on %zu of %zu samples", other_shapes,
                           s->count);
    if (outlier_error / SAMPLE_ALLOWANCE <= score->error.value)
        return score->error.value;
    if (outlier->lost_mask)
        kiln_buffer_printf(reason, ", and loses a masked value on sample %zu", outlier->sample);
    else
        kiln_buffer_printf(
            reason, ", and of %.3g on sample %zu, where one sample may have ten times the budget",
            outlier_error, outlier->sample);
    return outlier_error / SAMPLE_ALLOWANCE;
}

/* Says so if this error could be within the budget while the output is of no use. */
static void doubt_output(const series *s, double error, double budget, char *doubt, size_t size)
{
    const kiln_judged_output *output = s->output;
    double quiet_error = sqrt(share(sum_all(s).ratios[KILN_FIGURE_QUIET]));
    size_t poor_count = 0;
    for (size_t i = 0; i < s->count; i++)
        poor_count += sample_error(s, &s->tallies[i]) > TYPICAL_ALLOWANCE * budget;

    if (!kiln_output_is_constant(output) && error > BLIND_SHARE * output->blind_error)
        snprintf(
            doubt, size,
            "output '%.100s' varies too little for that budget: another sample's answer would "
            "score %.3g, and the model scores %.3g; give more varied samples, or --max-error %.2g",
            output->name, output->blind_error, error, output->blind_error / 10);
    else if (quiet_error > LOST_ERROR)
        snprintf(doubt, size,
                 "output '%.100s' has small channels that its large ones hide: %zu of %zu along "
                 "axis %d, "
                 "whose own error is %.3g; lower --max-error, or make them an output of their own",
                 output->name, output->quiet.count, output->quiet.width, output->quiet.axis,
                 quiet_error);
    else if (!output->is_probability && 2 * poor_count >= s->count)
        snprintf(doubt, size,
                 "output '%.100s' has %d times that error on half of the samples or more, which a "
                 "few with large values hide; lower --max-error",
                 output->name, TYPICAL_ALLOWANCE);
}

void kiln_score_add_output(const kiln_judge *judge, const kiln_judged_output *output,
                           const kiln_tally *tallies, size_t count, kiln_score *score)
{
    series s = {output, tallies, count};
    kiln_output_score added = {
        .name = output->name,
        .measure = output->measure.name,
        .error = estimate(&s, KILN_FIGURE_MEASURE),
        .rel_l2 = estimate(&s, KILN_FIGURE_L2),
        .excused_ties = sum_all(&s).excused,
        .top1_agreement = estimate_agreement(&s, KILN_FIGURE_TOP1),
        .threshold_agreement = estimate_agreement(&s, KILN_FIGURE_THRESHOLD),
    };
    find_worst(&s, &added);

    kiln_buffer reason = {0};
    double error = judge_output(&s, &added, &reason);
    if (error > score->error || !score->outputs.count) {
        score->error = error;
        snprintf(score->reason, sizeof score->reason, "%s", reason.data);
    }
    kiln_buffer_free(&reason);
    if (!*score->doubt)
        doubt_output(&s, added.error.value, judge->budget, score->doubt, sizeof score->doubt);

    double bound = upper_bound(&s, kiln_samples_describe(judge->samples)->held_out.count);
    score->bound = fmax(score->bound, fmax(bound, error));
    if (is_erratic(&s))
        score->erratic_bound = fmax(score->erratic_bound, fmax(bound, error));
    score->l2 = fmax(score->l2, output->has_floats ? added.rel_l2.value : error);
    KILN_PUSH(score->outputs, added);
}
