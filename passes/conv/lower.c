/* The step that lowers convolutions, and the making of IntConv. */
#include "passes/conv/lower.h"

#include "kernels/reference/conv.h"

static void become_int_conv(kiln_node *node, const kiln_conv_layer *layer,
                            const kiln_choice *choice, kiln_map *constants)
{
    kiln_precision mode = choice->precision;
    const kiln_matrix *f = &layer->filter;
    kiln_tensor values = kiln_tensor_like(layer->shape, kiln_conv_quant_dtype(mode), NULL);
    values.data = kiln_alloc(kiln_tensor_size_bytes(&values), 1);
    float *peaks = kiln_alloc(f->outputs, sizeof *peaks);
    for (size_t m = 0; m < f->outputs; m++) {
        float absmax = kiln_matrix_absmax(f, m);
        peaks[m] = KILN_MAX(absmax, KILN_LEAST_RANGE);
        for (size_t i = 0; i < f->inputs; i++) {
            size_t first = kiln_matrix_offset(f, m, i);
            for (size_t k = first; k < first + f->taps; k++)
                kiln_tensor_set(&values, k, kiln_conv_quantise(mode, f->data[k], peaks[m]));
        }
    }

    kiln_value *inputs[KILN_INT_CONV_INPUT_COUNT] = {
        [KILN_INT_CONV_X] = layer->x,
        [KILN_INT_CONV_BIAS] = layer->bias,
    };
    inputs[KILN_INT_CONV_WEIGHT] =
        kiln_constant_share(constants, layer->weight, kiln_dtype_name(values.dtype), values);
    inputs[KILN_INT_CONV_WEIGHT_MAX] =
        kiln_floats_share(constants, layer->weight, "max", f->outputs, peaks);
    free(values.data);
    free(peaks);

    kiln_op_spec op = layer->op;
    op.conv.mode = mode;
    op.conv.per_item = choice->scaling == KILN_SCALING_ROW;
    kiln_node_become_fused(node, &op, inputs);
}

/* All but the chains. */
static void lower_alone(const kiln_lowering *lowering, kiln_node *node, kiln_map *constants)
{
    const kiln_choice *choice = kiln_plan_choice(lowering->plan, node->name);
    kiln_conv_layer layer;
    if (!choice || choice->weight_only || !kiln_conv_mode_is_valid(choice->precision) ||
        !kiln_conv_layer_read(node, &layer))
        return;
    const char *obstacle = NULL;
    kiln_choice applied = {.precision = choice->precision};
    if (layer.is_pretrained && choice->precision == KILN_PRECISION_INT8) {
        kiln_lower_pretrained_conv(node, &layer, constants);
        applied.weight_only = !node->fused;
        applied.scaling = node->fused ? KILN_SCALING_STATIC : KILN_SCALING_NONE;
    } else if (layer.is_pretrained) {
        obstacle = "it stays as it is: it was trained for int8";
    } else if (!kiln_conv_is_dynamic(&layer, choice)) {
        return;
    } else if (kiln_matrix_is_finite(&layer.filter)) {
        bool is_by_item =
            choice->scaling == KILN_SCALING_ROW || choice->scaling == KILN_SCALING_ROW_AFFINE;
        if (choice->scaling)
            applied.scaling = is_by_item ? KILN_SCALING_ROW : KILN_SCALING_TENSOR;
        become_int_conv(node, &layer, &applied, constants);
    } else {
        obstacle = "it stays fp32: its weights are not all finite";
    }
    if (obstacle)
        kiln_model_note(lowering->model, KILN_CONV_PASS, node, "%s", obstacle);
    else
        kiln_lowering_record(lowering, node, applied);
}

/* Convolutions that no plan can hold. */
static void note_if_no_layer(kiln_model *model, const kiln_node *node)
{
    kiln_conv_layer layer;
    if (kiln_node_is(node, "DeformConv"))
        kiln_model_note(model, KILN_CONV_PASS, node,
                        "it stays fp32: a deformable convolution interpolates its input at "
                        "fractional offsets, so its operands are not integers");
    else if (kiln_node_is_among(node, "Conv ConvTranspose") && !kiln_conv_layer_read(node, &layer))
        kiln_model_note(model, KILN_CONV_PASS, node,
                        "it stays as it is: an integer convolution needs constant fp32 weights "
                        "and bias, and one to three spatial axes");
}

void kiln_lower_convs(const kiln_lowering *lowering)
{
    kiln_precision precision = lowering->plan->precision;
    kiln_map constants = {0};
    KILN_EACH_NODE (node, lowering->model) {
        if (kiln_conv_mode_is_valid(precision) || precision == KILN_PRECISION_AUTO)
            note_if_no_layer(lowering->model, node);
        lower_alone(lowering, node, &constants);
    }
    kiln_map_free(&constants);

    kiln_lower_conv_chains(lowering);
    kiln_lower_patch_convs(lowering);
    KILN_EACH_NODE (node, lowering->model)
        kiln_guard_from_fusion(node);
}
