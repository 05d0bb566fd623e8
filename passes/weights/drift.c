/* Bias correction for weights that are stored narrow, or that a 16-bit layer reads.
 *
 * An input whose channels have a mean turns the weights' rounding errors into a drift of the
 * output's mean, the same at every position, which no later sum averages away. The bias takes up as
 * much of the drift as its type can hold. For the rest, a few weights move to their other
 * neighbour on the grid. All stays fp32 here: the later steps round to nearest, and so keep it. */
#include <math.h>
#include <string.h>

#include "passes/conv/layer.h"
#include "passes/float/casts.h"
#include "passes/float/op_classes.h"
#include "passes/linear/linear.h"
#include "passes/lower.h"
#include "passes/match.h"
#include "passes/weights/weights.h"

enum { MAX_MOVES = 16 };

/* A drift whose square is under this share of the rounding's variance is not worth a move. */
static const double negligible_drift = 0.01;

/* What giving one weight its other neighbour would add to the output's drift and variance. */
typedef struct {
    size_t at;
    float to, drift, variance;
} move;

typedef struct {
    kiln_node *node;
    size_t weight_slot, bias_slot;
    kiln_filter filter;
    const kiln_tensor_stats *seen;
    kiln_coding coding;
    kiln_dtype bias_dtype;
    move *moves;
    float *moved_weights; /* NULL until the first move. */
} corrector;

/* A shared weight must suit all its readers, and an output of a transposed convolution may see only
 * some of the taps. */
static bool read_layer(const kiln_layer *layer, corrector *c)
{
    kiln_node *node = layer->node;
    const kiln_value *weight = kiln_node_input(node, layer->weight_slot);
    kiln_filter_layer product;
    if (!kiln_filter_layer_read(node, &product) || weight->uses.count > 1 ||
        weight->is_graph_output ||
        (layer->kind == KILN_LAYER_LINEAR ? kiln_linear_shares_weight(node)
                                          : product.filter.transposed))
        return false;
    *c = (corrector){.node = node,
                     .weight_slot = layer->weight_slot,
                     .bias_slot = product.bias_slot,
                     .filter = product.filter};
    return true;
}

/* Gives the node a copy of that input, to be changed. */
static float *own_input(kiln_node *node, size_t slot)
{
    const kiln_value *value = kiln_node_input(node, slot);
    const kiln_tensor *tensor = value->constant;
    const char *name = kiln_arena_format(node->graph->model->arena, "%s_corrected", value->name);
    kiln_value *copy =
        kiln_constant_create(value->graph, name, KILN_FLOAT32, tensor->rank, tensor->dims, NULL);
    kiln_node_set_input(node, slot, copy);
    return memcpy(copy->constant->data, tensor->data, kiln_tensor_count(tensor) * sizeof(float));
}

/* Fills `moves` for output channel `m`, and returns the drift of rounding to nearest. */
static double list_moves(const corrector *c, size_t m, double *variance)
{
    const kiln_filter *filter = &c->filter;
    float scale = c->coding.scales[m % c->coding.channel_count];
    move *next = c->moves;
    double drift = *variance = 0;
    for (size_t i = 0; i < filter->inputs; i++) {
        size_t channel = kiln_filter_channel(filter, m, i), at = kiln_filter_offset(filter, m, i);
        float mean = c->seen->channel_mean[channel], rms = c->seen->channel_rms[channel];
        float spread = fmaxf(rms * rms - mean * mean, 0);
        for (size_t end = at + filter->taps; at < end; at++) {
            float exact = filter->weights[at];
            kiln_neighbours grid = kiln_coding_neighbours(c->coding.dtype, scale, exact);
            float near = grid.nearest - exact, far = grid.other - exact;
            drift += near * mean;
            *variance += near * near * spread;
            *next++ =
                (move){at, grid.other, (far - near) * mean, (far * far - near * near) * spread};
        }
    }
    return drift;
}

static void move_weights(corrector *c, double drift, double variance)
{
    move *end = c->moves + c->filter.inputs * c->filter.taps;
    for (int made = 0; made < MAX_MOVES && drift * drift > negligible_drift * variance; made++) {
        move *best = NULL;
        double least = drift * drift;
        for (move *each = c->moves; each < end; each++) {
            double left = (drift + each->drift) * (drift + each->drift) + each->variance;
            if (left < least)
                best = each, least = left;
        }
        if (!best)
            return;
        if (!c->moved_weights)
            c->moved_weights = own_input(c->node, c->weight_slot);
        c->moved_weights[best->at] = best->to;
        drift += best->drift;
        *best = *--end;
    }
}

static void correct(corrector *c)
{
    float *bias = c->filter.bias ? own_input(c->node, c->bias_slot) : NULL;
    c->moves = kiln_alloc(c->filter.inputs * c->filter.taps, sizeof *c->moves);
    for (size_t m = 0; m < c->filter.outputs; m++) {
        double variance, drift = list_moves(c, m, &variance);
        float corrected = bias ? (float)(bias[m] - drift) : NAN;
        if (c->bias_dtype != KILN_FLOAT32)
            corrected = kiln_coding_neighbours(c->bias_dtype, 1, corrected).nearest;
        if (bias && isfinite(corrected)) {
            drift += (double)corrected - bias[m];
            bias[m] = corrected;
        }
        move_weights(c, drift, variance);
    }
    free(c->moves);
}

static void correct_layer(const kiln_lowering *lowering, const kiln_layer *layer)
{
    const kiln_choice *choice = kiln_plan_choice(lowering->plan, layer->node->name);
    kiln_dtype dtype = choice ? kiln_storage_dtype(choice->precision) : KILN_DTYPE_UNKNOWN;
    corrector c;
    if (!dtype || !choice->correct_bias || !(choice->weight_only || kiln_dtype_is_half(dtype)) ||
        kiln_plan_keeps(lowering->plan, layer->node->name) || !read_layer(layer, &c))
        return;
    c.seen = kiln_stats_find(lowering->stats, kiln_node_input(c.node, 0)->name);
    c.bias_dtype =
        !choice->weight_only && kiln_mixed_supports(c.node, dtype) ? dtype : KILN_FLOAT32;
    if (!c.seen || c.seen->has_non_finite ||
        !kiln_has_channels(c.seen, c.filter.channel_axis, c.filter.groups * c.filter.inputs) ||
        !kiln_weight_choose_coding(layer, dtype, &c.coding))
        return;
    correct(&c);
    free(c.coding.scales);
    kiln_model_release_pages(lowering->model);
}

bool kiln_drift_can_correct(const kiln_layer *layer)
{
    return read_layer(layer, &(corrector){0});
}

void kiln_drift_request_stats(const kiln_model *model, kiln_stats *stats)
{
    kiln_layers layers = {0};
    kiln_layers_find(model, &layers);
    KILN_EACH (layer, layers) {
        corrector c;
        if (read_layer(layer, &c))
            kiln_stats_request(stats, kiln_node_input(c.node, 0)->name, KILN_OBSERVE_CHANNELS,
                               c.filter.channel_axis);
    }
    free(layers.items);
}

void kiln_lower_correct_drift(const kiln_lowering *lowering)
{
    kiln_layers layers = {0};
    kiln_layers_find(lowering->model, &layers);
    KILN_EACH (layer, layers)
        correct_layer(lowering, layer);
    free(layers.items);
}
