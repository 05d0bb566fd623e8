/* BlockLinear as MatMulNBits, whose weight is unsigned and holds each column's blocks in a row. */
#include "kernels/quantise/hadamard.h"
#include "passes/blocked/blocked.h"
#include "passes/targets/onnxruntime/spell.h"

enum { INT8_ACTIVATIONS = 4 }; /* The `accuracy_level` that the kernel's arithmetic has. */

typedef struct {
    kiln_value *weight, *scales;
} operands;

static operands repack_int4(kiln_speller *s, kiln_node *node)
{
    const kiln_value *weight = kiln_node_input(node, KILN_LINEAR_WEIGHT);
    kiln_arena *scratch = kiln_arena_create();
    kiln_blocked_weight packed = kiln_blocked_by_column(
        weight->constant, kiln_node_input(node, KILN_LINEAR_WEIGHT_SCALE)->constant, scratch);
    kiln_value *bytes = kiln_constant_share(&s->packed, weight, "packed", packed.values);
    kiln_value *scales = kiln_constant_share(&s->packed, weight, "scale", packed.scales);
    kiln_arena_destroy(scratch);
    scales = kiln_emit_cast(node, scales, KILN_FLOAT32);
    return (operands){bytes, KILN_EMIT(node, "Reshape", KILN_FLOAT32, scales, KILN_INTS(node, -1))};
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

static kiln_value *emit_rotated(kiln_node *at, kiln_value *x)
{
    float matrix[KILN_BLOCK_SIZE][KILN_BLOCK_SIZE] = {0};
    for (size_t i = 0; i < KILN_BLOCK_SIZE; i++)
        matrix[i][i] = 1;
    kiln_hadamard((float *)matrix, KILN_BLOCK_SIZE, KILN_BLOCK_SIZE);
    kiln_value *hadamard =
        kiln_constant_create(at->graph, "hadamard", KILN_FLOAT32, 2,
                             (int64_t[]){KILN_BLOCK_SIZE, KILN_BLOCK_SIZE}, matrix);
    kiln_value *runs =
        KILN_EMIT(at, "Reshape", KILN_FLOAT32, x, KILN_INTS(at, -1, KILN_BLOCK_SIZE));
    kiln_value *rotated = KILN_EMIT(at, "MatMul", KILN_FLOAT32, runs, hadamard);
    rotated =
        KILN_EMIT(at, "Reshape", KILN_FLOAT32, rotated, KILN_EMIT(at, "Shape", KILN_INT64, x));
    kiln_node_set_int(rotated->producer, "allowzero", 1);
    return rotated;
}

void kiln_ort_spell_blocks(kiln_speller *s, kiln_node *node)
{
    kiln_linear_spec spec = node->fused->linear;
    const int64_t *dims = kiln_node_input(node, KILN_LINEAR_WEIGHT)->constant->dims;
    bool is_int4 = spec.weight_dtype == KILN_INT4;
    operands o = is_int4 ? repack_int4(s, node) : emit_int8(node, dims[0], dims[1]);
    kiln_value *residual = kiln_node_input(node, KILN_LINEAR_RESIDUAL);
    kiln_value *bias = kiln_node_input(node, KILN_LINEAR_BIAS);
    kiln_value *x = kiln_node_input(node, KILN_LINEAR_X);
    kiln_value *inputs[] = {
        spec.rotation ? emit_rotated(node, x) : x, o.weight, o.scales, NULL, NULL, bias};
    kiln_node_become(node, "MatMulNBits", bias ? KILN_COUNT(inputs) : 3, inputs);
    node->domain = KILN_CONTRIB_DOMAIN;
    kiln_node_set_int(node, "K", dims[0]);
    kiln_node_set_int(node, "N", dims[1]);
    kiln_node_set_int(node, "bits", is_int4 ? 4 : 8);
    kiln_node_set_int(node, "block_size", KILN_BLOCK_SIZE);
    kiln_node_set_int(node, "accuracy_level", INT8_ACTIVATIONS);
    kiln_ort_emit_epilogue(node, spec.activation, residual);
}
