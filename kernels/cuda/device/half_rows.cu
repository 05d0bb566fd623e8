/* The common case of rows.cu: aligned rows of fp16 or bf16 that fit in a block's registers.
 *
 * One kernel takes a row through all the stages between two GEMMs, so that it crosses memory once.
 * It only waits for memory, so a thread starts all its 16-byte loads before it uses any. A row of
 * 1024 takes one warp, which needs no barrier. */
#include "kernels/cuda/device/rows.cuh"

constexpr int OCTETS = 4; /* That a thread holds. */

using half_octet = packed<uint32_t, 4>;

struct octet {
    quad half[2];
};

#define EACH_OF_EIGHT(h, i)                                                                        \
    EACH_UNROLLED (h, 2)                                                                           \
        EACH_OF_FOUR (i)

/* Those of this thread's octets that lie within the row. */
#define EACH_OCTET(k, width)                                                                       \
    EACH_UNROLLED (k, OCTETS)                                                                      \
        if (column_of(k) < (width))

DEVICE int column_of(int k)
{
    return 8 * (int)(threadIdx.x + k * blockDim.x);
}

template <bool Bf16> DEVICE octet widen_octet(half_octet quants)
{
    octet v;
    EACH_OF_EIGHT (h, i)
        v.half[h].at[i] = widen((uint16_t)(quants.at[2 * h + i / 2] >> 16 * (i % 2)), Bf16);
    return v;
}

template <bool Bf16> DEVICE half_octet narrow_octet(const octet &v)
{
    half_octet quants;
    EACH_OF_FOUR (i)
        quants.at[i] =
            narrow_pair<Bf16>(v.half[i / 2].at[i % 2 * 2], v.half[i / 2].at[i % 2 * 2 + 1]);
    return quants;
}

DEVICE void fetch_row(half_octet (&to)[OCTETS], const void *matrix, int width)
{
    const uint16_t *row = (const uint16_t *)matrix + (int64_t)blockIdx.x * width;
    EACH_UNROLLED (k, OCTETS)
        to[k] = matrix && column_of(k) < width ? *(const half_octet *)(row + column_of(k))
                                               : half_octet{};
}

DEVICE void multiply_by(octet &v, const float *vector, int column)
{
    EACH_UNROLLED (h, 2) {
        quad factors = ((const quad *)(vector + column))[h];
        EACH_OF_FOUR (i)
            v.half[h].at[i] *= factors.at[i];
    }
}

/* x·Φ(x), with Φ to within 10⁻⁷ by Abramowitz and Stegun's 26.2.17. erff would take longer than
 * the memory does. */
DEVICE float quick_gelu(float x)
{
    float size = fminf(fabsf(x), 16), t = fast_reciprocal(fmaf(0.2316419F, size, 1));
    float tail =
        fmaf(fmaf(fmaf(fmaf(0.53070271F, t, -0.72657601F), t, 0.71070687F), t, -0.14224837F), t,
             0.12741480F) *
        t * fast_exp(-0.5F * size * size);
    return fmaf(-size, tail, larger(x, 0));
}

/* x·sigmoid(z). An input that overflowed downwards still gives zero. */
DEVICE float quick_gate(float x, float z)
{
    return larger(x, -KILN_FP16_MAX) * fast_reciprocal(1 + fast_exp(-z));
}

DEVICE void activate_octet(octet &v, kiln_activation activation)
{
    if (activation == KILN_ACTIVATION_RELU) {
        EACH_OF_EIGHT (h, i)
            v.half[h].at[i] = larger(v.half[h].at[i], 0);
    } else if (activation == KILN_ACTIVATION_GELU) {
        EACH_OF_EIGHT (h, i)
            v.half[h].at[i] = quick_gelu(v.half[h].at[i]);
    } else if (activation != KILN_ACTIVATION_NONE) {
        /* 1 + tanh(u) = 2·sigmoid(2u) */
        bool is_silu = activation == KILN_ACTIVATION_SILU;
        EACH_OF_EIGHT (h, i) {
            float x = v.half[h].at[i];
            v.half[h].at[i] =
                quick_gate(x, is_silu ? x : x * fmaf(0.071354816F * x, x, 1.5957691F));
        }
    }
}

template <typename T> DEVICE packed<T, 4> aligned_four(const T *from)
{
    return *(const packed<T, 4> *)from;
}

using row_values = octet[OCTETS];

/* A Norm that quantises is a Norm and a quantisation here. Outputs that nobody needs are NULL. */
struct row_params {
    kiln_epilogue_params epilogue;
    kiln_norm_params norm;
    kiln_quantise_params quantise;
    const void *x; /* Where there is no epilogue. */
    int width;
    bool quantises_unrounded; /* The Norm's result before it is rounded to 16 bits. */
};

template <bool Bf16> DEVICE void add_halves(octet &v, half_octet terms)
{
    octet wide = widen_octet<Bf16>(terms);
    EACH_OF_EIGHT (h, i)
        v.half[h].at[i] += wide.half[h].at[i];
}

/* Returns what the next op would read. */
template <bool Bf16> DEVICE octet store_halves(void *matrix, int width, int k, const octet &v)
{
    half_octet halves = narrow_octet<Bf16>(v);
    if (matrix)
        *(half_octet *)((uint16_t *)matrix + (int64_t)blockIdx.x * width + column_of(k)) = halves;
    return widen_octet<Bf16>(halves);
}

template <bool Bf16>
DEVICE void finish_sums(const kiln_epilogue_params &p, int width, row_values &v)
{
    const int32_t *row = (const int32_t *)p.sums + blockIdx.x * p.sums_width;
    sum_quad sums[OCTETS][2] = {};
    half_octet residual[OCTETS];
    EACH_OCTET (k, width)
        EACH_UNROLLED (h, 2)
            sums[k][h] = ((const sum_quad *)(row + column_of(k)))[h];
    fetch_row(residual, p.residual, width);
    EACH_OCTET (k, width) {
        EACH_UNROLLED (h, 2)
            v[k].half[h] = scale_sums(p, sums[k][h], blockIdx.x, [=](auto *vector) {
                return aligned_four(vector + column_of(k) + 4 * h);
            });
        activate_octet(v[k], p.activation);
        add_halves<Bf16>(v[k], residual[k]);
        v[k] = store_halves<Bf16>(p.y, width, k, v[k]);
    }
}

template <bool Bf16>
DEVICE void normalise(const row_params &row, const half_octet (&residual)[OCTETS], row_values &v)
{
    const kiln_norm_params &p = row.norm;
    int width = row.width;
    float sum = 0, squares = 0;
    EACH_UNROLLED (k, OCTETS) {
        add_halves<Bf16>(v[k], residual[k]);
        EACH_OF_EIGHT (h, i)
            sum += v[k].half[h].at[i];
    }
    float mean = p.spec.rms ? 0 : block_reduce<plus>(sum) / (float)width;
    EACH_OCTET (k, width) {
        EACH_OF_EIGHT (h, i) {
            float centred = v[k].half[h].at[i] -= mean;
            squares = fmaf(centred, centred, squares);
        }
    }
    float spread = 1 / sqrtf(block_reduce<plus>(squares) / (float)width + p.spec.epsilon);

    EACH_OCTET (k, width) {
        EACH_UNROLLED (h, 2) {
            quad gain = ((const quad *)(p.gain + column_of(k)))[h];
            quad bias = p.bias ? ((const quad *)(p.bias + column_of(k)))[h] : quad{};
            EACH_OF_FOUR (i)
                v[k].half[h].at[i] = fmaf(v[k].half[h].at[i] * spread, gain.at[i], bias.at[i]);
        }
        octet rounded = store_halves<Bf16>(p.y, width, k, v[k]);
        if (!row.quantises_unrounded)
            v[k] = rounded;
    }
}

/* Every lane shuffles, those beyond the row among themselves. */
DEVICE void rotate_row(row_values &v, int rotation)
{
    EACH_UNROLLED (k, OCTETS) {
        quad left = rotate_quad(v[k].half[0]), right = rotate_quad(v[k].half[1]);
        EACH_OF_FOUR (i) {
            v[k].half[0].at[i] = left.at[i] + right.at[i];
            v[k].half[1].at[i] = left.at[i] - right.at[i];
        }
    }
#pragma unroll 1
    for (int apart = 1; 8 * apart < rotation; apart *= 2)
        EACH_UNROLLED (k, OCTETS)
            EACH_UNROLLED (h, 2)
                v[k].half[h] = rotate_between_lanes(v[k].half[h], apart);
}

/* A GEMM reads int8, and a Norm's own output is uint8. */
DEVICE void store_quantised(const row_params &p, int k, quant_quad low, quant_quad high)
{
    int64_t index = (int64_t)blockIdx.x * p.width + column_of(k);
    packed<quant_quad, 2> both = {{low, high}};
    if (p.quantise.q)
        *(packed<quant_quad, 2> *)(p.quantise.q + index) = both;
    if (!p.norm.q)
        return;
    EACH_OF_EIGHT (h, i)
        both.at[h].at[i] ^= p.norm.spec.quantised_dtype == KILN_UINT8 ? 0x80 : 0;
    *(packed<quant_quad, 2> *)(p.norm.q + index) = both;
}

DEVICE void quantise_blocks(const row_params &row, const row_values &v)
{
    constexpr int LANES = KILN_SCALE_BLOCK / 8;
    const kiln_quantise_params &p = row.quantise;
    EACH_UNROLLED (k, OCTETS) {
        float range = warp_reduce<larger, LANES>(
            quad_absmax(v[k].half[0], quad_absmax(v[k].half[1], KILN_LEAST_RANGE)));
        if (column_of(k) >= row.width)
            continue;
        float gain = KILN_E4M3_MAX / range;
        store_quantised(row, k, e4m3_quants(times(v[k].half[0], gain)),
                        e4m3_quants(times(v[k].half[1], gain)));
        if (threadIdx.x % LANES == 0)
            p.step[column_of(k) / KILN_SCALE_BLOCK * p.step_stride + blockIdx.x] =
                range / KILN_E4M3_MAX;
    }
}

DEVICE void quantise_row(const row_params &row, row_values &v)
{
    const kiln_quantise_params &p = row.quantise;
    EACH_OCTET (k, row.width) {
        activate_octet(v[k], p.spec.x_activation);
        if (p.smooth)
            multiply_by(v[k], p.smooth, column_of(k));
    }
    if (p.spec.rotation)
        rotate_row(v, p.spec.rotation);

    if (p.spec.scaling == KILN_SCALING_BLOCK) {
        quantise_blocks(row, v);
    } else if (p.spec.scaling == KILN_SCALING_STATIC) {
        float scale = *p.given;
        EACH_OCTET (k, row.width)
            store_quantised(row, k, static_quants(p.spec, v[k].half[0], scale),
                            static_quants(p.spec, v[k].half[1], scale));
        if (threadIdx.x == 0)
            p.step[blockIdx.x] = scale;
    } else {
        row_scale scale(p.spec);
        EACH_OCTET (k, row.width)
            EACH_UNROLLED (h, 2)
                scale.see(v[k].half[h], 4);
        scale.settle(p);
        EACH_OCTET (k, row.width)
            store_quantised(row, k, scale.quants(v[k].half[0]), scale.quants(v[k].half[1]));
    }
}

/* Without sums it needs fewer registers, so more rows are in flight. */
template <bool Bf16, bool FromSums>
__global__ void __launch_bounds__(BLOCK_THREADS, 2)
    kiln_rows_halves(const __grid_constant__ row_params p)
{
    half_octet residual[OCTETS];
    fetch_row(residual, p.norm.residual, p.width);
    row_values v = {};
    if (FromSums) {
        finish_sums<Bf16>(p.epilogue, p.width, v);
    } else {
        half_octet x[OCTETS];
        fetch_row(x, p.x, p.width);
        EACH_UNROLLED (k, OCTETS)
            v[k] = widen_octet<Bf16>(x[k]);
    }
    if (p.norm.rows)
        normalise<Bf16>(p, residual, v);
    if (p.quantise.rows)
        quantise_row(p, v);
}

struct activate_params {
    half_octet *data;
    int64_t count;
    kiln_activation activation;
};

template <bool Bf16> __global__ void kiln_activate_halves(const __grid_constant__ activate_params p)
{
    if (thread_index() >= p.count)
        return;
    octet v = widen_octet<Bf16>(p.data[thread_index()]);
    activate_octet(v, p.activation);
    p.data[thread_index()] = narrow_octet<Bf16>(v);
}

void kiln_device_activate(kiln_work *work, void *data, kiln_dtype dtype, int64_t count,
                          kiln_activation activation)
{
    launch_each(work, "activate",
                dtype == KILN_BFLOAT16 ? kiln_activate_halves<true> : kiln_activate_halves<false>,
                count / 8, activate_params{(half_octet *)data, count / 8, activation});
}

template <typename... Pointers> static bool are_aligned(Pointers... pointers)
{
    return ((uintptr_t)pointers | ...) % sizeof(half_octet) == 0;
}

static bool is_common_case(const row_params &p, kiln_dtype dtype, int64_t width)
{
    const kiln_epilogue_params &e = p.epilogue;
    const kiln_norm_params &n = p.norm;
    const kiln_quantise_params &q = p.quantise;
    return dtype != KILN_FLOAT32 && width > 0 && width % 8 == 0 &&
           width <= 8 * OCTETS * BLOCK_THREADS && e.sums_width % 4 == 0 &&
           (!q.rows || (q.q_width == width && q.spec.scaling != KILN_SCALING_GIVEN)) &&
           are_aligned(p.x, e.sums, e.column_sums, e.column_scale, e.bias, e.y, e.residual,
                       n.residual, n.gain, n.bias, n.y, n.q, q.smooth, q.q);
}

/* A quantisation after it only takes its values as int8, so it keeps its destination. */
static void quantise_for_norm(row_params &p)
{
    kiln_quantise_params &q = p.quantise;
    q.q_width = q.rows ? q.q_width : p.norm.width;
    q.rows = p.norm.rows;
    q.spec = {};
    q.spec.scaling = KILN_SCALING_ROW;
    q.spec.weight_dtype = p.norm.spec.quantised_dtype;
    q.given = nullptr;
    q.smooth = p.norm.smooth;
    q.step = p.norm.q_scale;
    p.quantises_unrounded = true;
}

bool start_rows_of_halves(kiln_work *work, const kiln_row_stages &stages)
{
    const kiln_epilogue_params &e = stages.epilogue;
    const kiln_norm_params &n = stages.norm;
    const kiln_quantise_params &q = stages.quantise;
    kiln_dtype dtype = e.rows ? e.dtype : n.rows ? n.x_dtype : q.spec.dtype;
    int64_t width = e.rows ? e.width : n.rows ? n.width : q.width;
    row_params p = {e, n, q, n.rows ? n.x : q.x, (int)width, false};
    if (n.q)
        quantise_for_norm(p);
    if (!is_common_case(p, dtype, width))
        return false;
    p.epilogue.y = stages.epilogue_y_is_transient ? nullptr : e.y;
    p.norm.y = stages.norm_y_is_transient ? nullptr : n.y;
    p.norm.q = stages.norm_q_is_transient ? nullptr : n.q;

    static const char *const names[] = {
        "",         "epilogue",          "norm",          "epilogue+norm",
        "quantise", "epilogue+quantise", "norm+quantise", "epilogue+norm+quantise"};
    void (*const kernels[2][2])(row_params) = {
        {kiln_rows_halves<false, false>, kiln_rows_halves<false, true>},
        {kiln_rows_halves<true, false>, kiln_rows_halves<true, true>}};
    launch(work, names[(e.rows > 0) + 2 * (n.rows > 0) + 4 * (p.quantise.rows > 0)],
           kernels[dtype == KILN_BFLOAT16][e.rows > 0], KILN_MAX(e.rows, KILN_MAX(n.rows, q.rows)),
           (int)KILN_CEIL_DIV(width, 8 * OCTETS * WARP) * WARP, REDUCE_BYTES, p);
    return true;
}
