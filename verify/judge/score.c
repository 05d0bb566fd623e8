/* From the series of every output's checks to a score, with the reasons. */
#include <stdio.h>

#include "verify/judge/bound.h"
#include "verify/judge/outliers.h"

enum { TYPICAL_ALLOWANCE = 4 };

/* The best constant answer has half the error of another sample's answer, or 0.71 of it in L2. */
#define BLIND_SHARE 0.4
#define WITHIN_REACH 2

/* Where nothing can be proved, the search only keeps this far inside the budget. */
#define UNPROVEN_HEADROOM 1.15

typedef struct {
    const kiln_judge *judge;
    kiln_score *score;
    const kiln_series *least_proved; /* The check whose bound is the most of its budget. */
    kiln_bound its_bound;
    double answers_forecast; /* The most that a forecast passes the limit on changed answers by. */
    double others_forecast, blind_forecast;
} scoring;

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

/* A check with a budget of its own counts as if that were the job's. */
static double in_job_units(const scoring *sc, const kiln_series *s, double error)
{
    return s->judged->budget == sc->judge->budget ? error
                                                  : error / s->judged->budget * sc->judge->budget;
}

static bool limits_answers(const scoring *sc, const kiln_series *s)
{
    return s->judged->role == KILN_ROLE_ANSWERS || s->judged->budget != sc->judge->budget;
}

static double share_changed(const kiln_series *s)
{
    kiln_tally sum = kiln_series_sum(s);
    return sum.ratio.whole > 0 ? (sum.ratio.part + sum.forgiven) / sum.ratio.whole : 0;
}

/* Continues "output 'y' ". */
static void describe(const scoring *sc, const kiln_series *s, double error, kiln_buffer *text)
{
    const kiln_check *check = &s->judged->check;
    if (limits_answers(sc, s) && s->judged->role != KILN_ROLE_NEIGHBOURS)
        kiln_buffer_printf(text, "changes %.2g%% of its answers", 100 * error);
    else
        check->measure->describe(check, error, text);
    if (limits_answers(sc, s))
        kiln_buffer_printf(text, ", where %.3g%% may change", 100 * s->judged->budget);
    else if (s->judged->role == KILN_ROLE_CHANNELS)
        kiln_buffer_printf(text, " in %s, which the larger ones would hide", check->name);
    else if (s->output->guessed_axis)
        kiln_buffer_printf(text, " along axis %d", s->output->guessed_axis);
}

/* The one number to hold against the job's budget, and the words for it. */
static double judge_check(const scoring *sc, const kiln_series *s, kiln_buffer *reason)
{
    double error = kiln_series_error(s);
    kiln_buffer_printf(reason, "output '%.200s' ", s->output->name);
    if (kiln_series_is_broken(s, reason))
        return INFINITY;
    describe(sc, s, error, reason);
    if (s->judged->role == KILN_ROLE_MAIN) {
        size_t other_shapes = 0;
        KILN_EACH (entry, s->entries)
            other_shapes += entry->other_shape;
        if (other_shapes)
            kiln_buffer_printf(reason, ", counting another shape on %zu of %zu samples",
                               other_shapes, s->entries.count);
        error = kiln_series_limit_outlier(s, error, reason);
    }
    /* Changed answers stand as the job's error only where they fail it. */
    if (error <= s->judged->budget && limits_answers(sc, s))
        return s->judged->role == KILN_ROLE_MAIN ? error : 0;
    return in_job_units(sc, s, error);
}

/* A figure that grows evenly with the noise, and sees whatever the check does. */
static double smooth_error(const kiln_series *s, kiln_bound bound)
{
    const kiln_measure *measure = s->judged->check.measure;
    kiln_shifts shifts = kiln_series_sum(s).shifts;
    if (s->judged->role == KILN_ROLE_ANSWERS || s->judged->role == KILN_ROLE_NEIGHBOURS)
        return 0;
    if (measure->is_set && shifts.count > 0)
        return fmax(sqrt(shifts.squares / shifts.count), kiln_series_evident(s));
    if (measure->is_set || !s->output->profile.has_floats)
        return bound.expected;
    const kiln_series *l2 = s->judged->role == KILN_ROLE_MAIN ? find_role(s, KILN_ROLE_L2) : s;
    return fmax(kiln_series_error(l2), sqrt(kiln_series_mismatch(s)));
}

static void add_forecast(scoring *sc, const kiln_series *s, double forecast)
{
    kiln_score *score = sc->score;
    double scaled = in_job_units(sc, s, forecast);
    if (scaled > score->bound) {
        score->bound = scaled;
        score->order = s->judged->check.measure->is_quadratic ? 2 : 1;
    }
    if (s->judged->role == KILN_ROLE_MAIN && kiln_series_is_heavy_tailed(s))
        score->heavy_tail_bound = fmax(score->heavy_tail_bound, scaled);
    if (s->judged->role == KILN_ROLE_NEIGHBOURS) { /* The budget whose limit that is. */
        sc->others_forecast =
            fmax(sc->others_forecast, pow(forecast / kiln_neighbours_budget(1), 2));
        return;
    }
    if (limits_answers(sc, s) && forecast > s->judged->budget)
        sc->answers_forecast = fmax(
            sc->answers_forecast, forecast * (s->output->reading == KILN_READ_AS_SPAN_END ? 2 : 1));
    if (s->judged->role != KILN_ROLE_ANSWERS)
        sc->others_forecast = fmax(sc->others_forecast, forecast);
}

static void hold_check(scoring *sc, const kiln_series *s, kiln_bound bound)
{
    kiln_score *score = sc->score;
    kiln_buffer reason = {0};
    double error = judge_check(sc, s, &reason);
    if (error > score->error || !*score->reason) {
        score->error = error;
        snprintf(score->reason, sizeof score->reason, "%s", reason.data);
    }
    kiln_buffer_free(&reason);

    double upper = fmax(in_job_units(sc, s, bound.upper), error);
    if (upper > score->upper_bound || !sc->least_proved) {
        score->upper_bound = upper;
        sc->least_proved = s;
        sc->its_bound = bound;
    }
    double forecast = sc->judge->doubt ? UNPROVEN_HEADROOM * kiln_series_error(s) : bound.forecast;
    add_forecast(sc, s,
                 limits_answers(sc, s) && isfinite(error) ? forecast : fmax(forecast, error));
    score->evident =
        fmax(score->evident, isfinite(error) ? in_job_units(sc, s, kiln_series_evident(s)) : error);
    score->l2 = fmax(score->l2, isfinite(error) ? smooth_error(s, bound) : error);
    score->changed += s->judged->check.measure->is_share ? share_changed(s) : 0;
}

/* Says so if this error could be within the budget while the output is of no use. Where the budget
 * is Kiln's own choice and that limit is within reach, the search is to aim at it. */
static void doubt_output(scoring *sc, const kiln_series *s, double error)
{
    const kiln_judged_output *output = s->output;
    kiln_score *score = sc->score;
    double budget = sc->judge->budget, most = BLIND_SHARE * output->blind_error;
    if (sc->judge->holds_answers && !sc->judge->doubt && error < WITHIN_REACH * most &&
        !kiln_output_is_constant(output))
        sc->blind_forecast = fmax(sc->blind_forecast, UNPROVEN_HEADROOM * budget * error / most);
    if (*score->doubt)
        return;
    if (!kiln_output_is_constant(output) && error > most)
        snprintf(
            score->doubt, sizeof score->doubt,
            "output '%.100s' varies too little for that budget: another sample's answer would "
            "score %.3g, and the model scores %.3g; give more varied samples, or --max-error %.2g",
            output->name, output->blind_error, error, output->blind_error / 10);
    else if (!kiln_profile_is_probability(&output->profile) &&
             kiln_series_is_mostly_over(s, TYPICAL_ALLOWANCE * budget))
        snprintf(score->doubt, sizeof score->doubt,
                 "output '%.100s' has %d times that error on half of the samples or more, which a "
                 "few with large values hide; lower --max-error",
                 output->name, TYPICAL_ALLOWANCE);
}

static void report_check(const kiln_series *s, kiln_bound bound, kiln_output_score *added)
{
    kiln_check_score figures = {kiln_series_error(s), bound.upper, s->judged->budget};
    if (s->judged->role == KILN_ROLE_MAIN)
        added->bound = bound.upper;
    if (s->judged->role == KILN_ROLE_ANSWERS ||
        (s->judged->role == KILN_ROLE_MAIN && s->output->reading == KILN_READ_AS_LABELS &&
         !s->judged->check.labels)) {
        figures.error = share_changed(s);
        added->answers = figures;
    }
    if (s->judged->role == KILN_ROLE_NEIGHBOURS && kiln_series_sum(s).ratio.whole > 0)
        added->neighbours = figures;
    if (s->judged->role == KILN_ROLE_CHANNELS && !(bound.upper <= added->channels.bound)) {
        added->channels = figures;
        added->channels_name = s->judged->check.name;
    }
}

static void report_accuracy(const kiln_series *main, kiln_output_score *added)
{
    const kiln_series *s = main->judged->check.labels ? main : find_role(main, KILN_ROLE_ACCURACY);
    kiln_tally sum = s ? kiln_series_sum(s) : (kiln_tally){0};
    added->fp32_accuracy = sum.ratio.whole > 0 ? sum.correct / sum.ratio.whole : NAN;
    added->accuracy = sum.ratio.whole > 0 ? (sum.correct - sum.ratio.part) / sum.ratio.whole : NAN;
}

static void add_output(scoring *sc, const kiln_series *series)
{
    const kiln_judged_output *output = series->output;
    kiln_output_score added = kiln_output_score_blank(output->name, series->judged->check.name,
                                                      kiln_reading_names[output->reading]);
    added.error = kiln_series_estimate(series);
    added.rel_l2 = kiln_series_estimate(find_role(series, KILN_ROLE_L2));
    added.excused_ties = (size_t)kiln_series_sum(series).excused;
    added.top1_agreement = estimate_agreement(find_role(series, KILN_ROLE_TOP1));
    added.threshold_agreement = estimate_agreement(find_role(series, KILN_ROLE_THRESHOLD));
    report_accuracy(series, &added);
    kiln_series_find_worst(series, &added);
    for (const kiln_series *s = series; s < series + output->checks.count; s++) {
        if (!kiln_check_is_bounded(s->judged))
            continue;
        kiln_bound bound = kiln_series_bound(sc->judge, s);
        report_check(s, bound, &added);
        if (isfinite(s->judged->budget))
            hold_check(sc, s, bound);
    }
    kiln_buffer unused = {0};
    if (kiln_series_is_broken(series, &unused)) {
        added.error = added.rel_l2 = (kiln_estimate){INFINITY, INFINITY, INFINITY};
        added.bound = INFINITY;
    }
    kiln_buffer_free(&unused);
    doubt_output(sc, series, added.error.value);
    KILN_PUSH(sc->score->outputs, added);
}

static void doubt_bound(const scoring *sc)
{
    const kiln_series *s = sc->least_proved;
    kiln_score *score = sc->score;
    size_t needed = kiln_series_samples_needed(sc->judge, s);
    bool is_likely_over = sc->its_bound.expected > s->judged->budget;
    score->samples_needed = is_likely_over ? 0 : needed;
    if (*score->doubt || score->upper_bound <= sc->judge->budget)
        return;
    kiln_buffer worst = {0};
    describe(sc, s, sc->its_bound.upper, &worst);
    snprintf(score->doubt, sizeof score->doubt,
             "%zu held-out samples cannot rule out that output '%.100s' %.150s; %s %zu samples in "
             "all to settle it",
             s->entries.count, s->output->name, worst.data,
             is_likely_over ? "it is likely over the budget, and would take about" : "give about",
             needed);
    kiln_buffer_free(&worst);
}

static void find_looser_budget(const scoring *sc)
{
    kiln_score *score = sc->score;
    double budget = sc->judge->budget;
    if (sc->blind_forecast > score->bound) {
        score->bound = sc->blind_forecast;
        return;
    }
    int length = snprintf(score->looser, sizeof score->looser, "--max-error %.2g",
                          fmax(1.05 * sc->others_forecast, budget));
    if (sc->answers_forecast > 0)
        snprintf(score->looser + length, sizeof score->looser - (size_t)length,
                 ", under which up to %.2g%% of the answers may change,",
                 fmin(100 * sc->answers_forecast, 99));
}

kiln_score kiln_score_from(const kiln_judge *judge, const kiln_series *series)
{
    kiln_score score = {.order = 1};
    scoring sc = {.judge = judge, .score = &score};
    KILN_EACH (output, judge->outputs) {
        if (series->entries.count)
            add_output(&sc, series);
        series += output->checks.count;
    }
    score.passed = score.error <= judge->budget && isfinite(score.error);
    if (score.passed && sc.least_proved && fmax(score.upper_bound, score.bound) > judge->budget)
        doubt_bound(&sc);
    find_looser_budget(&sc);
    return score;
}
