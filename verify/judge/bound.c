#include "verify/judge/bound.h"

enum { FEW_ELEMENTS = 16, MOST_SAMPLES_NEEDED = 1000000 };

/* Where both margins and counts give a bound, the lesser holds, so they share the risk. */
#define MARGINS_RISK_SHARE 0.75

/* Counted changes overrule the margins if their lower limit passes this share of that bound. */
#define OVERRULING_SHARE 0.75

/* A forecast allows for this many standard errors between two sets of samples. The safer plans
 * take care of the rest. */
#define FORECAST_ALLOWANCE 0.5

/* The near shifts take over from the rest as their excess goes from one to the other of these
 * numbers of standard errors. */
#define NEAR_DOUBTED 0.75
#define NEAR_BELIEVED 2.0

/* The exposure is the same for every attempt, so its risk is not divided among them. */
#define EXPOSURE_RISK 0.03

/* No more samples are asked for than bring a limit this close to its estimate. */
#define CLOSEST_LIMIT 1.05

/* Other samples will give another estimate, so those asked for bring the limit within this share of
 * the way from the estimate to the budget. */
#define ROOM_USED 0.5

/* The variance of a Gaussian's magnitude, over the square of its mean. */
#define HALF_NORMAL_VARIANCE (M_PI / 2 - 1)

/* Supposes that the series were as long as `held_out`, out of `all` samples. */
typedef struct {
    double held_out, all, risk, allowance;
} trial;

/* An estimate, and its upper limit. */
typedef struct {
    double value, high;
} limit;

/* A series reduced to what the limits are made from. */
typedef struct {
    const kiln_judged_output *output;
    const kiln_judged_check *judged;
    double count, all_count, mismatch;
    bool is_exact;
    kiln_tally sum;
    kiln_moments ratio, part, changed, shifts, near_shifts;
} summary;

static summary summarise(const kiln_judge *judge, const kiln_series *series)
{
    summary s = {.output = series->output,
                 .judged = series->judged,
                 .count = (double)series->entries.count,
                 .all_count = (double)kiln_samples_describe(judge->samples)->distinct_count,
                 .mismatch = kiln_series_mismatch(series),
                 .is_exact = judge->is_exact || series->output->profile.origin.is_exact,
                 .sum = kiln_series_sum(series)};
    KILN_EACH (entry, series->entries) {
        const kiln_tally *tally = &entry->tally;
        kiln_moments_add(&s.ratio, tally->ratio.part, tally->ratio.whole);
        kiln_moments_add(&s.part, tally->ratio.part, tally->count);
        kiln_moments_add(&s.changed, tally->ratio.part + tally->forgiven, tally->ratio.whole);
        kiln_moments_add(&s.shifts, tally->shifts.sum, tally->shifts.count);
        kiln_moments_add(&s.near_shifts, tally->shifts.near_sum, tally->shifts.near_count);
    }
    return s;
}

/* What a forecast adds to the logarithm of a limit, given the relative variance of the series. */
static double allowance_for(const summary *s, trial t, double variance)
{
    return t.allowance * sqrt(variance * (1 + s->count / t.held_out));
}

/* Student's t on the logarithm of the ratio, with a second term for the skew of squared errors.
 * They vary at least as Gaussian noise does. A few numbers tell little of the reference's size, so
 * that may be taken from all the samples. */
static limit limit_of_mean(const summary *s, trial t)
{
    const kiln_measure *measure = s->judged->check.measure;
    const kiln_tally *own = &s->judged->own;
    double scale = s->count / t.held_out, least = 2 / fmax(s->sum.count, 1);
    double variance = kiln_moments_relative_variance(&s->ratio);
    double part_variance = fmax(kiln_moments_relative_variance(&s->part), least);
    double own_variance =
        kiln_moments_relative_variance(&s->judged->own_size) * s->all_count / t.all;
    kiln_tally sum = s->sum;
    if (measure->is_relative && sum.count < FEW_ELEMENTS * s->count && own->count > 0 &&
        part_variance + own_variance / scale < variance) {
        variance = part_variance + own_variance / scale;
        sum.ratio.whole = own->ratio.whole * sum.count / own->count;
    }
    double student = kiln_student_quantile(t.risk, t.held_out - 1);
    double normal = kiln_normal_quantile(t.risk);
    double rise = fmax(student * sqrt(variance * scale), normal * sqrt(least * scale));
    double skew = fmin(rise, normal * sqrt(part_variance * scale));
    rise += skew * skew / 3 + allowance_for(s, t, fmax(variance, least));
    double value = kiln_tally_error(measure, &sum, KILN_ABSOLUTE_FLOOR);
    return (limit){value, value * exp(measure->is_root ? rise / 2 : rise)};
}

static double share_changed(const summary *s)
{
    return s->changed.b > 0 ? fmin(s->changed.a / s->changed.b, 1) : 0;
}

/* How many independent answers the series is worth, after Korn and Graubard: fewer than it holds,
 * where the changes bunch in some samples. */
static double effective_count(const summary *s)
{
    double share = share_changed(s), variance = kiln_moments_relative_variance(&s->changed);
    double count = variance > 0 ? (1 - share) / (share * variance) : INFINITY;
    return fmin(fmax(count, s->count), s->sum.count);
}

static limit limit_of_count(const summary *s, trial t)
{
    double share = share_changed(s), count = effective_count(s) * t.held_out / s->count;
    double gain = s->sum.gained > 0 ? s->sum.gained / s->sum.ratio.whole : 0;
    double rise =
        hypot(kiln_share_high(share, count, t.risk) - share, gain - kiln_share_low(gain, count));
    double allowance = t.allowance * sqrt(share / fmax(effective_count(s), 1));
    return (limit){fmax(share - gain, 0), fmax(share - gain + rise + allowance, 0)};
}

/* The mean shift where margins are small. All the shifts show it best if they are alike. If some
 * are far larger, those are taken to be the ones that matter, as far as the near ones allow. */
static double typical_shift(const summary *s, double *variance)
{
    const kiln_shifts *shifts = &s->sum.shifts;
    if (shifts->sum == 0)
        return *variance = 0;
    double shift = fmax(shifts->sum / shifts->count, M_2_PI * shifts->squares / shifts->sum);
    *variance =
        fmax(kiln_moments_relative_variance(&s->shifts), HALF_NORMAL_VARIANCE / shifts->count);
    if (shifts->near_count < 2)
        return shift;
    double near = shifts->near_sum / shifts->near_count;
    double near_variance = fmax(kiln_moments_relative_variance(&s->near_shifts),
                                HALF_NORMAL_VARIANCE / shifts->near_count);
    if (near <= shift)
        return fmin(shift, near * exp(2 * sqrt(near_variance)));
    double excess = log(near / shift) / sqrt(near_variance);
    double weight = fmin(fmax((excess - NEAR_DOUBTED) / (NEAR_BELIEVED - NEAR_DOUBTED), 0), 1);
    *variance += weight * weight * (near_variance - *variance);
    return shift * pow(near / shift, weight);
}

/* The reference's exposure, which every sample shows, times the candidate's shift. */
static limit limit_of_margins(const summary *s, trial t)
{
    const kiln_moments *exposure = &s->judged->exposure;
    double variance, shift = typical_shift(s, &variance);
    double exposure_rise = log(kiln_gamma_factor(
        kiln_moments_relative_variance(exposure) * s->all_count / t.all, EXPOSURE_RISK));
    double rise = kiln_normal_quantile(t.risk) * sqrt(variance * s->count / t.held_out);
    rise += rise * rise / 6;
    double value = exposure->a / exposure->b * shift;
    if (s->judged->windows.is_probability) {
        value = sqrt(value * shift * M_PI / 2);
        exposure_rise /= 2;
    }
    return (limit){value, value * exp(hypot(exposure_rise, rise) + allowance_for(s, t, variance))};
}

static bool has_margins(const kiln_judged_check *judged)
{
    return judged->exposure.a > 0 && judged->exposure.b > 0;
}

static limit limit_of_share(const summary *s, trial t)
{
    if (s->is_exact && share_changed(s) == 0)
        return (limit){0, 0};
    if (!has_margins(s->judged) || s->sum.shifts.count == 0)
        return limit_of_count(s, t);
    trial for_margins = t, for_count = t;
    for_margins.risk *= MARGINS_RISK_SHARE;
    for_count.risk -= for_margins.risk;
    limit by_margins = limit_of_margins(s, for_margins), by_count = limit_of_count(s, for_count);
    trial as_made = {s->count, s->all_count, for_margins.risk, 0};
    bool is_overruled = kiln_share_low(share_changed(s), effective_count(s)) >
                        OVERRULING_SHARE * limit_of_margins(s, as_made).high;
    return is_overruled || by_count.high < by_margins.high ? by_count : by_margins;
}

static limit limit_of(const summary *s, trial t)
{
    if (s->judged->check.measure->is_share)
        return limit_of_share(s, t);
    limit found = limit_of_mean(s, t);
    if (has_margins(s->judged) && s->sum.shifts.count > 0) {
        limit rare = limit_of_margins(s, t);
        found = rare.high > found.high ? rare : found;
    }
    if (s->mismatch > 0)
        found = (limit){fmax(found.value, s->mismatch),
                        fmax(found.high, kiln_share_high(s->mismatch, t.held_out, t.risk))};
    return found;
}

kiln_bound kiln_series_bound(const kiln_judge *judge, const kiln_series *series)
{
    summary s = summarise(judge, series);
    double held_out = (double)kiln_samples_describe(judge->samples)->held_out.count;
    double error = kiln_series_error(series);
    limit proved = limit_of(&s, (trial){s.count, s.all_count, judge->risk, 0});
    limit foreseen = limit_of(&s, (trial){held_out, s.all_count, judge->risk, FORECAST_ALLOWANCE});
    /* Chance can put the share that was counted above its bound. The budget is not lost to that. */
    double counted = s.judged->check.measure->is_share && !s.sum.gained ? share_changed(&s) : 0;
    double upper = fmax(fmax(proved.high, error), fmin(counted, s.judged->budget));
    return (kiln_bound){proved.value, upper, fmax(foreseen.high, error)};
}

static trial trial_of(const kiln_judge *judge, size_t all)
{
    return (trial){(double)kiln_samples_held_out_of(judge->samples, all), (double)all, judge->risk,
                   0};
}

/* The next number up that is worth asking for: 10, 15, 20, 30, 40, 60, 80, 100, 150 and so on. */
static size_t next_round(size_t count)
{
    static const size_t steps[] = {10, 15, 20, 30, 40, 60, 80};
    for (size_t scale = 1;; scale *= 10)
        for (size_t i = 0; i < KILN_COUNT(steps); i++)
            if (steps[i] * scale > count)
                return steps[i] * scale;
}

static size_t samples_needed(const kiln_judge *judge, const summary *s)
{
    size_t all = (size_t)s->all_count;
    double budget = s->judged->budget;
    while ((all = next_round(all)) < MOST_SAMPLES_NEEDED) {
        limit found = limit_of(s, trial_of(judge, all));
        double room = found.value > 0 ? exp(ROOM_USED * fabs(log(budget / found.value))) : 0;
        if (found.value > 0 ? found.high <= found.value * fmax(room, CLOSEST_LIMIT) ||
                                  found.high <= ROOM_USED * budget
                            : found.high <= budget)
            break;
    }
    return all;
}

size_t kiln_series_samples_needed(const kiln_judge *judge, const kiln_series *series)
{
    summary s = summarise(judge, series);
    return samples_needed(judge, &s);
}

size_t kiln_check_samples_needed(const kiln_judge *judge, const kiln_judged_output *output,
                                 const kiln_judged_check *judged)
{
    size_t all = kiln_samples_describe(judge->samples)->distinct_count;
    if (!judged->check.measure->is_share || has_margins(judged) || judge->is_exact ||
        output->profile.origin.is_exact)
        return 0;
    summary flawless = {.output = output,
                        .judged = judged,
                        .count = (double)all,
                        .all_count = (double)all,
                        .sum.count = judged->own.count};
    bool is_enough = limit_of(&flawless, trial_of(judge, all)).high <= judged->budget;
    return is_enough ? 0 : samples_needed(judge, &flawless);
}
