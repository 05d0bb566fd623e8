/* A GPU for tests, on the host. It stands in for the CUDA runtime and for the parts of cuBLASLt
 * that need a card, and runs the kernels' own sources.
 *
 * It shows that results are right and that calls follow NVIDIA's documentation. It shows nothing of
 * speed, and its timers give made-up figures. A broken rule aborts the program with the reason.
 *
 * $KILN_EMULATED_SM chooses the architecture, 90 by default. $KILN_EMULATED_EXCLUSIVE names a lock
 * file, and puts the card in exclusive-process mode. */
#ifndef KILN_TESTS_CUDA_EMULATOR_EMULATOR_H
#define KILN_TESTS_CUDA_EMULATOR_EMULATOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <driver_types.h>

/* Tests set the first group and read the rest. Python reaches it through ctypes. */
typedef struct {
    int64_t architecture; /* 0 for the environment's. */
    int64_t memory_bytes;
    int64_t launch_error; /* What starting a kernel returns, as a cudaError_t. */
    int64_t has_no_algorithms, has_wrong_gemms;
    int64_t has_clock;   /* For the tests of tuning. Without it, every timer reads 0. */
    int64_t extra_cards; /* They share the first one's memory. */

    int64_t allocated_bytes, allocations;
    int64_t launches, gemms, wide_gemms, waits; /* A wide one writes 32 bits or more. */
    int64_t last_algorithm;
    int64_t clock_us;
    int64_t started_cards; /* A bit for each. */
} emulated_gpu;

__attribute__((visibility("default"))) extern emulated_gpu kiln_emulated;

/* The heuristics offer algorithms 0 to 3 in that order. 1 never runs, and 2 is the fastest. */
enum { EMULATED_ALGORITHMS = 4, EMULATED_BROKEN = 1, EMULATED_FASTEST = 2 };

int emulated_architecture(void);
__attribute__((noreturn)) void emulator_abort(const char *reason);

/* Device memory faults on access, except between these two calls, which take the device's lock. */
void emulator_enter(void);
void emulator_leave(void);

/* Do all these bytes lie in one allocation? */
bool emulator_owns(const void *address, size_t size_bytes);

/* Runs `kernel(params)` once for each thread. */
cudaError_t emulator_launch(void (*kernel)(const void *), const void *params, size_t params_bytes,
                            unsigned blocks, unsigned threads, size_t shared_bytes);

#endif
