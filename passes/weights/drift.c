/* Bias correction for weights that are stored narrow, or that a 16-bit layer reads. All stays fp32
 * here: the later steps round to nearest, and so keep it. */
#include "passes/conv/conv.h"
#include "passes/float/float.h"
#include "passes/linear/linear.h"
#include "passes/quant/bias.h"
#include "passes/weights/weights.h"

/* A shared weight must suit all its readers, and an output of a transposed convolution may see only
 * some of the taps. */
static bool read_layer(const kiln_layer *layer, kiln_matrix *w)
{
    const kiln_value *weight = kiln_layer_weight(layer);
    return kiln_layer_matrix(layer->node, w) && weight->uses.count == 1 &&
           !weight->is_graph_output &&
           !(w->spatial_rank ? w->by_input : kiln_linear_shares_weight(layer->node));
}

static float *replace_input(kiln_node *node, size_t slot, const float *data)
{
    const kiln_value *old = kiln_node_input(node, slot);
    kiln_value *value =
        kiln_constant_derive(old, "corrected", kiln_tensor_like(old->constant, KILN_FLOAT32, data));
    kiln_node_set_input(node, slot, value);
    return value->constant->data;
}

static void correct_layer(const kiln_lowering *lowering, const kiln_layer *layer)
{
    kiln_node *node = layer->node;
    const kiln_choice *choice = kiln_plan_choice(lowering->plan, node->name);
    kiln_dtype dtype = choice ? kiln_storage_dtype(choice->precision) : KILN_DTYPE_UNKNOWN;
    kiln_matrix w;
    kiln_qparams qparams;
    if (!dtype || !choice->correct_bias || !(choice->weight_only || kiln_dtype_is_half(dtype)) ||
        kiln_plan_keeps(lowering->plan, node->name) || !read_layer(layer, &w))
        return;
    const kiln_tensor_stats *input =
        kiln_matrix_input(&w, kiln_stats_find(lowering->stats, kiln_node_input(node, 0)->name));
    if (!input || input->has_non_finite || !kiln_weight_choose_qparams(layer, dtype, &qparams))
        return;

    bool is_narrow = !choice->weight_only && kiln_mixed_supports(node, dtype);
    float *moved, *bias = w.bias ? replace_input(node, kiln_bias_slot(node), NULL) : NULL;
    kiln_bias_correct(&w, input, &qparams, is_narrow ? dtype : KILN_FLOAT32, bias, &moved);
    if (moved)
        replace_input(node, layer->weight_slot, moved);
    if (moved || bias)
        kiln_lowering_record(lowering, node, (kiln_choice){.correct_bias = true});
    free(moved);
    free(qparams.scales);
    kiln_model_release_pages(lowering->model);
}

bool kiln_drift_can_correct(const kiln_layer *layer)
{
    return read_layer(layer, &(kiln_matrix){0});
}

void kiln_drift_request_stats(const kiln_model *model, kiln_stats *stats)
{
    kiln_matrix w;
    kiln_layers layers = kiln_layers_find(model);
    KILN_EACH (layer, layers)
        if (read_layer(layer, &w))
            kiln_stats_request(stats, kiln_node_input(layer->node, 0)->name, KILN_OBSERVE_CHANNELS,
                               kiln_matrix_channel_axis(&w));
}

void kiln_lower_correct_drift(const kiln_lowering *lowering)
{
    kiln_layers layers = kiln_layers_find(lowering->model);
    KILN_EACH (layer, layers)
        correct_layer(lowering, layer);
}
