/* Second searches, where the first one's plan fails a probe or lowers little arithmetic. */
#include "workers/search/tuner.h"

/* With this share of the gain kept, a second set of schemes is not worth trying. */
static const double ample_share = 0.9;

/* With less of the multiply-adds lowered, the schemes in reserve are tried. Under the goal of speed
 * they have already lost one timing. */
static const double poor_share_for_size = 0.9, poor_share_for_speed = 0.5;

static bool fails_a_probe(const kiln_tuner *t)
{
    return kiln_tuner_has_plan(t) && t->chosen.score.probe.error > t->input->budget;
}

static double lowered_macs(const kiln_tuner *t)
{
    return kiln_tuner_has_plan(t) ? t->chosen.score.shares.macs : 0;
}

static bool is_worthwhile(kiln_tuner *found, kiln_tuner *failed)
{
    return kiln_tuner_has_plan(found) && !found->accepts_unproven &&
           kiln_tuner_value(found, found->chosen.position) >=
               KILN_WORTHWHILE_SHARE * kiln_tuner_value(failed, failed->chosen.position);
}

static kiln_status search_again(const kiln_tuner *first, kiln_scheme_set schemes,
                                const char *failed_probe, kiln_tuner *t, kiln_error *err)
{
    *t = (kiln_tuner){first->input, first->result, first->precision, .start_ms = first->start_ms,
                      .failed_probe = failed_probe};
    kiln_scheme_set added = schemes & ~first->layers.schemes;
    t->retry =
        kiln_arena_format(t->result->arena, "%s%s%s", added ? " with " : "",
                          added ? kiln_schemes_name(added) : "", failed_probe ? ", probed" : "");
    kiln_tuner_start(t, schemes);
    return kiln_tune(t, err);
}

/* Frees one of the two. */
static void replace_if(bool is_better, kiln_tuner *kept, kiln_tuner *rival)
{
    kiln_tuner_free(is_better ? kept : rival);
    if (is_better)
        *kept = *rival;
}

/* This time a plan's error is that of the samples and the probes together. */
static kiln_status pass_probes(kiln_tuner *t, kiln_scheme_set all, kiln_error *err)
{
    const char *probe = t->chosen.score.probe.name;
    const kiln_scheme_set sets[] = {all, t->layers.schemes};
    kiln_tuner_log(t, "that plan fails the probe '%s'", probe);
    kiln_tuner best = {0}, next;
    kiln_status status = KILN_OK;
    for (size_t i = sets[0] == sets[1]; i < KILN_COUNT(sets) && status == KILN_OK; i++) {
        status = search_again(t, sets[i], probe, &next, err);
        replace_if(is_worthwhile(&next, t) && kiln_tuner_gain(&next) > kiln_tuner_gain(&best),
                   &best, &next);
        if (kiln_tuner_gain(&best) > ample_share * kiln_tuner_gain(t))
            break;
    }
    replace_if(kiln_tuner_has_plan(&best), t, &best);
    return status;
}

kiln_status kiln_tuner_retry(kiln_tuner *t, kiln_error *err)
{
    const kiln_search_input *in = t->input;
    kiln_scheme_set all =
        kiln_schemes_select(in->policy, t->precision, in->model, KILN_USE_IN_RESERVE);
    double poor_share = in->policy->for_speed ? poor_share_for_speed : poor_share_for_size;
    if (all != t->layers.schemes && lowered_macs(t) < poor_share &&
        !kiln_tuner_out_of_time(t, KILN_STEP_LAST)) {
        kiln_tuner next;
        kiln_status status = search_again(t, all, NULL, &next, err);
        replace_if(!next.accepts_unproven && kiln_tuner_gain(&next) > kiln_tuner_gain(t), t, &next);
        KILN_TRY(status);
    }
    return fails_a_probe(t) ? pass_probes(t, all, err) : KILN_OK;
}
