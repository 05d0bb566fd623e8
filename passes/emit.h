/* Nodes and constants that several lowerings make. */
#ifndef KILN_PASSES_EMIT_H
#define KILN_PASSES_EMIT_H

#include "passes/graph.h"

/* A constant vector in the graph of `node`. */
#define KILN_INTS(node, ...)                                                                       \
    kiln_constant_ints((node)->graph, "ints", KILN_COUNT(((int64_t[]){__VA_ARGS__})),              \
                       (int64_t[]){__VA_ARGS__})

kiln_value *kiln_emit_cast(kiln_node *before, kiln_value *value, kiln_dtype dtype);
kiln_value *kiln_emit_activation(kiln_node *before, kiln_activation activation, kiln_value *x);

/* Multiplies each of the `count` channels of `x` by its factor, or by its inverse. The channels'
 * axis is followed by `inner_rank` others. */
kiln_value *kiln_scale_channels(kiln_node *before, kiln_value *x, int inner_rank, size_t count,
                                const float *factors, bool inverse);

/* Adds a placeholder after `node`, for new nodes to go before. The caller removes it. */
kiln_node *kiln_node_mark_after(kiln_node *node);

/* Makes a copy of `tensor` a constant named after `source`, in its graph. */
kiln_value *kiln_constant_derive(const kiln_value *source, const char *suffix, kiln_tensor tensor);

/* The same, unless `made` holds an equal one that was made from it too. `made` starts zeroed;
 * release it with kiln_map_free. */
kiln_value *kiln_constant_share(kiln_map *made, const kiln_value *source, const char *suffix,
                                kiln_tensor tensor);

static inline kiln_tensor kiln_vector_of(kiln_dtype dtype, size_t count, const void *data)
{
    return (kiln_tensor){.dtype = dtype, .rank = 1, .dims = {(int64_t)count}, .data = (void *)data};
}

static inline kiln_tensor kiln_tensor_like(const kiln_tensor *shape, kiln_dtype dtype,
                                           const void *data)
{
    kiln_tensor like = *shape;
    like.dtype = dtype, like.data = (void *)data;
    return like;
}

static inline kiln_value *kiln_floats_share(kiln_map *made, const kiln_value *source,
                                            const char *suffix, size_t count, const float *data)
{
    return kiln_constant_share(made, source, suffix, kiln_vector_of(KILN_FLOAT32, count, data));
}

#endif
