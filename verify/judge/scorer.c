/* Tallies a candidate's outputs against the reference's as they arrive. */
#include "verify/judge/tally.h"

struct kiln_scorer {
    const kiln_judge *judge;
    KILN_VECTOR(kiln_series) series; /* Each output's checks in turn. */
};

kiln_scorer *kiln_scorer_create(const kiln_judge *judge)
{
    kiln_scorer *scorer = kiln_alloc(1, sizeof *scorer);
    scorer->judge = judge;
    KILN_EACH (output, judge->outputs)
        KILN_EACH (judged, output->checks)
            KILN_PUSH(scorer->series, (kiln_series){.output = output, .judged = judged});
    return scorer;
}

void kiln_scorer_destroy(kiln_scorer *scorer)
{
    if (!scorer)
        return;
    KILN_EACH (series, scorer->series)
        free(series->entries.items);
    free(scorer->series.items);
    free(scorer);
}

static kiln_status add_outputs(kiln_scorer *scorer, const kiln_evidence *seen, kiln_error *err)
{
    const kiln_judge *judge = scorer->judge;
    kiln_series *series = scorer->series.items;
    KILN_EACH (output, judge->outputs) {
        kiln_pair shared;
        kiln_output wanted = kiln_record_output(seen->want, output->name);
        kiln_output given = kiln_record_output(seen->got, output->name);
        KILN_TRY(kiln_evidence_pair(judge, output, seen, &shared, err));
        const kiln_check *set = output->aligned_by;
        kiln_tensor aligned[2];
        if (set && wanted.count == 1 && given.count == 1) {
            aligned[0] = *wanted.items, aligned[1] = *given.items;
            wanted.items = &aligned[0], given.items = &aligned[1];
            set->measure->align(set, &shared, wanted.items, given.items, seen->arena);
        }
        kiln_series_add(series, output->checks.count, seen->sample, &shared, &wanted, &given,
                        judge->budget);
        series += output->checks.count;
    }
    return KILN_OK;
}

kiln_status kiln_scorer_add(kiln_scorer *scorer, size_t sample, const kiln_feed *want,
                            const kiln_feed *got, kiln_error *err)
{
    kiln_evidence seen;
    kiln_status status = kiln_evidence_open(scorer->judge, sample, want, got, &seen, err);
    if (status == KILN_OK)
        status = add_outputs(scorer, &seen, err);
    kiln_evidence_close(&seen);
    return status;
}

void kiln_scorer_finish(kiln_scorer *scorer, kiln_score *score)
{
    *score = kiln_score_from(scorer->judge, scorer->series.items);
    kiln_scorer_destroy(scorer);
}

void kiln_score_free(kiln_score *score)
{
    free(score->outputs.items);
    score->outputs.items = NULL;
    score->outputs.count = score->outputs.capacity = 0;
}
