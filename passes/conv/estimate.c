/* What planning asks about a convolution: the statistics it needs, its cost and its error. */
#include "passes/conv/lower.h"

enum { SAMPLED_PIXELS = 256 };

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
            bool pixels = calibrate && kiln_gptq_suits(&layer.filter);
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
    const kiln_matrix *f = &layer.filter;
    const kiln_tensor_stats *x = kiln_stats_find(stats, layer.x->name);
    const kiln_tensor_stats *y = kiln_stats_find(stats, kiln_activated_output(node).value->name);
    if (!x || !y)
        return 0;
    size_t fan_out = f->outputs / f->groups * f->taps, fan_in = f->inputs * f->taps;
    return f->by_input ? x->elements_per_sample * (double)fan_out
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

static double mean_square(size_t count, const float *values)
{
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += square(values[i]);
    return total / (double)count;
}

static double static_noise(kiln_arena *arena, kiln_int8_setup setup, const kiln_tensor_stats *y)
{
    const kiln_tensor_stats *x = setup.seen;
    kiln_calibration method = setup.choice.calibration;
    float alpha = setup.choice.smoothing;
    const float *y_gains = kiln_transform_equalise(arena, y, y->ranges[method], NULL, alpha);
    setup.is_equalised = true;
    setup.gains = kiln_transform_equalise(arena, x, x->ranges[method], &setup.weight, alpha);
    setup.x_scale = kiln_grid_unsigned(x->ranges[method]).scale;
    kiln_int8 q = kiln_int8_prepare(arena, setup);
    return kiln_int8_noise(&q, grid_noise(x, method)) +
           grid_noise(y, method) * (y_gains ? mean_square(y->channel_count, y_gains) : 1);
}

/* The sampled pixels stand for one image. */
static double patch_noise(kiln_arena *arena, kiln_int8_setup setup, bool by_pixel)
{
    kiln_int8 q = kiln_int8_prepare(arena, setup);
    const kiln_transform *t = &q.transform;
    kiln_range spans[SAMPLED_PIXELS];
    size_t count = t->input ? kiln_transform_spans(t, SAMPLED_PIXELS, spans) : 0;
    if (!count)
        spans[count++] = t->input ? kiln_transform_extremes(t) : setup.seen->ranges[0];
    for (; !by_pixel && count > 1; count--)
        spans[0] = kiln_range_join(spans[0], spans[count - 1]);
    double power = 0;
    for (size_t i = 0; i < count; i++)
        power += square((double)spans[i].max - spans[i].min) / (double)count;
    return kiln_int8_noise(&q, power / square(UINT8_MAX) / 12);
}

/* `terms` is the number of products in one output. */
static double dynamic_noise(const kiln_conv_layer *layer, kiln_precision mode,
                            const kiln_tensor_stats *x, double terms)
{
    const kiln_matrix *f = &layer->filter;
    kiln_range range = x->ranges[KILN_CALIBRATION_MINMAX];
    double peaks = 0;
    for (size_t m = 0; m < f->outputs; m++)
        peaks += square(kiln_matrix_absmax(f, m)) / (double)f->outputs;
    double from_weights = peaks * square(x->rms);
    double from_input = square(fmaxf(-range.min, range.max)) *
                        mean_square(kiln_tensor_count(layer->shape), f->data);
    return terms * (from_weights + from_input) / square(kiln_conv_quant_max(mode)) / 12;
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
    kiln_int8_setup setup = {layer.filter, x, *choice, .is_estimate = true, .x_scale = INFINITY};
    kiln_arena *arena = kiln_arena_create();
    double noise = kiln_patch_is_chosen(&layer, choice, &patch)
                       ? patch_noise(arena, setup, patch.form == KILN_PATCH_INT8_BY_PIXEL)
                   : kiln_conv_is_dynamic(&layer, choice)
                       ? dynamic_noise(&layer, choice->precision, x, terms)
                       : static_noise(arena, setup, y);
    kiln_arena_destroy(arena);
    return sqrt(noise) / fmax(y->rms, KILN_LEAST_RANGE);
}
