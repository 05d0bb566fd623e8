/* Blocks run one after another, and their threads are coroutines that switch at barriers and
 * shuffles. Each warp runs as far ahead as it can, and launches take the warps in alternate orders,
 * so a missing barrier gives a wrong result. */
#include "cuda/emulator/threads.h"

#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <sanitizer/asan_interface.h>

#include "common/memory.h"

enum {
    WARP = 32,
    MAX_THREADS = 1024,
    MAX_SHARED_BYTES = 99 << 10, /* What start_kernel opts in to. */
    MAX_PARAMS_BYTES = 4096,
    MAX_COPIES = 80,
    COPY_BYTES = 16,
    STACK_BYTES = 128 << 10,
};

typedef enum { READY, AT_WARP, AT_BLOCK, FINISHED } thread_state;

/* For __builtin_setjmp, which unlike swapcontext makes no system call. */
typedef void *resume_point[5];

typedef struct {
    resume_point resume;
    bool has_stack;
    thread_state state;
    unsigned exchanges, copy_count;
    struct {
        void *to;
        const void *from;
        size_t size_bytes;
    } copies[MAX_COPIES];
} thread;

uint3 threadIdx, blockIdx, blockDim, gridDim;

static thread threads[MAX_THREADS];
static resume_point scheduler;
static void (*running_kernel)(const void *);
static const void *running_params;
static _Alignas(16) uint8_t shared[MAX_SHARED_BYTES];

/* Two sets, since a lane may make its next offer before a slower one has read the last. */
static emulated_offer offers[2][MAX_THREADS];

/* GCC would otherwise let callers keep values in the registers that these seem not to touch. */
#if __has_attribute(noipa)
#define SWITCHES_STACKS __attribute__((noipa, no_sanitize("address", "undefined")))
#else
#define SWITCHES_STACKS __attribute__((noinline, no_sanitize("address", "undefined")))
#endif

SWITCHES_STACKS static void jump(resume_point to)
{
    __builtin_longjmp(to, 1);
}

SWITCHES_STACKS static void pause_as(thread_state state)
{
    threads[threadIdx.x].state = state;
    if (__builtin_setjmp(threads[threadIdx.x].resume) == 0)
        jump(scheduler);
}

/* A thread serves every launch, so that its stack is set up only once. */
static void thread_main(void)
{
    for (;;) {
        running_kernel(running_params);
        pause_as(FINISHED);
    }
}

SWITCHES_STACKS static void start_thread(void)
{
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_size = STACK_BYTES;
    context.uc_stack.ss_sp = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (context.uc_stack.ss_sp == MAP_FAILED)
        emulator_abort("no memory for a thread's stack");
    makecontext(&context, thread_main, 0);
    threads[threadIdx.x].has_stack = true;
    setcontext(&context);
}

SWITCHES_STACKS static void resume_current(void)
{
    if (__builtin_setjmp(scheduler) != 0)
        return;
    if (threads[threadIdx.x].has_stack)
        jump(threads[threadIdx.x].resume);
    start_thread();
}

/* Runs a warp to the next block barrier or to its end, and says which. */
static thread_state run_warp(unsigned first)
{
    for (;;) {
        unsigned counts[FINISHED + 1] = {0};
        for (threadIdx.x = first; threadIdx.x < first + WARP; threadIdx.x++) {
            if (threads[threadIdx.x].state != FINISHED)
                resume_current();
            counts[threads[threadIdx.x].state]++;
        }
        if (counts[AT_BLOCK] == WARP || counts[FINISHED] == WARP)
            return threads[first].state;
        if (counts[AT_WARP] != WARP)
            emulator_abort("only part of a warp reached a shuffle or a barrier");
    }
}

static void run_block(bool backwards)
{
    unsigned warps = blockDim.x / WARP, finished = 0;
    for (unsigned i = 0; i < blockDim.x; i++) {
        threads[i].state = READY;
        threads[i].exchanges = threads[i].copy_count = 0;
    }
    while (finished == 0)
        for (unsigned i = 0; i < warps; i++)
            finished += run_warp(WARP * (backwards ? warps - 1 - i : i)) == FINISHED;
    if (finished != warps)
        emulator_abort("only part of a block reached a barrier");
}

/* A real kernel would fault on a host pointer, and an emulated one would not notice. So any word of
 * the parameters that names mapped memory high in the address space must name device memory. */
static void check_pointers(const void *params, size_t size_bytes)
{
    for (size_t at = 0; at + sizeof(uintptr_t) <= size_bytes; at += sizeof(uintptr_t)) {
        uint8_t *word;
        memcpy(&word, (const char *)params + at, sizeof word);
        unsigned char is_resident;
        if ((uintptr_t)word >= (uintptr_t)5 << 44 && !emulator_owns(word, 0) &&
            mincore(word - (uintptr_t)word % 4096, 1, &is_resident) == 0)
            emulator_abort("a kernel was given a pointer that is not to device memory");
    }
}

cudaError_t emulator_launch(void (*kernel)(const void *), const void *params, size_t params_bytes,
                            unsigned blocks, unsigned threads_a_block, size_t shared_bytes)
{
    if (blocks == 0 || blocks > INT32_MAX || threads_a_block == 0 || threads_a_block % WARP ||
        threads_a_block > MAX_THREADS || shared_bytes > MAX_SHARED_BYTES ||
        params_bytes > MAX_PARAMS_BYTES)
        return cudaErrorInvalidConfiguration;
    if (kiln_emulated.launch_error)
        return (cudaError_t)kiln_emulated.launch_error;

    emulator_enter();
    check_pointers(params, params_bytes);
    running_kernel = kernel;
    running_params = params;
    gridDim = (uint3){blocks, 1, 1};
    blockDim = (uint3){threads_a_block, 1, 1};
    memset(shared + shared_bytes, 0xFF, MAX_SHARED_BYTES - shared_bytes);
    ASAN_POISON_MEMORY_REGION(shared + shared_bytes, MAX_SHARED_BYTES - shared_bytes);
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        memset(shared, 0xFF, shared_bytes);
        run_block((kiln_emulated.launches + blockIdx.x) % 2);
    }
    ASAN_UNPOISON_MEMORY_REGION(shared, MAX_SHARED_BYTES);
    if (shared_bytes < MAX_SHARED_BYTES && shared[shared_bytes] != 0xFF)
        emulator_abort("a kernel wrote past its shared memory");
    kiln_emulated.launches++;
    emulator_leave();
    return cudaSuccess;
}

void *emulator_shared_memory(void)
{
    return shared;
}

void emulator_sync_block(void)
{
    pause_as(AT_BLOCK);
}

const emulated_offer *emulator_exchange(emulated_offer offer)
{
    emulated_offer *set = offers[threads[threadIdx.x].exchanges++ % 2];
    set[threadIdx.x] = offer;
    pause_as(AT_WARP);
    return set + threadIdx.x / WARP * WARP;
}

void emulator_copy_async(void *to, const void *from, size_t size_bytes)
{
    thread *self = &threads[threadIdx.x];
    if (((uintptr_t)to | (uintptr_t)from) % size_bytes || self->copy_count == MAX_COPIES)
        emulator_abort("an asynchronous copy is misaligned, or one too many");
    memset(to, 0xFF, size_bytes);
    self->copies[self->copy_count].size_bytes = size_bytes;
    self->copies[self->copy_count].to = to;
    self->copies[self->copy_count++].from = from;
}

void emulator_await_copies(void)
{
    static const uint8_t zeros[COPY_BYTES];
    thread *self = &threads[threadIdx.x];
    for (unsigned i = 0; i < self->copy_count; i++)
        memcpy(self->copies[i].to, self->copies[i].from ? self->copies[i].from : zeros,
               self->copies[i].size_bytes);
    self->copy_count = 0;
}
