/* BlockLinear as MatMulNBits, whose weight is unsigned and holds each column's blocks in a row. */
#include "passes/targets/onnxruntime/spell.h"

enum { INT8_ACTIVATIONS = 4 }; /* The `accuracy_level` that the kernel's arithmetic has. */

typedef struct {
    kiln_value *weight, *scales;
} operands;

static operands repack_int4(kiln_speller *s, kiln_node *node, size_t depth, size_t width)
{
    const kiln_value *weight = kiln_node_input(node, KILN_LINEAR_WEIGHT);
    const uint16_t *by_block = kiln_node_input(node, KILN_LINEAR_WEIGHT_SCALE)->constant->data;
    size_t blocks = KILN_CEIL_DIV(depth, KILN_BLOCK_SIZE), row_bytes = blocks * KILN_BLOCK_SIZE / 2;
    uint8_t *bytes = kiln_alloc(width, row_bytes);
    uint16_t *scales = kiln_alloc(width * blocks, sizeof *scales);
    for (size_t block = 0; block < blocks; block++)
        for (size_t n = 0; n < width; n++) {
            scales[n * blocks + block] = by_block[block * width + n];
            for (size_t k = block * KILN_BLOCK_SIZE; k < (block + 1) * KILN_BLOCK_SIZE; k++) {
                int64_t value =
                    k < depth ? kiln_tensor_get_int(weight->constant, k * width + n) : 0;
                bytes[n * row_bytes + k / 2] |= (uint8_t)((value + 8) << k % 2 * 4);
            }
        }
    kiln_tensor packed = {
        KILN_UINT8, 3, {(int64_t)width, (int64_t)blocks, KILN_BLOCK_SIZE / 2}, bytes};
    operands made = {kiln_constant_share(&s->packed, weight, "packed", packed),
                     kiln_constant_share(&s->packed, weight, "scale",
                                         kiln_vector_of(KILN_FLOAT16, width * blocks, scales))};
    made.scales = kiln_emit_cast(node, made.scales, KILN_FLOAT32);
    free(bytes);
    free(scales);
    return made;
}

/* The runtime folds all this as it loads the model, and a tied table still shares the values. */
static operands emit_int8(kiln_node *node, int64_t depth, int64_t width)
{
    int64_t blocks = KILN_CEIL_DIV(depth, KILN_BLOCK_SIZE),
            spare = blocks * KILN_BLOCK_SIZE - depth;
    kiln_value *w =
        KILN_EMIT(node, "Transpose", KILN_INT8, kiln_node_input(node, KILN_LINEAR_WEIGHT));
    if (spare)
        w = KILN_EMIT(node, "Pad", KILN_INT8, w, KILN_INTS(node, 0, 0, 0, spare));
    kiln_value *sign =
        kiln_constant_create(node->graph, "sign", KILN_UINT8, 0, NULL, &(uint8_t){128});
    w = KILN_EMIT(node, "BitwiseXor", KILN_UINT8, kiln_emit_cast(node, w, KILN_UINT8), sign);
    w = KILN_EMIT(node, "Reshape", KILN_UINT8, w, KILN_INTS(node, width, blocks, KILN_BLOCK_SIZE));

    kiln_value *scales = kiln_node_input(node, KILN_LINEAR_WEIGHT_SCALE);
    scales = KILN_EMIT(node, "Unsqueeze", KILN_FLOAT32, scales, KILN_INTS(node, 1));
    scales = KILN_EMIT(node, "Expand", KILN_FLOAT32, scales, KILN_INTS(node, width, blocks));
    return (operands){w, KILN_EMIT(node, "Reshape", KILN_FLOAT32, scales, KILN_INTS(node, -1))};
}

void kiln_ort_spell_blocks(kiln_speller *s, kiln_node *node)
{
    kiln_linear_spec spec = node->fused->linear;
    const int64_t *dims = kiln_node_input(node, KILN_LINEAR_WEIGHT)->constant->dims;
    bool is_int4 = spec.weight_dtype == KILN_INT4;
    operands o = is_int4 ? repack_int4(s, node, (size_t)dims[0], (size_t)dims[1])
                         : emit_int8(node, dims[0], dims[1]);
    kiln_value *residual = kiln_node_input(node, KILN_LINEAR_RESIDUAL);
    kiln_value *bias = kiln_node_input(node, KILN_LINEAR_BIAS);
    kiln_value *inputs[] = {
        kiln_node_input(node, KILN_LINEAR_X), o.weight, o.scales, NULL, NULL, bias};
    kiln_node_become(node, "MatMulNBits", bias ? KILN_COUNT(inputs) : 3, inputs);
    node->domain = KILN_CONTRIB_DOMAIN;
    kiln_node_set_int(node, "K", dims[0]);
    kiln_node_set_int(node, "N", dims[1]);
    kiln_node_set_int(node, "bits", is_int4 ? 4 : 8);
    kiln_node_set_int(node, "block_size", KILN_BLOCK_SIZE);
    kiln_node_set_int(node, "accuracy_level", INT8_ACTIVATIONS);
    kiln_ort_emit_epilogue(node, spec.activation, residual);
}
