/* What planning asks about a convolution: the statistics it needs, its cost and its error. */
#include <math.h>

#include "passes/conv/compensate.h"
#include "passes/conv/conv.h"
#include "passes/conv/operands.h"
#include "passes/conv/patches.h"

/* So many output channels, evenly spread, stand for all. */
enum { SAMPLED_CHANNELS = 48, SAMPLED_PIXELS = 256 };

/* About what compensation across channels leaves of the weights' noise power. */
#define COMPENSATED_SHARE 0.35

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
            bool pixels = calibrate && kiln_filter_wants_pixels(&layer.filter);
            kiln_stats_request(stats, layer.x->name, wanted | (pixels ? KILN_OBSERVE_ROWS : 0), 1);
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

/* Mean squared errors of an output. */
typedef struct {
    double from_weights;
    double input_gain; /* From that of the input's rounding. */
} noises;

static void add_channel_noise(const kiln_rounding *rounding, size_t m, const kiln_tensor_stats *x,
                              kiln_rounded_channel *channel, noises *total)
{
    const kiln_filter *f = &rounding->filter;
    kiln_round_channel(rounding, m, channel);
    double noise = 0, shift = 0, power = 0;
    for (size_t i = 0; i < f->inputs; i++) {
        double sum = 0, squares = 0;
        for (size_t k = i * f->taps; k < (i + 1) * f->taps; k++) {
            double error = channel->codes[k] - (double)channel->exact[k];
            sum += error;
            squares += square(error);
            power += square(channel->exact[k]);
        }
        moments in = moments_of(rounding, x, kiln_filter_channel(f, m, i));
        noise += in.variance * ((1 - TAP_CORRELATION) * squares + TAP_CORRELATION * square(sum));
        shift += in.mean * sum;
    }
    total->from_weights +=
        (noise + (rounding->x_means ? 0 : square(shift))) * square(channel->scale);
    total->input_gain += power * square(channel->scale);
}

/* The mean squared error of an output, from the weights' rounding and from `x_noise`. */
static double product_noise(kiln_rounding rounding, const kiln_tensor_stats *x, double x_noise)
{
    const kiln_filter *f = &rounding.filter;
    bool across_channels = rounding.compensate && kiln_filter_wants_pixels(f);
    rounding.compensate &= !across_channels;
    kiln_rounded_channel channel = {.exact = kiln_alloc(f->inputs * f->taps, sizeof(float)),
                                    .codes = kiln_alloc(f->inputs, f->taps)};
    size_t count = KILN_MIN(f->outputs, (size_t)SAMPLED_CHANNELS);
    noises total = {0};
    for (size_t i = 0; i < count; i++)
        add_channel_noise(&rounding, i * f->outputs / count, x, &channel, &total);
    free(channel.exact);
    free(channel.codes);
    return (total.from_weights * (across_channels ? COMPENSATED_SHARE : 1) +
            total.input_gain * x_noise) /
           (double)count;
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
    double noise =
        product_noise(rounding, x, grid_noise(x, choice->calibration)) +
        grid_noise(y, choice->calibration) * (y_gains ? mean_square(y->channel_count, y_gains) : 1);
    free(x_gains);
    free(y_gains);
    return noise;
}

/* The mean square of the range that v is quantised over. The sampled pixels stand for one image. */
static double span_power(const kiln_int8_layer *basis, const kiln_tensor_stats *x, bool by_pixel)
{
    if (!basis->input)
        return square((double)x->ranges[0].max - x->ranges[0].min);
    const float *const extremes[] = {x->channel_min, x->channel_max};
    size_t pixels = KILN_MIN(x->row_count, (size_t)SAMPLED_PIXELS), count = pixels ? pixels : 2;
    float *v = kiln_alloc(basis->depth, sizeof *v), least = INFINITY, greatest = -INFINITY;
    double power = 0;
    for (size_t i = 0; i < count; i++) {
        float low = INFINITY, high = -INFINITY;
        kiln_int8_transform_row(
            basis, pixels ? x->rows + i * x->row_count / pixels * basis->depth : extremes[i], v);
        for (size_t c = 0; c < basis->depth; c++)
            low = KILN_MIN(low, v[c]), high = KILN_MAX(high, v[c]);
        power += square((double)high - low) / (double)count;
        least = fminf(least, low), greatest = fmaxf(greatest, high);
    }
    free(v);
    return by_pixel && pixels ? power : square((double)greatest - least);
}

static double patch_noise(const kiln_filter *f, const kiln_choice *choice,
                          const kiln_tensor_stats *x, bool by_pixel)
{
    kiln_patch_operands operands = kiln_patch_operands_find(f, choice, x, SAMPLED_CHANNELS);
    double x_noise = span_power(&operands.basis, x, by_pixel) / square(UINT8_MAX) / 12;
    double noise = product_noise(operands.rounding, &operands.seen, x_noise);
    kiln_patch_operands_free(&operands);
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
    kiln_patch_conv_spec patch;
    double noise =
        kiln_patch_is_chosen(&layer, choice, &patch)
            ? patch_noise(&layer.filter, choice, x, patch.form == KILN_PATCH_INT8_BY_PIXEL)
        : kiln_conv_is_dynamic(&layer, choice) ? dynamic_noise(&layer, choice->precision, x, terms)
                                               : static_noise(&layer, choice, x, y);
    return sqrt(noise) / fmax(y->rms, KILN_LEAST_RANGE);
}
