#include "kernels/cuda/runtime/work.h"

#include <stdarg.h>
#include <stdio.h>

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include "kernels/cuda/runtime/gpu.h"

void kiln_work_begin(kiln_work *work, kiln_gpu *gpu, kiln_tuning *tuning)
{
    pthread_mutex_lock(&gpu->lock);
    *work = (kiln_work){
        .gpu = gpu, .stream = gpu->stream, .tuning = tuning, .callers_device = gpu->index};
    cudaGetDevice(&work->callers_device);
    kiln_work_check(work, cudaSetDevice(gpu->index), "select the GPU");
}

enum { DRIVER_API_VERSION = 13000 };
static PFN_cuDevicePrimaryCtxGetState_v7000 get_context_state;

static void find_driver_function(void)
{
    cudaGetDriverEntryPointByVersion("cuDevicePrimaryCtxGetState", (void **)&get_context_state,
                                     DRIVER_API_VERSION, cudaEnableDefault, NULL);
}

/* To select a card is to start it. A thread that never chose one seems to be on card 0, which may
 * be someone else's. */
static bool is_started(int device)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_driver_function);
    unsigned flags;
    int is_active = 1;
    if (get_context_state)
        get_context_state(device, &flags, &is_active);
    return is_active;
}

kiln_status kiln_work_end(kiln_work *work, kiln_error *err)
{
    KILN_EACH (address, work->scratch)
        kiln_work_release(work, *address);
    free(work->scratch.items);
    if (work->callers_device != work->gpu->index && is_started(work->callers_device))
        cudaSetDevice(work->callers_device);
    pthread_mutex_unlock(&work->gpu->lock);
    if (err && !kiln_work_ok(work))
        *err = work->error;
    return work->error.status;
}

bool kiln_work_fail(kiln_work *work, kiln_status status, const char *format, ...)
{
    if (kiln_work_ok(work)) {
        va_list args;
        va_start(args, format);
        vsnprintf(work->error.message, sizeof work->error.message, format, args);
        va_end(args);
        work->error.status = status;
    }
    return false;
}

bool kiln_work_check(kiln_work *work, cudaError_t code, const char *action)
{
    if (code == cudaSuccess)
        return kiln_work_ok(work);
    cudaGetLastError();
    return kiln_work_fail(work, KILN_ERR_RUNTIME, "CUDA could not %s: %s", action,
                          cudaGetErrorString(code));
}

void *kiln_work_allocate(kiln_work *work, size_t size_bytes)
{
    if (!kiln_work_ok(work))
        return NULL;
    void *address;
    cudaError_t code = kiln_memory_cache_take(&work->gpu->memory, size_bytes, &address);
    if (code == cudaErrorMemoryAllocation)
        kiln_work_fail(work, KILN_ERR_FULL,
                       "the GPU is out of memory: %zu more bytes do not fit in the %zu MiB of %s",
                       size_bytes, work->gpu->info.memory_bytes >> 20, work->gpu->info.name);
    kiln_work_check(work, code, "allocate memory");
    return address;
}

void *kiln_work_scratch(kiln_work *work, size_t size_bytes)
{
    void *address = kiln_work_allocate(work, size_bytes);
    KILN_PUSH(work->scratch, address);
    return address;
}

void kiln_work_release(kiln_work *work, void *address)
{
    kiln_memory_cache_release(&work->gpu->memory, address);
}

static void transfer(kiln_work *work, void *to, const void *from, size_t size_bytes,
                     enum cudaMemcpyKind kind)
{
    if (kiln_work_ok(work) && size_bytes > 0)
        kiln_work_check(work, cudaMemcpyAsync(to, from, size_bytes, kind, work->stream),
                        "copy memory");
}

/* CUDA stages pageable memory before the call returns, but reads pinned memory later. */
static bool is_pinned(const void *address)
{
    struct cudaPointerAttributes attributes;
    return cudaPointerGetAttributes(&attributes, address) == cudaSuccess &&
           attributes.type != cudaMemoryTypeUnregistered;
}

static void finish_queue(kiln_work *work)
{
    if (kiln_work_ok(work))
        kiln_work_check(work, cudaStreamSynchronize(work->stream), "finish its work");
}

void kiln_work_upload(kiln_work *work, void *to, const void *from, size_t size_bytes)
{
    transfer(work, to, from, size_bytes, cudaMemcpyHostToDevice);
    if (size_bytes > 0 && is_pinned(from))
        finish_queue(work);
}

void kiln_work_download(kiln_work *work, void *to, const void *from, size_t size_bytes)
{
    transfer(work, to, from, size_bytes, cudaMemcpyDeviceToHost);
    finish_queue(work);
}

void kiln_work_copy(kiln_work *work, void *to, const void *from, size_t size_bytes)
{
    if (to != from)
        transfer(work, to, from, size_bytes, cudaMemcpyDeviceToDevice);
}

void kiln_work_clear(kiln_work *work, void *to, size_t size_bytes)
{
    if (kiln_work_ok(work) && size_bytes > 0)
        kiln_work_check(work, cudaMemsetAsync(to, 0, size_bytes, work->stream), "clear memory");
}

void *kiln_work_keep(kiln_work *work, const void *from, size_t size_bytes)
{
    void *address = kiln_work_allocate(work, size_bytes);
    kiln_work_upload(work, address, from, size_bytes);
    return address;
}

void *kiln_work_stage(kiln_work *work, const void *from, size_t size_bytes)
{
    void *address = kiln_work_scratch(work, size_bytes);
    kiln_work_upload(work, address, from, size_bytes);
    return address;
}
