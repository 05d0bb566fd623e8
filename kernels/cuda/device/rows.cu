/* A GEMM's epilogue, Norm and quantisation, as a kernel each, for rows of any type and width. */
#include "kernels/cuda/device/rows.cuh"

/* A block works through a row in several passes, and keeps this much of it in shared memory. What
 * lies beyond is read again. Each thread has its own columns, so this needs no barrier. */
constexpr int64_t CACHED_COLUMNS = 8192;

static size_t row_shared_bytes(int64_t width)
{
    return REDUCE_BYTES + KILN_ROUND_UP(KILN_MIN(width, CACHED_COLUMNS), 4) * sizeof(float);
}

DEVICE quad &cached(int64_t column)
{
    return ((quad *)((char *)shared_memory() + REDUCE_BYTES))[column / 4];
}

#define EACH_QUAD(column, width)                                                                   \
    _Pragma("unroll 1") for (int64_t column = 4 * threadIdx.x; column < (width);                   \
                             column += 4 * blockDim.x)

/* These two leave `v` as it is if the other operand is NULL. */
DEVICE quad times_vector(quad v, const float *vector, int64_t column, int64_t available)
{
    if (vector) {
        quad factors = load_packed<float, 4>(vector + column, available);
        EACH_OF_FOUR (i)
            v.at[i] *= factors.at[i];
    }
    return v;
}

DEVICE quad plus_quad(quad v, const void *data, kiln_dtype dtype, int64_t index, int64_t available)
{
    if (data) {
        quad terms = load_quad(data, dtype, index, available);
        EACH_OF_FOUR (i)
            v.at[i] += terms.at[i];
    }
    return v;
}

__global__ void kiln_norm(const __grid_constant__ kiln_norm_params p)
{
    int64_t start = blockIdx.x * p.width;
    auto load = [&](int64_t column) {
        return plus_quad(load_quad(p.x, p.x_dtype, start + column, p.width - column), p.residual,
                         p.spec.dtype, start + column, p.width - column);
    };
    auto input = [&](int64_t column) {
        return column < CACHED_COLUMNS ? cached(column) : load(column);
    };

    float sum = 0;
    EACH_QUAD (column, p.width) {
        quad v = load(column);
        if (column < CACHED_COLUMNS)
            cached(column) = v;
        sum += (v.at[0] + v.at[1]) + (v.at[2] + v.at[3]);
    }
    float mean = p.spec.rms ? 0 : block_reduce<plus>(sum) / (float)p.width;

    /* A second pass, since E[v²] − mean² cancels when the mean is large. */
    float squares = 0;
    EACH_QUAD (column, p.width) {
        quad v = input(column);
        EACH_OF_FOUR (i)
            squares += column + i < p.width ? (v.at[i] - mean) * (v.at[i] - mean) : 0;
    }
    float spread = 1 / sqrtf(block_reduce<plus>(squares) / (float)p.width + p.spec.epsilon);

    auto normalised = [&](int64_t column) {
        quad v = input(column);
        EACH_OF_FOUR (i)
            v.at[i] = (v.at[i] - mean) * spread;
        return plus_quad(times_vector(v, p.gain, column, p.width - column), p.bias, KILN_FLOAT32,
                         column, p.width - column);
    };
    float range = KILN_LEAST_RANGE;
    EACH_QUAD (column, p.width) {
        quad y = normalised(column);
        store_quad(p.y, p.spec.dtype, start + column, p.width - column, y);
        y = times_vector(y, p.smooth, column, p.width - column);
        range = quad_absmax(y, range);
        if (p.q && column < CACHED_COLUMNS)
            cached(column) = y;
    }
    if (!p.q)
        return;

    bool fp8 = p.spec.quantised_dtype == KILN_FLOAT8_E4M3;
    float bound = fp8 ? KILN_E4M3_MAX : 127;
    range = block_reduce<larger>(range);
    float gain = bound / range;
    EACH_QUAD (column, p.width) {
        quad v = times(column < CACHED_COLUMNS
                           ? cached(column)
                           : times_vector(normalised(column), p.smooth, column, p.width - column),
                       gain);
        store_packed(p.q + start + column, p.width - column,
                     fp8 ? e4m3_quants(v) : integer_quants(v, 128, 0, 255));
    }
    if (threadIdx.x == 0)
        p.q_scale[blockIdx.x] = range / bound;
}

DEVICE quad load_smoothed(const kiln_quantise_params &p, int64_t column,
                          kiln_activation activation = KILN_ACTIVATION_NONE)
{
    if (column >= p.width)
        return {};
    quad x = load_quad(p.x, p.spec.dtype, blockIdx.x * p.width + column, p.width - column);
    EACH_OF_FOUR (i)
        x.at[i] = activate(x.at[i], activation);
    return times_vector(x, p.smooth, column, p.width - column);
}

DEVICE void store_quants(const kiln_quantise_params &p, int64_t column, quant_quad quants)
{
    EACH_OF_FOUR (i)
        quants.at[i] = column + i < p.width ? quants.at[i] : 0;
    *(quant_quad *)(p.q + blockIdx.x * p.q_width + column) = quants;
}

/* ROW, ROW_AFFINE and TENSOR. */
__global__ void kiln_quantise_dynamic(const __grid_constant__ kiln_quantise_params p)
{
    row_scale scale(p.spec);
    EACH_QUAD (column, p.width) {
        quad v = load_smoothed(p, column, p.spec.x_activation);
        if (column < CACHED_COLUMNS)
            cached(column) = v;
        scale.see(v, p.width - column);
    }
    scale.settle(p);
    EACH_QUAD (column, p.q_width) {
        quad v = column < KILN_MIN(p.width, CACHED_COLUMNS)
                     ? cached(column)
                     : load_smoothed(p, column, p.spec.x_activation);
        store_quants(p, column, scale.quants(v));
    }
}

/* STATIC and GIVEN, whose scales are known. */
__global__ void kiln_quantise_static(const __grid_constant__ kiln_quantise_params p)
{
    const kiln_linear_spec &s = p.spec;
    bool fp8 = s.weight_dtype == KILN_FLOAT8_E4M3;
    if (s.scaling == KILN_SCALING_GIVEN) {
        EACH_QUAD (column, p.q_width) {
            quant_quad quants = load_packed<uint8_t, 4>(
                (const uint8_t *)p.x + blockIdx.x * p.width + column, p.width - column);
            EACH_OF_FOUR (i)
                quants.at[i] ^= fp8 ? 0 : 0x80;
            store_quants(p, column, quants);
        }
        return;
    }
    float scale = *p.given;
    EACH_QUAD (column, p.q_width)
        store_quants(p, column, static_quants(s, load_smoothed(p, column), scale));
    if (threadIdx.x == 0)
        p.step[blockIdx.x] = scale;
}

/* BLOCK. A warp's quads are one block of 128, and q_width is a multiple of that. */
__global__ void kiln_quantise_blocks(const __grid_constant__ kiln_quantise_params p)
{
    EACH_QUAD (column, p.q_width) {
        quad v = load_smoothed(p, column);
        float range = warp_reduce<larger>(quad_absmax(v, KILN_LEAST_RANGE));
        store_quants(p, column, e4m3_quants(times(v, KILN_E4M3_MAX / range)));
        if (threadIdx.x % WARP == 0)
            p.step[column / KILN_SCALE_BLOCK * p.step_stride + blockIdx.x] = range / KILN_E4M3_MAX;
    }
}

/* A run is at most one warp's quads. The result is fp32, in `q`. */
__global__ void kiln_rotate(const __grid_constant__ kiln_quantise_params p)
{
    static_assert(KILN_MAX_ROTATION <= 4 * WARP, "a run must lie within a warp");
    int64_t index = 4 * thread_index(), row = index, column = split_off(row, p.width);
    quad v = {};
    if (row < p.rows)
        v = times_vector(load_quad(p.x, p.spec.dtype, index, 4), p.smooth, column, 4);
    v = rotate_quad(v);
    for (int apart = 1; 4 * apart < p.spec.rotation; apart *= 2)
        v = rotate_between_lanes(v, apart);
    if (row < p.rows)
        store_packed((float *)p.q + index, 4, v);
}

static void start_quantise(kiln_work *work, kiln_quantise_params p)
{
    if (p.spec.rotation) {
        kiln_quantise_params rotation = p;
        rotation.q = (uint8_t *)kiln_work_scratch(work, p.rows * p.width * sizeof(float));
        launch_each(work, "rotate", kiln_rotate, p.rows * p.width / 4, rotation);
        p.spec.dtype = KILN_FLOAT32;
        p.x = rotation.q;
        p.smooth = nullptr;
    }
    int threads = threads_for_row(p.width);
    if (p.spec.scaling == KILN_SCALING_BLOCK)
        launch(work, "quantise_blocks", kiln_quantise_blocks, p.rows, threads, 0, p);
    else if (p.spec.scaling == KILN_SCALING_STATIC || p.spec.scaling == KILN_SCALING_GIVEN)
        launch(work, "quantise_static", kiln_quantise_static, p.rows, threads, 0, p);
    else
        launch(work, "quantise_dynamic", kiln_quantise_dynamic, p.rows, threads,
               row_shared_bytes(p.width), p);
}

template <typename T> DEVICE packed<T, 4> load_four(const T *from, int64_t available)
{
    return load_packed<T, 4>(from, available);
}

__global__ void kiln_epilogue(const __grid_constant__ kiln_epilogue_params p)
{
    int64_t row = thread_index(), column = 4 * split_off(row, KILN_CEIL_DIV(p.width, 4));
    if (row >= p.rows)
        return;
    int64_t available = p.width - column;
    auto sums =
        load_packed<int32_t, 4>((const int32_t *)p.sums + row * p.sums_width + column, available);
    quad v = scale_sums(p, sums, row,
                        [=](auto *vector) { return load_four(vector + column, available); });
    EACH_OF_FOUR (i)
        v.at[i] = activate(v.at[i], p.activation);
    v = plus_quad(v, p.residual, p.dtype, row * p.width + column, available);
    store_quad(p.y, p.dtype, row * p.width + column, available, v);
}

void kiln_device_rows(kiln_work *work, const kiln_row_stages *stages)
{
    if (start_rows_of_halves(work, *stages))
        return;
    kiln_row_stages alone[3] = {};
    const kiln_epilogue_params &e = alone[0].epilogue = stages->epilogue;
    const kiln_norm_params &n = alone[1].norm = stages->norm;
    const kiln_quantise_params &q = alone[2].quantise = stages->quantise;
    if (e.rows && !start_rows_of_halves(work, alone[0]))
        launch_each(work, "epilogue", kiln_epilogue, e.rows * KILN_CEIL_DIV(e.width, 4), e);
    if (n.rows && !start_rows_of_halves(work, alone[1]))
        launch(work, "norm", kiln_norm, n.rows, threads_for_row(n.width), row_shared_bytes(n.width),
               n);
    if (q.rows && !start_rows_of_halves(work, alone[2]))
        start_quantise(work, q);
}
