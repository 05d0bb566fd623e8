/* Runs a candidate on the samples, and scores it against the reference's kept outputs. */
#include <string.h>

#include "verify/driver.h"
#include "verify/judge/state.h"

static const kiln_score unscored = {
    .error = INFINITY, .bound = INFINITY, .evident = INFINITY, .l2 = INFINITY};

static kiln_status add_sample(kiln_judge *judge, kiln_session *session, size_t sample,
                              kiln_scorer *scorer, kiln_error *err)
{
    kiln_driver driver = kiln_plain_driver(judge->samples);
    kiln_drive drive = {.driver = &driver, .session = session, .sample = sample};
    kiln_feed want = {0}, got = {0};
    bool failed = (kiln_drive_step(&drive, err) && kiln_fail_within(err, "sample %zu", sample)) ||
                  kiln_session_record(session, &got, err) ||
                  kiln_spool_read(judge->reference, sample, &want, err) ||
                  kiln_scorer_add(scorer, sample, &want, &got, err);
    kiln_feed_free(&want);
    kiln_feed_free(&got);
    kiln_drive_free(&drive);
    return failed ? err->status : KILN_OK;
}

static bool has_the_outputs(const kiln_judge *judge, const kiln_session *session)
{
    if (kiln_session_output_count(session) != judge->outputs.count)
        return false;
    for (size_t i = 0; i < judge->outputs.count; i++)
        if (strcmp(kiln_session_output_name(session, i), judge->outputs.items[i].name) != 0)
            return false;
    return true;
}

kiln_status kiln_judge_score(kiln_judge *judge, kiln_session *session, kiln_sample_set set,
                             kiln_score *score, kiln_error *err)
{
    *score = unscored;
    if (!set.count || !has_the_outputs(judge, session))
        return kiln_fail(err, KILN_ERR_INTERNAL,
                         "a candidate has other outputs than the original, or no samples");
    kiln_scorer *scorer = kiln_scorer_create(judge);
    KILN_EACH (sample, set) {
        if (add_sample(judge, session, *sample, scorer, err) != KILN_OK) {
            kiln_scorer_destroy(scorer);
            return err->status;
        }
    }
    kiln_scorer_finish(scorer, score);
    return KILN_OK;
}

kiln_status kiln_judge_score_model(kiln_judge *judge, const kiln_model *model,
                                   kiln_executor executor, const kiln_machine *machine,
                                   kiln_sample_set set, kiln_score *score, kiln_error *err)
{
    kiln_session *session;
    *score = unscored;
    KILN_TRY(kiln_session_open_model(model, executor, machine, &session, err));
    kiln_status status = kiln_judge_score(judge, session, set, score, err);
    kiln_session_destroy(session);
    return status;
}
