/* What rows.cu and half_rows.cu share. */
#ifndef KILN_KERNELS_CUDA_DEVICE_ROWS_CUH
#define KILN_KERNELS_CUDA_DEVICE_ROWS_CUH

#include "kernels/cuda/device/common.cuh"

using quant_quad = packed<uint8_t, 4>;

DEVICE quant_quad e4m3_quants(quad v)
{
    uint32_t low = e4m3_pair(v.at[0], v.at[1]), high = e4m3_pair(v.at[2], v.at[3]);
    return {{(uint8_t)low, (uint8_t)(low >> 8), (uint8_t)high, (uint8_t)(high >> 8)}};
}

/* round(v) + zero within the bounds. NaN gives `least`. */
DEVICE quant_quad integer_quants(quad v, float zero, float least, float most)
{
    quant_quad quants;
    EACH_OF_FOUR (i)
        quants.at[i] = (uint8_t)(int)fminf(fmaxf(rintf(v.at[i]) + zero, least), most);
    return quants;
}

DEVICE quad times(quad v, float factor)
{
    EACH_OF_FOUR (i)
        v.at[i] *= factor;
    return v;
}

DEVICE float quad_absmax(quad v, float found)
{
    EACH_OF_FOUR (i)
        found = larger(found, fabsf(v.at[i]));
    return found;
}

/* The bits of four int32 or fp32 sums. */
using sum_quad = packed<int32_t, 4>;

/* The epilogue, up to its activation. `columns_of` loads these columns of a vector. */
template <typename Load>
DEVICE quad scale_sums(const kiln_epilogue_params &p, sum_quad sums, int64_t row, Load columns_of)
{
    sum_quad totals = p.zero || p.row_middle ? columns_of(p.column_sums) : sum_quad{};
    quad scales = p.column_scale ? columns_of(p.column_scale) : quad{{1, 1, 1, 1}};
    quad bias = p.bias ? columns_of(p.bias) : quad{};
    float step = p.row_step ? p.row_step[row] : 1, middle = p.row_middle ? p.row_middle[row] : 0;
    quad v;
    EACH_OF_FOUR (i) {
        v.at[i] = p.sums_dtype != KILN_INT32 ? __uint_as_float((uint32_t)sums.at[i])
                  : p.zero                   ? (float)(sums.at[i] - (int64_t)p.zero * totals.at[i])
                                             : (float)sums.at[i];
        v.at[i] = (v.at[i] * step + middle * (float)totals.at[i]) * scales.at[i] + bias.at[i];
    }
    return v;
}

/* The first two stages of a Hadamard transform, in the order of kiln_hadamard. */
DEVICE quad rotate_quad(quad v)
{
    v = {{v.at[0] + v.at[1], v.at[0] - v.at[1], v.at[2] + v.at[3], v.at[2] - v.at[3]}};
    return {{v.at[0] + v.at[2], v.at[1] + v.at[3], v.at[0] - v.at[2], v.at[1] - v.at[3]}};
}

/* A later stage, between lanes. The whole warp must take part. */
DEVICE quad rotate_between_lanes(quad v, int apart)
{
    EACH_OF_FOUR (i) {
        float other = __shfl_xor_sync(ALL_LANES, v.at[i], apart);
        v.at[i] = threadIdx.x & apart ? other - v.at[i] : v.at[i] + other;
    }
    return v;
}

/* KILN_SCALING_STATIC. */
DEVICE quant_quad static_quants(const kiln_linear_spec &s, quad v, float scale)
{
    bool fp8 = s.weight_dtype == KILN_FLOAT8_E4M3;
    EACH_OF_FOUR (i)
        v.at[i] = s.ties_away && !fp8 ? roundf(v.at[i] / scale) : v.at[i] / scale;
    return fp8 ? e4m3_quants(v) : integer_quants(v, (float)s.zero, (float)s.min, (float)s.max);
}

/* The scale of a row under ROW, ROW_AFFINE or TENSOR, found by a block together. */
struct row_scale {
    bool affine, fp8;
    float low = INFINITY, high = -INFINITY, gain;

    __device__ __forceinline__ explicit row_scale(const kiln_linear_spec &s)
        : affine(s.scaling == KILN_SCALING_ROW_AFFINE), fp8(s.weight_dtype == KILN_FLOAT8_E4M3)
    {
    }

    __device__ __forceinline__ void see(quad v, int64_t available)
    {
        EACH_OF_FOUR (i) {
            if (i < available) {
                low = smaller(low, v.at[i]);
                high = larger(high, v.at[i]);
            }
        }
    }

    __device__ __forceinline__ void settle(const kiln_quantise_params &p)
    {
        float range = p.given  ? *p.given
                      : affine ? block_reduce<larger>(high)
                               : block_reduce<larger>(larger(high, -low));
        low = affine ? block_reduce<smaller>(low) : 0;
        range = larger(range - low, KILN_LEAST_RANGE);
        float bound = fp8 ? KILN_E4M3_MAX : affine ? 255 : 127, step = range / bound;
        gain = bound / range;
        if (threadIdx.x == 0)
            p.step[blockIdx.x] = step;
        if (threadIdx.x == 0 && affine)
            p.middle[blockIdx.x] = low + step * 128;
    }

    __device__ __forceinline__ quant_quad quants(quad v) const
    {
        EACH_OF_FOUR (i)
            v.at[i] = (v.at[i] - low) * gain;
        return fp8 ? e4m3_quants(v) : integer_quants(v, affine ? -128 : 0, -128, 127);
    }
};

/* half_rows.cu. It returns false, and starts nothing, outside the case that it serves. */
bool start_rows_of_halves(kiln_work *work, const kiln_row_stages &stages);

#endif
