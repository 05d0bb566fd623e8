/* int8 weights in the order that the GEMM reads them.
 *
 * A quad is four consecutive rows of W. A vector holds one quad of `lanes` columns, a column in
 * each 32-bit lane. A strip is the vectors of those columns, and a panel is a few strips side by
 * side, stored quad by quad.
 *
 * Without a dot-product instruction, x86 sums byte products in 16 bits, and widening them costs as
 * much as making them. So the GEMM widens once for `group` quads. That is exact while the
 * weights that share a 16-bit sum add up to 128 at most on either side of zero, since activations
 * are 255 at most. The few that break this rule are moved to extra vectors, widened one by one. */
#ifndef KILN_KERNELS_CPU_PACKED_H
#define KILN_KERNELS_CPU_PACKED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/cpu/slabs.h"

enum { KILN_MAX_GROUP = 4 };

typedef struct {
    size_t columns, lanes;
    size_t quads; /* Padded with zeros to a multiple of KILN_MAX_GROUP. */
    size_t panels, panel_columns;
    int group;
    int8_t *vectors; /* Owned by the slabs. */
    int32_t *column_sums;

    /* Strip s has the extra vectors [first_extra[s], first_extra[s + 1]). */
    size_t *first_extra;
    int8_t *extra_vectors;
    uint32_t *extra_quads;
    size_t extra_count, extra_capacity;
} kiln_packed_weights;

/* Leaves `vectors` unwritten, and no extras. These two return false if memory runs out. */
bool kiln_packed_allocate(kiln_packed_weights *packed, kiln_slabs *slabs, size_t depth,
                          size_t columns, size_t lanes, size_t panel_columns);
bool kiln_packed_add_extra(kiln_packed_weights *packed, size_t quad, const void *vector);

void kiln_packed_free(kiln_packed_weights *packed);

#endif
