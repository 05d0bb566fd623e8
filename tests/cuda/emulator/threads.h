/* What a running kernel sees of the emulator. */
#ifndef KILN_TESTS_CUDA_EMULATOR_THREADS_H
#define KILN_TESTS_CUDA_EMULATOR_THREADS_H

#include <vector_types.h>

#include "cuda/emulator/emulator.h"

extern uint3 threadIdx, blockIdx, blockDim, gridDim;

void *emulator_shared_memory(void);
void emulator_sync_block(void);

/* What each lane of a warp hands to the others. */
typedef union {
    uint32_t words[8];
    const void *address;
} emulated_offer;

/* Waits for the whole warp, and returns all its offers. They last until this lane's next. */
const emulated_offer *emulator_exchange(emulated_offer offer);

/* The 16 bytes are undefined until this thread calls emulator_await_copies. NULL gives zeros. */
void emulator_copy_async(void *to, const void *from, size_t size_bytes);
void emulator_await_copies(void);

#endif
