/* Which checks an output gets, given what the reference has shown of it. */
#include <string.h>

#include "verify/judge/channels.h"
#include "verify/judge/state.h"

static void add_check(kiln_judge *judge, kiln_judged_output *output, kiln_role role,
                      kiln_check check, double budget)
{
    KILN_ARENA_PUSH(judge->arena, output->checks,
                    (kiln_judged_check){.check = check, .role = role, .budget = budget});
}

static bool suits(kiln_check *check, const kiln_judged_output *output, const kiln_profiles *all)
{
    const kiln_measure *measure = check->measure;
    check->decision = output->decision;
    return (output->profile.has_floats ? measure->suits_floats : measure->suits_integers) &&
           (!measure->settle || measure->settle(check, &output->profile, all));
}

static kiln_check default_check(const kiln_judge *judge, const kiln_judged_output *output,
                                const kiln_profiles *all)
{
    for (const kiln_measure *const *row = kiln_measures; *row; row++) {
        kiln_check check = kiln_check_default(*row);
        if ((*row)->is_default && suits(&check, output, all) &&
            (*row)->is_default(&check, &output->profile, !judge->holds_answers))
            return check;
    }
    kiln_check check =
        kiln_check_default(output->profile.has_floats ? &kiln_measure_l2 : &kiln_measure_agreement);
    suits(&check, output, all);
    return check;
}

/* A measure that --metric gives to all outputs may pass some over, but not every one. */
static kiln_status settle_measures(kiln_judge *judge, const kiln_profiles *all, kiln_error *err)
{
    const char *unused = NULL, *name = NULL;
    bool is_used = false;
    KILN_EACH (output, judge->outputs) {
        kiln_check *own = &output->checks.items[0].check;
        if (output->is_covered && suits(own, output, all)) {
            is_used |= !output->is_named;
            continue;
        }
        if (output->is_covered && own->measure->settle && (output->is_named || !unused)) {
            unused = own->name;
            name = output->name;
        }
        if (output->is_named && name == output->name) {
            is_used = false;
            break;
        }
        *own = default_check(judge, output, all);
    }
    if (!unused || is_used)
        return KILN_OK;
    return kiln_fail(err, KILN_ERR_USAGE,
                     "--metric %s cannot read output '%s'; the manual's page on verification lists "
                     "the outputs that it takes",
                     unused, name);
}

/* Ranks along the wrong axis can agree whatever becomes of the classes. */
static kiln_status check_axis(kiln_judged_output *output, kiln_error *err)
{
    const kiln_check *check = kiln_main_check(output);
    const kiln_profile *profile = &output->profile;
    if (check->has_axis || check->measure->layout == KILN_READS_ELEMENTS || !profile->has_floats ||
        profile->form.rank < 3)
        return KILN_OK;
    output->guessed_axis = kiln_check_axis(check, &profile->form);
    if (check->measure->layout != KILN_READS_CLASSES ||
        kiln_profile_sums_to_one(profile, output->guessed_axis))
        return KILN_OK;
    for (int axis = 0; axis < profile->form.rank; axis++)
        if (kiln_profile_sums_to_one(profile, axis))
            return kiln_fail(err, KILN_ERR_USAGE,
                             "--metric %s looks for classes along axis %d, but output '%s' sums to "
                             "one along axis %d; say %s@%d",
                             check->name, output->guessed_axis, output->name, axis, check->name,
                             axis);
    return KILN_OK;
}

static kiln_check top1_along(int axis, const kiln_profile *profile)
{
    kiln_check top1 = kiln_check_default(&kiln_measure_top_k);
    top1.argument = 1;
    top1.has_axis = true;
    top1.axis = axis;
    top1.link = kiln_profile_sums_to_one(profile, axis) ? KILN_LINK_LOG : KILN_LINK_NONE;
    return top1;
}

static void find_link(kiln_check *check, const kiln_profile *profile)
{
    if (check->measure->layout != KILN_READS_ELEMENTS) {
        if (kiln_profile_sums_to_one(profile, kiln_check_axis(check, &profile->form)))
            check->link = KILN_LINK_LOG;
    } else if (profile->origin.ending == KILN_ENDS_IN_SIGMOID) {
        check->link = KILN_LINK_LOGIT;
    } else {
        for (int axis = profile->form.rank - 1; axis >= 0 && !check->has_axis; axis--) {
            check->has_axis = kiln_profile_sums_to_one(profile, axis);
            check->link = check->has_axis ? KILN_LINK_LOG : KILN_LINK_NONE;
            check->axis = axis;
        }
    }
}

/* A span changes if either of its ends does, so each may have half. */
static void add_answers(kiln_judge *judge, kiln_judged_output *output, int axis)
{
    double budget = judge->holds_answers ? KILN_CHANGED_ANSWERS_BUDGET : INFINITY;
    kiln_check answers = top1_along(axis, &output->profile);
    if (output->reading == KILN_READ_AS_LABELS)
        output->checks.items[0].budget = fmin(judge->budget, budget);
    if (output->reading == KILN_READ_AS_SPAN_END)
        budget /= 2;
    if (output->reading == KILN_READ_AS_SIGMOIDS) {
        answers = kiln_check_default(&kiln_measure_threshold);
        answers.link = KILN_LINK_LOGIT;
    }
    if (output->reading >= KILN_READ_AS_LOGITS)
        add_check(judge, output, KILN_ROLE_ANSWERS, answers, budget);
}

/* What follows the box, the score and the class in a detection's row, such as its keypoints. */
static void add_extra_columns(kiln_judge *judge, kiln_judged_output *output)
{
    const kiln_detections_layout layout = kiln_main_check(output)->detections;
    if (!layout.first_extra || strcmp(layout.box.output, output->name) != 0)
        return;
    kiln_check check = kiln_check_default(&kiln_measure_l2);
    check.name = kiln_arena_format(judge->arena, "the columns from %zu on", layout.first_extra);
    check.has_axis = true;
    check.axis = -1;
    for (size_t i = layout.first_extra; i < layout.box.width; i++)
        KILN_ARENA_PUSH(judge->arena, check.channels, i);
    add_check(judge, output, KILN_ROLE_CHANNELS, check, judge->budget);
}

/* Labels are taken to be those of a model's first output. */
static void add_accuracy(kiln_judge *judge, kiln_judged_output *output, int axis)
{
    kiln_check check = kiln_check_default(&kiln_measure_accuracy);
    check.has_axis = true;
    check.axis = axis;
    if (output != judge->outputs.items || kiln_main_check(output)->labels ||
        !kiln_judge_has_labels(judge, output, &check))
        return;
    output->labels = check.labels;
    add_check(judge, output, KILN_ROLE_ACCURACY, check, INFINITY);
}

static void add_neighbours(kiln_judge *judge, kiln_judged_output *output)
{
    kiln_check check = kiln_check_default(&kiln_measure_neighbours);
    check.argument = kiln_main_check(output)->argument;
    add_check(judge, output, KILN_ROLE_NEIGHBOURS, check, kiln_neighbours_budget(judge->budget));
}

/* Class scores are meant to be small where they are, so only other values are held by channel. */
static void add_checks(kiln_judge *judge, kiln_judged_output *output)
{
    const kiln_profile *profile = &output->profile;
    find_link(&output->checks.items[0].check, profile);
    const kiln_check own = *kiln_main_check(output);
    kiln_checks channels = {0};
    if (own.measure->is_relative && own.link == KILN_LINK_NONE)
        channels = kiln_channel_checks(profile, judge->arena);
    int axis;
    output->reading = kiln_output_read(output, channels.count > 0, &axis);
    bool has_classes = output->reading >= KILN_READ_AS_LOGITS;
    if (own.measure->layout == KILN_READS_CLASSES || !has_classes)
        axis = kiln_check_axis(&own, &profile->form);

    add_check(judge, output, KILN_ROLE_L2, kiln_check_default(&kiln_measure_l2), INFINITY);
    if ((has_classes && output->reading != KILN_READ_AS_SIGMOIDS) ||
        kiln_profile_sums_to_one(profile, axis))
        add_check(judge, output, KILN_ROLE_TOP1, top1_along(axis, profile), INFINITY);
    if (kiln_profile_is_probability(profile) && !own.measure->is_set)
        add_check(judge, output, KILN_ROLE_THRESHOLD, kiln_check_default(&kiln_measure_iou),
                  INFINITY);
    if (own.measure->layout == KILN_READS_CLASSES ||
        (has_classes && output->reading != KILN_READ_AS_SIGMOIDS))
        add_accuracy(judge, output, axis);
    if (own.measure->is_of_embeddings)
        add_neighbours(judge, output);
    add_answers(judge, output, axis);
    add_extra_columns(judge, output);
    for (size_t i = 0; !has_classes && i < channels.count; i++)
        add_check(judge, output, KILN_ROLE_CHANNELS, channels.items[i], judge->budget);
}

kiln_status kiln_judge_choose_checks(kiln_judge *judge, kiln_error *err)
{
    kiln_profiles all = {0};
    KILN_EACH (output, judge->outputs)
        KILN_ARENA_PUSH(judge->arena, all, &output->profile);
    KILN_TRY(settle_measures(judge, &all, err));
    KILN_EACH (output, judge->outputs) {
        KILN_TRY(check_axis(output, err));
        add_checks(judge, output);
    }
    const kiln_check *set = NULL;
    KILN_EACH (output, judge->outputs)
        if (!set && kiln_main_check(output)->measure->align)
            set = kiln_main_check(output);
    KILN_EACH (output, judge->outputs)
        output->aligned_by = output->profile.origin.follows_nms ? set : NULL;
    return KILN_OK;
}
