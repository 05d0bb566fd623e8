/* Each tap of each output channel is a column of a linear layer whose rows are the input's pixels,
 * and is rounded as one. */
#include "passes/conv/compensate.h"

#include <inttypes.h>
#include <string.h>

#include "common/fingerprint.h"

/* With fewer, or fewer than it has taps, the taps of one channel make up for each other better than
 * the channels do. */
enum { LEAST_CHANNELS = 8 };

bool kiln_filter_wants_pixels(const kiln_filter *filter)
{
    return filter->groups == 1 && !filter->transposed &&
           filter->inputs >= KILN_MAX(filter->taps, (size_t)LEAST_CHANNELS);
}

static float gain_of(const kiln_rounding *rounding, size_t c)
{
    return rounding->x_gains ? rounding->x_gains[c] : 1;
}

static void compensate(const kiln_rounding *rounding, kiln_int8_layer layer,
                       kiln_rounded_filter *rounded)
{
    const kiln_filter *f = &rounding->filter;
    float *matrix = kiln_alloc(layer.depth * layer.width, sizeof *matrix);
    int8_t *codes = kiln_alloc(layer.depth, layer.width);
    layer.weight = matrix;
    layer.scales = kiln_alloc(layer.width, sizeof(float));
    for (size_t j = 0; j < layer.width; j++)
        layer.scales[j] = rounded->scales[j / f->taps];
    for (size_t m = 0; m < f->outputs; m++)
        for (size_t c = 0; c < f->inputs; c++)
            for (size_t tap = 0; tap < f->taps; tap++)
                matrix[c * layer.width + m * f->taps + tap] =
                    f->weights[(m * f->inputs + c) * f->taps + tap] * gain_of(rounding, c);

    kiln_int8_round_compensating(&layer, rounding->x_means != NULL, codes);
    for (size_t m = 0; m < f->outputs; m++)
        for (size_t c = 0; c < f->inputs; c++)
            memcpy(rounded->codes + (m * f->inputs + c) * f->taps,
                   codes + c * layer.width + m * f->taps, f->taps);
    free(layer.scales);
    free(matrix);
    free(codes);
}

static void correct_bias(const kiln_rounding *rounding, kiln_rounded_filter *rounded)
{
    const kiln_filter *f = &rounding->filter;
    for (size_t m = 0, at = 0; m < f->outputs; m++) {
        double bias = f->bias ? f->bias[m] : 0;
        for (size_t c = 0; c < f->inputs; c++) {
            double step = (double)rounded->scales[m] / gain_of(rounding, c), lost = 0;
            for (size_t tap = 0; tap < f->taps; tap++, at++)
                lost += f->weights[at] - rounded->codes[at] * step;
            bias += lost * rounding->x_means[c];
        }
        rounded->bias[m] = (float)bias;
    }
}

kiln_rounded_filter kiln_round_filter_in(const kiln_rounding *rounding,
                                         const kiln_int8_layer *basis, kiln_weight_cache *cache,
                                         const kiln_node *node)
{
    const kiln_filter *f = &rounding->filter;
    kiln_int8_layer layer = *basis;
    layer.width = f->outputs * f->taps;
    layer.greatest_code = (float)rounding->code_max, layer.least_code = -layer.greatest_code;
    if (!rounding->compensate || !kiln_filter_wants_pixels(f) || !kiln_int8_can_compensate(&layer))
        return kiln_round_filter(rounding);

    kiln_rounding plain = *rounding;
    plain.compensate = false, plain.x_means = NULL;
    kiln_rounded_filter rounded = kiln_round_filter(&plain);
    size_t count = layer.depth * layer.width;
    char *key = kiln_format(
        "conv %d %d %zu %" PRIx64 " %" PRIx64 " %s", rounding->code_max, rounding->x_means != NULL,
        layer.rotation, kiln_fingerprint(layer.smooth, layer.depth * sizeof(float)),
        kiln_fingerprint(rounded.scales, f->outputs * sizeof(float)), node->name);
    if (!kiln_weight_cache_get(cache, key, count, rounded.codes)) {
        compensate(rounding, layer, &rounded);
        kiln_weight_cache_put(cache, key, count, rounded.codes);
    }
    free(key);
    if (rounding->x_means)
        correct_bias(rounding, &rounded);
    return rounded;
}

kiln_rounded_filter kiln_round_filter_for(const kiln_rounding *rounding, const kiln_tensor_stats *x,
                                          kiln_weight_cache *cache, const kiln_node *node)
{
    size_t count = rounding->filter.inputs;
    kiln_int8_layer basis = {.depth = count,
                             .input = kiln_has_channels(x, 1, count) ? x : NULL,
                             .smooth = kiln_alloc(count, sizeof(float))};
    for (size_t c = 0; c < count; c++)
        basis.smooth[c] = 1 / gain_of(rounding, c);
    kiln_rounded_filter rounded = kiln_round_filter_in(rounding, &basis, cache, node);
    kiln_int8_layer_free(&basis);
    return rounded;
}
