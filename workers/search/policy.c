#include "workers/search/policy.h"

#include <string.h>

#include "verify/device.h"

static void read_switch(kiln_switch setting, unsigned method, kiln_overrides *overrides)
{
    overrides->forced |= setting == KILN_SWITCH_ON ? method : 0;
    overrides->forbidden |= setting == KILN_SWITCH_OFF ? method : 0;
}

static kiln_switch switch_of(const char *text, const char *on)
{
    return !text ? KILN_SWITCH_AUTO : strcmp(text, on) == 0 ? KILN_SWITCH_ON : KILN_SWITCH_OFF;
}

static kiln_status read_overrides(const kiln_job_options *options, kiln_overrides *o,
                                  kiln_error *err)
{
    read_switch(options->smooth, KILN_METHOD_SMOOTH, o);
    read_switch(options->rotate, KILN_METHOD_ROTATE, o);
    read_switch(options->correct_bias, KILN_METHOD_CORRECT_BIAS, o);
    read_switch(options->compensate, KILN_METHOD_GPTQ, o);
    read_switch(switch_of(options->rounding, "away"), KILN_METHOD_TIES_AWAY, o);
    read_switch(switch_of(options->activations, "fp16"), KILN_METHOD_FP16_ACTIVATIONS, o);
    if (options->calibration) {
        o->forced |= KILN_METHOD_CALIBRATION;
        o->calibration = kiln_name_index(kiln_calibration_names, options->calibration);
    }
    if (options->quant_bounds) {
        o->forced |= KILN_METHOD_BOUNDS;
        KILN_TRY(kiln_quant_bounds_parse(options->quant_bounds, &o->bound_min, &o->bound_max, err));
    }
    if (options->scaling)
        o->forced |= KILN_BIT(kiln_name_index(kiln_scaling_names, options->scaling));
    else if (o->forced & KILN_METHODS_OF_STATIC)
        o->forced |= KILN_METHOD_STATIC;
    return KILN_OK;
}

kiln_status kiln_policy_read(const kiln_job_options *options, kiln_device device, bool has_samples,
                             kiln_policy *policy, kiln_error *err)
{
    *policy = (kiln_policy){options->precision, device, .target = options->target};
    kiln_overrides *overrides = &policy->overrides;
    KILN_TRY(read_overrides(options, overrides, err));
    if (!has_samples) /* The range of generated inputs says nothing of that of real ones. */
        overrides->forbidden |= KILN_METHOD_STATIC;

    /* A stand-in's timing must not decide for another runtime. */
    policy->for_speed = options->goal == KILN_GOAL_DEFAULT
                            ? kiln_precision_is_for_speed(options->precision) &&
                                  !kiln_targets[policy->target].is_stood_in_for
                            : options->goal == KILN_GOAL_SPEED;

    bool is_open = options->precision == KILN_PRECISION_AUTO;
    if (options->max_bytes > 0 &&
        (is_open || options->precision == KILN_PRECISION_FP32 || options->goal == KILN_GOAL_SPEED))
        return kiln_fail(err, KILN_ERR_USAGE,
                         "--max-size needs one precision to lower to, and does not go with --goal "
                         "speed");
    policy->for_speed &= options->max_bytes == 0;

    /* On a GPU, fp32 between the layers would cost more time than quantising them saves. */
    policy->fp16_activations = options->activations
                                   ? overrides->forced & KILN_METHOD_FP16_ACTIVATIONS
                                   : device == KILN_DEVICE_CUDA;
    KILN_TRY(kiln_policy_check(policy, err));
    for (kiln_family family = 0; family < KILN_FAMILY_COUNT; family++)
        if (kiln_targets[policy->target].has_provider && kiln_device_declines(device, family))
            policy->declined_families |= KILN_BIT(family);
    policy->has_dot_product =
        kiln_targets[policy->target].has_provider && kiln_device_has_dot_product(device);
    return KILN_OK;
}
