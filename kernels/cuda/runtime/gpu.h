/* A GPU as this process uses it: one stream, cached memory and a cuBLASLt handle.
 *
 * Every session on a card shares its one stream. Work runs in the order it was queued, so a block
 * can be handed out again the moment it is released, and nothing waits but a copy to the host. */
#ifndef KILN_KERNELS_CUDA_RUNTIME_GPU_H
#define KILN_KERNELS_CUDA_RUNTIME_GPU_H

#include <pthread.h>

#include <cublasLt.h>

#include "common/error.h"
#include "kernels/cuda/runtime/memory_cache.h"

enum { KILN_GPU_MAX_COUNT = 16, KILN_GPU_MIN_ARCHITECTURE = 80, KILN_GPU_FP8_ARCHITECTURE = 89 };

typedef struct {
    char name[256];
    int architecture; /* 89 for sm_89. */
    size_t memory_bytes;
} kiln_gpu_info;

typedef struct kiln_gpu {
    int index, users;
    kiln_gpu_info info;
    pthread_mutex_t lock; /* Guards the rest. It is recursive: ops allocate their outputs. */
    cudaStream_t stream;
    cublasLtHandle_t cublas;
    void *workspace;
    size_t workspace_bytes;
    kiln_memory_cache memory;
} kiln_gpu;

/* These fail with KILN_ERR_UNAVAILABLE, saying what is missing. A count is never 0. */
kiln_status kiln_gpu_count(int *count, kiln_error *err);
kiln_status kiln_gpu_describe(int index, kiln_gpu_info *info, kiln_error *err);

/* The users of one card get the same object. The last to close it gives its memory back. */
kiln_status kiln_gpu_open(int index, kiln_gpu **gpu, kiln_error *err);
void kiln_gpu_close(kiln_gpu *gpu);

#endif
