#include "passes/qdq/trained.h"

#include <math.h>

#include "passes/match.h"

static const char QUANTISE[] = "QuantizeLinear", DEQUANTISE[] = "DequantizeLinear";

static bool scales_are_usable(const kiln_value *scale)
{
    if (!kiln_is_float_constant(scale) || scale->constant->rank > 1)
        return false;
    size_t count = kiln_tensor_count(scale->constant);
    for (size_t i = 0; i < count; i++) {
        double value = kiln_tensor_get(scale->constant, i);
        if (!(value > 0 && isfinite(value)))
            return false;
    }
    return count > 0;
}

static kiln_dtype quantised_dtype(const kiln_node *node)
{
    const kiln_value *zero = kiln_node_input(node, 2), *x = kiln_node_input(node, 0);
    if (zero)
        return zero->constant->dtype;
    if (kiln_node_is(node, DEQUANTISE))
        return x->constant ? x->constant->dtype : x->type.dtype;
    kiln_dtype stated = (kiln_dtype)kiln_node_int(node, "output_dtype", 0);
    return stated ? stated : KILN_UINT8;
}

bool kiln_affine_read(const kiln_node *node, const char *op_type, kiln_affine *affine)
{
    if (!kiln_node_is(node, op_type) || !kiln_node_input(node, 0) || !kiln_node_output(node, 0) ||
        kiln_node_int(node, "block_size", 0))
        return false;
    const kiln_value *scale = kiln_node_input(node, 1), *zero = kiln_node_input(node, 2);
    if (!scales_are_usable(scale))
        return false;
    if (zero && (!zero->constant ||
                 kiln_tensor_count(zero->constant) != kiln_tensor_count(scale->constant)))
        return false;
    *affine = (kiln_affine){
        .dtype = quantised_dtype(node),
        .scale = scale->constant,
        .zero = zero ? zero->constant : NULL,
        .axis = kiln_node_int(node, "axis", 1),
    };
    affine->least = affine->dtype == KILN_INT8 ? INT8_MIN : 0;
    affine->greatest = affine->least + UINT8_MAX;
    return affine->dtype == KILN_INT8 || affine->dtype == KILN_UINT8 || affine->dtype == KILN_INT32;
}

kiln_value *kiln_affine_read_quantiser(const kiln_value *quantised, kiln_affine *affine)
{
    const kiln_node *clip = kiln_produced_by(quantised, "Clip");
    const kiln_node *node = clip ? kiln_node_input(clip, 0)->producer : quantised->producer;
    if (!kiln_affine_read(node, QUANTISE, affine) || affine->dtype == KILN_INT32)
        return NULL;
    double low = affine->least, high = affine->greatest;
    if (clip && !(kiln_clip_bounds(clip, &low, &high) && low < high))
        return NULL;
    affine->least = (int)low, affine->greatest = (int)high;
    return kiln_node_input(node, 0);
}

static bool is_per_tensor(const kiln_affine *affine)
{
    return kiln_tensor_count(affine->scale) == 1;
}

static bool fits(const kiln_affine *affine, const kiln_tensor *tensor)
{
    int64_t axis = affine->axis < 0 ? affine->axis + tensor->rank : affine->axis;
    return is_per_tensor(affine) ||
           (axis >= 0 && axis < tensor->rank && tensor->dims[axis] == affine->scale->dims[0]);
}

static size_t entry_of(const kiln_affine *affine, const kiln_tensor *tensor, size_t index)
{
    if (is_per_tensor(affine))
        return 0;
    int64_t axis = affine->axis < 0 ? affine->axis + tensor->rank : affine->axis;
    for (int inner = tensor->rank - 1; inner > axis; inner--)
        index /= (size_t)tensor->dims[inner];
    return index % (size_t)tensor->dims[axis];
}

float kiln_affine_scale(const kiln_affine *affine, const kiln_tensor *tensor, size_t index)
{
    return ((const float *)affine->scale->data)[entry_of(affine, tensor, index)];
}

int kiln_affine_zero(const kiln_affine *affine, const kiln_tensor *tensor, size_t index)
{
    return affine->zero ? (int)kiln_tensor_get_int(affine->zero, entry_of(affine, tensor, index))
                        : 0;
}

int kiln_affine_quantise(const kiln_affine *affine, const kiln_tensor *tensor, size_t index)
{
    float steps = ((const float *)tensor->data)[index] / kiln_affine_scale(affine, tensor, index);
    float whole = rintf(steps) + (float)kiln_affine_zero(affine, tensor, index);
    return (int)fminf(fmaxf(whole, (float)affine->least), (float)affine->greatest);
}

const kiln_tensor *kiln_trained_constant(const kiln_value *value)
{
    kiln_affine up, down;
    if (!value || !kiln_affine_read(value->producer, DEQUANTISE, &up))
        return NULL;
    const kiln_value *quantised = kiln_node_input(value->producer, 0);
    if (quantised->constant)
        return quantised->constant->dtype == up.dtype && fits(&up, quantised->constant)
                   ? quantised->constant
                   : NULL;
    const kiln_value *real = kiln_affine_read_quantiser(quantised, &down);
    if (!real || down.dtype != up.dtype || quantised->is_graph_output)
        return NULL;
    return kiln_is_float_constant(real) && fits(&up, real->constant) && fits(&down, real->constant)
               ? real->constant
               : NULL;
}

void kiln_trained_store_quantised(kiln_value *value)
{
    kiln_value *quantised = kiln_node_input(value->producer, 0);
    kiln_affine affine;
    const kiln_value *source = kiln_affine_read_quantiser(quantised, &affine);
    if (!source)
        return;
    const kiln_tensor *real = source->constant;
    kiln_value *stored = kiln_constant_create(quantised->graph, quantised->name, affine.dtype,
                                              real->rank, real->dims, NULL);
    for (size_t i = 0, count = kiln_tensor_count(real); i < count; i++)
        ((uint8_t *)stored->constant->data)[i] = (uint8_t)kiln_affine_quantise(&affine, real, i);
    kiln_value_replace_uses(quantised, stored);
}

static kiln_value *quantised_of(const kiln_node *node)
{
    return kiln_node_is(node, QUANTISE) ? kiln_node_output(node, 0) : kiln_node_input(node, 0);
}

static bool is_scalar_byte_op(const kiln_node *node, const char *op_type, kiln_affine *affine)
{
    return kiln_affine_read(node, op_type, affine) && is_per_tensor(affine) &&
           affine->dtype != KILN_INT32;
}

bool kiln_trained_is_chainable(const kiln_node *node, const char *op_type)
{
    kiln_affine affine;
    if (!is_scalar_byte_op(node, op_type, &affine))
        return false;
    if (affine.dtype == KILN_UINT8)
        return true;
    const kiln_value *quantised = quantised_of(node);
    if (quantised->is_graph_output || !is_scalar_byte_op(quantised->producer, QUANTISE, &affine))
        return false;
    KILN_EACH (use, quantised->uses)
        if (use->slot != 0 || !is_scalar_byte_op(use->node, DEQUANTISE, &affine))
            return false;
    return true;
}

static void shift_zero(kiln_node *node)
{
    const kiln_value *zero = kiln_node_input(node, 2);
    uint8_t shifted = (uint8_t)(128 + (zero ? kiln_tensor_get_int(zero->constant, 0) : 0));
    const kiln_tensor *scale = kiln_node_input(node, 1)->constant;
    kiln_node_set_input(
        node, 2,
        kiln_constant_create(node->graph, "zero", KILN_UINT8, scale->rank, scale->dims, &shifted));
}

kiln_value *kiln_trained_make_unsigned(kiln_node *node)
{
    kiln_value *old = quantised_of(node);
    if (quantised_dtype(node) == KILN_UINT8)
        return old;
    kiln_value *quantised = kiln_node_renew_output(old->producer, old->name, KILN_UINT8);
    KILN_EACH (use, old->uses)
        shift_zero(use->node);
    shift_zero(quantised->producer);
    kiln_node_remove_attribute(quantised->producer, "output_dtype");
    kiln_value_replace_uses(old, quantised);
    return quantised;
}

/* The runtime removes these ops, or moves a DQ down across them. */
static bool is_dequantised(const kiln_value *value)
{
    while (value &&
           kiln_node_is_among(value->producer, "Cast Dropout Expand Identity MaxPool "
                                               "Reshape Slice Squeeze Transpose Unsqueeze"))
        value = kiln_node_input(value->producer, 0);
    return kiln_produced_by(value, DEQUANTISE) != NULL;
}

bool kiln_pool_is_fused_wrongly(const kiln_node *node)
{
    return kiln_node_attribute(node, "dilations") || kiln_node_int(node, "ceil_mode", 0);
}

/* Between a DQ and a Q, the runtime rounds even an fp32 weight to int8, and multiplies it by uint8
 * in a way that saturates on AVX2. */
static bool is_fused_wrongly(const kiln_node *node)
{
    if (kiln_node_is(node, "AveragePool"))
        return kiln_pool_is_fused_wrongly(node);
    return kiln_node_is_among(node, "Conv ConvTranspose Gemm MatMul") ||
           kiln_node_is_fused(node, KILN_FAMILY_LINEAR);
}

void kiln_guard_from_fusion(kiln_node *node)
{
    kiln_value *x = kiln_node_input(node, 0);
    if (!is_fused_wrongly(node) || !is_dequantised(x) || x->type.dtype != KILN_FLOAT32)
        return;
    /* The runtime sees through Identity, but not through a Sum of one term. */
    kiln_value *copy = KILN_EMIT(node, "Sum", KILN_FLOAT32, x);
    kiln_value_set_type(copy, KILN_FLOAT32, x->type.rank, x->type.dims);
    kiln_node_set_input(node, 0, copy);
}
