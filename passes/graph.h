/* The graph IR.
 *
 * A model's arena owns its graphs, nodes and values; a removed node stays readable until the model
 * is destroyed. Nodes are kept in execution order. Value names, and node names once repaired, are
 * unique across the whole model. A node in a subgraph points straight at the outer values that it
 * reads, and counts among their uses. Read the fields freely; change edges only through the
 * functions here. */
#ifndef KILN_PASSES_GRAPH_H
#define KILN_PASSES_GRAPH_H

#include "common/arena.h"
#include "common/map.h"
#include "common/tensor.h"
#include "kernels/ops/op.h"

typedef struct kiln_model kiln_model;
typedef struct kiln_graph kiln_graph;
typedef struct kiln_node kiln_node;
typedef struct kiln_value kiln_value;
typedef struct kiln_weights kiln_weights;

typedef struct {
    int64_t size;       /* Negative if unknown. */
    const char *symbol; /* Or NULL. */
} kiln_dim;

typedef struct {
    kiln_dtype dtype; /* KILN_DTYPE_UNKNOWN if unknown, or if the value is no tensor. */
    int rank;         /* Negative if unknown. */
    const kiln_dim *dims;
} kiln_type;

typedef struct {
    kiln_node *node;
    size_t slot;
} kiln_use;

struct kiln_value {
    const char *name;
    kiln_graph *graph;
    kiln_node *producer; /* NULL for inputs and initialisers. */
    KILN_VECTOR(kiln_use) uses;
    kiln_type type;
    bool is_graph_input, is_graph_output;

    /* An initialiser's data, never changed once filled. NULL for other values, and for initialisers
     * that Kiln only carries along (strings, 4-bit types, very sparse ones, inputs' defaults). */
    const kiln_tensor *constant;

    /* Of a linear layer's weight: the constant that it is a transposed copy of, and the scales of
     * its columns if it was trained as int8. Either may be NULL. */
    const char *transpose_of;
    const float *trained_scales;

    /* What the file said beyond the above, to be written back. */
    const struct Onnx__ValueInfoProto *info;
    const struct Onnx__TensorProto *tensor;
};

/* ONNX's own numbers. An attribute of another kind is carried along in `origin`. */
typedef enum {
    KILN_ATTRIBUTE_FLOAT = 1,
    KILN_ATTRIBUTE_INT = 2,
    KILN_ATTRIBUTE_STRING = 3,
    KILN_ATTRIBUTE_TENSOR = 4,
    KILN_ATTRIBUTE_GRAPH = 5,
    KILN_ATTRIBUTE_FLOATS = 6,
    KILN_ATTRIBUTE_INTS = 7,
} kiln_attribute_kind;

typedef struct {
    const char *name;
    kiln_attribute_kind kind;
    float f;
    int64_t i;
    const char *s; /* `count` bytes, then a NUL. */
    const float *floats;
    const int64_t *ints;
    size_t count;
    const kiln_tensor *tensor; /* NULL for a tensor that Kiln only carries along. */
    kiln_graph *graph;
    const struct Onnx__AttributeProto *origin;
} kiln_attribute;

struct kiln_node {
    const char *name, *op_type, *domain; /* Never NULL. The standard domain is "". */
    kiln_graph *graph;                   /* NULL once removed. */
    kiln_node *previous, *next;
    KILN_VECTOR(kiln_value *) inputs, outputs; /* NULL stands for an absent one. */
    KILN_VECTOR(kiln_attribute) attributes;

    /* For a fused op, whose op_type is then its family's name. It is the node's own to change: the
     * writer derives attributes and function from it. */
    kiln_op_spec *fused;
    const struct Onnx__NodeProto *origin;
    size_t mark; /* Scratch for one walk; any call into the IR may overwrite it. */
};

struct kiln_graph {
    kiln_model *model;
    kiln_node *owner; /* The If, Loop or Scan that holds it; NULL for the main graph. */
    kiln_node *first, *last;
    KILN_VECTOR(kiln_value *) inputs, outputs, initializers;
    const struct Onnx__GraphProto *origin;
};

/* Something that a pass did not do, and why. It goes into the report. */
typedef struct {
    const char *pass, *node, *reason;
} kiln_note;

struct kiln_model {
    kiln_arena *arena;
    kiln_graph *graph;
    int64_t opset; /* Of the standard domain. */
    KILN_VECTOR(kiln_note) notes;

    kiln_map values; /* Every name ever given to a value. */
    kiln_map node_names;
    size_t name_serial;
    kiln_weights *weights;
    const struct Onnx__ModelProto *origin; /* Metadata, other opsets and the file's functions. */
};

/* Models. passes/onnx.h reads and writes them. */

void kiln_model_destroy(kiln_model *model);

/* A copy to change freely. It shares the constants' data, so it must be destroyed first. */
kiln_model *kiln_model_clone(const kiln_model *model);

/* The value of that name, or NULL. It may have been removed from its graph. */
kiln_value *kiln_model_value(const kiln_model *model, const char *name);

/* The constant of that name if a node still reads it, else NULL. `name` may be NULL. */
kiln_value *kiln_model_live_constant(const kiln_model *model, const char *name);

/* Checks order, scope and use lists. A failure is a fault of the last pass. */
kiln_status kiln_model_check(const kiln_model *model, kiln_error *err);

/* Puts one graph's nodes in execution order, unless they are. A cycle is KILN_ERR_INPUT. */
kiln_status kiln_graph_sort(kiln_graph *graph, kiln_error *err);

/* Removes the nodes and initialisers that no output needs. */
void kiln_model_prune(kiln_model *model);

/* Takes the large constants out of resident memory. They stay readable. */
void kiln_model_release_pages(const kiln_model *model);

/* Returns false, for a check that fails to return. */
bool kiln_model_note(kiln_model *model, const char *pass, const kiln_node *node, const char *format,
                     ...) KILN_PRINTF(4);

/* Walking. Every node is visited, those of a subgraph right after their owner. The loop's body may
 * add nodes, and remove any but the current one and its owners. */

kiln_node *kiln_node_walk(const kiln_node *node);

/* The node of `graph` that is `node` or holds it in a subgraph; NULL if there is none. */
kiln_node *kiln_node_within(kiln_node *node, const kiln_graph *graph);

#define KILN_EACH_NODE(node, model)                                                                \
    for (kiln_node * (node) = (model)->graph->first; (node); (node) = kiln_node_walk(node))

/* Values. A new one is named `hint`, with a number added if that is taken. */

kiln_value *kiln_value_create(kiln_graph *graph, const char *hint);
void kiln_value_set_type(kiln_value *value, kiln_dtype dtype, int rank, const kiln_dim *dims);

/* The size of `axis`, which may count from the end; negative if unknown. */
int64_t kiln_value_dim(const kiln_value *value, int axis);

/* The one node that reads `value`, once, if it is no graph output either; otherwise NULL. */
kiln_node *kiln_value_only_user(const kiln_value *value);

/* Makes every node that reads `from` read `to`. Graph outputs stay: to replace what computes one,
 * give the value itself to the new node with kiln_node_set_output. */
void kiln_value_replace_uses(kiln_value *from, kiln_value *to);

/* Adds an initialiser to `graph`, with a copy of `data`. With NULL it is zeroed, and the caller
 * fills `constant->data`. Large ones live in the model's weight file. */
kiln_value *kiln_constant_create(kiln_graph *graph, const char *hint, kiln_dtype dtype, int rank,
                                 const int64_t *dims, const void *data);
kiln_value *kiln_constant_float(kiln_graph *graph, const char *hint, float scalar);
kiln_value *kiln_constant_ints(kiln_graph *graph, const char *hint, size_t count,
                               const int64_t *ints);

/* Turns a node's output into an initialiser of the same name, detaching it from the node. `tensor`
 * is copied, unless its data is already one of the model's constants or attributes. */
void kiln_value_make_constant(kiln_value *value, const kiln_tensor *tensor);

/* Nodes. */

/* Adds a node of the standard domain to `graph`, before `before` or at the end, without outputs. It
 * is named `hint`, with a number added if a node in the model has that name. */
kiln_node *kiln_node_create(kiln_graph *graph, kiln_node *before, const char *op_type,
                            const char *hint, size_t input_count, kiln_value *const inputs[]);

/* The usual case: a node with one new output, of type `dtype`, which is returned. */
kiln_value *kiln_node_emit(kiln_graph *graph, kiln_node *before, const char *op_type,
                           kiln_dtype dtype, size_t input_count, kiln_value *const inputs[]);

/* The same, in the graph of `before`, with the inputs as the last arguments. */
#define KILN_EMIT(before, op_type, dtype, ...)                                                     \
    kiln_node_emit((before)->graph, before, op_type, dtype,                                        \
                   KILN_COUNT(((kiln_value *[]){__VA_ARGS__})), (kiln_value *[]){__VA_ARGS__})

/* Replaces the node's first output by a new one of the same shape, which is returned. */
kiln_value *kiln_node_renew_output(kiln_node *node, const char *hint, kiln_dtype dtype);

/* Turns `node` into another op in place. It keeps its name, position and outputs, and loses its
 * attributes. For a fused op, `inputs` has one entry for each slot of the family. */
void kiln_node_become(kiln_node *node, const char *op_type, size_t input_count,
                      kiln_value *const inputs[]);
void kiln_node_become_fused(kiln_node *node, const kiln_op_spec *spec, kiln_value *const inputs[]);

/* Both grow the list as needed, and take NULL. An output is taken away from its former producer. */
void kiln_node_set_input(kiln_node *node, size_t slot, kiln_value *value);
void kiln_node_set_output(kiln_node *node, size_t slot, kiln_value *value);

/* Moves `node` before another of the same graph. */
void kiln_node_move(kiln_node *node, kiln_node *before);
void kiln_node_remove(kiln_node *node);
void kiln_node_rename(kiln_node *node, const char *hint);

/* Is it that op of the standard domain? NULL is not. */
bool kiln_node_is(const kiln_node *node, const char *op_type);
bool kiln_node_is_fused(const kiln_node *node, kiln_family family);

/* NULL if absent or past the end. */
kiln_value *kiln_node_input(const kiln_node *node, size_t slot);
kiln_value *kiln_node_output(const kiln_node *node, size_t slot);

/* Will that device's provider run this node as a fused op? */
bool kiln_node_has_kernel(const kiln_node *node, kiln_device device);

/* Attributes. Setters copy. */

const kiln_attribute *kiln_node_attribute(const kiln_node *node, const char *name);
int64_t kiln_node_int(const kiln_node *node, const char *name, int64_t fallback);
float kiln_node_float(const kiln_node *node, const char *name, float fallback);
const char *kiln_node_string(const kiln_node *node, const char *name, const char *fallback);

/* Entry `index` of a list of strings, or NULL past its end. */
const char *kiln_node_list_item(const kiln_node *node, const char *name, size_t index);

void kiln_node_set_int(kiln_node *node, const char *name, int64_t value);
void kiln_node_set_float(kiln_node *node, const char *name, float value);
void kiln_node_set_string(kiln_node *node, const char *name, const char *value);
void kiln_node_set_ints(kiln_node *node, const char *name, size_t count, const int64_t *values);
void kiln_node_remove_attribute(kiln_node *node, const char *name);

/* Sets an attribute to that of another node of the model. It must not hold a graph. */
void kiln_node_copy_attribute(kiln_node *node, const kiln_attribute *attribute);

#endif
