/* Reads the reference's outputs to learn how each should be judged, and whether a pass would mean
 * anything. */
#include "verify/judge/bound.h"
#include "verify/quantile.h"

/* Scores tie if they are closer than this share of the typical winner's lead. */
#define TIE_SHARE 0.05

/* The window holds at least this many margins, and this many times the changes that the budget
 * allows. The wider one holds about so many of the held-out samples'. */
enum { LEAST_IN_WINDOW = 6, WINDOW_BUDGETS = 3, NEAR_SHIFTS = 8 };

/* What one check has shown so far. */
typedef struct {
    KILN_VECTOR(double) leads; /* By tensor. */
    kiln_margin_histogram margins;
} findings;

typedef struct {
    kiln_judge *judge;
    kiln_arena *arena;
    findings **found; /* By output and check. */
} survey;

/* Looks at one output of one sample. `shared` has no tensors. */
typedef kiln_status visitor(survey *s, kiln_judged_output *output, const kiln_output *tensors,
                            const kiln_pair *shared, kiln_error *err);

static kiln_status visit_sample(survey *s, size_t sample, visitor *visit, kiln_error *err)
{
    kiln_evidence seen;
    kiln_feed record = {0};
    bool failed = kiln_evidence_open(s->judge, sample, &record, &record, &seen, err) ||
                  kiln_spool_read(s->judge->reference, sample, &record, err);
    KILN_EACH (output, s->judge->outputs) {
        if (failed)
            break;
        kiln_pair shared;
        kiln_output tensors = kiln_record_output(&record, output->name);
        failed = kiln_evidence_pair(s->judge, output, &seen, &shared, err);
        if (!failed && (failed = visit(s, output, &tensors, &shared, err)) &&
            err->status == KILN_ERR_INPUT)
            kiln_fail_within(err, "sample %zu", sample);
    }
    kiln_feed_free(&record);
    kiln_evidence_close(&seen);
    return failed ? err->status : KILN_OK;
}

static kiln_status visit_all(survey *s, visitor *visit, kiln_error *err)
{
    const kiln_samples_info *info = kiln_samples_describe(s->judge->samples);
    if (info->held_out.count < info->distinct_count)
        KILN_EACH (sample, info->tuning)
            KILN_TRY(visit_sample(s, *sample, visit, err));
    KILN_EACH (sample, info->held_out)
        KILN_TRY(visit_sample(s, *sample, visit, err));
    return KILN_OK;
}

static kiln_status add_to_profile(survey *s, kiln_judged_output *output, const kiln_output *tensors,
                                  const kiln_pair *shared, kiln_error *err)
{
    (void)shared;
    const kiln_check *check = kiln_main_check(output);
    KILN_EACH (tensor, *tensors) {
        int axis = kiln_check_axis(check, tensor);
        if (check->has_axis && kiln_dtype_is_float(tensor->dtype) &&
            (axis < 0 || axis >= tensor->rank))
            return kiln_fail(err, KILN_ERR_USAGE, "--metric %s: output '%s' %s has no axis %d",
                             check->name, output->name,
                             kiln_dims_text(tensor->dims, tensor->rank).text, check->axis);
        kiln_profile_add(&output->profile, tensor, s->judge->arena);
    }
    return KILN_OK;
}

/* Tallies one sample against itself, and lists its margins. Leads go to `found`, if there is one.
 */
static kiln_tally tally_own(survey *s, const kiln_judged_output *output,
                            const kiln_judged_check *judged, const kiln_output *tensors,
                            kiln_pair pair, const kiln_margin_sink *sink, findings *found)
{
    const kiln_measure *measure = judged->check.measure;
    kiln_tally tally = {0};
    KILN_EACH (tensor, *tensors) {
        if (kiln_dtype_is_float(tensor->dtype) != output->profile.has_floats)
            continue;
        pair.want = pair.got = tensor;
        pair.sums = (kiln_l2_sums){0};
        if (!measure->is_share && !judged->check.channels.count)
            kiln_l2_add(tensor, tensor, 0, &pair.sums);
        measure->tally(&judged->check, &pair, &tally);
        if (measure->margins)
            measure->margins(&judged->check, &pair, sink);
        double lead =
            found && measure->typical_lead ? measure->typical_lead(&judged->check, &pair) : NAN;
        if (!isnan(lead))
            KILN_ARENA_PUSH(s->arena, found->leads, lead);
    }
    return tally;
}

static kiln_status measure_against_itself(survey *s, kiln_judged_output *output,
                                          const kiln_output *tensors, const kiln_pair *shared,
                                          kiln_error *err)
{
    const kiln_check *own = kiln_main_check(output);
    KILN_EACH (tensor, *tensors) {
        kiln_pair pair = *shared;
        pair.want = tensor;
        if (own->measure->accept &&
            kiln_dtype_is_float(tensor->dtype) == output->profile.has_floats)
            KILN_TRY(own->measure->accept(own, output->name, &pair, err));
    }
    KILN_EACH (judged, output->checks) {
        findings *found =
            &s->found[output - s->judge->outputs.items][judged - output->checks.items];
        if (!kiln_check_is_bounded(judged))
            continue;
        kiln_tally tally = tally_own(s, output, judged, tensors, *shared,
                                     &(kiln_margin_sink){.histogram = &found->margins}, found);
        kiln_tally_add(&judged->own, &tally);
        kiln_moments_add(&judged->own_size, tally.ratio.whole, tally.count);
    }
    return KILN_OK;
}

static void settle_margins(const kiln_judge *judge, kiln_judged_check *judged, findings *found)
{
    const kiln_samples_info *info = kiln_samples_describe(judge->samples);
    const kiln_margin_histogram *margins = &found->margins;
    if (found->leads.count)
        judged->check.tie_margin =
            TIE_SHARE * kiln_quantile(found->leads.items, found->leads.count, 0.5);
    if (margins->count < LEAST_IN_WINDOW || !(margins->weight > 0))
        return;
    bool is_share = judged->check.measure->is_share;
    double budget = isfinite(judged->budget) ? judged->budget : KILN_CHANGED_ANSWERS_BUDGET;
    double allowed = is_share ? budget * judged->own.ratio.whole / margins->weight : 0;
    double inside = fmax(fmax(LEAST_IN_WINDOW, floor(sqrt(margins->count))),
                         fmin(WINDOW_BUDGETS * allowed, 0.25) * margins->count);
    double near = fmin(NEAR_SHIFTS * (double)info->distinct_count / (double)info->held_out.count,
                       margins->count / 2);
    judged->windows =
        (kiln_margin_windows){kiln_margin_histogram_edge(margins, inside),
                              kiln_margin_histogram_edge(margins, fmax(inside, near)), !is_share};
}

static kiln_status measure_exposure(survey *s, kiln_judged_output *output,
                                    const kiln_output *tensors, const kiln_pair *shared,
                                    kiln_error *err)
{
    (void)err;
    KILN_EACH (judged, output->checks) {
        if (judged->windows.window == 0)
            continue;
        double exposure = 0;
        kiln_margin_sink sink = {&judged->windows, .exposure = &exposure};
        kiln_tally tally = tally_own(s, output, judged, tensors, *shared, &sink, NULL);
        kiln_moments_add(&judged->exposure, exposure, tally.ratio.whole);
    }
    return KILN_OK;
}

static const char *doubt_output(const kiln_judged_output *output)
{
    const kiln_judged_check *judged = output->checks.items;
    const kiln_measure *measure = judged->check.measure;
    if (output->is_empty)
        return "is empty on every held-out sample";
    if (output->profile.nan_count * 2 > output->profile.element_count)
        return "is mostly NaN in the reference";
    const char *doubt =
        measure->doubt ? measure->doubt(&judged->check, &output->profile, &judged->own) : NULL;
    if (!doubt && measure->layout != KILN_READS_ELEMENTS && kiln_output_is_constant(output))
        return "has the same answer on every held-out sample; give more varied samples";
    return doubt;
}

static const char *doubt_count(kiln_judge *judge)
{
    const char *doubt = NULL;
    size_t most = 0;
    KILN_EACH (output, judge->outputs) {
        KILN_EACH (judged, output->checks) {
            size_t needed = kiln_check_samples_needed(judge, output, judged);
            if (needed <= most)
                continue;
            most = needed;
            doubt = kiln_arena_format(
                judge->arena,
                "the changes in output '%s' can only be counted, and there are too few samples to "
                "show that they are under %g; give %zu or more",
                output->name, judged->budget, needed);
        }
    }
    return doubt;
}

const char *kiln_samples_doubt(const kiln_samples *samples, kiln_arena *arena)
{
    const kiln_samples_info *info = kiln_samples_describe(samples);
    if (info->generated)
        return "the inputs were generated, and error on noise says little of error on real data; "
               "give --samples";
    if (info->held_out.count < KILN_MIN_HELD_OUT)
        return kiln_arena_format(
            arena,
            "there are too few samples: %zu held out of %zu distinct, where it "
            "takes %d; give 32 or more",
            info->held_out.count, info->distinct_count, KILN_MIN_HELD_OUT);
    return NULL;
}

static const char *find_doubt(kiln_judge *judge)
{
    const char *of_samples = kiln_samples_doubt(judge->samples, judge->arena);
    if (of_samples)
        return of_samples;
    if (judge->is_random)
        return "the reference is random: it gives other outputs when run again";
    bool varies = false;
    KILN_EACH (output, judge->outputs) {
        const char *doubt = doubt_output(output);
        if (doubt)
            return kiln_arena_format(judge->arena, "output '%s' %s", output->name, doubt);
        varies |= !kiln_output_is_constant(output);
    }
    return varies
               ? doubt_count(judge)
               : "the reference is constant: it gives the same outputs for every held-out sample";
}

static kiln_status gather(survey *s, kiln_judged_output *output, const kiln_output *tensors,
                          const kiln_pair *shared, kiln_error *err)
{
    (void)shared, (void)err;
    KILN_EACH (judged, output->checks)
        for (size_t i = 0; judged->check.measure->gather && i < tensors->count; i++)
            judged->check.measure->gather(&judged->check, &tensors->items[i], s->judge->arena);
    return KILN_OK;
}

static bool any_gathers(const kiln_judge *judge)
{
    KILN_EACH (output, judge->outputs)
        KILN_EACH (judged, output->checks)
            if (judged->check.measure->gather)
                return true;
    return false;
}

static kiln_status settle_checks(survey *s, kiln_error *err)
{
    kiln_judge *judge = s->judge;
    s->found = kiln_arena_alloc(s->arena, judge->outputs.count, sizeof *s->found);
    for (size_t i = 0; i < judge->outputs.count; i++)
        s->found[i] =
            kiln_arena_alloc(s->arena, judge->outputs.items[i].checks.count, sizeof **s->found);
    if (any_gathers(judge))
        KILN_TRY(visit_all(s, gather, err));
    KILN_TRY(visit_all(s, measure_against_itself, err));
    bool has_margins = false;
    for (size_t i = 0; i < judge->outputs.count; i++) {
        findings *found = s->found[i];
        KILN_EACH (judged, judge->outputs.items[i].checks) {
            settle_margins(judge, judged, found++);
            has_margins |= judged->windows.window > 0;
        }
    }
    return has_margins ? visit_all(s, measure_exposure, err) : KILN_OK;
}

kiln_status kiln_judge_survey(kiln_judge *judge, kiln_error *err)
{
    survey s = {.judge = judge};
    KILN_TRY(visit_all(&s, add_to_profile, err));
    KILN_EACH (output, judge->outputs) {
        output->typical_rms = kiln_profile_rms(&output->profile, 0.5);
        output->least_rms = kiln_profile_rms(&output->profile, 0);
    }
    KILN_TRY(kiln_judge_choose_checks(judge, err));
    s.arena = kiln_arena_create();
    kiln_status status = settle_checks(&s, err);
    kiln_arena_destroy(s.arena);
    KILN_TRY(status);
    KILN_TRY(kiln_judge_score_blindly(judge, err));
    judge->doubt = find_doubt(judge);
    return KILN_OK;
}
