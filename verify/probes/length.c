/* The shortest length, a much longer one, and padding on either side. */
#include <inttypes.h>

#include "verify/probes/probe.h"

enum {
    DELIMITED_LENGTH = 3, /* One token between a text's delimiters. */
    SHORTEST_SIGNAL =
        16,            /* A signal is cut to no less than this fraction of the shortest sample. */
    LEAST_FACTOR = 4,  /* "Much longer" is this many times the longest sample, or more. */
    FAR_LENGTH = 4096, /* Past this, a longer probe shows nothing new. */
    FAR_ATTENTION = 1024, /* Likewise where memory grows with the square of the length. */
    MAX_INPUT_BYTES = 1 << 28,
};

/* The work that each pair of steps takes in one attention layer. */
static const double pair_work = 256;

#define EACH_LENGTH(axis, survey)                                                                  \
    for (const kiln_axis *(axis) = (survey)->axes; (axis) < (survey)->axes + (survey)->axis_count; \
         (axis)++)                                                                                 \
        if ((axis)->kind == KILN_AXIS_LENGTH)

static kiln_status resize(const kiln_probe *probe, const kiln_drive *drive, kiln_feed *feed,
                          kiln_error *err)
{
    (void)drive;
    const kiln_survey *survey = probe->owner->survey;
    kiln_edit_keep_fewest_items(survey, feed);
    double growth = (double)probe->size / (double)kiln_edit_size(feed, probe->axis);
    KILN_EACH (input, survey->inputs) {
        double size_bytes = input->role == KILN_INPUT_OPAQUE
                                ? 0
                                : (double)kiln_tensor_size_bytes(kiln_edit_tensor(feed, input));
        for (int i = 0; i < input->rank; i++)
            size_bytes *= input->axes[i] == probe->axis ? growth : 1;
        if (size_bytes > MAX_INPUT_BYTES)
            return kiln_fail(err, KILN_ERR_INPUT, "'%s' would be too large", input->name);
    }
    kiln_edit_length(survey, feed, probe->axis, (kiln_steps){.real = probe->size});
    return KILN_OK;
}

static bool offer_length(kiln_probe_maker *maker, const kiln_axis *axis, int64_t size,
                         const char *which, size_t source_count)
{
    kiln_arena *arena = maker->survey->arena;
    const char *name = axis->input->name;
    return kiln_probe_offer(
        maker,
        (kiln_probe){
            .name = kiln_arena_format(arena, "%s length, %" PRId64 " in '%s'", which, size, name),
            .remedy = kiln_arena_format(arena, "Add samples where '%s' has a length near %" PRId64,
                                        name, size),
            .edit = resize,
            .axis = axis,
            .size = size,
            .sources = kiln_sample_set_first(maker->probes->part, source_count),
        });
}

static bool is_delimited_text(const kiln_survey *survey, const kiln_surveyed_input *input)
{
    KILN_EACH (sample, survey->all)
        if (input->sightings[*sample].first != input->sightings[survey->all.items[0]].first)
            return false;
    return !kiln_dtype_is_float(input->dtype);
}

static int64_t shortest_length(const kiln_survey *survey, const kiln_axis *axis)
{
    if (axis->is_stated)
        return axis->allowed.least;
    if (kiln_input_is_signal(survey, axis->input))
        return KILN_CEIL_DIV(axis->seen.least, SHORTEST_SIGNAL);
    return is_delimited_text(survey, axis->input) ? DELIMITED_LENGTH : 1;
}

void kiln_probe_shortest(kiln_probe_maker *maker)
{
    EACH_LENGTH(axis, maker->survey)
    {
        int64_t size = shortest_length(maker->survey, axis);
        while (size < axis->seen.least && size <= axis->allowed.most &&
               !offer_length(maker, axis, size, "shortest", 0))
            size *= 2;
    }
}

static bool is_affordable(const kiln_probe_maker *maker, const kiln_axis *axis, int64_t size)
{
    const kiln_probe_cost *cost = &maker->cost;
    const kiln_axis *batch = maker->survey->batch;
    double items = batch ? (double)batch->allowed.least / (double)batch->seen.least : 1;
    double work = cost->sample_work * fmin(items, 1) * (double)size / (double)axis->seen.most +
                  (double)cost->attention_count * pair_work * (double)size * (double)size;
    return size <= (cost->attention_count ? FAR_ATTENTION : FAR_LENGTH) &&
           work <= cost->allowance * cost->sample_work;
}

static int64_t longest_length(const kiln_probe_maker *maker, const kiln_axis *axis)
{
    int64_t seen = axis->seen.most, size = LEAST_FACTOR * seen;
    if (axis->is_stated)
        return axis->allowed.most;
    if (maker->cost.attention_count && size > FAR_ATTENTION)
        return KILN_MAX(seen + seen / 2, (int64_t)FAR_ATTENTION);
    for (int64_t power = 1; power <= FAR_LENGTH; power *= 2)
        if (power > size && is_affordable(maker, axis, power))
            size = power;
    return size;
}

/* A table of positions most often ends at a power of two. */
static int64_t power_of_two_below(int64_t size)
{
    int64_t power = 1;
    while (power <= (size - 1) / 2)
        power *= 2;
    return power;
}

void kiln_probe_longer(kiln_probe_maker *maker)
{
    EACH_LENGTH(axis, maker->survey)
    {
        int64_t size = longest_length(maker, axis);
        while (size > axis->seen.most && size >= axis->allowed.least &&
               !offer_length(maker, axis, size, "longer", 1))
            size = power_of_two_below(size);
    }
}

/* A third of the length or more, before the real steps if `probe->size` says so. */
static kiln_status pad(const kiln_probe *probe, const kiln_drive *drive, kiln_feed *feed,
                       kiln_error *err)
{
    (void)drive, (void)err;
    int64_t size = kiln_edit_size(feed, probe->axis);
    int64_t real = KILN_MIN(kiln_edit_real_length(feed, probe->axis), size - KILN_MAX(size / 3, 1));
    real = KILN_MAX(real, 1);
    int64_t before = probe->size ? size - real : 0;
    kiln_edit_length(probe->owner->survey, feed, probe->axis,
                     (kiln_steps){before, real, size - real - before});
    return KILN_OK;
}

void kiln_probe_padding(kiln_probe_maker *maker)
{
    static const char *const sides[] = {"right", "left"};
    kiln_arena *arena = maker->survey->arena;
    EACH_LENGTH(axis, maker->survey)
    {
        for (int side = 0; axis->mask && axis->seen.most > 1 && side < 2; side++) {
            const char *padding = kiln_arena_format(arena, "padding on the %s", sides[side]);
            kiln_probe_offer(
                maker,
                (kiln_probe){
                    .name = kiln_arena_format(arena, "%s, by '%s'", padding, axis->mask->name),
                    .remedy = kiln_arena_format(arena, "Add samples with %s", padding),
                    .shows = padding,
                    .edit = pad,
                    .axis = axis,
                    .size = side,
                });
        }
    }
}
