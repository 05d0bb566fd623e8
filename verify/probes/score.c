/* Runs a candidate on the probes, and scores it against the original's kept outputs. */
#include <stdio.h>

#include "verify/probes/probe.h"

/* Do all the outputs have the batch as their first axis? */
static bool can_split(const kiln_feed *want, const kiln_feed *got, int64_t batch_size)
{
    for (size_t i = 0; i < want->count; i++)
        if (i >= got->count || !kiln_tensor_same_shape(&want->tensors[i], &got->tensors[i]) ||
            !want->tensors[i].rank || want->tensors[i].dims[0] != batch_size)
            return false;
    return want->count == got->count;
}

static kiln_feed view_item(const kiln_feed *record, size_t item, size_t item_count)
{
    kiln_feed view = *record;
    view.tensors =
        kiln_arena_copy(record->arena, record->tensors, record->count, sizeof(kiln_tensor));
    for (kiln_tensor *tensor = view.tensors; tensor < view.tensors + view.count; tensor++) {
        tensor->dims[0] /= (int64_t)item_count;
        if (tensor->data)
            tensor->data = (char *)tensor->data + item * kiln_tensor_size_bytes(tensor);
    }
    return view;
}

/* A large item's error would hide a small one's, so each is added alone. */
static kiln_status add_items(const kiln_probe *probe, const kiln_drive *drive,
                             const kiln_feed *want, const kiln_feed *got, kiln_scorer *scorer,
                             kiln_error *err)
{
    if (probe->item_count < 2 ||
        !can_split(want, got, kiln_edit_size(&drive->inputs, probe->owner->survey->batch)))
        return kiln_scorer_add(scorer, KILN_NO_SAMPLE, want, got, err);
    for (size_t i = 0; i < probe->item_count; i++) {
        kiln_feed wanted = view_item(want, i, probe->item_count);
        kiln_feed given = view_item(got, i, probe->item_count);
        KILN_TRY(kiln_scorer_add(scorer, KILN_NO_SAMPLE, &wanted, &given, err));
    }
    return KILN_OK;
}

static kiln_status add_run(const kiln_probe *probe, const kiln_drive *drive, size_t record,
                           kiln_scorer *scorer, kiln_error *err)
{
    kiln_feed want, got = {0};
    kiln_status status = kiln_spool_read(probe->owner->reference, record, &want, err);
    if (status == KILN_OK)
        status = kiln_session_record(drive->session, &got, err);
    if (status == KILN_OK)
        status = add_items(probe, drive, &want, &got, scorer, err);
    kiln_feed_free(&want);
    kiln_feed_free(&got);
    return status;
}

static kiln_status add_runs(const kiln_probe *probe, kiln_session *session, kiln_scorer *scorer,
                            kiln_error *err)
{
    kiln_driver driver = kiln_probe_driver(probe);
    size_t record = probe->first_record;
    KILN_EACH (sample, probe->sources) {
        kiln_drive drive = {.driver = &driver, .session = session, .sample = *sample};
        kiln_status status = KILN_OK;
        while (status == KILN_OK && !drive.is_over) {
            status = kiln_drive_step(&drive, err);
            if (status == KILN_OK && drive.run_count > probe->warm_up_runs)
                status = add_run(probe, &drive, record++, scorer, err);
        }
        kiln_drive_free(&drive);
        KILN_TRY(status);
    }
    return KILN_OK;
}

kiln_status kiln_probes_score_one(const kiln_probes *probes, size_t index, kiln_session *session,
                                  kiln_probe_score *result, kiln_error *err)
{
    const kiln_probe *probe = &probes->list.items[index];
    *result = (kiln_probe_score){index, probe->name, .error = INFINITY, .l2 = INFINITY};
    kiln_scorer *scorer = kiln_scorer_create(probes->judge);
    kiln_status status = add_runs(probe, session, scorer, err);
    if (status != KILN_OK) {
        kiln_scorer_destroy(scorer);
        snprintf(result->reason, sizeof result->reason, "the model does not run: %.400s",
                 err->message);
        return status == KILN_ERR_RUNTIME || status == KILN_ERR_INPUT ? KILN_OK : status;
    }
    kiln_score score;
    kiln_scorer_finish(scorer, &score);
    result->error = score.evident;
    result->l2 = score.l2;
    result->passed =
        score.evident <= KILN_PROBE_ALLOWANCE * probes->budget && isfinite(score.evident);
    snprintf(result->reason, sizeof result->reason, "%.511s", score.reason);
    kiln_score_free(&score);
    return KILN_OK;
}

kiln_status kiln_probes_score(const kiln_probes *probes, kiln_session *session,
                              kiln_probe_score *worst, kiln_error *err)
{
    *worst = (kiln_probe_score){.passed = true};
    for (size_t i = 0; i < kiln_probes_count(probes); i++) {
        kiln_probe_score score;
        KILN_TRY(kiln_probes_score_one(probes, i, session, &score, err));
        if (i == 0 || score.error > worst->error)
            *worst = score;
    }
    return KILN_OK;
}
