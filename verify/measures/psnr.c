/* The root mean square error over the peak: 0.01 is a PSNR of 40 dB. */
#include <float.h>

#include "verify/measures/measure.h"

static bool settle(kiln_check *check, const kiln_profile *profile, const kiln_profiles *outputs)
{
    (void)outputs;
    if (isnan(check->argument))
        check->argument = fmax(profile->values.high, -profile->values.low);
    return true;
}

static void tally(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally)
{
    double peak = fmax(check->argument, KILN_ABSOLUTE_FLOOR);
    tally->ratio.part += pair->sums.squares.part;
    tally->ratio.whole += peak * peak * (double)pair->sums.count;
    tally->count += (double)pair->sums.count;
}

static void describe(const kiln_check *check, double error, kiln_buffer *text)
{
    kiln_buffer_printf(text, "has an error of %.3g by %s (%.1f dB)", error, check->name,
                       -20 * log10(error));
}

const kiln_measure kiln_measure_psnr = {
    .name = "psnr",
    .syntax = "psnr[:PEAK]",
    .argument = {.fallback = NAN, .least = DBL_MIN, .most = DBL_MAX},
    .suits_floats = true,
    .is_root = true,
    .constant_error = 1e-6,
    .tally = tally,
    .describe = describe,
    .settle = settle,
};
