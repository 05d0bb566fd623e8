/* What planning asks about a convolution: the statistics it needs, its cost and its error. */
#include <math.h>

#include "passes/conv/conv.h"
#include "passes/conv/layer.h"

/* So many output channels, evenly spread, stand for all. */
enum { SAMPLED_CHANNELS = 48 };

/* The correlation assumed between the values under one input's taps. */
#define TAP_CORRELATION 0.5

/* Does the link read only what convolutions and other links in `chained` give or take? */
static bool continues_chain(const kiln_node *node, const kiln_map *chained)
{
    size_t count = kiln_link_of(node) == KILN_LINK_SELECTS ? 1 : node->inputs.count;
    for (size_t slot = 0; slot < count; slot++)
        if (kiln_map_get(chained, node->inputs.items[slot]->name))
            return true;
    return false;
}

void kiln_conv_request_stats(const kiln_model *model, kiln_precision precision, kiln_stats *stats)
{
    bool may_be_int8 = precision == KILN_PRECISION_INT8 || precision == KILN_PRECISION_AUTO;
    kiln_map chained = {0};
    KILN_EACH_NODE (node, model) {
        kiln_conv_layer layer;
        if (kiln_conv_layer_read(node, &layer)) {
            bool calibrate = may_be_int8 && !layer.is_pretrained;
            unsigned wanted = calibrate ? KILN_OBSERVE_HISTOGRAM | KILN_OBSERVE_CHANNELS : 0;
            kiln_value *y = kiln_activated_output(node).value;
            kiln_stats_request(stats, layer.x->name, wanted, 1);
            kiln_stats_request(stats, y->name, wanted, 1);
            if (calibrate)
                kiln_map_put(&chained, y->name, y);
        } else if (kiln_link_of(node) != KILN_LINK_NONE && continues_chain(node, &chained)) {
            bool computes = kiln_link_of(node) == KILN_LINK_COMPUTES;
            kiln_value *y = computes ? kiln_activated_output(node).value : node->outputs.items[0];
            if (computes)
                kiln_stats_request(stats, y->name, KILN_OBSERVE_HISTOGRAM, 1);
            kiln_map_put(&chained, y->name, y);
        }
    }
    kiln_map_free(&chained);
}

double kiln_conv_macs(const kiln_node *node, const kiln_stats *stats)
{
    kiln_conv_layer layer;
    if (!kiln_conv_layer_read(node, &layer))
        return 0;
    const kiln_filter *f = &layer.filter;
    const kiln_tensor_stats *x = kiln_stats_find(stats, layer.x->name);
    const kiln_tensor_stats *y = kiln_stats_find(stats, kiln_activated_output(node).value->name);
    if (!x || !y)
        return 0;
    size_t fan_out = f->outputs / f->groups * f->taps, fan_in = f->inputs * f->taps;
    return f->transposed ? x->elements_per_sample * (double)fan_out
                         : y->elements_per_sample * (double)fan_in;
}

static double square(double value)
{
    return value * value;
}

/* The variance that a static grid adds. The statistics do not say what clipping costs, but the MSE
 * range is where it starts to outweigh rounding, so a narrower one is charged for the gap. */
static double grid_noise(const kiln_tensor_stats *seen, kiln_calibration calibration)
{
    double step = kiln_grid_unsigned(seen->ranges[calibration]).scale;
    double best = kiln_grid_unsigned(seen->ranges[KILN_CALIBRATION_MSE]).scale;
    return square(step >= best ? step : best * sqrt(best / step)) / 12;
}

/* What is known of one input channel, as the rounded weights see it. */
typedef struct {
    double mean, variance;
} moments;

static moments moments_of(const kiln_rounding *rounding, const kiln_tensor_stats *x, size_t c)
{
    const kiln_filter *f = &rounding->filter;
    if (!kiln_has_channels(x, 1, f->groups * f->inputs))
        return (moments){0, square(x->rms)};
    double gain = rounding->x_gains ? rounding->x_gains[c] : 1, mean = x->channel_mean[c] / gain;
    return (moments){mean, fmax(square(x->channel_rms[c] / gain) - square(mean), 0)};
}

/* The mean squared error of output channel `m`, from its weights' rounding and its input's. */
static double channel_noise(const kiln_rounding *rounding, size_t m, const kiln_tensor_stats *x,
                            double x_noise, kiln_rounded_channel *channel)
{
    const kiln_filter *f = &rounding->filter;
    kiln_round_channel(rounding, m, channel);
    double noise = 0, shift = 0;
    for (size_t i = 0; i < f->inputs; i++) {
        double sum = 0, squares = 0, power = 0;
        for (size_t k = i * f->taps; k < (i + 1) * f->taps; k++) {
            double error = channel->codes[k] - (double)channel->exact[k];
            sum += error;
            squares += square(error);
            power += square(channel->exact[k]);
        }
        moments in = moments_of(rounding, x, kiln_filter_channel(f, m, i));
        noise += in.variance * ((1 - TAP_CORRELATION) * squares + TAP_CORRELATION * square(sum));
        noise += x_noise * power;
        shift += in.mean * sum;
    }
    return (noise + (rounding->x_means ? 0 : square(shift))) * square(channel->scale);
}

static double mean_square(size_t count, const float *values)
{
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += square(values[i]);
    return total / (double)count;
}

static double static_noise(const kiln_conv_layer *layer, const kiln_choice *choice,
                           const kiln_tensor_stats *x, const kiln_tensor_stats *y)
{
    const kiln_filter *f = &layer->filter;
    kiln_range range = x->ranges[choice->calibration];
    kiln_rounding rounding = kiln_rounding_for(f, choice, x, kiln_grid_unsigned(range).scale);
    float *x_gains = NULL, *y_gains = NULL;
    if (choice->smoothing > 0) {
        rounding.x_gains = x_gains = kiln_gains_find(x, range, f, choice->smoothing);
        y_gains = kiln_gains_find(y, y->ranges[choice->calibration], NULL, 1);
    }
    kiln_rounded_channel channel = {.exact = kiln_alloc(f->inputs * f->taps, sizeof(float)),
                                    .codes = kiln_alloc(f->inputs, f->taps)};
    size_t count = KILN_MIN(f->outputs, (size_t)SAMPLED_CHANNELS);
    double x_noise = grid_noise(x, choice->calibration), noise = 0;
    for (size_t i = 0; i < count; i++)
        noise += channel_noise(&rounding, i * f->outputs / count, x, x_noise, &channel);
    noise = noise / (double)count + grid_noise(y, choice->calibration) *
                                        (y_gains ? mean_square(y->channel_count, y_gains) : 1);
    free(channel.exact);
    free(channel.codes);
    free(x_gains);
    free(y_gains);
    return noise;
}

/* `terms` is the number of products in one output. */
static double dynamic_noise(const kiln_conv_layer *layer, kiln_precision mode,
                            const kiln_tensor_stats *x, double terms)
{
    const kiln_filter *f = &layer->filter;
    kiln_range range = x->ranges[KILN_CALIBRATION_MINMAX];
    double peaks = 0;
    for (size_t m = 0; m < f->outputs; m++)
        peaks += square(kiln_filter_absmax(f, m)) / (double)f->outputs;
    double from_weights = peaks * square(x->rms);
    double from_input = square(fmaxf(-range.min, range.max)) *
                        mean_square(kiln_tensor_count(layer->shape), f->weights);
    return terms * (from_weights + from_input) / square(kiln_conv_code_max(mode)) / 12;
}

double kiln_conv_estimate_error(const kiln_node *node, const kiln_choice *choice,
                                const kiln_stats *stats)
{
    kiln_conv_layer layer;
    if (choice->precision == KILN_PRECISION_FP32)
        return 0;
    if (!kiln_conv_layer_read(node, &layer) || !kiln_conv_mode_is_valid(choice->precision) ||
        choice->weight_only)
        return INFINITY;
    if (layer.is_pretrained)
        return choice->precision == KILN_PRECISION_INT8 ? 0 : INFINITY;
    if (kiln_conv_static_obstacle(node, &layer, stats))
        return INFINITY;

    const kiln_tensor_stats *x = kiln_stats_find(stats, layer.x->name);
    const kiln_tensor_stats *y = kiln_stats_find(stats, kiln_activated_output(node).value->name);
    double terms = kiln_conv_macs(node, stats) / fmax(y->elements_per_sample, 1);
    double noise = kiln_conv_is_dynamic(&layer, choice)
                       ? dynamic_noise(&layer, choice->precision, x, terms)
                       : static_noise(&layer, choice, x, y);
    return sqrt(noise) / fmax(y->rms, KILN_LEAST_RANGE);
}
