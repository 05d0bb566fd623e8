/* The common case of rows.cu: aligned rows of fp16 or bf16 that fit in a block's registers.
 *
 * These kernels only wait for memory, so a thread starts all its 16-byte loads before it uses any.
 * A row of 1024 takes one warp, which needs no barrier. */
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

template <bool Bf16> DEVICE octet widen_octet(half_octet codes)
{
    octet v;
    EACH_OF_EIGHT (h, i)
        v.half[h].at[i] = widen((uint16_t)(codes.at[2 * h + i / 2] >> 16 * (i % 2)), Bf16);
    return v;
}

template <bool Bf16> DEVICE half_octet narrow_octet(const octet &v)
{
    half_octet codes;
    EACH_OF_FOUR (i)
        codes.at[i] =
            narrow_pair<Bf16>(v.half[i / 2].at[i % 2 * 2], v.half[i / 2].at[i % 2 * 2 + 1]);
    return codes;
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

/* KILN_SCALING_ROW. int8 codes have `zero` added. */
DEVICE void quantise_row(const octet (&v)[OCTETS], int width, bool fp8, float zero, uint8_t *q,
                         float *steps)
{
    float range = KILN_LEAST_RANGE, bound = fp8 ? KILN_E4M3_MAX : 127;
    EACH_OCTET (k, width)
        range = quad_absmax(v[k].half[0], quad_absmax(v[k].half[1], range));
    range = block_reduce<larger>(range);
    float gain = bound / range;
    EACH_OCTET (k, width) {
        quad low = times(v[k].half[0], gain), high = times(v[k].half[1], gain);
        auto *to = (packed<code_quad, 2> *)(q + (int64_t)blockIdx.x * width + column_of(k));
        if (fp8)
            *to = {{e4m3_codes(low), e4m3_codes(high)}};
        else
            *to = {{integer_codes(low, zero, zero - 128, zero + 127),
                    integer_codes(high, zero, zero - 128, zero + 127)}};
    }
    if (threadIdx.x == 0)
        steps[blockIdx.x] = range / bound;
}

template <bool Bf16>
__global__ void __launch_bounds__(BLOCK_THREADS)
    kiln_norm_halves(const __grid_constant__ kiln_norm_params p)
{
    int width = (int)p.width;
    half_octet x[OCTETS], residual[OCTETS];
    fetch_row(x, p.x, width);
    fetch_row(residual, p.residual, width);

    octet v[OCTETS];
    float sum = 0, squares = 0;
    EACH_UNROLLED (k, OCTETS) {
        octet left = widen_octet<Bf16>(x[k]), right = widen_octet<Bf16>(residual[k]);
        EACH_OF_EIGHT (h, i)
            sum += v[k].half[h].at[i] = left.half[h].at[i] + right.half[h].at[i];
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
        *(half_octet *)((uint16_t *)p.y + (int64_t)blockIdx.x * width + column_of(k)) =
            narrow_octet<Bf16>(v[k]);
        if (p.smooth)
            multiply_by(v[k], p.smooth, column_of(k));
    }
    if (p.q)
        quantise_row(v, width, p.spec.quantised_dtype == KILN_FLOAT8_E4M3, 128, p.q, p.q_scale);
}

template <bool Bf16>
__global__ void __launch_bounds__(BLOCK_THREADS)
    kiln_quantise_halves(const __grid_constant__ kiln_quantise_params p)
{
    int width = (int)p.width;
    half_octet x[OCTETS];
    fetch_row(x, p.x, width);
    octet v[OCTETS] = {};
    EACH_OCTET (k, width) {
        v[k] = widen_octet<Bf16>(x[k]);
        activate_octet(v[k], p.spec.x_activation);
        if (p.smooth)
            multiply_by(v[k], p.smooth, column_of(k));
    }
    quantise_row(v, width, p.spec.weight_dtype == KILN_FLOAT8_E4M3, 0, p.q, p.step);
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
    launch_each(work,
                dtype == KILN_BFLOAT16 ? kiln_activate_halves<true> : kiln_activate_halves<false>,
                count / 8, activate_params{(half_octet *)data, count / 8, activation});
}

/* The threads for a row, or 0 if it is not of the common case. */
template <typename... Pointers>
static int threads_holding(kiln_dtype dtype, int64_t width, Pointers... pointers)
{
    bool fits = dtype != KILN_FLOAT32 && width % 8 == 0 && width <= 8 * OCTETS * BLOCK_THREADS &&
                ((uintptr_t)pointers | ...) % sizeof(half_octet) == 0;
    return fits ? (int)KILN_CEIL_DIV(width, 8 * OCTETS * WARP) * WARP : 0;
}

bool start_norm_of_halves(kiln_work *work, const kiln_norm_params &p)
{
    int threads =
        threads_holding(p.x_dtype, p.width, p.x, p.residual, p.gain, p.bias, p.smooth, p.y, p.q);
    if (threads)
        launch(work, p.x_dtype == KILN_BFLOAT16 ? kiln_norm_halves<true> : kiln_norm_halves<false>,
               p.rows, threads, REDUCE_BYTES, p);
    return threads;
}

bool start_quantise_of_halves(kiln_work *work, const kiln_quantise_params &p)
{
    int threads = threads_holding(p.spec.dtype, p.width, p.x, p.smooth, p.q);
    if (!threads || p.spec.scaling != KILN_SCALING_ROW || p.q_width != p.width)
        return false;
    launch(work,
           p.spec.dtype == KILN_BFLOAT16 ? kiln_quantise_halves<true> : kiln_quantise_halves<false>,
           p.rows, threads, REDUCE_BYTES, p);
    return true;
}
