/* 1 − F1 of a detector's boxes, which match if they have the same class and overlap enough. Their
 * order and number make no difference. */
#include <string.h>

#include "verify/measures/measure.h"

/* A query is a detection above this score. */
#define QUERY_THRESHOLD 0.5

/* The outputs show only the kept side of NMS's cut-off, and not the boxes that it suppressed, with
 * which a kept one may change places. Each margin stands for those too. */
#define UNSEEN_WEIGHT 4

/* A box that moves may cross NMS's limit on overlap. That counts as this share of the range of the
 * scores, for each unit of IoU. */
#define MOVE_SHARE 0.1

#define SAME_BOX_OVERLAP 0.9

typedef struct {
    kiln_detections want, got;
    size_t *partners; /* For each of `want`, its place in `got`; or SIZE_MAX. */
    size_t match_count;
} matching;

static double overlap(const kiln_detection *a, const kiln_detection *b)
{
    double shared = 1, area_a = 1, area_b = 1;
    for (size_t axis = 0; axis < 2; axis++) {
        double span = fmax(a->high[axis], b->high[axis]) - fmin(a->low[axis], b->low[axis]);
        if (span == 0)
            continue; /* Both are flat, as when clipped to an edge. */
        shared *= fmax(fmin(a->high[axis], b->high[axis]) - fmax(a->low[axis], b->low[axis]), 0);
        area_a *= a->high[axis] - a->low[axis];
        area_b *= b->high[axis] - b->low[axis];
    }
    return shared > 0 ? shared / (area_a + area_b - shared) : 0;
}

static int compare(double a, double b)
{
    return (a > b) - (a < b);
}

static int by_place(const void *left, const void *right)
{
    const kiln_detection *a = left, *b = right;
    int order = compare(a->image, b->image);
    order = order ? order : compare(a->label, b->label);
    return order ? order : compare(a->low[0], b->low[0]);
}

static void read_detections(const kiln_check *check, const kiln_feed *outputs,
                            kiln_detections *found)
{
    kiln_detections_read(&check->detections, outputs, found);
    size_t kept = 0;
    KILN_EACH (each, *found) {
        if (check->detections.form == KILN_DETECTIONS_QUERIES && !(each->score > QUERY_THRESHOLD))
            continue;
        if (isnan(each->score + each->label + each->image + each->low[0]))
            *each = (kiln_detection){.image = INFINITY}; /* It matches no sound one. */
        found->items[kept++] = *each;
    }
    found->count = kept;
    if (kept)
        qsort(found->items, kept, sizeof *found->items, by_place);
}

static size_t first_from(const kiln_detections *sorted, const kiln_detection *key)
{
    size_t low = 0, high = sorted->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (by_place(&sorted->items[middle], key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* `next[j]` leads from a box that is taken towards the first after it that is not. */
static size_t first_free(size_t *next, size_t j)
{
    while (next[j] != j)
        j = next[j] = next[next[j]];
    return j;
}

/* Boxes that overlap so much start within a known distance of each other. */
static void match_above(matching *m, double least_overlap, size_t *next)
{
    for (size_t i = 0; i < m->want.count; i++) {
        const kiln_detection *a = &m->want.items[i];
        kiln_detection from = *a, to = *a;
        double reach = (a->high[0] - a->low[0]) * (1 - least_overlap) / least_overlap;
        from.low[0] -= reach;
        to.low[0] += reach;
        for (size_t j = first_free(next, first_from(&m->got, &from));
             m->partners[i] == SIZE_MAX && j < m->got.count && by_place(&m->got.items[j], &to) <= 0;
             j = first_free(next, j + 1)) {
            if (overlap(a, &m->got.items[j]) >= least_overlap) {
                m->partners[i] = j;
                next[j] = j + 1;
                m->match_count++;
            }
        }
    }
}

/* Close matches are made first, so that a box without one cannot take its neighbour's. */
static matching match(const kiln_check *check, const kiln_pair *pair)
{
    static const double closest_first[] = {0.99, 0.9, 0.7};
    matching m = {0};
    read_detections(check, pair->want_outputs, &m.want);
    read_detections(check, pair->got_outputs, &m.got);
    m.partners = kiln_alloc(m.want.count, sizeof *m.partners);
    size_t *next = kiln_alloc(m.got.count + 1, sizeof *next);
    for (size_t i = 0; i < m.want.count; i++)
        m.partners[i] = SIZE_MAX;
    for (size_t j = 0; j <= m.got.count; j++)
        next[j] = j;
    for (size_t i = 0; i < KILN_COUNT(closest_first) && closest_first[i] > check->argument; i++)
        match_above(&m, closest_first[i], next);
    match_above(&m, check->argument, next);
    free(next);
    return m;
}

static void matching_free(matching *m)
{
    free(m->want.items);
    free(m->got.items);
    free(m->partners);
}

static void tally(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally)
{
    matching m = match(check, pair);
    double both = (double)(m.want.count + m.got.count);
    tally->ratio.part += both - 2 * (double)m.match_count;
    tally->ratio.whole += both;
    tally->count += both / 2;
    matching_free(&m);
}

static void query_margins(const kiln_check *check, const kiln_pair *pair,
                          const kiln_margin_sink *sink)
{
    kiln_detections want = {0}, got = {0};
    kiln_detections_read(&check->detections, pair->want_outputs, &want);
    kiln_detections_read(&check->detections, pair->got_outputs, &got);
    for (size_t i = 0; want.count == got.count && i < want.count; i++)
        kiln_margin_add_threshold(sink, KILN_LINK_LOGIT, QUERY_THRESHOLD, want.items[i].score,
                                  got.items[i].score, 1);
    free(want.items);
    free(got.items);
}

/* The least score in the image whose boxes start at `first`. */
static double least_kept(const kiln_detections *sorted, size_t first)
{
    double least = INFINITY, image = sorted->items[first].image;
    for (size_t i = first; i < sorted->count && sorted->items[i].image == image; i++)
        least = fmin(least, sorted->items[i].score);
    return least;
}

/* The cut-off is a threshold or a limit on the number, so it lies just under the last box kept. */
static void margins(const kiln_check *check, const kiln_pair *pair, const kiln_margin_sink *sink)
{
    const kiln_detections_layout *layout = &check->detections;
    if (layout->form == KILN_DETECTIONS_QUERIES) {
        query_margins(check, pair, sink);
        return;
    }
    matching m = match(check, pair);
    double range = layout->most_score - layout->least_score, least = 0;
    for (size_t i = 0; layout->score.output && i < m.want.count; i++) {
        const kiln_detection *a = &m.want.items[i];
        const kiln_detection *b = m.partners[i] == SIZE_MAX ? NULL : &m.got.items[m.partners[i]];
        double shift =
            b ? fabs(b->score - a->score) + MOVE_SHARE * range * (1 - overlap(a, b)) : NAN;
        if (!i || a->image != a[-1].image)
            least = least_kept(&m.want, i);
        kiln_margin_add(sink, a->score - (least < a->score ? least : layout->least_score), shift,
                        UNSEEN_WEIGHT);
    }
    matching_free(&m);
}

/* A match that overlaps less is a neighbouring box, whose other values are its own. */
static bool is_same_box(const matching *m, size_t i)
{
    return m->partners[i] != SIZE_MAX &&
           overlap(&m->want.items[i], &m->got.items[m->partners[i]]) >= SAME_BOX_OVERLAP;
}

static bool has_a_row_for_each(const kiln_tensor *tensor, const kiln_tensor *boxes)
{
    return boxes && boxes->rank >= 2 && tensor->rank >= boxes->rank - 1 &&
           memcmp(tensor->dims, boxes->dims, (size_t)(boxes->rank - 1) * sizeof *boxes->dims) == 0;
}

static void keep_same_boxes(const matching *m, bool is_candidate, int row_axes, kiln_tensor *tensor,
                            kiln_arena *arena)
{
    const char *from = tensor->data;
    for (int axis = 0; axis < row_axes; axis++)
        tensor->dims[axis] = 1;
    size_t row_bytes = kiln_tensor_size_bytes(tensor), count = 0;
    char *to = tensor->data = kiln_arena_alloc(arena, m->match_count, row_bytes);
    for (size_t i = 0; i < m->want.count; i++) {
        if (!is_same_box(m, i))
            continue;
        size_t row = is_candidate ? m->got.items[m->partners[i]].row : m->want.items[i].row;
        memcpy(to + count++ * row_bytes, from + row * row_bytes, row_bytes);
    }
    tensor->dims[row_axes - 1] = (int64_t)count;
}

static void align(const kiln_check *check, const kiln_pair *pair, kiln_tensor *want,
                  kiln_tensor *got, kiln_arena *arena)
{
    const kiln_tensor *boxes = kiln_feed_find(pair->want_outputs, check->detections.box.output);
    const kiln_tensor *others = kiln_feed_find(pair->got_outputs, check->detections.box.output);
    if (!has_a_row_for_each(want, boxes) || !has_a_row_for_each(got, others) ||
        boxes->rank != others->rank ||
        boxes->dims[boxes->rank - 1] != (int64_t)check->detections.box.width ||
        others->dims[others->rank - 1] != (int64_t)check->detections.box.width)
        return;
    matching m = match(check, pair);
    keep_same_boxes(&m, false, boxes->rank - 1, want, arena);
    keep_same_boxes(&m, true, boxes->rank - 1, got, arena);
    matching_free(&m);
}

static void describe(const kiln_check *check, double error, kiln_buffer *text)
{
    kiln_buffer_printf(text, "has an error of %.3g by %s (F1 %.3f)", error, check->name, 1 - error);
}

static bool settle(kiln_check *check, const kiln_profile *profile, const kiln_profiles *outputs)
{
    return kiln_detections_find(outputs, &check->detections) &&
           kiln_detections_include(&check->detections, profile);
}

/* Queries keep their order, so relative L2 can judge them if the user's budget is meant for it. */
static bool is_default(const kiln_check *check, const kiln_profile *profile, bool has_own_budget)
{
    const kiln_detections_layout *layout = &check->detections;
    if (layout->form != KILN_DETECTIONS_QUERIES)
        return profile->origin.follows_nms;
    return !has_own_budget && kiln_name_has(layout->box.output, (const char *[]){"box", NULL}) &&
           kiln_name_has(layout->score.output, (const char *[]){"logit", NULL});
}

static const char *doubt(const kiln_check *check, const kiln_profile *profile,
                         const kiln_tally *own)
{
    (void)check, (void)profile;
    return own->ratio.whole == 0 ? "detects nothing in the reference; give samples with objects"
                                 : NULL;
}

const kiln_measure kiln_measure_boxes = {
    .name = "boxes",
    .syntax = "boxes[:IOU]",
    .argument = {.fallback = 0.5, .least = 0.01, .most = 1},
    .suits_floats = true,
    .suits_integers = true,
    .is_share = true,
    .is_set = true,
    .constant_error = 1e-6,
    .tally = tally,
    .describe = describe,
    .settle = settle,
    .is_default = is_default,
    .margins = margins,
    .align = align,
    .doubt = doubt,
};
