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
bool kiln_decline(kiln_match *m, const char *format, ...) KILN_PRINTF(2);

/* Is it one of the standard ops that `op_types` lists, with spaces between? NULL is not. */
bool kiln_node_is_among(const kiln_node *node, const char *op_types);

/* The producer of `value` if it is that standard op, else NULL. `value` may be NULL. */
kiln_node *kiln_produced_by(const kiln_value *value, const char *op_type);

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

/* Is it such a constant, equal to `want` up to fp32's rounding of a few printed digits? */
bool kiln_is_scalar_near(const kiln_value *value, double want);

/* Is it an fp32 constant? `value` may be NULL. */
bool kiln_is_float_constant(const kiln_value *value);

/* The input of a two-input node that is not `value`. */
kiln_value *kiln_other_operand(const kiln_node *node, const kiln_value *value);

#endif
