/* The device kernels, as C sees them. Each call queues its work and returns.
 *
 * Pointers are to device memory. "Floats" are fp32, fp16 or bf16, and their arithmetic is fp32. */
#ifndef KILN_KERNELS_CUDA_DEVICE_KERNELS_H
#define KILN_KERNELS_CUDA_DEVICE_KERNELS_H

#include "kernels/cuda/runtime/gemm.h"
#include "kernels/quantise/stack_quant.h"
#include "kernels/reference/attention.h"
#include "kernels/reference/conv.h"

/* map.cu: out = f(a, b, c), element by element, over any strides. */

enum { KILN_MAP_MAX_RANK = 8, KILN_MAP_MAX_INPUTS = 3 };

typedef enum {
    KILN_MAP_COPY, /* Converts, if the types differ. */
    KILN_MAP_ADD,
    KILN_MAP_SUB,
    KILN_MAP_MUL,
    KILN_MAP_DIV,
    KILN_MAP_MIN,
    KILN_MAP_MAX,
    KILN_MAP_NEG,
    KILN_MAP_ABS,
    KILN_MAP_EQUAL,
    KILN_MAP_LESS,
    KILN_MAP_LESS_OR_EQUAL,
    KILN_MAP_GREATER,
    KILN_MAP_GREATER_OR_EQUAL,
    KILN_MAP_NOT,
    KILN_MAP_SELECT, /* c ? a : b */

    /* For floats only. */
    KILN_MAP_IS_NAN,
    KILN_MAP_POW,
    KILN_MAP_SQRT,
    KILN_MAP_RECIPROCAL,
    KILN_MAP_EXP,
    KILN_MAP_LOG,
    KILN_MAP_ERF,
    KILN_MAP_TANH,
    KILN_MAP_SIN,
    KILN_MAP_COS,
    KILN_MAP_SIGMOID,
    KILN_MAP_ACTIVATE,
    KILN_MAP_LEAKY_RELU,   /* With the slope alpha. */
    KILN_MAP_HARD_SIGMOID, /* clamp(alpha·a + beta, 0, 1) */
    KILN_MAP_WEIGHTED_SUM, /* alpha·a + beta·b */
    KILN_MAP_QUANTISE,     /* round(a / b) + c, saturating to out's 8-bit integer type. */
    KILN_MAP_DEQUANTISE,   /* (a − c) · b */
} kiln_map_op;

typedef struct {
    void *data; /* NULL for an absent input, which reads as 0. */
    kiln_dtype dtype;
    int64_t strides[KILN_MAP_MAX_RANK]; /* In elements. */
} kiln_strided;

typedef struct {
    kiln_map_op op;
    kiln_activation activation;
    float alpha, beta;
    int rank; /* At least 1. */
    int64_t dims[KILN_MAP_MAX_RANK];
    kiln_strided out, in[KILN_MAP_MAX_INPUTS];
} kiln_map_params;

void kiln_device_map(kiln_work *work, const kiln_map_params *params);

/* out[o, i, j] = data[o, indices[i], j]. An index out of range gives zeros and sets `*fault`. */
typedef struct {
    const void *data, *indices;
    kiln_dtype index_dtype;
    int64_t outer, size, index_count, inner_bytes;
    void *out;
    int *fault;
} kiln_gather_params;

void kiln_device_gather(kiln_work *work, const kiln_gather_params *params);

/* reduce.cu */

typedef enum {
    KILN_REDUCE_SUM,
    KILN_REDUCE_MEAN,
    KILN_REDUCE_MAX,
    KILN_REDUCE_MIN,
    KILN_REDUCE_SOFTMAX, /* These two keep the axis. */
    KILN_REDUCE_LOG_SOFTMAX,
} kiln_reduce_op;

/* Over the middle axis of the floats x[outer, size, inner]. */
typedef struct {
    kiln_reduce_op op;
    kiln_dtype x_dtype, y_dtype;
    const void *x;
    void *y;
    int64_t outer, size, inner;
} kiln_reduce_params;

void kiln_device_reduce(kiln_work *work, const kiln_reduce_params *params);

/* The largest magnitude of x[i] · smooth[i % width], as a scratch float: KILN_LEAST_RANGE at least,
 * and NaN if any is. `smooth` may be NULL. */
const float *kiln_device_absmax(kiln_work *work, const void *x, kiln_dtype dtype, int64_t count,
                                const float *smooth, int64_t width);

void kiln_device_row_sums(kiln_work *work, const int8_t *matrix, int64_t rows, int64_t width,
                          int32_t *sums);

typedef struct {
    kiln_conv_geometry geometry;
    bool average, counts_padding;
    kiln_dtype dtype; /* Floats, or uint8 for a maximum. */
    const void *x;
    void *y;
} kiln_pool_params;

void kiln_device_pool(kiln_work *work, const kiln_pool_params *params);

/* rows.cu: the row-by-row work between two GEMMs. */

/* kernels/ops/norm.h. `residual`, `bias`, `smooth` and `q` may be NULL. */
typedef struct {
    kiln_norm_spec spec;
    kiln_dtype x_dtype;
    int64_t rows, width;
    const void *x, *residual;
    const float *gain, *bias, *smooth;
    void *y;
    uint8_t *q;
    float *q_scale;
} kiln_norm_params;

/* Quantises x[rows, width] as `spec` says, after any smoothing and rotation, to signed int8 or e4m3
 * values q[rows, q_width], padded with zeros. One stands for middle[row] + step[row] · (q −
 * spec.zero). */
typedef struct {
    kiln_linear_spec spec;
    int64_t rows, width, q_width;
    const void *x;
    const float *smooth;
    const float *given; /* STATIC: the scale. TENSOR: the absmax. */
    uint8_t *q;
    float *step;         /* Not for GIVEN. BLOCK: step[block · step_stride + row]. */
    int64_t step_stride; /* BLOCK only. */
    float *middle;       /* ROW_AFFINE only. */
} kiln_quantise_params;

/* From sums[rows, sums_width], int32 or fp32, to y[rows, width]. The pointers from `row_step` on
 * may be NULL. */
typedef struct {
    kiln_dtype sums_dtype, dtype;
    kiln_activation activation;
    int zero;
    int64_t rows, width, sums_width;
    const void *sums;
    void *y;
    const float *row_step, *row_middle, *column_scale, *bias;
    const int32_t *column_sums;
    const void *residual;
} kiln_epilogue_params;

/* Stages that run in this order, each on the result of the one before. One with no rows is absent.
 */
typedef struct {
    kiln_epilogue_params epilogue;
    kiln_norm_params norm;
    kiln_quantise_params quantise;

    /* Nothing but the next stage reads these, so they need not be stored. */
    bool epilogue_y_is_transient, norm_y_is_transient, norm_q_is_transient;
} kiln_row_stages;

/* One kernel for aligned rows of up to 8,192 fp16 or bf16 values; otherwise one for each stage. */
void kiln_device_rows(kiln_work *work, const kiln_row_stages *stages);

/* half_rows.cu: applies `activation` in place, to aligned fp16 or bf16 whose count is a multiple
 * of this. */
enum { KILN_ACTIVATE_MULTIPLE = 8 };

void kiln_device_activate(kiln_work *work, void *data, kiln_dtype dtype, int64_t count,
                          kiln_activation activation);

/* gemm.cu: slow, exact for integers, and for no e4m3 and no epilogue. */
void kiln_device_gemm(kiln_work *work, const kiln_gemm *gemm);

/* attention.cu */

typedef struct {
    kiln_attention_spec spec;
    kiln_attention_shape shape;
    const void *q, *k, *v;
    const uint8_t *keep;
    const float *mask;
    void *y;
} kiln_attention_params;

/* Returns whether tensor cores could be used. */
bool kiln_device_attention(kiln_work *work, const kiln_attention_params *params);

/* stack.cu: kernels/quantise/stack_quant.h. The list of matrices is itself on the host. */

void kiln_device_stack_quant(kiln_work *work, const kiln_stack *stack, bool transpose,
                             uint8_t *quants, float *scales);

/* unfold.cu: a convolution as a GEMM of two matrices for each group.
 *
 * A pixel is a batch entry and an output position; a tap is an input channel of the group and a
 * kernel position. Each matrix has lines, which survive the GEMM, and a depth, which is summed
 * over. */

typedef enum {
    KILN_UNFOLD_WEIGHTS, /* Lines are the group's output channels, and the depth is taps. */
    KILN_UNFOLD_PIXELS,  /* Of x. Lines are pixels, and the depth is taps. */
    KILN_UNFOLD_TAPS,    /* Of x. Lines are taps, and the depth is pixels. */
} kiln_unfold_kind;

typedef struct {
    kiln_unfold_kind kind;
    kiln_conv_geometry geometry;
    const void *data;
    kiln_dtype dtype;
    const float *absmax; /* Set for floats that are to be quantised. */
    const uint8_t
        *zero; /* Set for uint8, whose quantised values become value − 128, padding included. */
} kiln_conv_operand;

/* Lines from `first_line` and depth from `first_depth`, padded with zeros. */
typedef struct {
    int64_t first_line, lines, padded_lines;
    int64_t first_depth, depth, padded_depth;
} kiln_conv_window;

typedef enum { KILN_QUANTS_WHOLE, KILN_QUANTS_HIGH_FIRST, KILN_QUANTS_LOW_FIRST } kiln_quant_split;

/* int8 is stored as [group, line, depth], and other types as [group, half, depth, line]. */
typedef struct {
    kiln_conv_operand from;
    kiln_conv_window window;
    kiln_quant_split split;
    kiln_dtype dtype;
    void *matrix;
} kiln_unfold_params;

void kiln_device_unfold(kiln_work *work, const kiln_unfold_params *params);

/* Where a convolution's results go, and how they are scaled. */
typedef struct {
    kiln_conv_geometry geometry;
    bool is_weight_gradient;
    void *data;
    kiln_dtype dtype;
    const void *bias; /* Of the type `dtype`, or int32 if that is uint8. May be NULL. */

    /* Integer modes with fp32 results. */
    const float *x_max, *weight_max;
    bool max_by_channel;

    /* QuantConv. */
    const float *x_scale, *weight_scale, *y_scale;
    const uint8_t *x_zero, *y_zero;
    const int32_t *weight_sums;
} kiln_conv_target;

/* Takes the GEMMs [group, output channel, padded line] of one window. */
typedef struct {
    kiln_conv_target to;
    kiln_conv_window window;
    kiln_dtype sums_dtype;
    const void *high, *middle, *low; /* Those that the mode lacks are NULL. */

    /* For a depth taken in several windows: zeroed at first, and added to by all but the last. */
    kiln_conv_sums *carried;
    bool is_last;
} kiln_fold_params;

void kiln_device_fold(kiln_work *work, const kiln_fold_params *params);

#endif
