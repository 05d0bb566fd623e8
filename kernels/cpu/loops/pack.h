/* Packs int8 weights as packed.h describes, for the instruction set's STRIPS and MAX_GROUP. */
#ifndef KILN_KERNELS_CPU_LOOPS_PACK_H
#define KILN_KERNELS_CPU_LOOPS_PACK_H

#include "kernels/cpu/loops/vector.h"

enum { PANEL_COLUMNS = STRIPS * LANES, SUM_LIMIT = 128, SAMPLED_BLOCKS = 128 };

/* A strip's vectors lie STRIPS apart. */
INLINE ints *strip_start(const kiln_packed_weights *packed, size_t strip)
{
    return (ints *)packed->vectors + strip / STRIPS * packed->quads * STRIPS + strip % STRIPS;
}

static void interleave(const int8_t *weight, size_t depth, kiln_packed_weights *packed)
{
    size_t columns = packed->columns;
    for (size_t quad = 0; quad < packed->quads; quad++) {
        for (size_t strip = 0; strip < packed->panels * STRIPS; strip++) {
            size_t column = strip * LANES;
            words vector = {0}, sums = (words)load_ints(packed->column_sums + column);
            UNROLLED_FOR (size_t i = 0; i < 4; i++) {
                size_t row = 4 * quad + i;
                if (row >= depth || column >= columns)
                    break;
                words values = (words)load_bytes(weight + row * columns + column, columns - column);
                sums += values;
                vector |= (values & 0xFF) << (8 * i);
            }
            strip_start(packed, strip)[quad * STRIPS] = (ints)vector;
            memcpy(packed->column_sums + column, &sums, sizeof sums);
        }
    }
}

INLINE shorts positive_part(shorts v)
{
    return v & (v > 0);
}

/* For each 16-bit sum of `count` vectors, by how much its weights pass the limit. */
INLINE shorts excess(const ints *block, int count)
{
    shorts above = {0}, total = {0};
    for (int i = 0; i < count; i++) {
        shorts even = (shorts)((words)block[i] << 8) >> 8, odd = (shorts)block[i] >> 8;
        above += positive_part(even) + positive_part(odd);
        total += even + odd;
    }
    return positive_part(above - SUM_LIMIT) + positive_part(above - total - SUM_LIMIT);
}

INLINE float total_excess(const ints *block, int count)
{
    ints pairs = (ints)excess(block, count);
    return sum_of_lanes(__builtin_convertvector((pairs & 0xFFFF) + (pairs >> 16), floats));
}

/* As much of a vector as is safe on its own: of a pair that is too large, one weight. */
INLINE ints safe_part(ints vector)
{
    return vector & (ints)((excess(&vector, 1) == 0) | 0xFF);
}

/* Takes from `block` the extra vector that relieves it most, and returns its place in the block, or
 * −1 if the block is safe as it is. Some vector always helps: a pair with a weight of the offending
 * sign leaves whole, or else both its weights have that sign. */
static int take_extra(ints *block, int group, ints *extra)
{
    float least = total_excess(block, group);
    int best = -1;
    for (int i = 0; i < group && least > 0; i++) {
        ints whole = block[i];
        block[i] ^= safe_part(whole);
        float left = total_excess(block, group);
        block[i] = whole;
        if (left < least) {
            least = left;
            best = i;
        }
    }
    if (best >= 0) {
        *extra = safe_part(block[best]);
        block[best] ^= *extra;
    }
    return best;
}

/* Instructions a quad, judged on blocks from all over the matrix. */
static float cost_of_group(const kiln_packed_weights *packed, int group)
{
    size_t per_strip = packed->quads / KILN_MAX_GROUP, count = per_strip * packed->panels * STRIPS;
    size_t samples = KILN_MIN(count, SAMPLED_BLOCKS), extras = 0;
    for (size_t sample = 0; sample < samples; sample++) {
        size_t at = sample * count / samples;
        const ints *from = strip_start(packed, at / per_strip);
        ints block[KILN_MAX_GROUP], extra;
        for (size_t i = 0; i < KILN_MAX_GROUP; i++)
            block[i] = from[(at % per_strip * KILN_MAX_GROUP + i) * STRIPS];
        for (int first = 0; first < KILN_MAX_GROUP; first += group)
            while (take_extra(block + first, group, &extra) >= 0)
                extras++;
    }
    /* An extra takes three instructions, and shares its loads with no neighbour. */
    return 2 + 1 / (float)group + 4 * (float)extras / (float)(KILN_MAX_GROUP * samples + 1);
}

static bool move_extras(kiln_packed_weights *packed, size_t strip)
{
    int group = packed->group;
    ints *vectors = strip_start(packed, strip);
    for (size_t quad = 0; quad < packed->quads; quad += (size_t)group) {
        ints block[KILN_MAX_GROUP], extra;
        for (int i = 0; i < group; i++)
            block[i] = vectors[(quad + i) * STRIPS];
        for (int i; (i = take_extra(block, group, &extra)) >= 0;) {
            vectors[(quad + i) * STRIPS] = block[i];
            if (!kiln_packed_add_extra(packed, quad + i, &extra))
                return false;
        }
    }
    packed->first_extra[strip + 1] = packed->extra_count;
    return true;
}

static bool pack(const int8_t *weight, size_t depth, size_t columns, kiln_slabs *slabs,
                 kiln_packed_weights *packed)
{
    if (!kiln_packed_allocate(packed, slabs, depth, columns, LANES, PANEL_COLUMNS))
        return false;
    interleave(weight, depth, packed);
    if (MAX_GROUP == 1)
        return true; /* It sums in 32 bits. */

    float least = INFINITY;
    for (int group = 1; group <= MAX_GROUP; group *= 2) {
        float cost = cost_of_group(packed, group);
        if (cost < least) {
            least = cost;
            packed->group = group;
        }
    }
    for (size_t strip = 0; strip < packed->panels * STRIPS; strip++)
        if (!move_extras(packed, strip))
            return false;
    return true;
}

#endif
