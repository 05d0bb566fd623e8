/* What rewriting rules share. A rule matches without changing anything, and then rewrites. */
#ifndef KILN_PASSES_MATCH_H
#define KILN_PASSES_MATCH_H

#include "passes/graph.h"

typedef struct kiln_match kiln_match;

typedef struct {
    const char *name;
    const char *root; /* The op type or family that the rule starts from; NULL for any. */

    /* Returns whether it changed the graph. It may remove any node, `root` included, and may leave
     * dead ones behind. */
    bool (*apply)(kiln_match *m, kiln_node *root);
} kiln_rule;

struct kiln_match {
    kiln_model *model;
    const kiln_rule *rule;
    kiln_node *root;
    const void *context; /* The caller's. */
};

/* Tries `rule` once on each node that the model has now, in order, then prunes and checks the
 * graph. Adds the number of rewrites to `*count` unless that is NULL. */
kiln_status kiln_rule_apply(const kiln_rule *rule, kiln_model *model, const void *context,
                            size_t *count, kiln_error *err);

/* Notes why a near match was left alone, and returns false. */
#define KILN_DECLINE(m, ...) kiln_model_note((m)->model, (m)->rule->name, (m)->root, __VA_ARGS__)

/* Is it one of the standard ops that `op_types` lists, with spaces between? NULL is not. */
bool kiln_node_is_among(const kiln_node *node, const char *op_types);

/* The producer of `value` if it is that standard op, else NULL. `value` may be NULL. */
kiln_node *kiln_produced_by(const kiln_value *value, const char *op_type);

/* The only reader of `value` if it is one of `op_types` and in the same graph, else NULL. */
kiln_node *kiln_read_only_by(const kiln_value *value, const char *op_types);

/* Does a node read it, or is it a graph output? `value` may be NULL. */
static inline bool kiln_value_is_read(const kiln_value *value)
{
    return value && (value->uses.count || value->is_graph_output);
}

/* Is `value` read by one node of its own graph and by nothing else, so that a fusion may remove it?
 * Declines if not. */
bool kiln_match_removable(kiln_match *m, const kiln_value *value);

/* Is `value` a numeric constant of one element? `value` may be NULL. */
bool kiln_is_scalar(const kiln_value *value, double *scalar);

/* Is it an fp32 constant? `value` may be NULL. */
bool kiln_is_float_constant(const kiln_value *value);

/* The input of a two-input node that is not `value`. */
kiln_value *kiln_other_operand(const kiln_node *node, const kiln_value *value);

/* Overwrites each bound that a Clip has. False if one is no constant scalar. */
bool kiln_clip_bounds(const kiln_node *clip, double *low, double *high);

/* Is it an fp32 constant with one number, or one for each channel of a tensor of that rank? */
bool kiln_is_channel_constant(const kiln_value *value, int rank, size_t channels);

/* slope · x + offset */
typedef struct {
    double slope, offset;
} kiln_line;

/* What a BatchNormalization, or an Add, Sub, Mul or Div by such a constant, does to one channel of
 * its input `slot`. */
kiln_line kiln_line_of(const kiln_node *node, size_t slot, size_t channel);

#endif
