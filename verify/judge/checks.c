/* Which checks an output gets, given what the reference has shown of it. */
#include "verify/judge/state.h"

/* A channel is small if its peak is under this share of the output's. */
#define SMALL_PEAK 0.02

/* They count if one channel in this many is. A detector of one class has one in five. */
enum { RAREST = 8 };

static void add_check(kiln_judge *judge, kiln_judged_output *output, kiln_role role,
                      kiln_check check)
{
    KILN_ARENA_PUSH(judge->arena, output->checks,
                    (kiln_judged_check){.check = check, .role = role});
}

static bool add_small_channels(kiln_judge *judge, kiln_judged_output *output,
                               const kiln_channels *channels)
{
    kiln_check check = kiln_check_default(&kiln_measure_l2);
    check.has_axis = true;
    check.axis = channels->axis;
    double limit = SMALL_PEAK * fmax(output->profile.high, -output->profile.low);
    for (size_t i = 0; i < channels->count; i++) {
        double peak = fmax(channels->items[i].high, -channels->items[i].low);
        if (peak > KILN_ABSOLUTE_FLOOR && peak < limit)
            KILN_ARENA_PUSH(judge->arena, check.channels, i);
    }
    if (!check.channels.count || check.channels.count * RAREST < channels->count)
        return false;
    add_check(judge, output, KILN_ROLE_CHANNELS, check);
    return true;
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

kiln_status kiln_judge_choose_checks(kiln_judge *judge, kiln_judged_output *output, kiln_error *err)
{
    const kiln_profile *profile = &output->profile;
    kiln_check *own = &output->checks.items[0].check;
    if (!profile->has_floats && !own->measure->suits_integers)
        *own = kiln_check_default(&kiln_measure_agreement);
    own->decision = output->decision;
    if (own->measure->settle)
        own->measure->settle(own, profile);
    KILN_TRY(check_axis(output, err));

    kiln_check top1 = kiln_check_default(&kiln_measure_top_k);
    top1.argument = 1;
    top1.has_axis = true;
    top1.axis = kiln_check_axis(own, &profile->form);
    bool is_relative = own->measure->is_relative;
    add_check(judge, output, KILN_ROLE_L2, kiln_check_default(&kiln_measure_l2));
    if (kiln_profile_sums_to_one(profile, top1.axis))
        add_check(judge, output, KILN_ROLE_TOP1, top1);
    if (kiln_profile_is_probability(profile))
        add_check(judge, output, KILN_ROLE_THRESHOLD, kiln_check_default(&kiln_measure_iou));
    else if (is_relative && !add_small_channels(judge, output, &profile->second_axis))
        add_small_channels(judge, output, &profile->last_axis);
    return KILN_OK;
}
