/* From the runtime's nodes to a net's ops. Claiming translates a node to learn whether it can be,
 * and compiling translates it again, so the two cannot disagree. */
#ifndef KILN_KERNELS_CPU_REGIONS_TRANSLATE_H
#define KILN_KERNELS_CPU_REGIONS_TRANSLATE_H

#include "common/arena.h"
#include "common/map.h"
#include "kernels/cpu/net/net.h"
#include "kernels/provider/provider.h"

/* A value of the graph, as a tensor of the net. */
typedef struct {
    int tensor;
    kiln_net_layout layout;
} kiln_region_value;

/* Names are the runtime's, and last as long as its graph. */
typedef struct {
    kiln_net *net;
    kiln_arena *arena;
    kiln_map made;                   /* What the region's nodes give. */
    kiln_map read;                   /* The last reading of each value from outside. */
    KILN_VECTOR(const char *) ports; /* The name of each input of the net. */
    size_t calls[KILN_FAMILY_COUNT];
} kiln_translation;

kiln_translation kiln_translation_begin(void);
void kiln_translation_end(kiln_translation *t); /* Destroys `net`, unless that was taken. */

/* Adds the node, or returns false. A standard node must read something that the region makes. */
bool kiln_translate(kiln_translation *t, const OrtNode *node);

/* The rest is for the translations of ops. */

typedef struct {
    const OrtNode *node;
    const char *op_type;
    const OrtValueInfo **inputs, **outputs; /* Each ends with NULL. */
    size_t input_count, output_count;
    kiln_region_value x; /* The first of its inputs that the region makes. */
    size_t x_slot;
} kiln_region_node;

/* Lists the inputs and outputs in `arena`. */
bool kiln_region_node_read(const OrtNode *node, kiln_arena *arena, kiln_region_node *n);

/* NULL for one that is absent. */
const char *kiln_region_name(const OrtValueInfo *value);

/* The input, if it is a constant. Otherwise the type is KILN_DTYPE_UNKNOWN. */
kiln_tensor kiln_region_constant(const kiln_region_node *n, size_t slot);
bool kiln_region_has_input(const kiln_region_node *n, size_t slot);

/* An input as a tensor of x's type and layout, or 0. One from outside must declare its channels. */
int kiln_region_operand(kiln_translation *t, const kiln_region_node *n, size_t slot);

/* Makes `tensor`, in x's layout, the node's output. Returns true. */
bool kiln_region_give(kiln_translation *t, const kiln_region_node *n, size_t slot, int tensor);

/* An attribute, or `fallback` if the node has none. */
int64_t kiln_region_int(const kiln_region_node *n, const char *name, int64_t fallback);
float kiln_region_float(const kiln_region_node *n, const char *name, float fallback);
bool kiln_region_string_is(const kiln_region_node *n, const char *name, const char *fallback,
                           const char *wanted);
bool kiln_region_has(const kiln_region_node *n, const char *name);

/* Fills `values`, with `fallback` if there is no such attribute. False unless there are `count`,
 * each from 0 to 2³⁰. */
bool kiln_region_ints(const kiln_region_node *n, const char *name, int count, int fallback,
                      int *values);

typedef struct {
    const char *op_type;
    bool (*translate)(kiln_translation *t, const kiln_region_node *n);
} kiln_region_op;

/* elementwise.c and spatial.c. Each ends with an empty row. */
extern const kiln_region_op kiln_elementwise_ops[], kiln_spatial_ops[];

#endif
