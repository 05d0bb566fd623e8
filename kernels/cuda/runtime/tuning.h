/* Which cuBLASLt algorithm serves each GEMM, for one session.
 *
 * A file of choices is {"version": 1, "choices": {KEY: ALGORITHM}}. A key names the GPU, the
 * library's version and the whole GEMM; an algorithm is the library's 64 bytes, in hexadecimal.
 * A choice is only a suggestion: it is checked before use, and a bad one is replaced. */
#ifndef KILN_KERNELS_CUDA_RUNTIME_TUNING_H
#define KILN_KERNELS_CUDA_RUNTIME_TUNING_H

#include <stdbool.h>

#include <cublasLt.h>

#include "common/error.h"

typedef struct kiln_tuning kiln_tuning;

typedef enum {
    KILN_CHOICE_UNKNOWN,
    KILN_CHOICE_SUGGESTED,   /* Read from a file, and not yet checked. */
    KILN_CHOICE_HEURISTIC,   /* The library's first candidate. */
    KILN_CHOICE_TIMED,       /* Only these are written. */
    KILN_CHOICE_CONFIRMED,   /* Suggested, and checked. */
    KILN_CHOICE_UNSUPPORTED, /* The library has no algorithm. */
} kiln_choice_state;

typedef struct {
    kiln_choice_state state;
    cublasLtMatmulAlgo_t algorithm;
} kiln_choice;

/* Each candidate is timed `repeats` times. With 0, the library's first candidate is taken. */
kiln_tuning *kiln_tuning_create(int repeats);
void kiln_tuning_destroy(kiln_tuning *tuning);
int kiln_tuning_repeats(const kiln_tuning *tuning);

/* The entry for `key`, added if it is new. It lasts as long as the table. */
kiln_choice *kiln_tuning_choice(kiln_tuning *tuning, const char *key);

kiln_status kiln_tuning_read(kiln_tuning *tuning, const char *path, kiln_error *err);

/* Adds the choices that were timed or confirmed to those that the file holds already. Does nothing
 * if there are no new ones since the last call. */
kiln_status kiln_tuning_write(kiln_tuning *tuning, const char *path, kiln_error *err);

#endif
