/* A plan that suits the samples may fail on inputs of another size or loudness. The search then
 * starts again, and this time a plan's error is that of the samples and the probes together. */
#include "workers/search/tuner.h"

/* With this share of the gain kept, a second set of schemes is not worth trying. */
static const double ample_share = 0.9;

/* Whoever asks for a scaling or the flat format wants its arithmetic, and not weights alone. */
static bool is_worthwhile(const kiln_tuner *found, const kiln_tuner *failed)
{
    const kiln_policy *policy = failed->input->policy;
    bool wants_arithmetic = policy->flat_qdq || policy->overrides.forced & KILN_METHOD_SCALINGS;
    return kiln_tuner_has_plan(found) &&
           kiln_tuner_gain(found) >= KILN_WORTHWHILE_SHARE * kiln_tuner_gain(failed) &&
           (!wants_arithmetic || found->chosen.score.shares.macs >=
                                     KILN_WORTHWHILE_SHARE * failed->chosen.score.shares.macs);
}

/* Leaves the better of its outcome and `best` in `best`. */
static kiln_status retry(const kiln_tuner *failed, kiln_scheme_set schemes, kiln_tuner *best,
                         kiln_error *err)
{
    kiln_tuner t = {failed->input, failed->result, failed->precision,
                    .deadline_ms = failed->deadline_ms};
    t.failed_probe = kiln_arena_strdup(t.result->arena, failed->chosen.score.probe.name);
    kiln_tuner_start(&t, schemes);
    kiln_status status = kiln_tune(&t, err);
    if (!t.accepts_unproven && is_worthwhile(&t, failed) &&
        (!best->input || kiln_tuner_gain(&t) > kiln_tuner_gain(best))) {
        kiln_tuner_free(best);
        *best = t;
    } else {
        kiln_tuner_free(&t);
    }
    return status;
}

kiln_status kiln_tuner_pass_probes(kiln_tuner *t, kiln_error *err)
{
    const kiln_search_input *in = t->input;
    if (!kiln_tuner_has_plan(t) || t->chosen.score.probe.error <= in->budget)
        return KILN_OK;
    kiln_tuner_log(t, "that plan fails the probe '%s'", t->chosen.score.probe.name);
    kiln_scheme_set all =
        kiln_schemes_select(in->policy, t->precision, in->model, KILN_USE_IN_RESERVE);
    kiln_tuner best = {0};
    kiln_status status = all == t->layers.schemes ? KILN_OK : retry(t, all, &best, err);
    if (status == KILN_OK && kiln_tuner_gain(&best) <= ample_share * kiln_tuner_gain(t))
        status = retry(t, t->layers.schemes, &best, err);
    if (best.input) {
        kiln_tuner_free(t);
        *t = best;
    }
    return status;
}
