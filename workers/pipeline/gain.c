#include "workers/pipeline/gain.h"

#include "passes/schemes/policy.h"
#include "verify/timing.h"

/* With less of its arithmetic lowered a model runs as fp32 does, so a tie would always pass it. */
static const double token_share = 0.05;

/* A file that keeps more of its source's size is no smaller. */
static const double smaller_share = 0.98;

/* The provider's speed over the stock runtime's, from which the summary points it out. */
static const double much_faster = 1.25;

static bool is_smaller(const kiln_gain *gain)
{
    return (double)gain->converted_bytes <= smaller_share * (double)gain->source_bytes;
}

/* A precision as wide as fp32 is asked for because of its arithmetic. */
static bool is_meant_to_gain(const kiln_gain *gain)
{
    return gain->precision != KILN_PRECISION_FP32 && gain->precision != KILN_PRECISION_INT31 &&
           gain->precision != KILN_PRECISION_INT_WITH_LL;
}

static bool lowers_nothing(const kiln_gain *gain)
{
    return gain->lowered.macs == 0 && gain->lowered.weight_bytes == 0;
}

double kiln_gain_speedup_in_question(const kiln_gain *gain)
{
    if (gain->precision == KILN_PRECISION_FP32 || lowers_nothing(gain))
        return 0;
    return gain->for_speed || (is_meant_to_gain(gain) && !is_smaller(gain));
}

void kiln_gain_advise_without_provider(kiln_precision precision, kiln_device device,
                                       kiln_verification *verification)
{
    const kiln_latency *with = &verification->converted, *without = &verification->stock;
    if (verification->verdict == KILN_REJECTED || device != KILN_DEVICE_CPU ||
        !kiln_precision_is_for_speed(precision) || !without->run_count ||
        with->speedup <= without->speedup)
        return;
    bool is_slower = kiln_latency_compare(without, 1) == KILN_SLOWER;
    if (is_slower || with->speedup >= much_faster * without->speedup)
        kiln_verification_advise(
            verification,
            "Without Kiln's provider this file is %s, at %.2f times %s speed. If "
            "you cannot load the provider, convert with --target onnxruntime.",
            is_slower ? "slower than fp32" : "much slower",
            without->speedup / (is_slower ? 1 : with->speedup), is_slower ? "its" : "the");
}

void kiln_gain_judge(const kiln_gain *gain, kiln_verification *verification)
{
    const char *precision = kiln_precision_names[gain->precision];
    double speedup = verification->converted.speedup;
    kiln_speed speed = kiln_latency_compare(&verification->converted, 1);
    if (gain->precision == KILN_PRECISION_FP32)
        return;
    if (lowers_nothing(gain))
        kiln_verification_decide(verification, KILN_REJECTED,
                                 "Nothing in the model could be lowered to %s.", precision);
    else if (is_meant_to_gain(gain) && !is_smaller(gain) && speed != KILN_FASTER)
        kiln_verification_decide(
            verification, KILN_REJECTED,
            "In %s the model is within budget, but gains neither size nor speed: it has %.0f%% of "
            "the size of fp32, at %.2f times its speed on this device. Keep the original.",
            precision, 100.0 * (double)gain->converted_bytes / (double)gain->source_bytes, speedup);
    else if (gain->for_speed && gain->lowered.macs < token_share && speed != KILN_FASTER)
        kiln_verification_decide(
            verification, KILN_REJECTED,
            "Only %.0f%% of the multiply-adds are both within budget and faster in %s on this "
            "device, which gives %.2f times the speed of fp32. Keep fp32, or use --goal size.",
            100 * gain->lowered.macs, precision, speedup);
    else if (gain->for_speed && speed == KILN_SLOWER)
        kiln_verification_decide(
            verification, KILN_REJECTED,
            "In %s the model is within budget, but runs at only %.2f times the speed of fp32 on "
            "this device. Keep fp32, or use --goal size to have it anyway.",
            precision, speedup);
    else if (gain->for_speed && verification->over_fp16.run_count &&
             kiln_latency_compare(&verification->over_fp16, 1) != KILN_FASTER)
        kiln_verification_decide(
            verification, KILN_REJECTED,
            "In %s the model is within budget, but does not beat fp16 on this device: it has %.2f "
            "times that speed. Use --precision fp16, or --goal size to have it anyway.",
            precision, verification->over_fp16.speedup);
    else if (gain->for_speed && speed == KILN_TIE)
        kiln_verification_advise(verification, "The result is smaller, but on this device the "
                                               "timing cannot tell its speed from fp32's.");
}
