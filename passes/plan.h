/* Layers, and the plan that says how each is lowered. */
#ifndef KILN_PASSES_PLAN_H
#define KILN_PASSES_PLAN_H

#include "common/target.h"
#include "passes/choice.h"
#include "passes/graph.h"

/* Those from the table on have no arithmetic in 16 bits. */
typedef enum {
    KILN_LAYER_LINEAR, /* A fused Linear. */
    KILN_LAYER_CONV,   /* A Conv or ConvTranspose with a constant weight, or one behind Q/DQ. */
    KILN_LAYER_TABLE, /* Any other reader of a large fp32 constant: it can only be stored narrow. */
    KILN_LAYER_RECURRENT, /* An LSTM, GRU or RNN. Its weight is the larger of its two. */
} kiln_layer_kind;

/* A node with a weight. Its name is the node's. */
typedef struct {
    kiln_layer_kind kind;
    kiln_node *node;
    size_t weight_slot;
} kiln_layer;

typedef KILN_VECTOR(kiln_layer) kiln_layers;

/* Layers of one class tend to gain or lose time together. The likeliest to lose come first. */
typedef enum {
    KILN_LAYER_CLASS_TRANSPOSED,
    KILN_LAYER_CLASS_DEPTHWISE,
    KILN_LAYER_CLASS_THIN_CONV,
    KILN_LAYER_CLASS_THIN_LINEAR,
    KILN_LAYER_CLASS_RECURRENT,
    KILN_LAYER_CLASS_CONV,
    KILN_LAYER_CLASS_LINEAR,
    KILN_LAYER_CLASS_COUNT
} kiln_layer_class;

extern const char *const kiln_layer_class_names[];

typedef struct {
    const char *layer;
    kiln_choice choice;
} kiln_plan_entry;

typedef struct {
    kiln_precision precision; /* With fp16 or bf16, the nodes between the layers are lowered too. */
    kiln_target target;
    KILN_VECTOR(kiln_plan_entry) entries;
    KILN_VECTOR(const char *) kept_nodes; /* From --keep-ops and --keep-nodes. */

    kiln_arena *arena;
    kiln_map entry_index, kept_index;
} kiln_plan;

/* The layers of a fused model, in order. Its arena holds the list. */
kiln_layers kiln_layers_find(const kiln_model *model);

static inline kiln_value *kiln_layer_weight(const kiln_layer *layer)
{
    return kiln_node_input(layer->node, layer->weight_slot);
}

/* Not for a table. */
kiln_layer_class kiln_layer_class_of(const kiln_layer *layer);

/* Did any sample run it? A table is taken to be reached. */
bool kiln_layer_is_reached(const kiln_layer *layer, const kiln_stats *stats);

kiln_plan *kiln_plan_create(kiln_precision precision);
kiln_plan *kiln_plan_clone(const kiln_plan *plan);
void kiln_plan_destroy(kiln_plan *plan);

void kiln_plan_set(kiln_plan *plan, const char *layer, kiln_choice choice);

/* NULL if the node is no layer of the plan. */
const kiln_choice *kiln_plan_choice(const kiln_plan *plan, const char *layer);

void kiln_plan_keep(kiln_plan *plan, const char *node);
bool kiln_plan_keeps(const kiln_plan *plan, const char *node);

#endif
