/* Reads the detections out of one run's outputs. */
#include "verify/measures/detections.h"

/* A field of one run. */
typedef struct {
    kiln_field field;
    const kiln_tensor *tensor;
    size_t count; /* Of its rows. */
} column;

static column find_column(const kiln_feed *outputs, kiln_field field)
{
    const kiln_tensor *tensor = field.output ? kiln_feed_find(outputs, field.output) : NULL;
    return (column){field, tensor, tensor ? kiln_tensor_count(tensor) / field.width : 0};
}

/* A candidate whose outputs disagree in length has no value for some rows. */
static double value_at(const column *c, size_t row, size_t offset, double fallback)
{
    if (!c->field.output)
        return fallback;
    return row < c->count ? kiln_element(c->tensor, row * c->field.width + c->field.column + offset)
                          : NAN;
}

static void read_box(const kiln_detections_layout *layout, const column *boxes, size_t row,
                     kiln_detection *detection)
{
    for (size_t axis = 0; axis < 2; axis++) {
        bool is_index = layout->form == KILN_DETECTIONS_INDICES;
        double a = value_at(boxes, row, is_index ? 0 : axis, 0);
        double b = is_index ? a + 1 : value_at(boxes, row, axis + 2, 0);
        detection->low[axis] = layout->is_centred ? a - fabs(b) / 2 : fmin(a, b);
        detection->high[axis] = layout->is_centred ? a + fabs(b) / 2 : fmax(a, b);
    }
}

static void read_query(const kiln_detections_layout *layout, const column *logits, size_t row,
                       kiln_detection *detection)
{
    size_t width = logits->field.width;
    double best = -INFINITY, sum = 0;
    for (size_t i = 0; i + layout->has_no_object < width; i++) {
        double logit = value_at(logits, row, i, 0);
        if (logit > best) {
            best = logit;
            detection->label = (double)i;
        }
    }
    for (size_t i = 0; layout->has_no_object && i < width; i++)
        sum += exp(value_at(logits, row, i, 0) - best);
    detection->score = 1 / (layout->has_no_object ? sum : 1 + exp(-best));
}

static bool is_padding(const kiln_detection *d)
{
    bool is_point = d->low[0] == d->high[0] && d->low[1] == d->high[1];
    return d->score == 0 || d->label < 0 || d->image < 0 || (is_point && d->low[0] <= 0);
}

void kiln_detections_read(const kiln_detections_layout *layout, const kiln_feed *outputs,
                          kiln_detections *found)
{
    column boxes = find_column(outputs, layout->box), scores = find_column(outputs, layout->score);
    column labels = find_column(outputs, layout->label);
    column images = find_column(outputs, layout->image);
    column counts = find_column(outputs, layout->count);
    if (!boxes.count)
        return;
    size_t per_image = boxes.tensor->rank == 3 ? (size_t)boxes.tensor->dims[1] : boxes.count;
    bool is_counted = counts.count * per_image == boxes.count;
    for (size_t row = 0; row < boxes.count; row++) {
        size_t image = row / per_image;
        kiln_detection detection = {.score = value_at(&scores, row, 0, 1),
                                    .label = value_at(&labels, row, 0, 0),
                                    .image = value_at(&images, row, 0, (double)image),
                                    .row = row};
        read_box(layout, &boxes, row, &detection);
        if (layout->form == KILN_DETECTIONS_QUERIES)
            read_query(layout, &scores, row, &detection);
        else if (is_padding(&detection) ||
                 (is_counted && !((double)(row % per_image) < value_at(&counts, image, 0, 0))))
            continue;
        KILN_PUSH(*found, detection);
    }
}
