/* 1 − intersection over union of the elements above a threshold. */
#include <float.h>

#include "verify/measures/measure.h"

static void tally(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally)
{
    size_t wrong = 0, either = 0;
    for (size_t i = 0, count = kiln_tensor_count(pair->want); i < count; i++) {
        bool a = kiln_element(pair->want, i) > check->argument;
        bool b = pair->got ? kiln_element(pair->got, i) > check->argument : !a;
        wrong += a != b;
        either += a || b;
    }
    tally->ratio.part += (double)wrong;
    tally->ratio.whole += (double)either;
    tally->count += (double)either;
}

static const char *doubt(const kiln_check *check, const kiln_profile *profile,
                         const kiln_tally *own)
{
    (void)check, (void)profile;
    return own->ratio.whole == 0 ? "never passes the threshold in the reference" : NULL;
}

const kiln_measure kiln_measure_iou = {
    .name = "iou",
    .syntax = "iou[:THRESHOLD]",
    .argument = {.fallback = 0.5, .least = -DBL_MAX, .most = DBL_MAX},
    .suits_floats = true,
    .is_share = true,
    .constant_error = 1e-6,
    .tally = tally,
    .describe = kiln_describe_share,
    .margins = kiln_threshold_margins,
    .doubt = doubt,
};
