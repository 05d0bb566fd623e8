#include <stdio.h>

#include "passes/targets/target.h"

enum { CPU = KILN_BIT(KILN_DEVICE_CPU), GPU = KILN_BIT(KILN_DEVICE_CUDA) };

/* A CPU computes the float formats in fp32, so there they can only make a model smaller. */
static const struct {
    bool is_for_speed;
    unsigned auto_for_speed, auto_for_size; /* The devices on which `auto` tries it. */
} precisions[KILN_PRECISION_COUNT] = {
    [KILN_PRECISION_INT8] = {true, CPU | GPU, CPU | GPU},
    [KILN_PRECISION_FP8] = {false, GPU, GPU},
    [KILN_PRECISION_FP16] = {false, GPU, CPU | GPU},
    [KILN_PRECISION_INT16] = {true, 0, 0},
    [KILN_PRECISION_AUTO] = {true, 0, 0},
};

/* A flag that implies another comes before it. */
static const struct {
    unsigned method;
    const char *flag;
} flags[] = {
    {KILN_METHOD_CALIBRATION, "--calibration"},
    {KILN_METHOD_TIES_AWAY, "--rounding away"},
    {KILN_METHOD_BOUNDS, "--quant-bounds"},
    {KILN_METHOD_ROW, "--scaling row"},
    {KILN_METHOD_ROW_AFFINE, "--scaling row-affine"},
    {KILN_METHOD_STATIC, "--scaling static"},
    {KILN_METHOD_TENSOR, "--scaling tensor"},
    {KILN_METHOD_BLOCK, "--scaling block"},
    {KILN_METHOD_SMOOTH, "--smooth on"},
    {KILN_METHOD_ROTATE, "--rotate on"},
    {KILN_METHOD_CORRECT_BIAS, "--correct-bias on"},
    {KILN_METHOD_GPTQ, "--compensate on"},
    {KILN_METHOD_FP16_ACTIVATIONS, "--activations fp16"},
};

const char *kiln_method_flag(unsigned methods)
{
    size_t i = 0;
    while (i + 1 < KILN_COUNT(flags) && !(flags[i].method & methods))
        i++;
    return flags[i].flag;
}

bool kiln_precision_is_for_speed(kiln_precision precision)
{
    return precisions[precision].is_for_speed;
}

static bool is_requested(const kiln_policy *policy, kiln_precision precision)
{
    if (kiln_dialect_of(policy->target)->refused_precisions & KILN_BIT(precision))
        return false;
    if (policy->precision != KILN_PRECISION_AUTO)
        return precision == policy->precision;
    return KILN_BIT(policy->device) & (policy->for_speed ? precisions[precision].auto_for_speed
                                                         : precisions[precision].auto_for_size);
}

bool kiln_policy_considers(const kiln_policy *policy, kiln_precision precision)
{
    return is_requested(policy, precision) &&
           (policy->precision != KILN_PRECISION_AUTO ||
            !(policy->overrides.forced & ~kiln_schemes_methods(policy, precision)));
}

kiln_precision kiln_policy_between_layers(const kiln_policy *policy, kiln_precision precision,
                                          bool is_cautious)
{
    const kiln_overrides *overrides = &policy->overrides;
    if (kiln_precision_is_half(precision)) {
        bool stays_fp32 = (is_cautious && !(overrides->forced & KILN_METHOD_FP16_ACTIVATIONS)) ||
                          overrides->forbidden & KILN_METHOD_FP16_ACTIVATIONS;
        return stays_fp32 ? KILN_PRECISION_FP32 : precision;
    }
    bool takes_fp16 = kiln_schemes_methods(policy, precision) & KILN_METHOD_FP16_ACTIVATIONS;
    return takes_fp16 && policy->fp16_activations ? KILN_PRECISION_FP16 : precision;
}

/* A GPU's user runs fp16, and a layer in fp32 there would be slower than that. */
kiln_precision kiln_policy_fallback(const kiln_policy *policy, kiln_precision precision)
{
    kiln_precision between = kiln_policy_between_layers(policy, precision, false);
    return policy->device == KILN_DEVICE_CUDA && between != precision ? between
                                                                      : KILN_PRECISION_FP32;
}

static bool needs_static_scales(const kiln_policy *policy)
{
    return kiln_dialect_of(policy->target)->has_static_scales &&
           (is_requested(policy, KILN_PRECISION_INT8) || is_requested(policy, KILN_PRECISION_FP8));
}

static kiln_status check_precision(const kiln_policy *policy, kiln_error *err)
{
    if (policy->precision == KILN_PRECISION_AUTO || is_requested(policy, policy->precision))
        return KILN_OK;
    kiln_buffer others = {0};
    for (kiln_precision p = 0; p < KILN_PRECISION_AUTO; p++)
        if (!(kiln_dialect_of(policy->target)->refused_precisions & KILN_BIT(p)))
            kiln_buffer_printf(&others, "%s%s", others.data ? ", " : "", kiln_precision_names[p]);
    kiln_fail(err, KILN_ERR_USAGE, "--precision %s does not go with --target %s, which takes %s",
              kiln_precision_names[policy->precision], kiln_target_names[policy->target],
              others.data);
    kiln_buffer_free(&others);
    return KILN_ERR_USAGE;
}

static kiln_status check_conflicts(const kiln_policy *policy, kiln_error *err)
{
    unsigned forced = policy->overrides.forced, of_static = forced & KILN_METHODS_OF_STATIC;
    if (of_static && !(forced & KILN_METHOD_STATIC))
        return kiln_fail(err, KILN_ERR_USAGE, "%s is for static scales, and does not go with %s",
                         kiln_method_flag(of_static),
                         kiln_method_flag(forced & KILN_METHOD_SCALINGS));
    char flag[32];
    if (forced & KILN_METHOD_STATIC)
        snprintf(flag, sizeof flag, "%s", kiln_method_flag(of_static | KILN_METHOD_STATIC));
    else if (needs_static_scales(policy))
        snprintf(flag, sizeof flag, "--target %s", kiln_target_names[policy->target]);
    else
        return KILN_OK;
    if (forced & KILN_METHOD_ROTATE)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "--rotate on needs scales found at run time, and does not go with %s",
                         flag);
    if (policy->overrides.forbidden & KILN_METHOD_STATIC)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "%s takes its ranges from samples, and generated inputs would give wrong "
                         "ones; give real inputs with --samples",
                         flag);
    return KILN_OK;
}

kiln_status kiln_policy_check(const kiln_policy *policy, kiln_error *err)
{
    KILN_TRY(check_precision(policy, err));
    KILN_TRY(check_conflicts(policy, err));
    unsigned refused = 0;
    for (kiln_precision p = 0; p < KILN_PRECISION_AUTO; p++) {
        unsigned missing = policy->overrides.forced & ~kiln_schemes_methods(policy, p);
        if (is_requested(policy, p) && !missing)
            return KILN_OK;
        if (is_requested(policy, p) && !refused)
            refused = missing;
    }
    const char *flag = kiln_method_flag(refused);
    if (policy->target != KILN_TARGET_KILN)
        return kiln_fail(err, KILN_ERR_USAGE, "%s does not go with --target %s in %s", flag,
                         kiln_target_names[policy->target],
                         kiln_precision_names[policy->precision]);

    kiln_buffer others = {0};
    for (kiln_precision p = 0; p < KILN_PRECISION_AUTO; p++)
        if (!(refused & ~kiln_schemes_methods(policy, p)))
            kiln_buffer_printf(&others, "%s%s", others.data ? ", " : "; it does with ",
                               kiln_precision_names[p]);
    kiln_fail(err, KILN_ERR_USAGE, "%s does not go with --precision %s%s", flag,
              kiln_precision_names[policy->precision], others.data ? others.data : "");
    kiln_buffer_free(&others);
    return KILN_ERR_USAGE;
}
