#include "passes/emit.h"

#include <inttypes.h>
#include <string.h>

#include "common/fingerprint.h"

kiln_value *kiln_emit_cast(kiln_node *before, kiln_value *value, kiln_dtype dtype)
{
    kiln_value *cast = KILN_EMIT(before, "Cast", dtype, value);
    kiln_node_set_int(cast->producer, "to", dtype);
    return cast;
}

kiln_value *kiln_emit_activation(kiln_node *before, kiln_activation activation, kiln_value *x)
{
    kiln_dtype dtype = x->type.dtype;
    if (activation == KILN_ACTIVATION_NONE)
        return x;
    if (activation == KILN_ACTIVATION_SILU)
        return KILN_EMIT(before, "Mul", dtype, x, KILN_EMIT(before, "Sigmoid", dtype, x));
    kiln_value *y =
        KILN_EMIT(before, activation == KILN_ACTIVATION_RELU ? "Relu" : "Gelu", dtype, x);
    if (activation == KILN_ACTIVATION_GELU_TANH)
        kiln_node_set_string(y->producer, "approximate", "tanh");
    return y;
}

kiln_value *kiln_scale_channels(kiln_node *before, kiln_value *x, int inner_rank, size_t count,
                                const float *factors, bool inverse)
{
    const int64_t dims[1 + KILN_CONV_MAX_RANK] = {(int64_t)count, 1, 1, 1};
    kiln_value *constant =
        kiln_constant_create(before->graph, "gains", KILN_FLOAT32, 1 + inner_rank, dims, NULL);
    for (size_t c = 0; c < count; c++)
        ((float *)constant->constant->data)[c] = inverse ? 1 / factors[c] : factors[c];
    return KILN_EMIT(before, "Mul", KILN_FLOAT32, x, constant);
}

kiln_node *kiln_node_mark_after(kiln_node *node)
{
    return kiln_node_create(node->graph, node->next, "Identity", "mark", 0, NULL);
}

kiln_value *kiln_constant_derive(const kiln_value *source, const char *suffix, kiln_tensor tensor)
{
    const char *name =
        kiln_arena_format(source->graph->model->arena, "%s_%s", source->name, suffix);
    return kiln_constant_create(source->graph, name, tensor.dtype, tensor.rank, tensor.dims,
                                tensor.data);
}

kiln_value *kiln_constant_share(kiln_map *made, const kiln_value *source, const char *suffix,
                                kiln_tensor tensor)
{
    size_t size_bytes = kiln_tensor_size_bytes(&tensor);
    const char *key =
        kiln_arena_format(source->graph->model->arena, "%s %s %zu %" PRIx64, source->name, suffix,
                          size_bytes, kiln_fingerprint(tensor.data, size_bytes));
    kiln_value *constant = kiln_map_get(made, key);
    if (!constant || memcmp(constant->constant->data, tensor.data, size_bytes) != 0)
        kiln_map_put(made, key, constant = kiln_constant_derive(source, suffix, tensor));
    return constant;
}
