/* Samples may come with their true classes, whatever the measure. */
#include "verify/judge/state.h"

static bool fits_sample(const kiln_judge *judge, const kiln_judged_output *output,
                        const kiln_check *check, size_t sample)
{
    kiln_error unfit;
    kiln_tensor labels;
    kiln_feed record = {0};
    kiln_arena *arena = kiln_arena_create();
    bool fits =
        !kiln_samples_read_extra(judge->samples, sample, check->labels, arena, &labels, &unfit) &&
        !kiln_spool_read(judge->reference, sample, &record, &unfit);
    kiln_output tensors = kiln_record_output(&record, output->name);
    fits = fits && tensors.count == 1 &&
           !check->measure->accept(check, output->name,
                                   &(kiln_pair){.want = tensors.items, .labels = &labels}, &unfit);
    kiln_feed_free(&record);
    kiln_arena_destroy(arena);
    return fits;
}

bool kiln_judge_has_labels(const kiln_judge *judge, const kiln_judged_output *output,
                           const kiln_check *check)
{
    const kiln_samples_info *info = kiln_samples_describe(judge->samples);
    KILN_EACH (sample, info->held_out)
        if (!fits_sample(judge, output, check, *sample))
            return false;
    KILN_EACH (sample, info->tuning)
        if (!fits_sample(judge, output, check, *sample))
            return false;
    return true;
}
