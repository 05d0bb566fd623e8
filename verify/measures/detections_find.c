/* Tells a detector's layout from what the reference's outputs held. */
#include <string.h>

#include "verify/measures/detections.h"

enum { BOX_WIDTH = 4, WIDEST_ROW = 7, INDEX_WIDTH = 3 };

static size_t width_of(const kiln_profile *output)
{
    return output->last_axis.count;
}

static bool is_whole(const kiln_profile *output, size_t column)
{
    return !output->last_axis.items[column].has_fractions;
}

static kiln_field column_of(const kiln_profile *output, size_t column)
{
    return (kiln_field){output->name, column, width_of(output)};
}

static void take_score(kiln_field field, const kiln_channel *scores, kiln_detections_layout *layout)
{
    layout->score = field;
    layout->least_score = scores->low == 0 ? scores->least_positive : scores->low;
    layout->most_score = scores->high;
}

/* The box comes first, after an image's number or after a class and a score. Of the other columns,
 * the one with fractions is the score. */
static bool read_columns(const kiln_profile *rows, kiln_detections_layout *layout)
{
    size_t width = width_of(rows), first = 0;
    if (width > WIDEST_ROW)
        width = layout->first_extra = is_whole(rows, BOX_WIDTH + 1) ? BOX_WIDTH + 2 : BOX_WIDTH + 1;
    if (width == WIDEST_ROW) {
        if (!is_whole(rows, 0))
            return false;
        layout->image = column_of(rows, 0);
        first = 1;
    }
    bool starts_with_label = width > BOX_WIDTH && is_whole(rows, first) &&
                             !is_whole(rows, width - 1) && !is_whole(rows, width - 2) &&
                             (width == BOX_WIDTH + 1 || rows->last_axis.items[first + 1].high <= 1);
    size_t box = starts_with_label ? width - BOX_WIDTH : first;
    layout->box = column_of(rows, box);
    for (size_t i = first; i < width; i++) {
        if (i >= box && i < box + BOX_WIDTH)
            continue;
        if ((is_whole(rows, i) ? layout->label : layout->score).output)
            return false;
        if (is_whole(rows, i))
            layout->label = column_of(rows, i);
        else
            take_score(column_of(rows, i), &rows->last_axis.items[i], layout);
    }
    const kiln_channel *columns = &rows->last_axis.items[box];
    bool is_ordered = !columns[0].exceeds_next_but_one && !columns[1].exceeds_next_but_one;
    layout->is_centred = !is_ordered && !rows->origin.nms_has_corners;
    return true;
}

static void find_companions(const kiln_profiles *outputs, const kiln_profile *rows,
                            kiln_detections_layout *layout)
{
    size_t row_count = rows->element_count / width_of(rows);
    KILN_EACH (each, *outputs) {
        const kiln_profile *output = *each;
        kiln_field field = {output->name, 0, 1};
        bool is_whole_number = !output->values.has_fractions;
        if (output == rows || (rows->origin.follows_nms && !output->origin.follows_nms &&
                               output->element_count != row_count))
            continue;
        bool is_count = is_whole_number && output->form.rank < rows->form.rank &&
                        kiln_name_has(output->name, (const char *[]){"num", "count", NULL});
        if (is_count && !layout->count.output)
            layout->count = field;
        else if (output->element_count == row_count && is_whole_number && !layout->label.output)
            layout->label = field;
        else if (output->element_count == row_count && !is_whole_number && !layout->score.output)
            take_score(field, &output->values, layout);
    }
}

/* Most queries find nothing: by a softmax's last class, or by logits that are all below zero. */
static bool find_queries(const kiln_profiles *outputs, const kiln_profile *boxes,
                         kiln_detections_layout *layout)
{
    if (boxes->form.rank != 3 || width_of(boxes) != BOX_WIDTH || boxes->origin.follows_nms)
        return false;
    KILN_EACH (each, *outputs) {
        const kiln_profile *logits = *each;
        size_t width = width_of(logits);
        if (logits == boxes || !logits->has_floats || logits->form.rank != 3 || width < 2 ||
            logits->values.low >= 0 || logits->form.dims[1] != boxes->form.dims[1] ||
            kiln_name_has(logits->name, (const char *[]){"box", "hidden", NULL}))
            continue;
        layout->form = KILN_DETECTIONS_QUERIES;
        layout->score = column_of(logits, 0);
        layout->has_no_object = logits->last_axis.items[width - 1].sum > 0 ||
                                logits->values.sum > -0.1 * (double)logits->values.count;
        double last = logits->last_axis.items[width - 1].sum, best_other = -INFINITY;
        for (size_t i = 0; i + 1 < width; i++)
            best_other = fmax(best_other, logits->last_axis.items[i].sum);
        layout->has_no_object |= last - best_other > 2 * (double)logits->last_axis.items->count;
        return true;
    }
    return false;
}

static bool read_as_boxes(const kiln_profiles *outputs, const kiln_profile *rows, bool may_be_wide,
                          kiln_detections_layout *layout)
{
    *layout = (kiln_detections_layout){0};
    size_t width = width_of(rows);
    if (!rows->has_floats || rows->form.rank < 2 || rows->form.rank > 3 || width < BOX_WIDTH ||
        (width > WIDEST_ROW && !may_be_wide) ||
        kiln_name_has(rows->name, (const char *[]){"logit", NULL}) || !read_columns(rows, layout))
        return false;
    layout->row_count = rows->element_count / width;
    if (may_be_wide)
        return layout->score.output && layout->least_score >= 0 && layout->most_score <= 1;
    if (!find_queries(outputs, rows, layout))
        find_companions(outputs, rows, layout);
    return true;
}

static bool read_as_indices(const kiln_profile *rows, kiln_detections_layout *layout)
{
    if (rows->has_floats || !rows->origin.follows_nms || rows->form.rank < 2 ||
        width_of(rows) != INDEX_WIDTH)
        return false;
    *layout = (kiln_detections_layout){.form = KILN_DETECTIONS_INDICES,
                                       .image = column_of(rows, 0),
                                       .label = column_of(rows, 1),
                                       .box = column_of(rows, 2)};
    return true;
}

bool kiln_detections_find(const kiln_profiles *outputs, kiln_detections_layout *layout)
{
    bool has_nms = false;
    KILN_EACH (output, *outputs)
        has_nms |= (*output)->origin.follows_nms;
    KILN_EACH (output, *outputs)
        if ((*output)->origin.follows_nms == has_nms &&
            read_as_boxes(outputs, *output, false, layout))
            return true;
    KILN_EACH (output, *outputs)
        if ((*output)->origin.follows_nms && read_as_boxes(outputs, *output, true, layout))
            return true;
    KILN_EACH (output, *outputs)
        if (read_as_indices(*output, layout))
            return true;
    return false;
}

bool kiln_detections_include(kiln_detections_layout *layout, const kiln_profile *output)
{
    const kiln_field fields[] = {layout->box, layout->score, layout->label, layout->count};
    for (size_t i = 0; i < KILN_COUNT(fields); i++)
        if (fields[i].output && strcmp(fields[i].output, output->name) == 0)
            return true;
    size_t width = output->element_count / KILN_MAX(layout->row_count, 1);
    if (!output->origin.follows_nms || output->values.has_fractions ||
        (width != 1 && width != INDEX_WIDTH) || output->element_count != width * layout->row_count)
        return false;
    layout->label = (kiln_field){output->name, width - 1, width};
    return true;
}
