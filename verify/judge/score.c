/* Runs a candidate and tallies its outputs against the reference's. */
#include <string.h>

#include "verify/judge/tally.h"

static bool has_non_finite(const kiln_tensor *tensor)
{
    for (size_t i = 0, count = kiln_tensor_count(tensor); i < count; i++)
        if (!isfinite(kiln_tensor_get(tensor, i)))
            return true;
    return false;
}

static void add_side_figures(const kiln_judged_output *output, kiln_pair pair, kiln_tally *tally)
{
    kiln_measure top1 = {.kind = KILN_MEASURE_TOP_K,
                         .argument = 1,
                         .has_axis = true,
                         .axis = kiln_measure_axis(&output->measure, pair.want)};
    static const kiln_measure threshold = {.kind = KILN_MEASURE_IOU, .argument = 0.5};
    size_t uncounted = 0;
    pair.excused = &uncounted;
    pair.tie_margin = 0;
    if (output->sums_to_one)
        kiln_measure_add(&top1, &pair, &tally->ratios[KILN_FIGURE_TOP1]);
    if (output->is_probability)
        kiln_measure_add(&threshold, &pair, &tally->ratios[KILN_FIGURE_THRESHOLD]);
    kiln_quiet_channels_add(&output->quiet, &pair, &tally->ratios[KILN_FIGURE_QUIET]);
}

static void add_pair(const kiln_judged_output *output, const kiln_evidence *seen, kiln_pair pair,
                     kiln_tally *tally, kiln_ratio *stray_integers)
{
    static const kiln_measure agreement = {.kind = KILN_MEASURE_AGREEMENT};
    kiln_measure_kind kind = output->measure.kind;
    kiln_ratio *ratio = &tally->ratios[KILN_FIGURE_MEASURE];
    if (kiln_dtype_is_float(pair.want->dtype)) {
        add_side_figures(output, pair, tally);
        if (kind != KILN_MEASURE_L2 && kind != KILN_MEASURE_PSNR)
            kiln_measure_add(&output->measure, &pair, ratio);
    } else if (kind == KILN_MEASURE_AGREEMENT || kind == KILN_MEASURE_ACCURACY) {
        const char *name = output->decision.scores;
        const kiln_tensor *scores = name ? kiln_feed_find(&seen->decisions, name) : NULL;
        kiln_tensor forgiven;
        if (scores && pair.got && kind == KILN_MEASURE_AGREEMENT) {
            forgiven =
                kiln_decision_forgive(&output->decision, scores, &pair, seen->reference.arena);
            pair.got = &forgiven;
        }
        kiln_measure_add(&output->measure, &pair, ratio);
    } else {
        kiln_measure_add(&agreement, &pair, stray_integers); /* The keys of a map. */
    }
}

static void finish_tally(const kiln_judged_output *output, const kiln_l2_sums *sums,
                         kiln_ratio stray_integers, kiln_tally *tally)
{
    double count = (double)sums->count, peak = KILN_MAX(output->peak, KILN_ABSOLUTE_FLOOR);
    kiln_ratio *ratios = tally->ratios;
    tally->count = sums->count;
    tally->new_non_finite = sums->new_non_finite > 0;
    ratios[KILN_FIGURE_L2] = sums->squares;
    if (output->measure.kind == KILN_MEASURE_L2)
        ratios[KILN_FIGURE_MEASURE] = sums->squares;
    if (output->measure.kind == KILN_MEASURE_PSNR)
        ratios[KILN_FIGURE_MEASURE] = (kiln_ratio){sums->squares.part, peak * peak * count};

    tally->lost_mask = sums->wrong_markers > 0 && (output->measure.kind == KILN_MEASURE_L2 ||
                                                   output->measure.kind == KILN_MEASURE_PSNR);
    ratios[KILN_FIGURE_MISMATCH] =
        (kiln_ratio){tally->other_shape || tally->lost_mask || stray_integers.part > 0, 1};
}

kiln_status kiln_tally_output(kiln_judge *judge, const kiln_judged_output *output,
                              const kiln_evidence *seen, const kiln_output *want,
                              const kiln_output *got, kiln_tally *tally, kiln_error *err)
{
    kiln_tensor labels = {0};
    if (output->measure.labels)
        KILN_TRY(kiln_samples_read_extra(judge->samples, seen->sample, output->measure.labels,
                                         seen->reference.arena, &labels, err));
    *tally = (kiln_tally){.sample = seen->sample, .other_shape = want->count != got->count};

    kiln_l2_sums sums = {0};
    kiln_ratio stray_integers = {0};
    for (size_t i = 0; i < want->count; i++) {
        kiln_pair pair = {&want->items[i], NULL, &labels, output->tie_margin, &tally->excused};
        if (i < got->count && got->items[i].dtype != pair.want->dtype)
            tally->other_type = true;
        else if (i < got->count && kiln_tensor_same_shape(&got->items[i], pair.want))
            pair.got = &got->items[i];
        else
            tally->other_shape = true;

        if (pair.got && (kiln_dtype_is_float(pair.want->dtype) || !output->has_floats))
            kiln_l2_add(pair.want, pair.got, judge->budget, &sums);
        else if (i < got->count && kiln_dtype_is_float(got->items[i].dtype))
            sums.new_non_finite += has_non_finite(&got->items[i]) && !has_non_finite(pair.want);
        add_pair(output, seen, pair, tally, &stray_integers);
    }
    finish_tally(output, &sums, stray_integers, tally);
    return KILN_OK;
}

/* Writes each output's tally `stride` apart. */
static kiln_status tally_sample(kiln_judge *judge, kiln_session *session, kiln_evidence *seen,
                                kiln_tally *tallies, size_t stride, kiln_error *err)
{
    KILN_TRY(kiln_samples_read(judge->samples, seen->sample, &seen->inputs, err));
    if (kiln_session_run(session, &seen->inputs, err) != KILN_OK)
        return kiln_fail_within(err, "sample %zu", seen->sample);
    KILN_TRY(kiln_spool_read(judge->reference, seen->sample, &seen->reference, err));
    if (judge->decisions)
        KILN_TRY(kiln_spool_read(judge->decisions, seen->sample, &seen->decisions, err));

    for (size_t i = 0; i < judge->outputs.count; i++) {
        const kiln_output *got;
        const kiln_judged_output *output = &judge->outputs.items[i];
        kiln_output want = kiln_record_output(&seen->reference, output->name);
        KILN_TRY(kiln_session_output(session, i, &got, err));
        KILN_TRY(kiln_tally_output(judge, output, seen, &want, got, &tallies[i * stride], err));
    }
    return KILN_OK;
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

static const kiln_score unscored = {.error = INFINITY, .bound = INFINITY, .l2 = INFINITY};

kiln_status kiln_judge_score(kiln_judge *judge, kiln_session *session, kiln_sample_set set,
                             kiln_score *score, kiln_error *err)
{
    *score = unscored;
    if (!set.count || !has_the_outputs(judge, session))
        return kiln_fail(err, KILN_ERR_INTERNAL,
                         "a candidate has other outputs than the original, or no samples");

    kiln_tally *tallies = kiln_alloc(judge->outputs.count * set.count, sizeof *tallies);
    kiln_status status = KILN_OK;
    for (size_t i = 0; status == KILN_OK && i < set.count; i++) {
        kiln_evidence seen = {.sample = set.items[i]};
        status = tally_sample(judge, session, &seen, &tallies[i], set.count, err);
        kiln_feed_free(&seen.inputs);
        kiln_feed_free(&seen.reference);
        kiln_feed_free(&seen.decisions);
    }
    if (status == KILN_OK) {
        *score = (kiln_score){0};
        for (size_t i = 0; i < judge->outputs.count; i++)
            kiln_score_add_output(judge, &judge->outputs.items[i], &tallies[i * set.count],
                                  set.count, score);
        score->passed = score->error <= judge->budget && isfinite(score->error);
    }
    free(tallies);
    return status;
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

void kiln_score_free(kiln_score *score)
{
    free(score->outputs.items);
    score->outputs.items = NULL;
    score->outputs.count = score->outputs.capacity = 0;
}
