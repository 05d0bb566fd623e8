#include "verify/probes/edit.h"

#include <string.h>

/* A tensor as [outer, size, inner] about one axis. */
typedef struct {
    size_t outer, size, inner;
} layout;

static layout layout_about(const kiln_tensor *tensor, int axis)
{
    layout about = {1, (size_t)tensor->dims[axis], 1};
    for (int i = 0; i < tensor->rank; i++) {
        about.outer *= i < axis ? (size_t)tensor->dims[i] : 1;
        about.inner *= i > axis ? (size_t)tensor->dims[i] : 1;
    }
    return about;
}

kiln_tensor *kiln_edit_tensor(kiln_feed *feed, const kiln_surveyed_input *input)
{
    const kiln_tensor *found = kiln_feed_find(feed, input->name);
    return found ? &feed->tensors[found - feed->tensors] : NULL;
}

int64_t kiln_edit_size(const kiln_feed *feed, const kiln_axis *axis)
{
    return kiln_feed_find(feed, axis->input->name)->dims[axis->index];
}

void kiln_tensor_fill_span(kiln_tensor *tensor, int axis, int64_t from, int64_t to, double value)
{
    layout about = layout_about(tensor, axis);
    for (size_t outer = 0; outer < about.outer; outer++)
        for (size_t i = (size_t)from * about.inner; i < (size_t)to * about.inner; i++)
            kiln_tensor_set(tensor, outer * about.size * about.inner + i, value);
}

static void gather(kiln_arena *arena, kiln_tensor *tensor, int axis, const int64_t *sources,
                   int64_t size)
{
    layout about = layout_about(tensor, axis);
    size_t step_bytes = about.inner * kiln_dtype_size(tensor->dtype);
    const char *from = tensor->data;
    char *to = tensor->data = kiln_arena_alloc(arena, about.outer * (size_t)size, step_bytes);
    tensor->dims[axis] = size;
    for (size_t outer = 0; outer < about.outer; outer++)
        for (int64_t i = 0; i < size; i++, to += step_bytes)
            memcpy(to, from + (outer * about.size + (size_t)sources[i]) * step_bytes, step_bytes);
}

/* Step i along `axis` becomes what step `sources[i]` was, in every input that has the axis. */
static void rearrange(const kiln_survey *survey, kiln_feed *feed, const kiln_axis *axis,
                      const int64_t *sources, int64_t size)
{
    KILN_EACH (input, survey->inputs)
        for (int i = 0; i < input->rank; i++)
            if (input->axes[i] == axis)
                gather(feed->arena, kiln_edit_tensor(feed, input), i, sources, size);
}

static int64_t *allocate_sources(kiln_feed *feed, int64_t size)
{
    return kiln_arena_alloc(feed->arena, (size_t)size, sizeof(int64_t));
}

void kiln_edit_keep_items(const kiln_survey *survey, kiln_feed *feed, int64_t count)
{
    if (!survey->batch)
        return;
    count = KILN_MIN(count, kiln_edit_size(feed, survey->batch));
    int64_t *sources = allocate_sources(feed, count);
    for (int64_t i = 0; i < count; i++)
        sources[i] = i;
    rearrange(survey, feed, survey->batch, sources, count);
}

void kiln_edit_keep_fewest_items(const kiln_survey *survey, kiln_feed *feed)
{
    if (survey->batch)
        kiln_edit_keep_items(survey, feed, survey->batch->allowed.least);
}

void kiln_edit_side(const kiln_survey *survey, kiln_feed *feed, const kiln_axis *axis, int64_t size)
{
    int64_t was = kiln_edit_size(feed, axis), start = KILN_MAX((was - size) / 2, 0);
    int64_t *sources = allocate_sources(feed, size);
    for (int64_t i = 0; i < size; i++) {
        int64_t at = (start + i) % (2 * was);
        sources[i] = at < was ? at : 2 * was - 1 - at;
    }
    rearrange(survey, feed, axis, sources, size);
}

typedef struct {
    int64_t first, count;
} span;

/* A mask over pairs of steps may be causal, so it is its last row that shows them all. */
static span find_real_steps(const kiln_feed *feed, const kiln_axis *axis)
{
    int64_t size = kiln_edit_size(feed, axis), first = 0, end = size;
    if (!axis->mask)
        return (span){0, size};
    const kiln_tensor *mask = kiln_feed_find(feed, axis->mask->name);
    size_t row = axis->mask->axes[mask->rank - 2] == axis ? (size_t)((size - 1) * size) : 0;
    while (first < end && kiln_tensor_get(mask, row + (size_t)first) != axis->mask->real_value)
        first++;
    while (first < end && kiln_tensor_get(mask, row + (size_t)end - 1) != axis->mask->real_value)
        end--;
    return first < end ? (span){first, end - first} : (span){0, size};
}

int64_t kiln_edit_real_length(const kiln_feed *feed, const kiln_axis *axis)
{
    return find_real_steps(feed, axis).count;
}

/* Step `index` of `count`. The ends stay where they are, as text has its delimiters there. */
static int64_t pick_step(span real, int64_t index, int64_t count)
{
    if (index == 0 || real.count < 3)
        return real.first + index % real.count;
    return real.first + (index == count - 1 ? real.count - 1 : 1 + (index - 1) % (real.count - 2));
}

static void follow_length(const kiln_surveyed_input *input, kiln_tensor *tensor,
                          const kiln_axis *axis, kiln_steps steps)
{
    int64_t end = steps.before + steps.real, size = end + steps.after;
    int index = input->rank - 1;
    if (input->measures == axis)
        for (size_t i = 0; i < kiln_tensor_count(tensor); i++)
            kiln_tensor_set(tensor, i, (double)end);
    if (index < 0 || input->axes[index] != axis)
        return;
    if (input->role == KILN_INPUT_POSITIONS) {
        for (int64_t i = 0; i < size; i++)
            kiln_tensor_fill_span(tensor, index, i, i + 1, input->low + (double)i);
    } else if (input->role == KILN_INPUT_MASK || !kiln_dtype_is_float(input->dtype)) {
        /* Every table has a row 0, and most vocabularies keep it for padding. */
        double padding = input->role == KILN_INPUT_MASK ? input->pad_value : 0;
        kiln_tensor_fill_span(tensor, index, 0, steps.before, padding);
        kiln_tensor_fill_span(tensor, index, end, size, padding);
    }
}

void kiln_edit_length(const kiln_survey *survey, kiln_feed *feed, const kiln_axis *axis,
                      kiln_steps steps)
{
    span real = find_real_steps(feed, axis);
    int64_t size = steps.before + steps.real + steps.after;
    int64_t *sources = allocate_sources(feed, size);
    for (int64_t i = 0; i < size; i++) {
        int64_t step = (i + size - steps.before) % size % steps.real;
        sources[i] = pick_step(real, step, steps.real);
    }
    rearrange(survey, feed, axis, sources, size);
    KILN_EACH (input, survey->inputs)
        if (input->role != KILN_INPUT_OPAQUE)
            follow_length(input, kiln_edit_tensor(feed, input), axis, steps);
}

static bool concatenate(kiln_arena *arena, kiln_tensor *tensor, const kiln_tensor *other, int axis)
{
    kiln_tensor alike = *other;
    alike.dims[axis] = tensor->dims[axis];
    if (!kiln_tensor_same_shape(tensor, &alike))
        return false;
    size_t outer = layout_about(tensor, axis).outer;
    size_t own_bytes = kiln_tensor_size_bytes(tensor) / outer;
    size_t other_bytes = kiln_tensor_size_bytes(other) / outer;
    char *joined = kiln_arena_alloc(arena, outer, own_bytes + other_bytes), *to = joined;
    for (size_t i = 0; i < outer; i++, to += own_bytes + other_bytes) {
        memcpy(to, (const char *)tensor->data + i * own_bytes, own_bytes);
        memcpy(to + own_bytes, (const char *)other->data + i * other_bytes, other_bytes);
    }
    tensor->dims[axis] += other->dims[axis];
    tensor->data = joined;
    return true;
}

bool kiln_edit_append(const kiln_survey *survey, kiln_feed *feed, const kiln_feed *other)
{
    KILN_EACH (input, survey->inputs)
        for (int i = 0; i < input->rank; i++)
            if (input->axes[i] && input->axes[i] == survey->batch &&
                !concatenate(feed->arena, kiln_edit_tensor(feed, input),
                             kiln_feed_find(other, input->name), i))
                return false;
    return true;
}
