#include "kernels/cuda/runtime/gpu.h"

#include <stdio.h>

#include <cuda_runtime_api.h>

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static kiln_gpu table[KILN_GPU_MAX_COUNT];

kiln_status kiln_gpu_count(int *count, kiln_error *err)
{
    *count = 0;
    cudaError_t code = cudaGetDeviceCount(count);
    if (code == cudaErrorInsufficientDriver)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE,
                         "no GPU: the NVIDIA driver is missing, or too old for CUDA %d",
                         CUDART_VERSION / 1000);
    if (code != cudaSuccess || *count == 0)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "no GPU: %s",
                         cudaGetErrorString(code != cudaSuccess ? code : cudaErrorNoDevice));
    *count = KILN_MIN(*count, KILN_GPU_MAX_COUNT);
    return KILN_OK;
}

kiln_status kiln_gpu_describe(int index, kiln_gpu_info *info, kiln_error *err)
{
    int count;
    KILN_TRY(kiln_gpu_count(&count, err));
    if (index < 0 || index >= count)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "no GPU %d: this machine has %d", index, count);

    struct cudaDeviceProp properties;
    cudaError_t code = cudaGetDeviceProperties(&properties, index);
    if (code != cudaSuccess)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "cannot query GPU %d: %s", index,
                         cudaGetErrorString(code));
    snprintf(info->name, sizeof info->name, "%s", properties.name);
    info->architecture = properties.major * 10 + properties.minor;
    info->memory_bytes = properties.totalGlobalMem;
    if (info->architecture < KILN_GPU_MIN_ARCHITECTURE)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "GPU %d (%s) is sm_%d, and Kiln needs sm_%d",
                         index, info->name, info->architecture, KILN_GPU_MIN_ARCHITECTURE);
    return KILN_OK;
}

static void stop(kiln_gpu *gpu)
{
    cudaSetDevice(gpu->index);
    kiln_memory_cache_destroy(&gpu->memory);
    cudaFree(gpu->workspace);
    if (gpu->cublas)
        cublasLtDestroy(gpu->cublas);
    if (gpu->stream)
        cudaStreamDestroy(gpu->stream);
}

static kiln_status start(kiln_gpu *gpu, int index, kiln_error *err)
{
    *gpu = (kiln_gpu){.index = index, .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};
    KILN_TRY(kiln_gpu_describe(index, &gpu->info, err));
    /* The sizes that cuBLAS recommends. */
    gpu->workspace_bytes = (size_t)(gpu->info.architecture >= 90 ? 32 : 4) << 20;

    cudaError_t code = cudaSetDevice(index);
    /* A blocking stream, so that it follows what a caller queued on the default one. */
    if (code == cudaSuccess)
        code = cudaStreamCreate(&gpu->stream);
    if (code == cudaSuccess)
        code = cudaMalloc(&gpu->workspace, gpu->workspace_bytes);
    if (code == cudaSuccess && cublasLtCreate(&gpu->cublas) == CUBLAS_STATUS_SUCCESS)
        return KILN_OK;
    stop(gpu);
    return kiln_fail(err, KILN_ERR_RUNTIME, "cannot start GPU %d (%s): %s", index, gpu->info.name,
                     code != cudaSuccess ? cudaGetErrorString(code) : "cuBLASLt does not start");
}

kiln_status kiln_gpu_open(int index, kiln_gpu **gpu, kiln_error *err)
{
    if (index < 0 || index >= KILN_GPU_MAX_COUNT)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "no GPU %d", index);
    pthread_mutex_lock(&table_lock);
    kiln_status status = table[index].users ? KILN_OK : start(&table[index], index, err);
    if (status == KILN_OK) {
        table[index].users++;
        *gpu = &table[index];
    }
    pthread_mutex_unlock(&table_lock);
    return status;
}

void kiln_gpu_close(kiln_gpu *gpu)
{
    if (!gpu)
        return;
    pthread_mutex_lock(&table_lock);
    if (--gpu->users == 0)
        stop(gpu);
    pthread_mutex_unlock(&table_lock);
}
