/* What is written for a target: which schemes may lower its layers, and how its ops are spelled.
 * Each is a file here and a row of table.c. */
#ifndef KILN_PASSES_TARGETS_TARGET_H
#define KILN_PASSES_TARGETS_TARGET_H

#include "passes/match.h"
#include "passes/schemes/scheme.h"

typedef struct {
    /* Before the search, in fp32. */
    kiln_status (*fuse)(kiln_model *, kiln_error *);

    /* Ends with NULL. They run in the order of schemes/table.c. */
    const kiln_scheme *const *schemes;

    /* After lowering, in this order, with the kiln_lowering as their context. Ends with NULL. */
    const kiln_rule *const *rewrites;

    /* Last: turns fused ops into the runtime's own. May be NULL. */
    void (*spell)(const kiln_lowering *);

    /* Between those two, for fusions that need the model's shapes. May be NULL. */
    kiln_status (*fuse_lowered)(kiln_model *, kiln_error *);

    unsigned refused_precisions, refused_layer_kinds; /* As bits. */
    bool has_static_scales;   /* And no others, so that it needs real samples. */
    bool dequantises_weights; /* Stored weights are read by DequantizeLinear, not Cast and Mul. */
    bool ties_int4; /* Its int4 layers are stored as tables are, so one tensor can serve both. */
    bool keeps_functions; /* Otherwise the fused ops that are left become their bodies. */

    /* KILN_ERR_INPUT, with the rule, if the runtime would not take the model. May be NULL. */
    kiln_status (*check)(const kiln_model *, kiln_error *);
} kiln_dialect;

const kiln_dialect *kiln_dialect_of(kiln_target target);

bool kiln_dialect_allows(const kiln_dialect *dialect, const kiln_scheme *scheme);

#endif
