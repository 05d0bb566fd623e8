/* The dispatch table: the inner loops, once for each instruction set. */
#ifndef KILN_KERNELS_CPU_ISA_H
#define KILN_KERNELS_CPU_ISA_H

#include "kernels/cpu/block_loops.h"
#include "kernels/cpu/conv_tile.h"
#include "kernels/cpu/decode_loops.h"
#include "kernels/cpu/net/loops.h"
#include "kernels/cpu/packed.h"
#include "kernels/reference/attention.h"

/* A quantised row stands for  (q − zero) · step + middle. */
typedef struct {
    float step, middle;
} kiln_row_scale;

/* y = activation(q·W · scales + bias) + residual, all row-major. */
typedef struct {
    const kiln_packed_weights *weights;
    const uint8_t *q; /* Rows are `q_stride` bytes apart, and readable up to the packed depth. */
    size_t q_stride;
    int zero;
    const kiln_row_scale *row_scales;
    bool has_middle;
    bool is_cached; /* The weights were just used, so asking for them ahead would only cost time. */
    const float *weight_scales, *bias, *residual; /* The last two may be NULL. */
    kiln_activation activation;
    float *y;
} kiln_int8_gemm;

typedef struct {
    size_t tile_rows, panel_columns; /* What `multiply` makes at once. */

    /* From row-major [depth, columns]. False if memory ran out; free `packed` either way. */
    bool (*pack)(const int8_t *weight, size_t depth, size_t columns, kiln_slabs *slabs,
                 kiln_packed_weights *packed);

    /* Rows [first_row, end_row) of one panel's columns. */
    void (*multiply)(const kiln_int8_gemm *gemm, size_t first_row, size_t end_row, size_t panel);

    const kiln_block_loops *blocks;
} kiln_int8_loops;

typedef struct {
    const kiln_attention_spec *spec;
    kiln_attention_shape shape;
    const float *q, *k, *v, *mask;
    const uint8_t *keep;
    float *y;
    bool may_skip_hidden; /* The keys that a causal mask hides from a whole block of queries. */
} kiln_attention;

enum { KILN_ROUNDED_KEY_STEP = 6 };

/* One head's keys and values in int16, with room for a multiple of KILN_ROUNDED_KEY_STEP keys. */
typedef struct {
    int16_t *k;               /* [keys, head_size] */
    int16_t *v;               /* [keys / 2, value_size, 2] */
    float *k_steps, *v_steps; /* For each key, and for each column. */
    float longest_key;
} kiln_rounded_head;

/* For an attention of one head that may round, without masks. Both return false where only fp32
 * will do. The second takes as many queries as kiln_float_loops' `attend`. */
typedef struct {
    bool (*round)(const kiln_attention *attention, kiln_rounded_head *head);
    bool (*attend)(const kiln_attention *attention, const kiln_rounded_head *head,
                   size_t first_query, size_t count);
} kiln_rounded_loops;

/* A GRU that resets its state before the product takes RESET, which leaves that state in `c`, and
 * then GRU, which finds the product there. */
typedef enum {
    KILN_STAGE_LSTM,
    KILN_STAGE_GRU_LINEAR,
    KILN_STAGE_RNN,
    KILN_STAGE_RESET,
    KILN_STAGE_GRU
} kiln_cell_stage;

typedef struct {
    /* Moves the state `h` and `c` on, from the gates' two sums. */
    void (*step_cell)(kiln_cell_stage stage, const float *from_x, const float *from_h, size_t units,
                      float *h, float *c);

    /* One row of v to uint8, for the scalings ROW, ROW_AFFINE and STATIC. `smooth` may be
     * NULL, and only STATIC reads `x_scale`. */
    kiln_row_scale (*quantise)(const kiln_linear_spec *spec, const float *x, const float *smooth,
                               float x_scale, size_t count, uint8_t *q);

    /* One row. `residual` and `bias` may be NULL, and x may be y. */
    void (*normalise)(const kiln_norm_spec *spec, const float *x, const float *residual,
                      const float *gain, const float *bias, size_t count, float *y);

    /* For rows of `size` floats that lie `stride` apart. `which` lists those to gather, or is NULL
     * for the first `rows`. The magnitude is NaN unless all are finite. */
    void (*gather_rows)(const float *from, size_t stride, const uint32_t *which, size_t rows,
                        size_t size, float *to);
    float (*largest_magnitude)(const float *from, size_t stride, size_t rows, size_t size);

    /* `count` queries of one head, `attention_queries` at most. */
    void (*attend)(const kiln_attention *attention, size_t batch, size_t head, size_t first_query,
                   size_t count);
    size_t attention_queries;

    void (*decode)(const kiln_decode_step *step);
} kiln_float_loops;

enum {
    KILN_CPU_AVX2 = 1,   /* With FMA and F16C. */
    KILN_CPU_AVX512 = 2, /* F, BW, DQ and VL. */
    KILN_CPU_AVX_VNNI = 4,
    KILN_CPU_AVX512_VNNI = 8,
    KILN_CPU_NEON_DOT = 16,

    /* Matrix instructions for int8, which the runtime uses and no row here does. */
    KILN_CPU_AMX = 32,
    KILN_CPU_I8MM = 64,
};

typedef struct {
    const char *name;
    unsigned needs;
    const kiln_int8_loops *int8;
    const kiln_float_loops *floats;
    const kiln_conv_tiles *conv;
    const kiln_net_loops *net;
    const kiln_rounded_loops *rounded; /* NULL where int16 is no faster than fp32. */
} kiln_cpu_isa;

/* Best first. The last row needs nothing, so selection always ends. */
extern const kiln_cpu_isa kiln_cpu_isas[];
extern const size_t kiln_cpu_isa_count;

/* What this processor and its operating system allow. */
unsigned kiln_cpu_features(void);

/* The row called `name`, or the best for `features` if that is NULL or empty. */
kiln_status kiln_cpu_isa_select(unsigned features, const char *name, const kiln_cpu_isa **isa,
                                kiln_error *err);

/* Each is defined in isa/, where the build has that instruction set. */
extern const kiln_int8_loops kiln_portable_int8, kiln_avx2_int8, kiln_avx_vnni_int8,
    kiln_avx512_int8, kiln_avx512_vnni_int8, kiln_neon_dot_int8;
extern const kiln_rounded_loops kiln_avx512_vnni_rounded;
extern const kiln_float_loops kiln_portable_floats, kiln_avx2_floats, kiln_avx512_floats,
    kiln_neon_floats;

#endif
