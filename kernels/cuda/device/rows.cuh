/* What rows.cu and half_rows.cu share. */
#ifndef KILN_KERNELS_CUDA_DEVICE_ROWS_CUH
#define KILN_KERNELS_CUDA_DEVICE_ROWS_CUH

#include "kernels/cuda/device/common.cuh"

using code_quad = packed<uint8_t, 4>;

DEVICE code_quad e4m3_codes(quad v)
{
    uint32_t low = e4m3_pair(v.at[0], v.at[1]), high = e4m3_pair(v.at[2], v.at[3]);
    return {{(uint8_t)low, (uint8_t)(low >> 8), (uint8_t)high, (uint8_t)(high >> 8)}};
}

/* round(v) + zero within the bounds. NaN gives `least`. */
DEVICE code_quad integer_codes(quad v, float zero, float least, float most)
{
    code_quad codes;
    EACH_OF_FOUR (i)
        codes.at[i] = (uint8_t)(int)fminf(fmaxf(rintf(v.at[i]) + zero, least), most);
    return codes;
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

/* half_rows.cu. They return false, and start nothing, outside the case that they serve. */
bool start_norm_of_halves(kiln_work *work, const kiln_norm_params &p);
bool start_quantise_of_halves(kiln_work *work, const kiln_quantise_params &p);

#endif
