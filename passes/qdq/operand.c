/* Reading a linear layer's operands through their Q/DQ. */
#include <math.h>

#include "common/numbers.h"
#include "passes/match.h"
#include "passes/qdq/trained.h"

bool kiln_operand_match(kiln_value *value, kiln_operand *operand)
{
    *operand = (kiln_operand){0};
    const kiln_node *transpose = kiln_produced_by(value, "Transpose");
    if (transpose) {
        const kiln_attribute *perm = kiln_node_attribute(transpose, "perm");
        operand->transposed = !perm || (perm->count == 2 && perm->ints[0] == 1);
        value = kiln_node_input(transpose, 0);
    }
    operand->value = value;
    operand->source =
        kiln_is_float_constant(value) ? value->constant : kiln_trained_constant(value);
    const kiln_tensor *source = operand->source;
    if (!source || source->rank > 2 || !kiln_tensor_count(source) ||
        (transpose && source->rank != 2))
        return false;
    if (kiln_affine_read(value->producer, "DequantizeLinear", &operand->up))
        kiln_affine_read_quantiser(kiln_node_input(value->producer, 0), &operand->down);
    return true;
}

float kiln_operand_get(const kiln_operand *operand, size_t index)
{
    const kiln_tensor *source = operand->source;
    if (!operand->up.scale)
        return ((const float *)source->data)[index];
    double steps = operand->down.scale ? kiln_affine_quantise(&operand->down, source, index)
                                       : kiln_tensor_get(source, index);
    return (float)(steps - kiln_affine_zero(&operand->up, source, index)) *
           kiln_affine_scale(&operand->up, source, index);
}

/* The scale of each of the result's columns, if all of it is symmetric int8 under such scales. */
static const float *trained_scales(const kiln_operand *operand, float factor, size_t columns)
{
    const kiln_affine *up = &operand->up;
    if (!up->scale || up->dtype == KILN_INT32 ||
        (kiln_tensor_count(up->scale) > 1 && (up->axis + 2) % 2 != !operand->transposed))
        return NULL;

    float *scales = kiln_arena_alloc(operand->value->graph->model->arena, columns, sizeof *scales);
    for (size_t j = 0; j < columns; j++) {
        size_t at = operand->transposed ? j * (size_t)operand->source->dims[1] : j;
        scales[j] = factor * kiln_affine_scale(up, operand->source, at);
        if (kiln_affine_zero(up, operand->source, at) != (up->dtype == KILN_INT8 ? 0 : 128) ||
            !isnormal(scales[j]))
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
    kiln_value *value = operand->value;
    bool is_plain = value->constant && factor == 1;
    if (is_plain && !operand->transposed)
        return value;

    kiln_model *model = value->graph->model;
    const char *name =
        kiln_arena_format(model->arena, "%s:kiln%s:%08x", value->name,
                          operand->transposed ? ":T" : "", kiln_float_to_bits(factor));
    kiln_value *weight = kiln_model_live_constant(model, name);
    if (weight)
        return weight;

    const int64_t *dims = operand->source->dims;
    int64_t shape[] = {dims[operand->transposed], dims[!operand->transposed]};
    weight = kiln_constant_create(model->graph, name, KILN_FLOAT32, 2, shape, NULL);
    fill_weight(operand, factor, weight->constant);
    weight->trained_scales = trained_scales(operand, factor, (size_t)shape[1]);
    weight->transpose_of = is_plain ? value->name : NULL;
    kiln_model_release_pages(model);
    return weight;
}

bool kiln_match_trained_input(const kiln_value *value, kiln_trained_input *trained)
{
    kiln_affine up, down;
    if (!kiln_affine_read(value->producer, "DequantizeLinear", &up))
        return false;
    kiln_value *input = kiln_affine_read_quantiser(kiln_node_input(value->producer, 0), &down);
    if (!input || kiln_tensor_count(up.scale) != 1 || kiln_tensor_count(down.scale) != 1)
        return false;
    float scale = kiln_affine_scale(&down, NULL, 0);
    int zero = kiln_affine_zero(&down, NULL, 0);
    int shift = down.dtype == KILN_UINT8 ? 128 : 0;
    *trained =
        (kiln_trained_input){input, scale, zero - shift, down.least - shift, down.greatest - shift};
    return scale == kiln_affine_scale(&up, NULL, 0) && zero == kiln_affine_zero(&up, NULL, 0) &&
           down.least <= zero && zero <= down.greatest &&
           trained->input->type.dtype == KILN_FLOAT32;
}
