/* Attention with no score matrix in memory. A block takes a tile of queries through the keys, a
 * tile at a time, and rescales what it has summed whenever a row's maximum grows. */
#include "kernels/cuda/device/common.cuh"

constexpr int KEY_TILE = 64;

/* Which queries a block takes, and where their head starts in each tensor. */
struct attention_block {
    int first_query, queries, keys;
    int key_end; /* Keys from here on cannot matter to any of them. */
    int64_t q, k, v, y, keep, mask;
};

DEVICE int64_t head_start(const kiln_attention_strides &strides, int64_t batch, int64_t head)
{
    return (int64_t)(strides.offset + batch * strides.batch + head * strides.head);
}

DEVICE attention_block find_block(const kiln_attention_params &p, int64_t index, int query_tile)
{
    const kiln_attention_shape &s = p.shape;
    attention_block b;
    b.queries = (int)s.queries;
    b.keys = b.key_end = (int)s.keys;
    b.first_query = query_tile * (int)split_off(index, KILN_CEIL_DIV(b.queries, query_tile));
    int head = (int)split_off(index, p.spec.heads);
    int kv_head = head / (p.spec.heads / p.spec.kv_heads);
    b.q = head_start(s.q, index, head);
    b.k = head_start(s.k, index, kv_head);
    b.v = head_start(s.v, index, kv_head);
    b.y = head_start(s.y, index, head);
    b.keep = head_start(s.keep, index, head);
    b.mask = head_start(s.mask, index, head);

    /* A finite fill gets a share of the weight in a row that has nothing better. */
    bool hidden_keys_vanish = p.spec.fill == -INFINITY ||
                              (p.spec.fill < -1e30F && !p.keep && !p.mask && b.keys >= b.queries);
    if (p.spec.causal && hidden_keys_vanish)
        b.key_end = KILN_MIN(b.keys, b.first_query + query_tile + b.keys - b.queries);
    return b;
}

/* One query's part of a mask, wherever it lies. Keys from `last` on share an element. */
template <typename T> struct mask_row {
    const T *data;
    int first_key, last;

    __device__ __forceinline__ T at(int key) const
    {
        return data[KILN_MIN(key, last) - first_key];
    }
};

template <typename T>
DEVICE mask_row<T> mask_in_memory(const T *mask, const kiln_attention_strides &strides,
                                  int64_t start, const attention_block &b, int query)
{
    return {mask ? mask + start + KILN_MIN(query, b.queries - 1) * strides.row : nullptr, 0,
            strides.column ? b.keys - 1 : 0};
}

/* Turns one query's dot products into scores. `key_of` gives the key of each. */
template <int Count, typename KeyOf>
DEVICE void score(const kiln_attention_params &p, const attention_block &b, int query,
                  mask_row<uint8_t> keep, mask_row<float> mask, float (&scores)[Count],
                  KeyOf key_of)
{
    query = KILN_MIN(query, b.queries - 1);
    int last_key = b.keys - 1;
    EACH_UNROLLED (i, Count)
        scores[i] *= p.spec.scale;
    if (p.keep) {
        EACH_UNROLLED (i, Count)
            scores[i] = keep.at(key_of(i)) ? scores[i] : p.spec.fill;
    }
    if (p.spec.causal) {
        EACH_UNROLLED (i, Count)
            scores[i] = key_of(i) > query + b.keys - b.queries ? p.spec.fill : scores[i];
    }
    if (p.mask) {
        EACH_UNROLLED (i, Count)
            scores[i] += mask.at(key_of(i));
    }
    if (key_of(Count - 1) > last_key) {
        EACH_UNROLLED (i, Count)
            scores[i] = key_of(i) > last_key ? -INFINITY : scores[i];
    }
}

DEVICE float finite_larger(float a, float b)
{
    return fmaxf(a, b);
}

/* One query's softmax so far, shared between `Lanes` lanes. `total` is this lane's part. */
template <int Lanes> struct running_softmax {
    float peak = -INFINITY, total = 0;

    /* Turns scores into weights. Returns the factor by which earlier weights have shrunk. */
    template <int Count> __device__ __forceinline__ float weigh(float (&scores)[Count])
    {
        float before = peak;
        EACH_UNROLLED (i, Count)
            peak = fmaxf(peak, scores[i]);
        peak = warp_reduce<finite_larger, Lanes>(peak);
        float base = peak == -INFINITY ? 0 : peak, shrink = fast_exp(before - base);
        total *= shrink;
        EACH_UNROLLED (i, Count)
            total += scores[i] = fast_exp(scores[i] - base);
        return shrink;
    }

    __device__ __forceinline__ float final_factor(const kiln_attention_params &p,
                                                  const attention_block &b)
    {
        float sum = warp_reduce<plus, Lanes>(total);
        return sum != 0 ? 1 / sum : p.spec.zero_empty_rows || b.keys == 0 ? 0 : NAN;
    }
};

/* fp16 and bf16, on tensor cores. Each of four warps takes `Tiles` runs of 16 queries. */

constexpr int MMA_THREADS = 4 * WARP;

/* Eight more elements a row put the rows of an 8×8 matrix in different banks. */
template <int Size> using narrow_row = uint16_t[Size + 8];

template <int Size, int Rows>
DEVICE void fetch_rows(narrow_row<Size> *to, const void *tensor, int64_t start, size_t row_stride,
                       int first_row, int row_count, int width)
{
    constexpr int THREADS_A_ROW = Size / 8;
    int column = threadIdx.x % THREADS_A_ROW * 8;
#pragma unroll
    for (int i = 0; i < Rows; i += MMA_THREADS / THREADS_A_ROW) {
        int row = i + threadIdx.x / THREADS_A_ROW;
        bool is_inside = first_row + row < row_count && column < width;
        int64_t index = is_inside ? (int64_t)((first_row + row) * row_stride) + column : 0;
        copy_async(&to[row][column], (const uint16_t *)tensor + start + index, is_inside);
    }
}

DEVICE void stage_element(float *to, const float *from)
{
    copy_word_async(to, from);
}

DEVICE void stage_element(uint8_t *to, const uint8_t *from)
{
    *to = *from;
}

/* A mask's part for a block's queries and one tile of keys, in shared memory, so that no warp waits
 * for it between its matrix multiplications. A padding mask has one row for all the queries. */
template <typename T, int Rows> struct mask_tile {
    using row_type = T[KEY_TILE + 8];
    row_type *rows;

    static __host__ __device__ size_t size_bytes(const T *mask, const kiln_attention_strides &s)
    {
        return mask ? KILN_ROUND_UP((s.row ? Rows : 1) * sizeof(row_type), 16) : 0;
    }

    __device__ __forceinline__ void fetch(const T *mask, const kiln_attention_strides &strides,
                                          int64_t start, const attention_block &b, int first_key)
    {
        int column = threadIdx.x % KEY_TILE, count = !mask ? 0 : strides.row ? Rows : 1;
#pragma unroll 4
        for (int row = threadIdx.x / KEY_TILE; row < count; row += MMA_THREADS / KEY_TILE) {
            mask_row<T> from = mask_in_memory(mask, strides, start, b, b.first_query + row);
            stage_element(&rows[row][column], from.data + KILN_MIN(first_key + column, from.last));
        }
    }

    __device__ __forceinline__ mask_row<T> row(const kiln_attention_strides &strides, int index,
                                               int first_key) const
    {
        return {rows[strides.row ? index : 0], first_key, INT32_MAX};
    }
};

/* A lane holds, of each 16×8 tile of sums, rows lane/4 and lane/4 + 8 and columns 2·(lane%4) and
 * the next. Two such tiles side by side are laid out just as a left operand, so the weights go
 * from one GEMM to the next without leaving their registers. */
template <bool Bf16, int Size, int Tiles> struct warp_attention {
    uint32_t q[Tiles][Size / 16][4];
    float scores[Tiles][KEY_TILE / 8][4];
    float y[Tiles][Size / 8][4] = {};
    running_softmax<4> softmax[Tiles][2];
    mask_tile<uint8_t, 64 * Tiles> keep;
    mask_tile<float, 64 * Tiles> mask;
    int lane = threadIdx.x % WARP, first_row = threadIdx.x / WARP * 16 * Tiles;

    __device__ __forceinline__ void load_queries(const narrow_row<Size> *rows)
    {
        EACH_UNROLLED (tile, Tiles)
            EACH_UNROLLED (d, Size / 16)
                load_matrices<false>(
                    q[tile][d], &rows[first_row + 16 * tile + lane % 16][16 * d + lane / 16 * 8]);
    }

    __device__ __forceinline__ void multiply_keys(const narrow_row<Size> *keys)
    {
        memset(scores, 0, sizeof scores);
        EACH_UNROLLED (d, Size / 16) {
            EACH_UNROLLED (n, KEY_TILE / 16) {
                uint32_t k[4];
                load_matrices<false>(
                    k, &keys[16 * n + lane / 16 * 8 + lane % 8][16 * d + lane / 8 % 2 * 8]);
                EACH_UNROLLED (tile, Tiles) {
                    multiply_tiles<Bf16>(scores[tile][2 * n], q[tile][d], k[0], k[1]);
                    multiply_tiles<Bf16>(scores[tile][2 * n + 1], q[tile][d], k[2], k[3]);
                }
            }
        }
    }

    __device__ __forceinline__ void weigh(const kiln_attention_params &p, const attention_block &b,
                                          int first_key)
    {
        int key = first_key + lane % 4 * 2;
        EACH_UNROLLED (tile, Tiles) {
            EACH_UNROLLED (lower, 2) {
                float row[KEY_TILE / 4];
                EACH_UNROLLED (i, KEY_TILE / 4)
                    row[i] = scores[tile][i / 2][2 * lower + i % 2];
                int index = first_row + 16 * tile + 8 * lower + lane / 4;
                score(p, b, b.first_query + index, keep.row(p.shape.keep, index, first_key),
                      mask.row(p.shape.mask, index, first_key), row,
                      [=](int i) { return key + i / 2 * 8 + i % 2; });
                float shrink = softmax[tile][lower].weigh(row);
                EACH_UNROLLED (i, KEY_TILE / 4)
                    scores[tile][i / 2][2 * lower + i % 2] = row[i];
                EACH_UNROLLED (i, Size / 4)
                    y[tile][i / 2][2 * lower + i % 2] *= shrink;
            }
        }
    }

    __device__ __forceinline__ void multiply_values(const narrow_row<Size> *values)
    {
        EACH_UNROLLED (n, KEY_TILE / 16) {
            uint32_t weights[Tiles][4];
            EACH_UNROLLED (tile, Tiles) {
                EACH_OF_FOUR (i) {
                    const float (&sums)[4] = scores[tile][2 * n + i / 2];
                    weights[tile][i] = narrow_pair<Bf16>(sums[i % 2 * 2], sums[i % 2 * 2 + 1]);
                }
            }
            EACH_UNROLLED (d, Size / 16) {
                uint32_t v[4];
                load_matrices<true>(v, &values[16 * n + lane % 16][16 * d + lane / 16 * 8]);
                EACH_UNROLLED (tile, Tiles) {
                    multiply_tiles<Bf16>(y[tile][2 * d], weights[tile], v[0], v[1]);
                    multiply_tiles<Bf16>(y[tile][2 * d + 1], weights[tile], v[2], v[3]);
                }
            }
        }
    }

    __device__ __forceinline__ void finish(const kiln_attention_params &p, const attention_block &b,
                                           narrow_row<Size> *rows)
    {
        EACH_UNROLLED (tile, Tiles) {
            EACH_UNROLLED (lower, 2) {
                float factor = softmax[tile][lower].final_factor(p, b);
                auto *row = (uint32_t *)rows[first_row + 16 * tile + 8 * lower + lane / 4];
                EACH_UNROLLED (d, Size / 8)
                    row[4 * d + lane % 4] = narrow_pair<Bf16>(y[tile][d][2 * lower] * factor,
                                                              y[tile][d][2 * lower + 1] * factor);
            }
        }
    }
};

/* The results pass through shared memory, so that each thread stores 16 bytes of a row. */
template <int Size, int Rows>
DEVICE void store_rows(const kiln_attention_params &p, const attention_block &b,
                       const narrow_row<Size> *rows)
{
    using vector = packed<uint32_t, 4>;
    constexpr int THREADS_A_ROW = Size / 8;
    int column = threadIdx.x % THREADS_A_ROW * 8;
#pragma unroll
    for (int i = 0; i < Rows; i += MMA_THREADS / THREADS_A_ROW) {
        int row = i + threadIdx.x / THREADS_A_ROW, query = b.first_query + row;
        if (query < b.queries && column < p.spec.value_size)
            *(vector *)((uint16_t *)p.y + b.y + query * p.shape.y.row + column) =
                *(const vector *)&rows[row][column];
    }
}

/* With one tile, a warp keeps its queries in registers, and they only pass through the keys' room.
 * With two, that would spill, so they have rows of their own and are loaded for each tile of keys.
 */
template <int Tiles> constexpr int OWN_QUERY_ROWS = Tiles > 1 ? 64 * Tiles : 0;

/* Values and masks arrive while keys are multiplied, and the next keys while values are. */
template <bool Bf16, int Size, int Tiles>
__global__ void __launch_bounds__(MMA_THREADS)
    kiln_attention_mma(const __grid_constant__ kiln_attention_params p)
{
    auto *queries = (narrow_row<Size> *)shared_memory();
    auto *keys = queries + OWN_QUERY_ROWS<Tiles>, *values = keys + KEY_TILE;
    attention_block b = find_block(p, blockIdx.x, 64 * Tiles);
    auto fetch_keys = [&](int first) {
        if (first < b.key_end)
            fetch_rows<Size, KEY_TILE>(keys, p.k, b.k, p.shape.k.row, first, b.keys,
                                       p.spec.head_size);
    };
    warp_attention<Bf16, Size, Tiles> warp;
    auto *masks = (char *)(values + KEY_TILE);
    warp.mask.rows = (decltype(warp.mask.rows))masks;
    warp.keep.rows = (decltype(warp.keep.rows))(masks + warp.mask.size_bytes(p.mask, p.shape.mask));

    fetch_rows<Size, 64 * Tiles>(queries, p.q, b.q, p.shape.q.row, b.first_query, b.queries,
                                 p.spec.head_size);
    await_copies();
    if (Tiles == 1) {
        __syncthreads();
        warp.load_queries(queries);
        __syncthreads();
    }
    fetch_keys(0);
    for (int first = 0; first < b.key_end; first += KEY_TILE) {
        await_copies();
        __syncthreads();
        fetch_rows<Size, KEY_TILE>(values, p.v, b.v, p.shape.v.row, first, b.keys,
                                   p.spec.value_size);
        warp.mask.fetch(p.mask, p.shape.mask, b.mask, b, first);
        warp.keep.fetch(p.keep, p.shape.keep, b.keep, b, first);
        if (Tiles > 1)
            warp.load_queries(queries);
        warp.multiply_keys(keys);
        await_copies();
        __syncthreads();
        fetch_keys(first + KEY_TILE);
        warp.weigh(p, b, first);
        warp.multiply_values(values);
    }
    __syncthreads();
    warp.finish(p, b, queries);
    __syncthreads();
    store_rows<Size, 64 * Tiles>(p, b, queries);
}

template <int Size, int Tiles>
static void start_mma(kiln_work *work, const kiln_attention_params &p)
{
    size_t shared_bytes = (OWN_QUERY_ROWS<Tiles> + 2 * KEY_TILE) * sizeof(narrow_row<Size>) +
                          mask_tile<float, 64 * Tiles>::size_bytes(p.mask, p.shape.mask) +
                          mask_tile<uint8_t, 64 * Tiles>::size_bytes(p.keep, p.shape.keep);
    launch(work, "attention_mma",
           p.spec.dtype == KILN_BFLOAT16 ? kiln_attention_mma<true, Size, Tiles>
                                         : kiln_attention_mma<false, Size, Tiles>,
           (int64_t)(p.shape.batch * p.spec.heads * KILN_CEIL_DIV(p.shape.queries, 64 * Tiles)),
           MMA_THREADS, shared_bytes, p);
}

/* Any type and size, in fp32. A block makes 64 queries by 64 columns of y, a thread 4 by 4. */

constexpr int TILE = 64, TILE_LANES = TILE / 4;
using quad_row = quad[TILE_LANES + 1];

DEVICE void stage_tile(quad_row *to, const void *tensor, kiln_dtype dtype, int64_t start,
                       size_t row_stride, int first_row, int row_count, int first_column, int width)
{
    int lane = threadIdx.x % TILE_LANES, column = first_column + 4 * lane;
#pragma unroll 1
    for (int row = threadIdx.x / TILE_LANES; row < TILE; row += BLOCK_THREADS / TILE_LANES) {
        int64_t index = start + (int64_t)((first_row + row) * row_stride) + column;
        to[row][lane] = first_row + row < row_count && column < width
                            ? load_quad(tensor, dtype, index, width - column)
                            : quad{};
    }
}

__global__ void __launch_bounds__(BLOCK_THREADS)
    kiln_attention_fp32(const __grid_constant__ kiln_attention_params p)
{
    const kiln_attention_spec &s = p.spec;
    auto *left = (quad_row *)shared_memory(), *right = left + TILE;
    int64_t index = blockIdx.x;
    int first_column = TILE * (int)split_off(index, KILN_CEIL_DIV(s.value_size, TILE));
    attention_block b = find_block(p, index, TILE);
    int lane = threadIdx.x % TILE_LANES, row = threadIdx.x / TILE_LANES * 4;
    running_softmax<TILE_LANES> softmax[4];
    quad y[4] = {};

    for (int first = 0; first < b.key_end; first += TILE) {
        float scores[4][4] = {};
        for (int depth = 0; depth < s.head_size; depth += TILE) {
            stage_tile(left, p.q, s.dtype, b.q, p.shape.q.row, b.first_query, b.queries, depth,
                       s.head_size);
            stage_tile(right, p.k, s.dtype, b.k, p.shape.k.row, first, b.keys, depth, s.head_size);
            __syncthreads();
#pragma unroll 1
            for (int d = 0; d < TILE_LANES && depth + 4 * d < s.head_size; d++)
                EACH_OF_FOUR (i)
                    EACH_OF_FOUR (j)
                        EACH_OF_FOUR (e)
                            scores[i][j] =
                                fmaf(left[row + i][d].at[e], right[lane + TILE_LANES * j][d].at[e],
                                     scores[i][j]);
            __syncthreads();
        }

        EACH_OF_FOUR (i) {
            int query = b.first_query + row + i;
            score(p, b, query, mask_in_memory(p.keep, p.shape.keep, b.keep, b, query),
                  mask_in_memory(p.mask, p.shape.mask, b.mask, b, query), scores[i],
                  [=](int j) { return first + lane + TILE_LANES * j; });
            float shrink = softmax[i].weigh(scores[i]);
            EACH_OF_FOUR (j) {
                left[row + i][lane / 4 + 4 * j].at[lane % 4] = scores[i][j];
                y[i].at[j] *= shrink;
            }
        }
        stage_tile(right, p.v, s.dtype, b.v, p.shape.v.row, first, b.keys, first_column,
                   s.value_size);
        __syncthreads();
#pragma unroll 1
        for (int k = 0; k < TILE_LANES && first + 4 * k < b.keys; k++)
            EACH_OF_FOUR (i)
                EACH_OF_FOUR (e)
                    EACH_OF_FOUR (j)
                        y[i].at[j] =
                            fmaf(left[row + i][k].at[e], right[4 * k + e][lane].at[j], y[i].at[j]);
        __syncthreads();
    }

    int column = first_column + 4 * lane;
    EACH_OF_FOUR (i) {
        float factor = softmax[i].final_factor(p, b);
        int query = b.first_query + row + i;
        EACH_OF_FOUR (j)
            y[i].at[j] *= factor;
        if (query < b.queries && column < s.value_size)
            store_quad(p.y, s.dtype, b.y + (int64_t)(query * p.shape.y.row) + column,
                       s.value_size - column, y[i]);
    }
}

/* Does every row start on a multiple of 16 bytes? */
static bool rows_are_aligned(const void *data, const kiln_attention_strides &s)
{
    return (uintptr_t)data % 16 == 0 && (s.offset | s.batch | s.head | s.row) % 8 == 0;
}

bool kiln_device_attention(kiln_work *work, const kiln_attention_params *params)
{
    const kiln_attention_params &p = *params;
    if (p.shape.queries > INT32_MAX / 4 || p.shape.keys > INT32_MAX / 4)
        return kiln_work_fail(work, KILN_ERR_LIMIT, "a sequence is too long for attention");
    int size = KILN_MAX(p.spec.head_size, p.spec.value_size);
    bool on_tensor_cores = p.spec.dtype != KILN_FLOAT32 && size <= 128 &&
                           (p.spec.head_size | p.spec.value_size) % 8 == 0 &&
                           rows_are_aligned(p.q, p.shape.q) && rows_are_aligned(p.k, p.shape.k) &&
                           rows_are_aligned(p.v, p.shape.v) && rows_are_aligned(p.y, p.shape.y);
    if (on_tensor_cores && size <= 64)
        start_mma<64, 2>(work, p);
    else if (on_tensor_cores)
        start_mma<128, 1>(work, p);
    else
        launch(work, "attention_fp32", kiln_attention_fp32,
               (int64_t)(p.shape.batch * p.spec.heads * KILN_CEIL_DIV(p.shape.queries, TILE) *
                         KILN_CEIL_DIV(p.spec.value_size, TILE)),
               BLOCK_THREADS, 2 * TILE * sizeof(quad_row), p);
    return on_tensor_cores;
}
