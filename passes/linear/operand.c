#include "passes/linear/operand.h"

#include <math.h>

#include "common/numbers.h"
#include "passes/match.h"

/* The type of a Q or DQ node's codes. */
static kiln_dtype code_dtype(const kiln_node *node)
{
    const kiln_value *zero = kiln_node_input(node, 2);
    if (zero)
        return zero->type.dtype;
    if (kiln_node_is(node, "DequantizeLinear"))
        return kiln_node_input(node, 0)->type.dtype;
    int64_t named = kiln_node_int(node, "output_dtype", 0);
    return named ? (kiln_dtype)named : KILN_UINT8;
}

static bool is_8_bits(kiln_dtype dtype)
{
    return dtype == KILN_INT8 || dtype == KILN_UINT8;
}

static int axis_of(const kiln_node *node, const kiln_tensor *source)
{
    int64_t axis = kiln_node_int(node, "axis", 1);
    return (int)(axis < 0 ? axis + source->rank : axis);
}

/* Are the node's scale and zero point constant, and per tensor or per axis of `source`? */
static bool has_plain_scales(const kiln_node *node, const kiln_tensor *source)
{
    const kiln_value *scale = kiln_node_input(node, 1), *zero = kiln_node_input(node, 2);
    if (!kiln_is_float_constant(scale) || kiln_node_int(node, "block_size", 0))
        return false;
    size_t count = kiln_tensor_count(scale->constant);
    if (zero && (!zero->constant || kiln_tensor_count(zero->constant) != count))
        return false;
    int axis = axis_of(node, source);
    return count == 1 || (axis >= 0 && axis < source->rank && (size_t)source->dims[axis] == count);
}

static void scale_at(const kiln_node *node, const kiln_tensor *source, size_t index, float *scale,
                     float *zero)
{
    const kiln_tensor *scales = kiln_node_input(node, 1)->constant;
    size_t count = kiln_tensor_count(scales);
    if (source->rank == 2 && axis_of(node, source) == 0)
        index /= (size_t)source->dims[1];
    const kiln_value *zeros = kiln_node_input(node, 2);
    *scale = ((const float *)scales->data)[index % count];
    *zero = zeros ? (float)kiln_tensor_get(zeros->constant, index % count) : 0;
}

bool kiln_operand_match(kiln_value *value, kiln_operand *operand)
{
    *operand = (kiln_operand){0};
    const kiln_node *transpose = kiln_produced_by(value, "Transpose");
    if (transpose) {
        const kiln_attribute *perm = kiln_node_attribute(transpose, "perm");
        operand->transposed = !perm || (perm->count == 2 && perm->ints[0] == 1);
        value = kiln_node_input(transpose, 0);
    }
    if ((operand->dequantise = kiln_produced_by(value, "DequantizeLinear"))) {
        value = kiln_node_input(operand->dequantise, 0);
        if ((operand->quantise = kiln_produced_by(value, "QuantizeLinear")))
            value = kiln_node_input(operand->quantise, 0);
    }
    operand->source = value;
    const kiln_tensor *source = value ? value->constant : NULL;
    if (!source || source->rank > 2 || !kiln_tensor_count(source) ||
        (transpose && source->rank != 2))
        return false;
    if (operand->dequantise && !has_plain_scales(operand->dequantise, source))
        return false;
    if (operand->quantise)
        return source->dtype == KILN_FLOAT32 && has_plain_scales(operand->quantise, source) &&
               is_8_bits(code_dtype(operand->quantise));
    if (operand->dequantise)
        return is_8_bits(source->dtype) || source->dtype == KILN_INT32;
    return source->dtype == KILN_FLOAT32;
}

float kiln_operand_get(const kiln_operand *operand, size_t index)
{
    const kiln_tensor *source = operand->source->constant;
    if (!operand->dequantise)
        return ((const float *)source->data)[index];

    float value = (float)kiln_tensor_get(source, index), scale, zero;
    if (operand->quantise) {
        float least = code_dtype(operand->quantise) == KILN_INT8 ? INT8_MIN : 0;
        scale_at(operand->quantise, source, index, &scale, &zero);
        value = fminf(fmaxf(rintf(value / scale) + zero, least), least + 255);
    }
    scale_at(operand->dequantise, source, index, &scale, &zero);
    return (value - zero) * scale;
}

/* The scale of each of the result's columns, if all of it is symmetric int8 under such scales. */
static const float *trained_scales(const kiln_operand *operand, float factor, size_t columns)
{
    const kiln_node *node = operand->dequantise;
    const kiln_tensor *source = operand->source->constant;
    if (!node)
        return NULL;
    kiln_dtype dtype = operand->quantise ? code_dtype(operand->quantise) : source->dtype;
    bool per_tensor = kiln_tensor_count(kiln_node_input(node, 1)->constant) == 1;
    if (!is_8_bits(dtype) || (!per_tensor && axis_of(node, source) != !operand->transposed))
        return NULL;

    float *scales = kiln_arena_alloc(node->graph->model->arena, columns, sizeof *scales), zero;
    for (size_t j = 0; j < columns; j++) {
        scale_at(node, source, operand->transposed ? j * (size_t)source->dims[1] : j, &scales[j],
                 &zero);
        scales[j] *= factor;
        if (zero != (dtype == KILN_INT8 ? 0 : 128) || !isnormal(scales[j]))
            return NULL;
    }
    return scales;
}

static void fill_weight(const kiln_operand *operand, float factor, const kiln_tensor *weight)
{
    enum { TILE = 32 };
    size_t rows = (size_t)weight->dims[0], columns = (size_t)weight->dims[1];
    float *out = weight->data;
    for (size_t top = 0; top < rows; top += TILE)
        for (size_t j = 0; j < columns; j++)
            for (size_t i = top; i < KILN_MIN(top + TILE, rows); i++)
                out[i * columns + j] =
                    factor *
                    kiln_operand_get(operand, operand->transposed ? j * rows + i : i * columns + j);
}

kiln_value *kiln_operand_weight(const kiln_operand *operand, float factor)
{
    kiln_value *source = operand->source;
    if (!operand->dequantise && !operand->transposed && factor == 1)
        return source;

    kiln_model *model = source->graph->model;
    const kiln_value *from =
        operand->dequantise ? kiln_node_output(operand->dequantise, 0) : source;
    const char *name =
        kiln_arena_format(model->arena, "%s:kiln%s:%08x", from->name,
                          operand->transposed ? ":T" : "", kiln_float_to_bits(factor));
    kiln_value *weight = kiln_model_value(model, name);
    if (weight && weight->constant && weight->uses.count)
        return weight;

    const int64_t *dims = source->constant->dims;
    int64_t shape[] = {dims[operand->transposed], dims[!operand->transposed]};
    weight = kiln_constant_create(model->graph, name, KILN_FLOAT32, 2, shape, NULL);
    fill_weight(operand, factor, weight->constant);
    weight->trained_scales = trained_scales(operand, factor, (size_t)shape[1]);
    if (!operand->dequantise && factor == 1)
        weight->transpose_of = source->name;
    kiln_model_release_pages(model);
    return weight;
}

static bool per_tensor_scale(const kiln_node *node, double *scale, double *zero)
{
    *zero = 0;
    return kiln_is_float_constant(kiln_node_input(node, 1)) &&
           kiln_is_scalar(kiln_node_input(node, 1), scale) &&
           (!kiln_node_input(node, 2) || kiln_is_scalar(kiln_node_input(node, 2), zero));
}

bool kiln_match_trained_input(const kiln_value *value, kiln_trained_input *trained)
{
    const kiln_node *dequantise = kiln_produced_by(value, "DequantizeLinear");
    const kiln_node *quantise =
        dequantise ? kiln_produced_by(kiln_node_input(dequantise, 0), "QuantizeLinear") : NULL;
    double scale, zero, other_scale, other_zero;
    if (!quantise || !is_8_bits(code_dtype(quantise)) ||
        !per_tensor_scale(quantise, &scale, &zero) ||
        !per_tensor_scale(dequantise, &other_scale, &other_zero) || scale != other_scale ||
        zero != other_zero || !(scale > 0))
        return false;
    *trained = (kiln_trained_input){kiln_node_input(quantise, 0), (float)scale,
                                    (int)zero - (code_dtype(quantise) == KILN_UINT8 ? 128 : 0)};
    return trained->input->type.dtype == KILN_FLOAT32;
}
