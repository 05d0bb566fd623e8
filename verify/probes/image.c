/* Smaller and larger images. They are cropped and mirrored, so their texture stays a sample's. */
#include <inttypes.h>
#include <string.h>

#include "verify/probes/probe.h"

/* Networks halve their images up to five times, and some need sides that divide evenly. */
enum { COARSEST_STEP = 32, LEAST_SIDE = 4, MAX_PIXELS = 1 << 23 };

typedef struct {
    int64_t sides[KILN_MAX_PROBED_AXES]; /* Zero for the other axes. */
} image_size;

static kiln_status resize(const kiln_probe *probe, const kiln_drive *drive, kiln_feed *feed,
                          kiln_error *err)
{
    (void)drive, (void)err;
    const kiln_survey *survey = probe->owner->survey;
    const image_size *size = probe->details;
    kiln_edit_keep_fewest_items(survey, feed);
    for (size_t i = 0; i < survey->axis_count; i++)
        if (size->sides[i])
            kiln_edit_side(survey, feed, &survey->axes[i], size->sides[i]);
    return KILN_OK;
}

/* `factor` times the smallest or the largest sample's, in multiples of `step`; or, with `to_end`,
 * as far as --input-shapes says. */
static image_size scale(const kiln_survey *survey, double factor, int64_t step, bool to_end)
{
    image_size size = {0};
    for (size_t i = 0; i < survey->axis_count; i++) {
        const kiln_axis *axis = &survey->axes[i];
        if (axis->kind != KILN_AXIS_IMAGE)
            continue;
        int64_t side =
            (int64_t)(factor * (double)(factor < 1 ? axis->seen.least : axis->seen.most));
        side = KILN_ROUND_UP(KILN_MAX(side, (int64_t)LEAST_SIDE), step);
        if (axis->is_stated && to_end)
            side = factor < 1 ? axis->allowed.least : axis->allowed.most;
        size.sides[i] = kiln_axis_clamp(axis, side);
    }
    return size;
}

static bool is_new(const kiln_probe_maker *maker, const image_size *size)
{
    const kiln_survey *survey = maker->survey;
    bool is_beyond = false;
    double pixels = 1;
    for (size_t i = 0; i < survey->axis_count; i++) {
        const kiln_axis *axis = &survey->axes[i];
        int64_t side = size->sides[i];
        is_beyond |= side && (side < axis->seen.least || side > axis->seen.most);
        pixels *=
            side && axis->input == survey->axes[survey->axis_count - 1].input ? (double)side : 1;
        if (side > MAX_PIXELS)
            return false;
    }
    KILN_EACH (probe, maker->probes->list)
        if (probe->edit == resize && memcmp(probe->details, size, sizeof *size) == 0)
            return false;
    return is_beyond && pixels <= MAX_PIXELS;
}

static bool offer_size(kiln_probe_maker *maker, const image_size *size, const char *which,
                       size_t source_count)
{
    kiln_arena *arena = maker->survey->arena;
    const char *sides = "";
    for (size_t i = 0; i < KILN_COUNT(size->sides); i++)
        if (size->sides[i])
            sides =
                kiln_arena_format(arena, "%s%s%" PRId64, sides, *sides ? "x" : "", size->sides[i]);
    return kiln_probe_offer(
        maker, (kiln_probe){
                   .name = kiln_arena_format(arena, "%s images, %s", which, sides),
                   .lacking = kiln_arena_format(arena, "samples with images of about %s", sides),
                   .edit = resize,
                   .details = kiln_arena_copy(arena, size, 1, sizeof *size),
                   .sources = kiln_sample_set_first(maker->probes->part, source_count),
               });
}

static void offer_scaled(kiln_probe_maker *maker, double factor, bool to_end, size_t source_count)
{
    for (int64_t step = 1; step <= COARSEST_STEP; step *= COARSEST_STEP) {
        image_size size = scale(maker->survey, factor, step, to_end);
        if (!is_new(maker, &size) ||
            offer_size(maker, &size, factor < 1 ? "smaller" : "larger", source_count))
            return;
    }
}

void kiln_probe_smaller_images(kiln_probe_maker *maker)
{
    offer_scaled(maker, 0.5, false, 0);
    offer_scaled(maker, 0.25, true, 0);
}

void kiln_probe_larger_images(kiln_probe_maker *maker)
{
    enum { AMPLE_ALLOWANCE = 16 };
    offer_scaled(maker, maker->cost.allowance >= AMPLE_ALLOWANCE ? 3 : 1.5, true, 1);
}
