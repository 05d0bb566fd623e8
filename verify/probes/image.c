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

/* How a side is rounded, in the order of trying. An odd one shows how pooling and padding round. */
typedef enum { ODD, EXACT, COARSE, ROUNDING_COUNT } rounding;

typedef struct {
    double factor; /* Of the smallest sample's sides if under 1, and otherwise of the largest's. */
    rounding first_rounding;
    bool reaches_end; /* Of a range that --input-shapes gives. */
} scaling;

static image_size scale(const kiln_survey *survey, scaling by, rounding rounded)
{
    image_size size = {0};
    bool shrinks = by.factor < 1;
    for (size_t i = 0; i < survey->axis_count; i++) {
        const kiln_axis *axis = &survey->axes[i];
        if (axis->kind != KILN_AXIS_IMAGE)
            continue;
        int64_t seen = shrinks ? axis->seen.least : axis->seen.most;
        int64_t side = KILN_MAX((int64_t)(by.factor * (double)seen), (int64_t)LEAST_SIDE);
        if (axis->is_stated && by.reaches_end)
            side = shrinks ? axis->allowed.least : axis->allowed.most;
        else if (rounded != EXACT)
            side = rounded == ODD ? side | 1 : KILN_ROUND_UP(side, COARSEST_STEP);
        size.sides[i] = kiln_axis_clamp(axis, side);
    }
    return size;
}

static bool is_worth_offering(const kiln_probe_maker *maker, const image_size *size)
{
    const kiln_survey *survey = maker->survey;
    bool is_beyond = false;
    KILN_EACH (input, survey->inputs) {
        double pixels = 1;
        for (int i = 0; i < input->rank; i++) {
            const kiln_axis *axis = input->axes[i];
            int64_t side = axis ? size->sides[axis - survey->axes] : 0;
            is_beyond |= side && (side < axis->seen.least || side > axis->seen.most);
            pixels *= side ? (double)side : 1;
        }
        if (pixels > MAX_PIXELS)
            return false;
    }
    KILN_EACH (probe, maker->probes->list)
        if (probe->edit == resize && memcmp(probe->details, size, sizeof *size) == 0)
            return false;
    return is_beyond;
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
                   .remedy = kiln_arena_format(arena, "Add samples with images of about %s", sides),
                   .edit = resize,
                   .details = kiln_arena_copy(arena, size, 1, sizeof *size),
                   .sources = kiln_sample_set_first(maker->probes->part, source_count),
               });
}

static void offer_scaled(kiln_probe_maker *maker, scaling by)
{
    for (rounding rounded = by.first_rounding; rounded < ROUNDING_COUNT; rounded++) {
        image_size size = scale(maker->survey, by, rounded);
        if (is_worth_offering(maker, &size) &&
            (by.factor < 1 ? offer_size(maker, &size, "smaller", 0)
                           : offer_size(maker, &size, "larger", 1)))
            return;
    }
}

void kiln_probe_smaller_images(kiln_probe_maker *maker)
{
    offer_scaled(maker, (scaling){0.5, ODD, false});
    offer_scaled(maker, (scaling){0.25, EXACT, true});
}

void kiln_probe_larger_images(kiln_probe_maker *maker)
{
    enum { AMPLE_ALLOWANCE = 16 };
    double factor = maker->cost.allowance >= AMPLE_ALLOWANCE ? 3 : 1.5;
    offer_scaled(maker, (scaling){factor, EXACT, true});
}
