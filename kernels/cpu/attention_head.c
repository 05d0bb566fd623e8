/* Before the sums, a task drops the keys that weigh nothing, and gathers the rest. */
#include "kernels/cpu/attention_head.h"

#include <math.h>
#include <string.h>

enum {
    /* With fewer queries, a pass over the keys and values costs as much as it can save. */
    LEAST_QUERIES_TO_PREPARE = 12,
    LEAST_QUERIES_TO_ROUND = 64,
    LEAST_TASK_QUERIES = 128,
    LEAST_ROUNDING_TASK_QUERIES = 384, /* Each task rounds the keys and values for itself. */
    WANTED_TASKS = 64,
};

static bool rows_are_equal(const kiln_tensor *mask)
{
    size_t rows = (size_t)mask->dims[mask->rank - 2], size_bytes = kiln_tensor_size_bytes(mask);
    size_t row_bytes = size_bytes / KILN_MAX(kiln_tensor_rows(mask), 1);
    const char *data = mask->data;
    for (size_t at = 0; at < size_bytes; at += rows * row_bytes)
        if (memcmp(data + at, data + at + row_bytes, (rows - 1) * row_bytes) != 0)
            return false;
    return true;
}

void kiln_attention_share_mask_rows(kiln_attention *a, const kiln_tensor *keep,
                                    const kiln_tensor *mask)
{
    if (a->shape.keep.row && rows_are_equal(keep))
        a->shape.keep.row = 0;
    if (a->shape.mask.row && rows_are_equal(mask))
        a->shape.mask.row = 0;
}

size_t kiln_attention_task_queries(const kiln_cpu_session *session, const kiln_attention_spec *spec,
                                   size_t heads, size_t queries)
{
    size_t least =
        spec->may_round && session->isa->rounded ? LEAST_ROUNDING_TASK_QUERIES : LEAST_TASK_QUERIES;
    size_t parts = KILN_MIN(KILN_CEIL_DIV(WANTED_TASKS, heads), queries / least);
    return KILN_ROUND_UP(KILN_CEIL_DIV(queries, KILN_MAX(parts, 1)),
                         session->isa->floats->attention_queries);
}

typedef struct {
    const kiln_float_loops *loops;
    kiln_attention_spec spec;
    kiln_attention a; /* Of this head alone. */
    size_t first_query, count;

    /* Room for each key. */
    float *k, *v, *mask;
    uint32_t *visible;
    uint8_t *keep;
    kiln_rounded_head rounded;

    const kiln_rounded_loops *rounding; /* NULL unless `rounded` is in use. */
} task;

static size_t take_offset(kiln_attention_strides *strides, size_t batch, size_t head)
{
    size_t offset = kiln_attention_index(strides, batch, head, 0, 0);
    strides->offset = 0;
    return offset;
}

static void narrow_to_head(task *t, size_t batch, size_t head)
{
    kiln_attention *a = &t->a;
    kiln_attention_shape *shape = &a->shape;
    size_t kv_head = head / (size_t)(t->spec.heads / t->spec.kv_heads);
    a->spec = &t->spec;
    a->q += take_offset(&shape->q, batch, head);
    a->y += take_offset(&shape->y, batch, head);
    if (!shape->keys)
        return;
    a->k += take_offset(&shape->k, batch, kv_head);
    a->v += take_offset(&shape->v, batch, kv_head);
    if (a->keep)
        a->keep += take_offset(&shape->keep, batch, head);
    if (a->mask)
        a->mask += take_offset(&shape->mask, batch, head);
}

static float largest(const task *t, const float *from, size_t stride, size_t rows, int size)
{
    return t->loops->largest_magnitude(from, stride, rows, (size_t)size);
}

/* A weight of zero does not hide a NaN or an infinity from the body's sum. */
static bool values_are_finite(const task *t)
{
    return isfinite(largest(t, t->a.v, t->a.shape.v.row, t->a.shape.keys, t->spec.value_size));
}

/* On the size of q·kᵀ, scaled. It is not finite unless they are. */
static double bound_scores(const task *t)
{
    const kiln_attention_shape *shape = &t->a.shape;
    int size = t->spec.head_size;
    double q = largest(t, t->a.q + t->first_query * shape->q.row, shape->q.row, t->count, size);
    return q * largest(t, t->a.k, shape->k.row, shape->keys, size) * size * fabsf(t->spec.scale);
}

static bool is_kept(const task *t, size_t key)
{
    return !t->a.keep || t->a.keep[key * t->a.shape.keep.column];
}

static float mask_at(const task *t, size_t key)
{
    return t->a.mask ? t->a.mask[key * t->a.shape.mask.column] : 0;
}

/* The key's score if q·kᵀ were 0. */
static float bias_at(const task *t, size_t key)
{
    return (is_kept(t, key) ? 0 : t->spec.fill) + mask_at(t, key);
}

/* Lists the keys that may weigh something, for masks that all queries share. Returns how many. */
static size_t find_visible(task *t)
{
    size_t keys = t->a.shape.keys, count = 0;
    float top = -INFINITY, bottom = INFINITY;
    for (size_t key = 0; key < keys; key++) {
        float bias = bias_at(t, key);
        top = bias > top ? bias : top, bottom = bias < bottom ? bias : bottom;
    }
    double limit = -INFINITY;
    if (bottom < top - KILN_ATTENTION_VANISHING_GAP && values_are_finite(t))
        limit = top - (fabsf(top) * KILN_ATTENTION_ROUNDING + KILN_ATTENTION_VANISHING_GAP +
                       2 * (1 + KILN_ATTENTION_ROUNDING) * bound_scores(t));
    for (size_t key = 0; key < keys; key++)
        if (!(bias_at(t, key) < limit))
            t->visible[count++] = (uint32_t)key;
    return count;
}

/* A mask that does nothing to the visible keys is dropped. */
static void narrow_masks(task *t, size_t count)
{
    bool fills = false, adds = false;
    for (size_t i = 0; i < count; i++) {
        t->keep[i] = is_kept(t, t->visible[i]);
        t->mask[i] = mask_at(t, t->visible[i]);
        fills |= !t->keep[i], adds |= t->mask[i] != 0;
    }
    t->a.keep = fills ? t->keep : NULL;
    t->a.mask = adds ? t->mask : NULL;
    t->a.shape.keep = t->a.shape.mask = (kiln_attention_strides){.column = 1};
}

static bool round_head(task *t, const kiln_rounded_loops *loops)
{
    if (loops && t->spec.may_round && !t->spec.causal && !t->a.keep && !t->a.mask &&
        t->count >= LEAST_QUERIES_TO_ROUND && loops->round(&t->a, &t->rounded))
        t->rounding = loops;
    return t->rounding;
}

static void prepare(task *t, const kiln_rounded_loops *rounding)
{
    kiln_attention *a = &t->a;
    kiln_attention_shape *shape = &a->shape;
    size_t head_size = (size_t)t->spec.head_size, value_size = (size_t)t->spec.value_size;
    const uint32_t *visible = NULL;
    if (t->spec.causal) {
        a->may_skip_hidden = shape->queries > t->loops->attention_queries && values_are_finite(t);
    } else if ((a->keep || a->mask) && !shape->keep.row && !shape->mask.row) {
        size_t count = find_visible(t);
        narrow_masks(t, count);
        visible = count < shape->keys ? t->visible : NULL;
        shape->keys = count;
    }
    /* Rows that lie far apart share a few cache sets, and each block of queries reads them all. */
    if (!visible && (round_head(t, rounding) || shape->k.row <= head_size))
        return;
    t->loops->gather_rows(a->k, shape->k.row, visible, shape->keys, head_size, t->k);
    t->loops->gather_rows(a->v, shape->v.row, visible, shape->keys, value_size, t->v);
    a->k = t->k, shape->k.row = head_size;
    a->v = t->v, shape->v.row = value_size;
    if (visible)
        round_head(t, rounding);
}

static bool make_room(kiln_cpu_session *session, task *t)
{
    size_t keys = KILN_ROUND_UP(t->a.shape.keys + KILN_ROUNDED_KEY_STEP, KILN_CACHE_LINE_BYTES);
    size_t head_size = (size_t)t->spec.head_size, value_size = (size_t)t->spec.value_size;
    size_t key_bytes = (head_size + value_size + 1) * sizeof(float) + sizeof *t->visible + 1;
    if (t->spec.may_round)
        key_bytes += (head_size + value_size) * sizeof(int16_t) + sizeof(float);
    void *scratch;
    kiln_error unused;
    if (keys > UINT32_MAX ||
        kiln_scratch_take(session, keys * key_bytes + value_size * sizeof(float), &scratch,
                          &unused) != KILN_OK)
        return false;
    t->k = scratch;
    t->v = t->k + keys * head_size;
    t->mask = t->v + keys * value_size;
    t->visible = (uint32_t *)(t->mask + keys);
    t->keep = (uint8_t *)(t->visible + keys);
    if (t->spec.may_round) {
        t->rounded.k = (int16_t *)(t->keep + keys);
        t->rounded.v = t->rounded.k + keys * head_size;
        t->rounded.k_steps = (float *)(t->rounded.v + keys * value_size);
        t->rounded.v_steps = t->rounded.k_steps + keys;
    }
    return true;
}

bool kiln_attend_head(kiln_cpu_session *session, const kiln_attention *a, size_t batch, size_t head,
                      size_t first_query, size_t count)
{
    task t = {session->isa->floats, *a->spec, *a, first_query, .count = count};
    narrow_to_head(&t, batch, head);
    if (count >= LEAST_QUERIES_TO_PREPARE && a->shape.keys) {
        if (!make_room(session, &t))
            return false;
        prepare(&t, session->isa->rounded);
    }
    size_t most = t.loops->attention_queries;
    for (size_t done = 0; done < count; done += most) {
        size_t first = first_query + done, some = KILN_MIN(most, count - done);
        if (!t.rounding || !t.rounding->attend(&t.a, &t.rounded, first, some))
            t.loops->attend(&t.a, 0, 0, first, some);
    }
    if (t.k)
        kiln_scratch_give_back(session, t.k);
    return true;
}
