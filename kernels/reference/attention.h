/* Attention, written to be believed. */
#ifndef KILN_KERNELS_REFERENCE_ATTENTION_H
#define KILN_KERNELS_REFERENCE_ATTENTION_H

#include "kernels/reference/shapes.h"

/* Element [b, h, r, c] is at offset + b·batch + h·head + r·row + c·column, counted in elements. An
 * axis that broadcasts has the stride 0. For k and v, h is the key and value head. */
typedef struct {
    size_t offset, batch, head, row, column;
} kiln_attention_strides;

typedef struct {
    size_t batch, queries, keys;
    kiln_attention_strides q, k, v, y; /* Their `column` is 1. */
    kiln_attention_strides keep, mask; /* Rows are queries and columns are keys. */
} kiln_attention_shape;

/* How q, k, v or y holds its heads. */
typedef struct {
    kiln_layout layout;
    int64_t heads, size, offset;
} kiln_heads_operand;

/* Gives [batch, heads, length, size]. False if the tensor is not laid out so. */
bool kiln_heads_shape(const kiln_tensor *tensor, kiln_heads_operand o, kiln_tensor *shape);
kiln_attention_strides kiln_heads_strides(const kiln_tensor *tensor, kiln_heads_operand o);

/* For a tensor that broadcasts to four axes. */
kiln_attention_strides kiln_broadcast_strides(const kiln_tensor *tensor);

kiln_status kiln_attention_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                   kiln_tensor *outputs, kiln_error *err);
kiln_attention_shape kiln_attention_shape_of(const kiln_op_spec *spec, const kiln_tensor *inputs);

/* The spec that kernels follow for these inputs, which may broadcast to more heads or queries. */
kiln_attention_spec kiln_attention_spec_of(const kiln_op_spec *spec, const kiln_tensor *inputs);

/* Scores are rounded to fp32 before and after the mask is added: a mask of the lowest float then
 * swallows them, as it does in the body. */
void kiln_attention_reference(const kiln_op_spec *spec, const kiln_tensor *inputs,
                              kiln_tensor *outputs);

static inline size_t kiln_attention_index(const kiln_attention_strides *strides, size_t batch,
                                          size_t head, size_t row, size_t column)
{
    return strides->offset + batch * strides->batch + head * strides->head + row * strides->row +
           column * strides->column;
}

#endif
