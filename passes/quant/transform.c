#include "passes/quant/transform.h"

#include "common/random.h"
#include "kernels/quantise/hadamard.h"

/* A small channel is taken to be at least this share of the mean one, so that a channel which the
 * samples hardly used cannot swamp the rest when it wakes. */
static const float least_input_share = 1.0F / 8, least_weight_share = 1.0F / 128;

/* On a fixed grid that channel would be clipped. Its extremes also come from far fewer values than
 * the tensor's, so they get some room. */
static const float least_gain = 1.0F / 64, channel_headroom = 2;

/* SmoothQuant's factor for a channel of x, from its size there and in the weight. */
static float smoothing_factor(float input, float weight, float alpha)
{
    return powf(weight, 1 - alpha) / powf(input, alpha);
}

/* Without rotation the extremes set the step. With it, the powers do. */
static float input_size(const kiln_transform *t, size_t c)
{
    const kiln_tensor_stats *x = t->input;
    return t->rotation ? x->channel_rms[c] : fmaxf(-x->channel_min[c], x->channel_max[c]);
}

/* The L2 norm of each input channel's weights, or their largest magnitude. */
static void find_weight_sizes(const kiln_matrix *w, bool by_norm, float *sizes)
{
    size_t run = w->by_input ? kiln_matrix_width(w) : w->taps;
    const float *weight = w->data;
    for (size_t m = 0; m < (w->by_input ? 1 : w->outputs); m++)
        for (size_t c = 0; c < w->inputs; c++, weight += run) {
            for (size_t j = 0; by_norm && j < run; j++)
                sizes[c] += weight[j] * weight[j];
            if (!by_norm)
                sizes[c] = fmaxf(sizes[c], kiln_absmax(weight, run));
        }
    for (size_t c = 0; by_norm && c < w->inputs; c++)
        sizes[c] = sqrtf(sizes[c]);
}

/* A convolution takes its input's noise to the output through all of a channel's taps. */
static void choose_smoothing(const kiln_matrix *w, float alpha, kiln_transform *t)
{
    float mean_input = KILN_LEAST_RANGE, mean_weight = KILN_LEAST_RANGE;
    find_weight_sizes(w, t->rotation || w->spatial_rank, t->smooth);
    for (size_t c = 0; c < t->depth; c++) {
        mean_input += input_size(t, c) / (float)t->depth;
        mean_weight += t->smooth[c] / (float)t->depth;
    }
    for (size_t c = 0; c < t->depth; c++)
        t->smooth[c] =
            smoothing_factor(fmaxf(input_size(t, c) / mean_input, least_input_share),
                             fmaxf(t->smooth[c] / mean_weight, least_weight_share), alpha);
}

/* Those with the largest products, which widen the steps of the input, of the weights, or both. */
static void choose_outliers(kiln_arena *arena, const kiln_matrix *w, kiln_transform *t)
{
    float *sizes = kiln_arena_alloc(arena, t->depth, sizeof *sizes);
    find_weight_sizes(w, false, sizes);
    for (size_t c = 0; c < t->depth; c++)
        sizes[c] = fmaxf(sizes[c] * input_size(t, c), 0);
    t->outliers = kiln_arena_alloc(arena, t->outlier_count, sizeof *t->outliers);
    for (int64_t *best = t->outliers; best < t->outliers + t->outlier_count; sizes[*best++] = -1)
        for (size_t c = 0; c < t->depth; c++)
            if (sizes[c] > sizes[*best])
                *best = (int64_t)c;
}

void kiln_transform_choose(kiln_arena *arena, const kiln_matrix *w, const kiln_choice *choice,
                           kiln_transform *t)
{
    if (!t->input || w->groups > 1)
        return;
    if (choice->scaling != KILN_SCALING_STATIC && kiln_rotation_fits(choice->rotation, t->depth))
        t->rotation = (size_t)choice->rotation;
    if (!t->rotation && choice->scaling == KILN_SCALING_TENSOR && !w->spatial_rank)
        t->outlier_count = KILN_MIN((size_t)choice->outliers, t->depth / 2);
    if (!t->rotation && choice->smoothing == 0 && !t->outlier_count)
        return;
    float *gains = kiln_arena_alloc(arena, t->depth, sizeof *gains);
    t->gains = gains, t->smooth = kiln_arena_alloc(arena, t->depth, sizeof(float));
    if (choice->smoothing > 0)
        choose_smoothing(w, choice->smoothing, t);

    /* Channels that share a sign, as after ReLU, would pile up in one if their signs were not
     * scattered. H·H is `rotation` times the identity, so the weight takes H / rotation. */
    kiln_random random = {0};
    for (size_t c = 0; c < t->depth; c++) {
        float sign = t->rotation && kiln_random_below(&random, 2) ? -1 : 1;
        t->smooth[c] = choice->smoothing > 0 ? sign * t->smooth[c] : sign;
        gains[c] = 1 / (t->smooth[c] * (float)KILN_MAX(t->rotation, 1));
    }
    if (t->outlier_count)
        choose_outliers(arena, w, t);
    for (size_t i = 0; i < t->outlier_count; i++)
        t->smooth[t->outliers[i]] = gains[t->outliers[i]] = 0;
}

/* For each input channel, its largest weight as a share of the largest in that output channel. */
static float *weight_shares(kiln_arena *arena, const kiln_matrix *w)
{
    float *shares = kiln_arena_alloc(arena, kiln_matrix_depth(w), sizeof *shares);
    for (size_t m = 0; m < w->outputs; m++) {
        float *share = shares + kiln_matrix_channel(w, m, 0);
        float absmax = fmaxf(kiln_matrix_absmax(w, m), KILN_LEAST_SCALE);
        for (size_t i = 0; i < w->inputs; i++)
            share[i] = fmaxf(share[i],
                             kiln_absmax(w->data + kiln_matrix_offset(w, m, i), w->taps) / absmax);
    }
    return shares;
}

const float *kiln_transform_equalise(kiln_arena *arena, const kiln_tensor_stats *seen,
                                     kiln_range range, const kiln_matrix *reader, float alpha)
{
    size_t count = seen->channel_count;
    if (alpha == 0 || !count ||
        (reader ? !kiln_matrix_input(reader, seen) : seen->channel_axis != 1))
        return NULL;
    float *gains = kiln_arena_alloc(arena, count, sizeof *gains), fullest = 0;
    for (size_t c = 0; c < count; c++) {
        float up = range.max > 0 ? seen->channel_max[c] / range.max : 0;
        float down = range.min < 0 ? seen->channel_min[c] / range.min : 0;
        gains[c] = fminf(fmaxf(fmaxf(up, down) * channel_headroom, least_gain), 1);
    }
    if (!reader || reader->inputs == 1) /* Then a gain only changes a weight scale. */
        return gains;

    const float *shares = weight_shares(arena, reader);
    for (size_t c = 0; c < count; c++) {
        float fill = gains[c];
        gains[c] = 1 / smoothing_factor(fill, fmaxf(shares[c], least_gain), alpha);
        fullest = fmaxf(fullest, fill / gains[c]);
    }
    for (size_t c = 0; c < count; c++) /* The fullest channel just fits. */
        gains[c] = fminf(gains[c] * fullest, 1);
    return gains;
}

void kiln_transform_weight(kiln_arena *arena, const kiln_transform *t, kiln_matrix *w)
{
    if (!t->gains)
        return;
    const size_t width = kiln_matrix_width(w), block = KILN_MAX(t->rotation, 1);
    float *restrict changed = kiln_arena_alloc(arena, t->depth * width, sizeof *changed);
    for (size_t first = 0; first < t->depth; first += block) {
        for (size_t c = first; c < first + block; c++)
            for (size_t j = 0; j < width; j++)
                changed[c * width + j] = w->data[c * width + j] * t->gains[c];
        kiln_hadamard(changed + first * width, block, width);
    }
    w->data = changed;
}

void kiln_transform_row(const kiln_transform *t, const float *x, float *v)
{
    for (size_t c = 0; c < t->depth; c++)
        v[c] = t->smooth ? x[c] * t->smooth[c] : x[c];
    for (size_t c = 0; t->rotation && c < t->depth; c += t->rotation)
        kiln_hadamard(v + c, t->rotation, 1);
}

float kiln_transform_power(const kiln_transform *t, size_t c, bool centred)
{
    const size_t block = KILN_MAX(t->rotation, 1), first = c / block * block;
    float sum = 0;
    for (size_t k = first; k < first + block; k++) {
        float rms = t->input->channel_rms[k], factor = t->smooth ? t->smooth[k] : 1;
        float mean = centred ? t->input->channel_mean[k] : 0;
        sum += fmaxf(rms * rms - mean * mean, 0) * factor * factor;
    }
    return sum;
}

static kiln_range span_of(const kiln_transform *t, const float *x)
{
    kiln_range span = {INFINITY, -INFINITY};
    float *v = kiln_alloc(t->depth, sizeof *v);
    kiln_transform_row(t, x, v);
    for (size_t c = 0; c < t->depth; c++)
        span = kiln_range_join(span, (kiln_range){v[c], v[c]});
    free(v);
    return span;
}

size_t kiln_transform_spans(const kiln_transform *t, size_t max_count, kiln_range *spans)
{
    const kiln_tensor_stats *x = t->input;
    size_t count = x->row_width == t->depth ? KILN_MIN(x->row_count, max_count) : 0;
    for (size_t i = 0; i < count; i++)
        spans[i] = span_of(t, x->rows + i * x->row_count / count * t->depth);
    return count;
}

kiln_range kiln_transform_extremes(const kiln_transform *t)
{
    return kiln_range_join(span_of(t, t->input->channel_min), span_of(t, t->input->channel_max));
}
