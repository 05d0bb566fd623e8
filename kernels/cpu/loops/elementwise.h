/* Functions of each element of a run of pixels: computed, or looked up. */
#ifndef KILN_KERNELS_CPU_LOOPS_ELEMENTWISE_H
#define KILN_KERNELS_CPU_LOOPS_ELEMENTWISE_H

#include "kernels/cpu/loops/functions.h"
#include "kernels/cpu/net/loops.h"

INLINE floats bytes_as_floats(const uint8_t *from)
{
    return __builtin_convertvector(load_unsigned(from), floats);
}

/* In these, `count` is how many channels are left from `at` on, and fills all vectors but the last.
 */

INLINE size_t count_of(int i, int vectors, size_t count)
{
    return i + 1 < vectors ? LANES : count - (size_t)i * LANES;
}

INLINE void load_operand(kiln_byte_grid grid, const uint8_t *pixel, size_t at, size_t count,
                         int vectors, floats v[4])
{
    if (grid.scale != 0) {
        UNROLLED_FOR (int i = 0; i < vectors; i++)
            v[i] = (bytes_as_floats(pixel + at + i * LANES) - (float)grid.zero) * grid.scale;
    } else {
        UNROLLED_FOR (int i = 0; i < vectors; i++)
            v[i] = load((const float *)pixel + at + i * LANES, count_of(i, vectors, count));
    }
}

INLINE void store_rounded(uint8_t *to, size_t count, int vectors, floats v[4], int zero)
{
    UNROLLED_FOR (int i = vectors; i < 4; i++)
        v[i] = v[i % vectors];
    store_some(to, KILN_MIN(count, (size_t)vectors * LANES), round_to_bytes(v, zero));
}

INLINE void apply_affine(kiln_affine_map map, size_t at, int vectors, floats v[4])
{
    if (!map.gain)
        return;
    UNROLLED_FOR (int i = 0; i < vectors; i++, at += LANES)
        v[i] = multiply_add(v[i], load(map.gain + at, LANES), load(map.shift + at, LANES));
}

/* 1 + e⁻ˣ, which stops growing where the quotients below are under 1e-24. */
INLINE floats sigmoid_divisor(floats x)
{
    return 1 + power_of_two(larger(splat(-30), smaller(splat(90), x * (float)-M_LOG2E)));
}

INLINE floats apply_function(const kiln_elementwise *m, kiln_function function, floats x)
{
    switch (function) {
    case KILN_FUNCTION_CLAMP:
        return smaller(splat(m->high), larger(splat(m->low), x));
    case KILN_FUNCTION_LEAKY:
        return choose(x < 0, x * m->slope, x);
    case KILN_FUNCTION_SIGMOID:
        return 1 / sigmoid_divisor(x);
    case KILN_FUNCTION_SILU:
        return larger(splat(-90), x) / sigmoid_divisor(x);
    case KILN_FUNCTION_HARD_SWISH:
        return activate(KILN_ACTIVATION_HARD_SWISH, x);
    default:
        return x;
    }
}

typedef struct {
    const uint8_t *a, *b;
    uint8_t *y;
} map_cursor;

INLINE void map_vectors(const kiln_elementwise *m, kiln_function function, map_cursor p,
                        size_t first, size_t at, size_t count, int vectors)
{
    floats v[4], b[4];
    load_operand(m->operands[0], p.a, at, count, vectors, v);
    if (m->combine) {
        load_operand(m->operands[1], p.b, at, count, vectors, b);
        UNROLLED_FOR (int i = 0; i < vectors; i++)
            v[i] = m->combine == KILN_COMBINE_ADD ? v[i] + b[i] : v[i] * b[i];
    }
    apply_affine(m->before, first + at, vectors, v);
    UNROLLED_FOR (int i = 0; i < vectors; i++)
        v[i] = apply_function(m, function, v[i]);
    apply_affine(m->after, first + at, vectors, v);
    if (m->result.scale == 0) {
        UNROLLED_FOR (int i = 0; i < vectors; i++)
            store((float *)p.y + at + i * LANES, count_of(i, vectors, count), v[i]);
        return;
    }
    UNROLLED_FOR (int i = 0; i < vectors; i++)
        v[i] *= m->result.scale;
    store_rounded(p.y + at, count, vectors, v, m->result.zero);
}

/* `m` has the reciprocal of its result's scale. */
INLINE void map_with(const kiln_elementwise *m, kiln_function function, kiln_pixels a,
                     kiln_pixels b, kiln_pixels y, size_t count, size_t first, size_t channels)
{
    for (size_t i = 0; i < count; i++) {
        map_cursor p = {a.data + i * a.stride_bytes, b.data + i * b.stride_bytes,
                        y.data + i * y.stride_bytes};
        size_t at = 0;
        for (; at + 4 * LANES <= channels; at += 4 * LANES)
            map_vectors(m, function, p, first, at, 4 * LANES, 4);
        if (at + 2 * LANES <= channels)
            map_vectors(m, function, p, first, at, 2 * LANES, 2), at += 2 * LANES;
        for (; at < channels; at += LANES)
            map_vectors(m, function, p, first, at, channels - at, 1);
    }
}

/* A residual connection between bytes, with its scales multiplied out. */
static void add_bytes(const kiln_elementwise *m, kiln_pixels a, kiln_pixels b, kiln_pixels y,
                      size_t count, size_t channels)
{
    float a_gain = m->operands[0].scale / m->result.scale;
    float b_gain = m->operands[1].scale / m->result.scale;
    floats shift =
        splat(-a_gain * (float)m->operands[0].zero - b_gain * (float)m->operands[1].zero);
    int zero = m->result.zero;
    for (size_t i = 0; i < count; i++) {
        map_cursor p = {a.data + i * a.stride_bytes, b.data + i * b.stride_bytes,
                        y.data + i * y.stride_bytes};
        for (size_t at = 0; at < channels; at += 4 * LANES) {
            floats v[4];
            UNROLLED_FOR (int j = 0; j < 4; j++)
                v[j] = multiply_add(
                    bytes_as_floats(p.a + at + j * LANES), splat(a_gain),
                    multiply_add(bytes_as_floats(p.b + at + j * LANES), splat(b_gain), shift));
            store_some(p.y + at, channels - at, round_to_bytes(v, zero));
        }
    }
}

INLINE bool is_dense(kiln_pixels pixels, kiln_byte_grid grid, size_t channels)
{
    return pixels.stride_bytes == channels * (grid.scale != 0 ? 1 : sizeof(float));
}

INLINE kiln_pixels grouped(kiln_pixels pixels, size_t together)
{
    return (kiln_pixels){pixels.data, together * pixels.stride_bytes};
}

static void map_pixels(const kiln_elementwise *map, kiln_pixels a, kiln_pixels b, kiln_pixels y,
                       size_t count, size_t first, size_t channels)
{
    kiln_elementwise m = *map;
    bool is_uniform = !m.before.gain && !m.after.gain;
    bool are_dense = is_dense(a, m.operands[0], channels) && is_dense(y, m.result, channels) &&
                     (!m.combine || is_dense(b, m.operands[1], channels));
    if (are_dense && is_uniform)
        channels *= count, count = 1;
    /* Narrow pixels go several at a time, since their affine maps repeat. A part of the channels
     * that starts at 0 is never so narrow. */
    size_t together = are_dense && !first ? 4 * LANES / channels : 0;
    if (together > 1 && count >= together) {
        size_t done = count - count % together;
        map_pixels(map, grouped(a, together), grouped(b, together), grouped(y, together),
                   done / together, 0, together * channels);
        a.data += done * a.stride_bytes, b.data += done * b.stride_bytes;
        y.data += done * y.stride_bytes, count -= done;
    }
    if (is_uniform && !m.function && m.combine == KILN_COMBINE_ADD && m.operands[0].scale != 0 &&
        m.operands[1].scale != 0 && m.result.scale != 0) {
        add_bytes(map, a, b, y, count, channels);
        return;
    }
    if (m.result.scale != 0)
        m.result.scale = 1 / m.result.scale;
    UNROLLED_FOR (int function = 0; function <= KILN_FUNCTION_HARD_SWISH; function++)
        if (m.function == (kiln_function)function)
            map_with(&m, (kiln_function)function, a, b, y, count, first, channels);
}

static void look_up(const uint8_t *table, kiln_pixels x, kiln_pixels y, size_t count,
                    size_t size_bytes)
{
    if (x.stride_bytes == size_bytes && y.stride_bytes == size_bytes)
        size_bytes *= count, count = 1;
    for (size_t i = 0; i < count; i++) {
        for (size_t at = 0; at < size_bytes; at += sizeof(ints)) {
            ints v = load_ints(x.data + i * x.stride_bytes + at);
            store_some(y.data + i * y.stride_bytes + at, size_bytes - at,
                       table ? look_up_bytes(table, v) : v);
        }
    }
}

#endif
