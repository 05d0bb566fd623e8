#include "verify/judge/tally.h"

kiln_status kiln_evidence_open(const kiln_judge *judge, size_t sample, const kiln_feed *want,
                               const kiln_feed *got, kiln_evidence *seen, kiln_error *err)
{
    *seen =
        (kiln_evidence){.sample = sample, .want = want, .got = got, .arena = kiln_arena_create()};
    return judge->decisions && sample != KILN_NO_SAMPLE
               ? kiln_spool_read(judge->decisions, sample, &seen->hidden, err)
               : KILN_OK;
}

void kiln_evidence_close(kiln_evidence *seen)
{
    kiln_feed_free(&seen->hidden);
    kiln_arena_destroy(seen->arena);
}

static void find_scores(const kiln_judged_output *output, const kiln_evidence *seen,
                        kiln_pair *pair)
{
    const char *name = output->decision.scores, *exposed = output->exposed_name;
    pair->scores = kiln_feed_find(exposed ? &seen->hidden : seen->want, name);
    const kiln_tensor *given = seen->got == seen->want
                                   ? pair->scores
                                   : kiln_feed_find(seen->got, exposed ? exposed : name);
    if (pair->scores && given && kiln_tensor_same_shape(pair->scores, given))
        pair->got_scores = given;
}

kiln_status kiln_evidence_pair(const kiln_judge *judge, const kiln_judged_output *output,
                               const kiln_evidence *seen, kiln_pair *pair, kiln_error *err)
{
    const char *name = output->labels ? output->labels : kiln_main_check(output)->labels;
    *pair = (kiln_pair){.is_sample = seen->sample != KILN_NO_SAMPLE,
                        .want_outputs = seen->want,
                        .got_outputs = seen->got};
    if (output->decision.scores)
        find_scores(output, seen, pair);
    if (!name || !pair->is_sample)
        return KILN_OK;
    kiln_tensor *labels = kiln_arena_alloc(seen->arena, 1, sizeof *labels);
    pair->labels = labels;
    return kiln_samples_read_extra(judge->samples, seen->sample, name, seen->arena, labels, err);
}

static bool has_non_finite(const kiln_tensor *tensor)
{
    for (size_t i = 0, count = kiln_tensor_count(tensor); i < count; i++)
        if (!isfinite(kiln_element(tensor, i)))
            return true;
    return false;
}

/* Gives the pair the candidate's tensor, if it can be compared, and notes what is wrong with it. */
static void complete_pair(kiln_pair *pair, const kiln_tensor *got, double tolerance,
                          kiln_entry *faults)
{
    if (got && got->dtype != pair->want->dtype) {
        faults->other_type = true;
    } else if (got && kiln_tensor_same_shape(got, pair->want)) {
        pair->got = got;
        kiln_l2_add(pair->want, got, tolerance, &pair->sums);
        faults->new_non_finite |= pair->sums.new_non_finite > 0;
        faults->lost_mask |= pair->sums.wrong_markers > 0 && kiln_dtype_is_float(got->dtype);
    } else {
        faults->other_shape = true;
        faults->new_non_finite |= got && kiln_dtype_is_float(got->dtype) && has_non_finite(got) &&
                                  !has_non_finite(pair->want);
    }
}

static void add_pair(kiln_series *series, const kiln_pair *pair)
{
    const kiln_judged_check *judged = series->judged;
    const kiln_measure *measure = judged->check.measure;
    kiln_tally *tally = &series->entries.items[series->entries.count - 1].tally;
    measure->tally(&judged->check, pair, tally);
    if (judged->exposure.a > 0 && (pair->got || measure->is_set))
        measure->margins(&judged->check, pair,
                         &(kiln_margin_sink){&judged->windows, .shifts = &tally->shifts});
}

void kiln_series_add(kiln_series *series, size_t count, size_t sample, const kiln_pair *shared,
                     const kiln_output *want, const kiln_output *got, double tolerance)
{
    kiln_entry faults = {.sample = sample, .other_shape = want->count != got->count};
    for (kiln_series *s = series; s < series + count; s++)
        KILN_PUSH(s->entries, faults);

    for (size_t i = 0; i < want->count; i++) {
        kiln_pair pair = *shared;
        pair.want = &want->items[i];
        complete_pair(&pair, i < got->count ? &got->items[i] : NULL, tolerance, &faults);
        if (!kiln_dtype_is_float(pair.want->dtype) && series->output->profile.has_floats) {
            faults.is_mismatch |= pair.sums.squares.part > 0; /* The keys of a map. */
            continue;
        }
        for (kiln_series *s = series; s < series + count; s++)
            add_pair(s, &pair);
    }

    faults.lost_mask &= series->judged->check.measure->is_root;
    faults.other_shape &= !series->judged->check.measure->is_set;
    faults.is_mismatch |= faults.other_shape || faults.lost_mask;
    faults.tally = series->entries.items[series->entries.count - 1].tally;
    series->entries.items[series->entries.count - 1] = faults;
}

void kiln_tally_add(kiln_tally *sum, const kiln_tally *tally)
{
    sum->ratio.part += tally->ratio.part;
    sum->ratio.whole += tally->ratio.whole;
    sum->count += tally->count;
    sum->excused += tally->excused;
    sum->correct += tally->correct;
    sum->forgiven += tally->forgiven;
    sum->gained += tally->gained;
    sum->shifts.count += tally->shifts.count;
    sum->shifts.sum += tally->shifts.sum;
    sum->shifts.squares += tally->shifts.squares;
    sum->shifts.near_count += tally->shifts.near_count;
    sum->shifts.near_sum += tally->shifts.near_sum;
}

double kiln_tally_error(const kiln_measure *measure, const kiln_tally *tally, double floor)
{
    if (tally->ratio.part <= 0)
        return 0;
    double least = measure->is_relative ? floor * floor * tally->count : 0;
    double ratio = tally->ratio.part / KILN_MAX(tally->ratio.whole, least);
    if (isnan(ratio))
        return INFINITY; /* A figure that overflowed must fail, and must sort. */
    return measure->is_root ? sqrt(ratio) : ratio;
}

kiln_tally kiln_series_sum(const kiln_series *series)
{
    kiln_tally sum = {0};
    KILN_EACH (entry, series->entries)
        kiln_tally_add(&sum, &entry->tally);
    return sum;
}

double kiln_series_mismatch(const kiln_series *series)
{
    size_t count = 0;
    KILN_EACH (entry, series->entries)
        count += entry->is_mismatch;
    return count ? (double)count / (double)series->entries.count : 0;
}

double kiln_series_error(const kiln_series *series)
{
    kiln_tally sum = kiln_series_sum(series);
    return fmax(kiln_tally_error(series->judged->check.measure, &sum, KILN_ABSOLUTE_FLOOR),
                kiln_series_mismatch(series));
}
