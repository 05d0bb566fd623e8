#include "verify/judge/outliers.h"

#include "verify/quantile.h"

enum { SAMPLE_ALLOWANCE = 10 };

/* Gaussian noise on a single number has a root mean square of 1.48 times its median. */
#define HEAVY_TAIL_SPREAD 1.75

/* A sample far smaller than the typical one is measured against this share of that. */
#define SMALL_SHARE 0.01

double kiln_sample_floor(const kiln_judged_output *output, double element_count)
{
    double floor = output->typical_rms * fmax(SMALL_SHARE, 1 / fmax(element_count, 1));
    if (output->reading >= KILN_READ_AS_LOGITS || kiln_main_check(output)->link != KILN_LINK_NONE)
        floor = fmax(output->typical_rms, kiln_channel_rms(&output->profile.values));
    return fmax(floor, KILN_ABSOLUTE_FLOOR);
}

static double entry_error(const kiln_series *s, const kiln_entry *entry)
{
    return kiln_tally_error(s->judged->check.measure, &entry->tally,
                            kiln_sample_floor(s->output, entry->tally.count));
}

/* What one sample is held to. A different shape counts in the overall figure alone. */
static double sample_error(const kiln_series *s, const kiln_entry *entry)
{
    return fmax(s->judged->check.measure->is_relative ? entry_error(s, entry) : 0,
                entry->lost_mask);
}

void kiln_series_find_worst(const kiln_series *series, kiln_output_score *score)
{
    KILN_EACH (entry, series->entries) {
        double error =
            entry->new_non_finite ? INFINITY : fmax(entry_error(series, entry), entry->is_mismatch);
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

static void name_sample(size_t sample, kiln_buffer *reason)
{
    if (sample == KILN_NO_SAMPLE)
        kiln_buffer_printf(reason, " on one input");
    else
        kiln_buffer_printf(reason, " on sample %zu", sample);
}

bool kiln_series_is_broken(const kiln_series *series, kiln_buffer *reason)
{
    KILN_EACH (entry, series->entries) {
        if (entry->other_type || entry->new_non_finite) {
            kiln_buffer_printf(reason, "has %s",
                               entry->other_type ? "another type" : "a new NaN or infinity");
            name_sample(entry->sample, reason);
            return true;
        }
    }
    return false;
}

double kiln_series_limit_outlier(const kiln_series *series, double error, kiln_buffer *reason)
{
    const kiln_entry *outlier = NULL;
    double worst = SAMPLE_ALLOWANCE * error;
    KILN_EACH (entry, series->entries) {
        if (sample_error(series, entry) > worst) {
            worst = sample_error(series, entry);
            outlier = entry;
        }
    }
    if (!outlier)
        return error;
    if (outlier->lost_mask)
        kiln_buffer_printf(reason, ", and loses a masked value");
    else
        kiln_buffer_printf(reason, ", and of %.3g", worst);
    name_sample(outlier->sample, reason);
    if (!outlier->lost_mask && outlier->sample != KILN_NO_SAMPLE)
        kiln_buffer_printf(reason, ", where one sample may have ten times the budget");
    return worst / SAMPLE_ALLOWANCE;
}

bool kiln_series_is_mostly_over(const kiln_series *series, double error)
{
    size_t count = 0;
    KILN_EACH (entry, series->entries)
        count += sample_error(series, entry) > error;
    return 2 * count >= series->entries.count;
}

bool kiln_series_is_heavy_tailed(const kiln_series *series)
{
    const kiln_measure *measure = series->judged->check.measure;
    size_t count = series->entries.count;
    /* Logits err most where the model is unsure, and the bound on their answers covers that. */
    if (!measure->is_relative || series->output->reading == KILN_READ_AS_LOGITS)
        return false;
    if (series->judged->check.link == KILN_LINK_LOG)
        return true; /* Class probabilities move only where the model is unsure. */
    double *errors = kiln_alloc(count, sizeof *errors), squares = 0;
    for (size_t i = 0; i < count; i++) {
        errors[i] =
            kiln_tally_error(measure, &series->entries.items[i].tally, series->output->typical_rms);
        squares += errors[i] * errors[i];
    }
    double median = kiln_quantile(errors, count, 0.5);
    free(errors);
    return sqrt(squares / (double)count) > HEAVY_TAIL_SPREAD * median;
}
