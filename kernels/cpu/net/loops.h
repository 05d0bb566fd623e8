/* The inner loops of a net's steps. isa/net_*.c has them for each instruction set.
 *
 * Pixels in a net's own memory may be read up to KILN_NET_SLACK_BYTES past their end. Writes are
 * exact. */
#ifndef KILN_KERNELS_CPU_NET_LOOPS_H
#define KILN_KERNELS_CPU_NET_LOOPS_H

#include "common/memory.h"
#include "kernels/cpu/packed.h"

enum {
    KILN_NET_SLACK_BYTES = 256,
    KILN_NET_MAX_TILE = 8,    /* Pixels. */
    KILN_NET_MAX_LANES = 16,  /* Floats in a vector. */
    KILN_NET_SPLIT_STEP = 64, /* Channels. It is a multiple of every loop's panel. */
    KILN_NET_TABLE_SIZE = 256,
    KILN_NET_BATCH_BYTES = 16 << 10, /* Of the pixels whose ranges are found together. */
};

/* Consecutive pixels, each with its channels side by side. */
typedef struct {
    uint8_t *data;
    size_t stride_bytes;
} kiln_pixels;

/* The window of pixel p is the runs of `run_bytes` from data + starts[p] + runs[i] on. */
typedef struct {
    const uint8_t *data;
    size_t count;
    const size_t *starts; /* Valid for KILN_NET_MAX_TILE more than `count`. */
    const size_t *runs;
    size_t run_count, run_bytes;
} kiln_windows;

/* Windows again, where a copy would cost more than their arithmetic: tap t of pixel p is at
 * pixels[t · pitch + p], which is valid for KILN_NET_MAX_TILE more than `count`. */
typedef struct {
    const uint8_t *const *pixels;
    size_t count, tap_count, pitch;
} kiln_taps;

/* A byte stands for (byte − zero) · scale. With a scale of 0, values are fp32 instead. */
typedef struct {
    float scale;
    int zero;
} kiln_byte_grid;

/* A byte stands for (byte − 128) · step + middle. */
typedef struct {
    float step, middle;
} kiln_found_grid;

/* x · gain + shift for each channel, or nothing if both are NULL. For the loops, the arrays go on
 * repeating for KILN_NET_SLACK_BYTES. */
typedef struct {
    const float *gain, *shift;
} kiln_affine_map;

typedef enum { KILN_COMBINE_NONE, KILN_COMBINE_ADD, KILN_COMBINE_MULTIPLY } kiln_combine;

typedef enum {
    KILN_FUNCTION_NONE,
    KILN_FUNCTION_CLAMP,
    KILN_FUNCTION_LEAKY,
    KILN_FUNCTION_SIGMOID,
    KILN_FUNCTION_SILU,
    KILN_FUNCTION_HARD_SWISH,
} kiln_function;

/* y = after(function(before(a combined with b))), element by element. */
typedef struct {
    kiln_byte_grid operands[2], result;
    kiln_combine combine;
    kiln_affine_map before, after;
    kiln_function function;
    float low, high; /* Of CLAMP. */
    float slope;     /* Of LEAKY, below zero. */
} kiln_elementwise;

/* The channels [first, end) of a convolution. Arrays go by channel and have slack, and pixels
 * start at channel `first`. */
typedef struct {
    kiln_windows windows;
    size_t first, end;
    const void *weights; /* As each loop says. */
    kiln_pixels y;
    kiln_bytes upcoming; /* To fetch into the cache meanwhile. Without it, the next weights. */

    /* With int8 weights, v = (Σ byte · weight + offset) · scale. */
    const int32_t *offsets;
    const float *scales;
    int y_zero; /* Without `totals`, y is the byte nearest to v + y_zero. */

    /* With them, y = clamp(v · step + middle · total + bias + residual) in fp32. */
    const float *totals, *bias;
    kiln_pixels grids;    /* A kiln_found_grid for each pixel. */
    kiln_pixels residual; /* Its data may be NULL. */
    float low, high;
} kiln_convolution;

/* v = x · smooth, rotated if `rotation` is not 0. `smooth` repeats as an affine map does. */
typedef struct {
    const float *smooth;
    size_t channels;
    int rotation;
} kiln_smoothing;

typedef struct {
    size_t lanes;
    size_t run_step_bytes; /* `convolve` takes runs of a multiple of this. */
    int activation_shift;  /* What the int8 loops take off each byte before they multiply. */

    /* As kiln_int8_loops' own. */
    bool (*pack)(const int8_t *weight, size_t depth, size_t columns, kiln_slabs *slabs,
                 kiln_packed_weights *packed);

    /* With a kiln_packed_weights. */
    void (*convolve)(const kiln_convolution *c);

    /* Bytes to bytes, with a run for each tap. Channels go in chunks of 4 · lanes, and channel
     * 4l + j of a chunk is lane l of its vector j: so it is in `offsets`, in `scales`, and in the
     * weights, which are [chunks, taps, 4] vectors with the weight in byte j of its lane. */
    void (*convolve_depthwise)(const kiln_convolution *c);

    /* y = clamp(Σ x · weight + bias) in fp32. The weights are [panels, depth, 2 · lanes]. */
    void (*convolve_floats)(const kiln_convolution *c);
    void (*convolve_floats_depthwise)(const kiln_convolution *c, const kiln_taps *taps);

    /* `count` pixels of `channels`. The affine maps start at channel `first`. y may be a or b. */
    void (*map)(const kiln_elementwise *map, kiln_pixels a, kiln_pixels b, kiln_pixels y,
                size_t count, size_t first, size_t channels);

    /* y = table[x] for `size_bytes` of each pixel, or y = x if `table` is NULL. */
    void (*look_up)(const uint8_t *table, kiln_pixels x, kiln_pixels y, size_t count,
                    size_t size_bytes);

    /* These three have a run for each tap. The first copies the only one. */
    void (*gather)(const kiln_windows *windows, kiln_pixels y);
    void (*find_largest)(const kiln_windows *windows, bool is_float, kiln_pixels y);
    void (*average)(const kiln_windows *windows, const float *divisors, kiln_pixels y);

    /* The mean of `count` pixels. */
    void (*find_mean)(kiln_pixels x, kiln_byte_grid grid, size_t count, size_t channels, float *y);

    /* v of each window's only tap, as bytes on its own grid, which goes `grid_at` bytes into the
     * pixel. `work` is aligned, and has room for KILN_NET_BATCH_BYTES and one padded pixel. */
    void (*quantise_pixels)(const kiln_smoothing *smoothing, const kiln_windows *x, kiln_pixels y,
                            size_t grid_at, float *work);

    /* Stores v, and gives its extremes. `high` is infinite if a value is not finite. */
    void (*smooth)(const kiln_smoothing *smoothing, kiln_pixels x, kiln_pixels v, size_t count,
                   float *low, float *high);

    /* y = round((v − low) · gain). It may write the pixels' padding. */
    void (*quantise)(kiln_pixels v, kiln_pixels y, size_t count, size_t channels, float low,
                     float gain);

    /* Between pixels and the planes of their channels, whose elements are of 1 or 4 bytes. The
     * planes have no slack. */
    void (*from_planes)(kiln_pixels planes, size_t element_bytes, size_t channels, size_t count,
                        kiln_pixels y);
    void (*to_planes)(kiln_pixels x, size_t element_bytes, size_t channels, size_t count,
                      kiln_pixels planes);
} kiln_net_loops;

/* Each is defined in isa/, where the build has that instruction set. */
extern const kiln_net_loops kiln_portable_net, kiln_avx2_net, kiln_avx_vnni_net, kiln_avx512_net,
    kiln_avx512_vnni_net, kiln_neon_dot_net;

#endif
