/* Keeping tensors channels-last from one PatchConv to the next.
 *
 * Every value keeps its name and its readers: a node that now gives channels last is followed by
 * the Transpose that restores its value, and that dies once all readers have taken the twin. */
#ifndef KILN_PASSES_CONV_LAYOUT_H
#define KILN_PASSES_CONV_LAYOUT_H

#include "passes/graph.h"

/* A value's twin, with its channels last. */
typedef struct {
    kiln_value *value;
    int rank;
    size_t channels; /* Zero if unknown. */
    bool is_source;  /* The twin comes first, and the value is restored from it. */
} kiln_twin;

/* `twins` starts zeroed; release it with kiln_map_free. */

/* The twin of `value` that nodes of `graph` can read, or NULL. */
const kiln_twin *kiln_twin_find(const kiln_map *twins, const kiln_value *value,
                                const kiln_graph *graph);

/* That, or a new one made before `reader`. */
kiln_value *kiln_twin_for(kiln_map *twins, kiln_value *value, int rank, size_t channels,
                          kiln_node *reader);

/* Gives `node` a new output, as the twin of `value`. */
void kiln_twin_give(kiln_map *twins, kiln_node *node, kiln_value *value, int rank, size_t channels);

/* Makes a standard node work on twins, if it can and that saves restoring one of its inputs. */
void kiln_twin_pass_through(kiln_map *twins, kiln_node *node);

#endif
