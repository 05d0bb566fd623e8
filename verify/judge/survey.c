/* Reads the reference's outputs to learn how each should be judged, and whether a pass would mean
 * anything. */
#include "verify/judge/tally.h"
#include "verify/quantile.h"

/* Scores tie if they are closer than this share of the typical winner's lead. */
#define TIE_SHARE 0.05

typedef struct {
    kiln_judge *judge;
    struct {
        KILN_VECTOR(double) leads; /* By tensor. */
    } *outputs;
} survey;

/* Looks at one output of one sample. `shared` has no tensors. */
typedef kiln_status visitor(survey *s, kiln_judged_output *output, const kiln_output *tensors,
                            const kiln_pair *shared, kiln_error *err);

static kiln_status visit_sample(survey *s, size_t sample, visitor *visit, kiln_error *err)
{
    kiln_evidence seen;
    kiln_feed record = {0};
    bool failed = kiln_evidence_open(s->judge, sample, &seen, err) ||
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

static kiln_status measure_against_itself(survey *s, kiln_judged_output *output,
                                          const kiln_output *tensors, const kiln_pair *shared,
                                          kiln_error *err)
{
    kiln_judged_check *judged = output->checks.items;
    const kiln_measure *measure = judged->check.measure;
    KILN_EACH (tensor, *tensors) {
        if (kiln_dtype_is_float(tensor->dtype) != output->profile.has_floats)
            continue;
        kiln_pair pair = *shared;
        pair.want = pair.got = tensor;
        if (measure->accept)
            KILN_TRY(measure->accept(&judged->check, output->name, &pair, err));
        if (measure->doubt)
            measure->tally(&judged->check, &pair, &judged->own);
        double lead = measure->typical_lead ? measure->typical_lead(&judged->check, &pair) : NAN;
        if (!isnan(lead))
            KILN_ARENA_PUSH(s->judge->arena, s->outputs[output - s->judge->outputs.items].leads,
                            lead);
    }
    return KILN_OK;
}

static const char *doubt_output(const kiln_judged_output *output)
{
    const kiln_judged_check *judged = output->checks.items;
    const kiln_measure *measure = judged->check.measure;
    if (output->is_empty)
        return "is empty on every held-out sample";
    if (output->profile.nan_count * 2 > output->profile.float_count)
        return "is mostly NaN in the reference";
    const char *doubt =
        measure->doubt ? measure->doubt(&judged->check, &output->profile, &judged->own) : NULL;
    if (!doubt && measure->layout != KILN_READS_ELEMENTS && kiln_output_is_constant(output))
        return "has the same answer on every held-out sample; give more varied samples";
    return doubt;
}

static const char *find_doubt(kiln_judge *judge)
{
    const kiln_samples_info *info = kiln_samples_describe(judge->samples);
    if (info->generated)
        return "the inputs were generated, and error on noise says little of error on real data; "
               "give --samples";
    if (info->held_out.count < KILN_MIN_HELD_OUT)
        return kiln_arena_format(
            judge->arena,
            "there are too few samples: %zu held out of %zu distinct, where it "
            "takes %d; give 32 or more",
            info->held_out.count, info->distinct_count, KILN_MIN_HELD_OUT);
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
               ? NULL
               : "the reference is constant: it gives the same outputs for every held-out sample";
}

kiln_status kiln_judge_survey(kiln_judge *judge, kiln_error *err)
{
    survey s = {judge, kiln_arena_alloc(judge->arena, judge->outputs.count, sizeof *s.outputs)};
    KILN_TRY(visit_all(&s, add_to_profile, err));
    KILN_EACH (output, judge->outputs) {
        output->typical_rms = kiln_profile_rms(&output->profile, 0.5);
        output->least_rms = kiln_profile_rms(&output->profile, 0);
        KILN_TRY(kiln_judge_choose_checks(judge, output, err));
    }
    KILN_TRY(visit_all(&s, measure_against_itself, err));
    for (size_t i = 0; i < judge->outputs.count; i++)
        if (s.outputs[i].leads.count)
            judge->outputs.items[i].checks.items[0].check.tie_margin =
                TIE_SHARE * kiln_quantile(s.outputs[i].leads.items, s.outputs[i].leads.count, 0.5);
    KILN_TRY(kiln_judge_score_blindly(judge, err));
    judge->doubt = find_doubt(judge);
    return KILN_OK;
}
