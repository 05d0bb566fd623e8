/* stack_quant and stack_transpose_quant.
 *
 * A block of 16×16 threads takes 128×128 elements, 8×8 a thread, and holds them in registers
 * between finding their maximum and scaling them. Sixteen neighbouring threads read and write whole
 * rows of the block, so every access to global memory is coalesced. */
#include "kernels/cuda/device/common.cuh"

constexpr int PATCH = 8, PATCHES = KILN_STACK_BLOCK / PATCH, MATRICES_A_LAUNCH = 32;

struct stack_params {
    const void *matrices[MATRICES_A_LAUNCH];
    int64_t rows, columns;
    bool transpose, power_of_two;
    uint8_t *quants;
    float *scales;
};

using quant_run = packed<uint8_t, PATCH>;

/* Where the transposed tile keeps run `run` of row `row`. Eight-byte accesses are served half a
 * warp at a time, and there are 16 pairs of banks. */
static __host__ __device__ constexpr int tile_slot(int row, int run)
{
    return row * PATCHES + (run ^ (row / PATCH));
}

static constexpr bool tile_has_no_bank_conflicts()
{
    for (int patch_row = 0; patch_row < PATCHES; patch_row++) {
        for (int i = 0; i < PATCH; i++) {
            unsigned written = 0, read = 0;
            for (int lane = 0; lane < PATCHES; lane++) {
                written |= 1U << tile_slot(lane * PATCH + i, patch_row) % 16;
                read |= 1U << tile_slot(patch_row * PATCH + i, lane) % 16;
            }
            if (written != 0xFFFF || read != 0xFFFF)
                return false;
        }
    }
    return true;
}
static_assert(tile_has_no_bank_conflicts(), "half a warp must touch each pair of banks once");

DEVICE float stack_value(float element, bool)
{
    return element;
}

DEVICE float stack_value(uint16_t element, bool bf16)
{
    return widen(element, bf16);
}

/* As kiln_stack_gain. */
DEVICE float stack_gain(float absmax, bool power_of_two)
{
    float gain = absmax > 0 ? fminf(KILN_E4M3_MAX / absmax, KILN_STACK_MAX_GAIN) : 1;
    return power_of_two ? __uint_as_float(__float_as_uint(gain) & 0x7F800000) : gain;
}

template <typename Value> DEVICE quant_run encode_run(Value value, float gain)
{
    quant_run run;
    EACH_UNROLLED (i, PATCH / 2) {
        uint32_t pair = e4m3_pair(value(2 * i) * gain, value(2 * i + 1) * gain);
        run.at[2 * i] = (uint8_t)pair;
        run.at[2 * i + 1] = (uint8_t)(pair >> 8);
    }
    return run;
}

/* Reads the block's patch of matrix `x`, whose corner is at `row` and `column`. */
template <typename T>
DEVICE void load_patch(packed<T, PATCH> (&patch)[PATCH], const T *x, const stack_params &p,
                       int64_t row, int64_t column)
{
    const T *corner = x + row * p.columns + column;
    /* With no branch between them, all eight loads are in flight at once. */
    if (row + PATCH <= p.rows && p.columns % PATCH == 0 && column < p.columns &&
        is_aligned_for<packed<T, PATCH>>(x)) {
        EACH_UNROLLED (i, PATCH)
            patch[i] = *(const packed<T, PATCH> *)(corner + i * p.columns);
        return;
    }
    EACH_UNROLLED (i, PATCH)
        EACH_UNROLLED (j, PATCH)
            patch[i].at[j] =
                row + i < p.rows && column + j < p.columns ? corner[i * p.columns + j] : T(0);
}

template <typename T, bool Bf16>
__global__ void __launch_bounds__(BLOCK_THREADS, 2)
    kiln_stack_blocks(const __grid_constant__ stack_params p)
{
    int64_t blocks_across = KILN_CEIL_DIV(p.columns, KILN_STACK_BLOCK);
    int64_t blocks_down = KILN_CEIL_DIV(p.rows, KILN_STACK_BLOCK);
    int64_t matrix = blockIdx.x, across = split_off(matrix, blocks_across);
    int64_t down = split_off(matrix, blocks_down);
    int lane = threadIdx.x % PATCHES, patch_row = threadIdx.x / PATCHES;
    int64_t top = down * KILN_STACK_BLOCK, left = across * KILN_STACK_BLOCK;

    packed<T, PATCH> patch[PATCH];
    load_patch(patch, (const T *)p.matrices[matrix], p, top + patch_row * PATCH,
               left + lane * PATCH);
    auto value = [&](int i, int j) { return stack_value(patch[i].at[j], Bf16); };
    float absmax = 0;
    EACH_UNROLLED (i, PATCH)
        EACH_UNROLLED (j, PATCH)
            absmax = fabsf(value(i, j)) < INFINITY ? fmaxf(absmax, fabsf(value(i, j))) : absmax;
    float gain = stack_gain(block_reduce<larger>(absmax), p.power_of_two);
    if (threadIdx.x == 0)
        p.scales[p.transpose ? (matrix * blocks_across + across) * blocks_down + down
                             : blockIdx.x] = 1 / gain;

    quant_run runs[PATCH];
    if (p.transpose) {
        auto *tile = (quant_run *)shared_memory();
        EACH_UNROLLED (j, PATCH)
            tile[tile_slot(lane * PATCH + j, patch_row)] =
                encode_run([&](int i) { return value(i, j); }, gain);
        __syncthreads();
        EACH_UNROLLED (i, PATCH)
            runs[i] = tile[tile_slot(patch_row * PATCH + i, lane)];
    } else {
        EACH_UNROLLED (i, PATCH)
            runs[i] = encode_run([&](int j) { return value(i, j); }, gain);
    }

    int64_t rows = p.transpose ? p.columns : p.rows, columns = p.transpose ? p.rows : p.columns;
    int64_t row = (p.transpose ? left : top) + patch_row * PATCH;
    int64_t column = (p.transpose ? top : left) + lane * PATCH;
    EACH_UNROLLED (i, PATCH)
        if (row + i < rows)
            store_packed(p.quants + (matrix * rows + row + i) * columns + column, columns - column,
                         runs[i]);
}

void kiln_device_stack_quant(kiln_work *work, const kiln_stack *stack, bool transpose,
                             uint8_t *quants, float *scales)
{
    auto kernel = stack->dtype == KILN_FLOAT32    ? kiln_stack_blocks<float, false>
                  : stack->dtype == KILN_BFLOAT16 ? kiln_stack_blocks<uint16_t, true>
                                                  : kiln_stack_blocks<uint16_t, false>;
    size_t blocks = KILN_CEIL_DIV(stack->rows, KILN_STACK_BLOCK) *
                    KILN_CEIL_DIV(stack->columns, KILN_STACK_BLOCK);
    for (size_t first = 0; first < stack->count; first += MATRICES_A_LAUNCH) {
        size_t count = KILN_MIN(stack->count - first, (size_t)MATRICES_A_LAUNCH);
        stack_params p = {};
        memcpy(p.matrices, stack->matrices + first, count * sizeof p.matrices[0]);
        p.rows = (int64_t)stack->rows;
        p.columns = (int64_t)stack->columns;
        p.transpose = transpose;
        p.power_of_two = stack->power_of_two;
        p.quants = quants + first * stack->rows * stack->columns;
        p.scales = scales + first * blocks;
        launch(work, transpose ? "stack_transpose_quant" : "stack_quant", kernel,
               (int64_t)(count * blocks), BLOCK_THREADS,
               transpose ? KILN_STACK_BLOCK * KILN_STACK_BLOCK : REDUCE_BYTES, p);
    }
}
