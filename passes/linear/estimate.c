/* The error that int8 is expected to add, taking each rounding as uniform noise of one step. */
#include <math.h>

#include "passes/linear/int8.h"
#include "passes/linear/linear.h"
#include "passes/linear/operand.h"

enum { SAMPLED_ROWS = 128, SAMPLED_COLUMNS = 128 };

/* About what compensation leaves of the weights' noise power. Only the ranking depends on it. */
static const double compensated_share = 0.3;

void kiln_linear_request_stats(const kiln_model *model, kiln_stats *stats)
{
    KILN_EACH_NODE (node, model) {
        if (!kiln_node_is_fused(node, KILN_FAMILY_LINEAR))
            continue;
        kiln_stats_request(stats, kiln_node_input(node, KILN_LINEAR_X)->name,
                           KILN_OBSERVE_HISTOGRAM | KILN_OBSERVE_CHANNELS | KILN_OBSERVE_ROWS, -1);
    }
}

/* The square of the input's step, averaged so that loud rows count for more: in a transformer those
 * are the tokens that all others attend to. */
static double input_step_power(const kiln_int8_layer *layer, const kiln_choice *choice)
{
    if (choice->scaling == KILN_SCALING_STATIC)
        return pow(kiln_int8_static_scale(layer, choice, &(kiln_linear_spec){0}), 2);

    const kiln_tensor_stats *input = layer->input;
    size_t rows = input->row_width == layer->depth ? KILN_MIN(input->row_count, SAMPLED_ROWS) : 0;
    if (!rows) /* Nothing then says what a rotation does, which is taken to be the worst. */
        return pow(fmaxf(-input->ranges[0].min, input->ranges[0].max) / 127.0 *
                       (double)KILN_MAX(layer->rotation, 1),
                   2);
    double sum = 0;
    float *row = kiln_alloc(layer->depth, sizeof *row);
    for (size_t i = 0; i < rows; i++) {
        kiln_int8_transform_row(layer, input->rows + i * input->row_count / rows * layer->depth,
                                row);
        float low = INFINITY, high = -INFINITY;
        for (size_t k = 0; k < layer->depth; k++) {
            low = KILN_MIN(low, row[k]);
            high = KILN_MAX(high, row[k]);
        }
        sum += pow(choice->scaling == KILN_SCALING_ROW ? fmaxf(-low, high) / 127.0
                                                       : (high - low) / 255.0,
                   4);
    }
    free(row);
    return sqrt(sum / (double)rows);
}

/* The mean, over the output's columns, of the sum of the squares of their weights. */
static double column_power(const kiln_int8_layer *layer)
{
    double sum = 0;
    for (size_t i = 0; i < layer->depth * layer->width; i++)
        sum += (double)layer->weight[i] * layer->weight[i];
    return sum / (double)layer->width;
}

static double weight_noise(const kiln_int8_layer *layer, const kiln_choice *choice)
{
    double steps = 0, input = 0;
    for (size_t j = 0; j < layer->width; j++)
        steps += (double)layer->scales[j] * layer->scales[j] / (double)layer->width;
    float *powers = kiln_alloc(layer->depth, sizeof *powers);
    kiln_int8_channel_powers(layer, choice->correct_bias, powers);
    for (size_t k = 0; k < layer->depth; k++)
        input += powers[k];
    free(powers);
    return steps / 12 * input * (choice->compensate ? compensated_share : 1);
}

double kiln_linear_estimate_error(const kiln_node *node, const kiln_choice *choice,
                                  const kiln_stats *stats)
{
    const kiln_tensor_stats *output = kiln_stats_find(stats, kiln_node_output(node, 0)->name);
    kiln_int8_layer layer;
    kiln_trained_input trained;
    double error = INFINITY;
    if (!kiln_int8_layer_prepare(node, choice, stats, SAMPLED_COLUMNS, &layer) && layer.input &&
        output) {
        double noise = layer.is_trained ? 0 : weight_noise(&layer, choice);
        if (!kiln_match_trained_input(kiln_node_input(node, KILN_LINEAR_X), &trained))
            noise += input_step_power(&layer, choice) / 12 * column_power(&layer);
        error = sqrt(noise) / fmax(output->rms, KILN_LEAST_RANGE);
    }
    kiln_int8_layer_free(&layer);
    return error;
}
