/* The CUDA runtime: one card, its memory, and streams that finish each call at once. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>
#include <sanitizer/asan_interface.h>

#include "common/memory.h"
#include "cuda/emulator/emulator.h"

/* New memory is full of this byte, which is NaN in every float type. */
enum { UNWRITTEN = 0xFF, GUARD_BYTES = 256, PAGE_BYTES = 1 << 16 };
static const size_t ARENA_BYTES = (size_t)16 << 30;

typedef struct {
    uint8_t *start;
    size_t size_bytes;
} allocation;

emulated_gpu kiln_emulated = {.memory_bytes = (int64_t)2 << 30};

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static uint8_t *arena;
static size_t used_bytes;
static KILN_VECTOR(allocation) allocations; /* In the order of their addresses. */

void emulator_abort(const char *reason)
{
    fprintf(stderr, "emulated GPU: %s\n", reason);
    abort();
}

int emulated_architecture(void)
{
    const char *text = getenv("KILN_EMULATED_SM");
    if (kiln_emulated.architecture)
        return (int)kiln_emulated.architecture;
    return text ? (int)strtol(text, NULL, 10) : 90;
}

static void protect(int access)
{
    if (arena && mprotect(arena, KILN_ROUND_UP(used_bytes, PAGE_BYTES), access) != 0)
        emulator_abort("cannot protect device memory");
}

void emulator_enter(void)
{
    pthread_mutex_lock(&lock);
    protect(PROT_READ | PROT_WRITE);
}

void emulator_leave(void)
{
    protect(PROT_NONE);
    pthread_mutex_unlock(&lock);
}

static allocation *find(const void *address)
{
    KILN_EACH (block, allocations)
        if ((uintptr_t)address - (uintptr_t)block->start <= block->size_bytes)
            return block;
    return NULL;
}

bool emulator_owns(const void *address, size_t size_bytes)
{
    const allocation *block = find(address);
    return block && (const uint8_t *)address + size_bytes <= block->start + block->size_bytes;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    if (size > (size_t)KILN_MAX(kiln_emulated.memory_bytes - kiln_emulated.allocated_bytes, 0))
        return cudaErrorMemoryAllocation;
    pthread_mutex_lock(&lock);
    if (!arena)
        arena =
            mmap(NULL, ARENA_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    size_t span = KILN_ROUND_UP(size, 256) + GUARD_BYTES;
    if (arena == MAP_FAILED || span > ARENA_BYTES - used_bytes)
        emulator_abort("out of address space");
    allocation block = {arena + used_bytes, size};
    used_bytes += span;
    KILN_PUSH(allocations, block);
    kiln_emulated.allocated_bytes += (int64_t)size;
    kiln_emulated.allocations++;

    emulator_enter();
    ASAN_UNPOISON_MEMORY_REGION(block.start, span);
    /* Large blocks are mostly cuBLASLt's workspace, and filling it would dominate a short test. */
    memset(block.start, UNWRITTEN, KILN_MIN(size, 1 << 20));
    memset(block.start + size, UNWRITTEN, GUARD_BYTES);
    emulator_leave();
    pthread_mutex_unlock(&lock);
    *devPtr = block.start;
    return cudaSuccess;
}

cudaError_t cudaFree(void *devPtr)
{
    if (!devPtr)
        return cudaSuccess;
    emulator_enter();
    allocation *block = find(devPtr);
    if (!block || block->start != devPtr)
        emulator_abort("cudaFree of what cudaMalloc did not give");
    for (size_t i = 0; i < GUARD_BYTES; i++)
        if (block->start[block->size_bytes + i] != UNWRITTEN)
            emulator_abort("something wrote past the end of an allocation");
    kiln_emulated.allocated_bytes -= (int64_t)block->size_bytes;
    allocations.count--;
    memmove(block, block + 1,
            (size_t)(allocations.items + allocations.count - block) * sizeof *block);
    emulator_leave();
    if (allocations.count == 0)
        used_bytes = 0;
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    (void)stream;
    emulator_enter();
    if (emulator_owns(dst, count) != (kind != cudaMemcpyDeviceToHost) ||
        emulator_owns(src, count) != (kind != cudaMemcpyHostToDevice))
        emulator_abort("a copy's pointers do not match its direction, or overrun an allocation");
    memcpy(dst, src, count);
    emulator_leave();
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    (void)stream;
    emulator_enter();
    if (!emulator_owns(devPtr, count))
        emulator_abort("cudaMemset outside an allocation");
    memset(devPtr, value, count);
    emulator_leave();
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *ptr)
{
    pthread_mutex_lock(&lock);
    *attributes = (struct cudaPointerAttributes){.type = find(ptr) ? cudaMemoryTypeDevice
                                                                   : cudaMemoryTypeUnregistered};
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = 1 + (int)kiln_emulated.extra_cards;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    *prop = (struct cudaDeviceProp){.name = "emulated GPU",
                                    .major = emulated_architecture() / 10,
                                    .minor = emulated_architecture() % 10,
                                    .totalGlobalMem = (size_t)kiln_emulated.memory_bytes};
    return device <= kiln_emulated.extra_cards ? cudaSuccess : cudaErrorInvalidDevice;
}

static _Thread_local int current_device;

/* A card in exclusive-process mode is the first process's until that ends. */
static bool is_anothers(void)
{
    static int held = -1;
    const char *path = getenv("KILN_EMULATED_EXCLUSIVE");
    if (path && held < 0)
        held = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return path && flock(held, LOCK_EX | LOCK_NB) != 0;
}

cudaError_t cudaSetDevice(int device)
{
    if (device < 0 || device > kiln_emulated.extra_cards)
        return cudaErrorInvalidDevice;
    if (is_anothers())
        return cudaErrorDevicesUnavailable;
    current_device = device;
    kiln_emulated.started_cards |= (int64_t)1 << device;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device)
{
    *device = current_device;
    return cudaSuccess;
}

static CUresult get_context_state(CUdevice device, unsigned *flags, int *is_active)
{
    *flags = 0;
    *is_active = (int)(kiln_emulated.started_cards >> device & 1);
    return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                             unsigned int cudaVersion, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus)
{
    (void)cudaVersion, (void)flags, (void)driverStatus;
    if (strcmp(symbol, "cuDevicePrimaryCtxGetState") != 0)
        emulator_abort("that function of the driver is not emulated");
    *(PFN_cuDevicePrimaryCtxGetState_v7000 *)funcPtr = get_context_state;
    return cudaSuccess;
}

cudaError_t cudaGetLastError(void)
{
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error)
{
    return error == cudaErrorMemoryAllocation ? "out of memory"
           : error == cudaErrorIllegalAddress ? "an illegal memory access was encountered"
                                              : "an emulated error";
}

cudaError_t cudaStreamCreate(cudaStream_t *pStream)
{
    *pStream = kiln_alloc(1, 1);
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    free(stream);
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    (void)stream;
    kiln_emulated.waits++;
    return cudaSuccess;
}

struct CUevent_st {
    int64_t clock_us;
};

cudaError_t cudaEventCreate(cudaEvent_t *event)
{
    *event = kiln_alloc(1, sizeof **event);
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    (void)stream;
    event->clock_us = kiln_emulated.clock_us;
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    (void)event;
    return cudaStreamSynchronize(NULL);
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    *ms = kiln_emulated.has_clock ? (float)(end->clock_us - start->clock_us) / 1000 : 0;
    return cudaSuccess;
}
