/* A plain GEMM, a thread for each result, for the shapes that cuBLASLt refuses. */
#include "kernels/cuda/device/common.cuh"

DEVICE double element_of(const kiln_gemm_matrix &matrix, kiln_dtype dtype, int64_t entry,
                         int64_t row, int64_t rows, int64_t column, int64_t columns)
{
    int64_t stride = matrix.stride ? matrix.stride : matrix.transposed ? rows : columns;
    int64_t index = entry * matrix.batch_stride +
                    (matrix.transposed ? column * stride + row : row * stride + column);
    return dtype == KILN_FLOAT64 ? ((const double *)matrix.data)[index]
           : dtype == KILN_INT8  ? (float)((const int8_t *)matrix.data)[index]
                                 : load_float(matrix.data, dtype, index);
}

__global__ void kiln_plain_gemm(const __grid_constant__ kiln_gemm p)
{
    int64_t entry = thread_index(), column = split_off(entry, p.columns);
    int64_t row = split_off(entry, p.rows);
    if (entry >= KILN_MAX(p.batch, 1))
        return;
    double sum = 0;
#pragma unroll 1
    for (int64_t k = 0; k < p.depth; k++)
        sum += element_of(p.x, p.dtype, entry, row, p.rows, k, p.depth) *
               element_of(p.w, p.dtype, entry, k, p.depth, column, p.columns);

    int64_t index = entry * p.y_batch_stride + row * (p.y_stride ? p.y_stride : p.columns) + column;
    if (p.y_dtype == KILN_FLOAT64)
        ((double *)p.y)[index] = sum;
    else if (p.y_dtype == KILN_INT32)
        ((int32_t *)p.y)[index] = (int32_t)(int64_t)sum;
    else
        store_float(p.y, p.y_dtype, index, (float)sum);
}

void kiln_device_gemm(kiln_work *work, const kiln_gemm *gemm)
{
    launch_each(work, "plain_gemm", kiln_plain_gemm,
                KILN_MAX(gemm->batch, 1) * gemm->rows * gemm->columns, *gemm);
}
