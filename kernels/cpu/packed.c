#include "kernels/cpu/packed.h"

#include <string.h>

#include "common/memory.h"

bool kiln_packed_allocate(kiln_packed_weights *packed, kiln_slabs *slabs, size_t depth,
                          size_t columns, size_t lanes, size_t panel_columns)
{
    size_t padded_columns = KILN_ROUND_UP(columns, panel_columns);
    *packed = (kiln_packed_weights){
        .columns = columns,
        .lanes = lanes,
        .quads = KILN_ROUND_UP(KILN_CEIL_DIV(depth, 4), KILN_MAX_GROUP),
        .panels = padded_columns / panel_columns,
        .panel_columns = panel_columns,
        .group = 1,
        .column_sums = calloc(padded_columns + 1, sizeof *packed->column_sums),
        .first_extra = calloc(padded_columns / lanes + 1, sizeof *packed->first_extra),
    };
    if (!packed->column_sums || !packed->first_extra)
        return false;
    packed->vectors = kiln_slabs_take(slabs, 4 * packed->quads * padded_columns);
    return packed->vectors != NULL;
}

static bool grow_extras(kiln_packed_weights *packed)
{
    size_t capacity = 2 * packed->extra_capacity + 64, vector_bytes = 4 * packed->lanes;
    uint32_t *quads = realloc(packed->extra_quads, capacity * sizeof *quads);
    if (!quads)
        return false;
    packed->extra_quads = quads;
    int8_t *vectors = aligned_alloc(KILN_CACHE_LINE_BYTES, capacity * vector_bytes);
    if (!vectors)
        return false;
    if (packed->extra_count)
        memcpy(vectors, packed->extra_vectors, packed->extra_count * vector_bytes);
    free(packed->extra_vectors);
    packed->extra_vectors = vectors;
    packed->extra_capacity = capacity;
    return true;
}

bool kiln_packed_add_extra(kiln_packed_weights *packed, size_t quad, const void *vector)
{
    if (packed->extra_count == packed->extra_capacity && !grow_extras(packed))
        return false;
    size_t vector_bytes = 4 * packed->lanes;
    memcpy(packed->extra_vectors + packed->extra_count * vector_bytes, vector, vector_bytes);
    packed->extra_quads[packed->extra_count++] = (uint32_t)quad;
    return true;
}

void kiln_packed_free(kiln_packed_weights *packed)
{
    free(packed->column_sums);
    free(packed->first_extra);
    free(packed->extra_vectors);
    free(packed->extra_quads);
    *packed = (kiln_packed_weights){0};
}
