/* What the kernels need of the hardware beyond CUDA C++. The test emulator supplies the same. */
#ifndef KILN_KERNELS_CUDA_DEVICE_HARDWARE_CUH
#define KILN_KERNELS_CUDA_DEVICE_HARDWARE_CUH

#include <stdint.h>

template <typename Params>
cudaError_t start_kernel(void (*kernel)(Params), dim3 grid, unsigned threads, size_t shared_bytes,
                         cudaStream_t stream, Params params)
{
    /* Every card from sm_80 on has 99 KiB for a block, but more than 48 must be asked for. */
    if (shared_bytes > 48 << 10)
        if (cudaError_t code = cudaFuncSetAttribute(
                (const void *)kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 99 << 10))
            return code;
    void *arguments[] = {&params};
    return cudaLaunchKernel((const void *)kernel, grid, threads, arguments, shared_bytes, stream);
}

__device__ inline void *shared_memory()
{
    extern __shared__ uint4 dynamic_shared[];
    return dynamic_shared;
}

/* eˣ to about 2⁻²¹ near zero, where it matters. Results that would be subnormal are zero. */
__device__ inline float fast_exp(float x)
{
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x * 1.44269504F));
    return result;
}

__device__ inline float fast_reciprocal(float x)
{
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

/* These keep a NaN, which fmaxf would drop, so that a broken row stays visibly broken. */
__device__ inline float larger(float a, float b)
{
    float result;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
    return result;
}

__device__ inline float smaller(float a, float b)
{
    float result;
    asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
    return result;
}

__device__ inline uint32_t shared_address(const void *address)
{
    return (uint32_t)__cvta_generic_to_shared(address);
}

/* Starts a copy of 16 bytes into shared memory, or of zeros if `is_inside` is false. */
__device__ inline void copy_async(void *to, const void *from, bool is_inside)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)),
                   "r"(is_inside ? 16 : 0)
                 : "memory");
}

__device__ inline void copy_word_async(void *to, const void *from)
{
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"
                 :
                 : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from))
                 : "memory");
}

/* Waits for this thread's copies. */
__device__ inline void await_copies()
{
    asm volatile("cp.async.wait_all;" ::: "memory");
}

/* Loads four 8×8 matrices of 16-bit elements. Lane i names row i % 8 of matrix i / 8. */
template <bool Transpose> __device__ inline void load_matrices(uint32_t (&to)[4], const void *row)
{
    if (Transpose)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(shared_address(row))
                     : "memory");
}

/* sum[16, 8] += a[16, 16] · b[16, 8] on tensor cores, across a warp, in PTX's fragment layout. */
template <bool Bf16>
__device__ inline void multiply_tiles(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0,
                                      uint32_t b1)
{
    if (Bf16)
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
    else
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

#endif
