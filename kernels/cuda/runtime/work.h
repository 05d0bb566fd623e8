/* One op's turn on a GPU.
 *
 * The first failure sticks, and every later step does nothing. So an op is written as its plain
 * sequence of steps, and the outcome is read once, from kiln_work_end. */
#ifndef KILN_KERNELS_CUDA_RUNTIME_WORK_H
#define KILN_KERNELS_CUDA_RUNTIME_WORK_H

#include <stdbool.h>

#include <driver_types.h>

#include "common/error.h"
#include "common/memory.h"

typedef struct kiln_gpu kiln_gpu;
typedef struct kiln_profile kiln_profile;
typedef struct kiln_row_queue kiln_row_queue;
typedef struct kiln_tuning kiln_tuning;

typedef struct {
    unsigned on_library, on_fallback; /* On cuBLASLt, and on our plain kernel. */
    uint32_t library_dtypes;          /* A bit for each type that cuBLASLt multiplied. */
} kiln_gemm_tally;

typedef struct {
    kiln_gpu *gpu;
    cudaStream_t stream;
    kiln_tuning *tuning;   /* Needed only for GEMMs. */
    kiln_profile *profile; /* Or NULL. */
    kiln_row_queue *rows;  /* Or NULL. See kernels/cuda/ops/rows.h. */
    KILN_VECTOR(void *) scratch;
    const char *slow_path; /* Set by an op that had to do without a mode. For the report. */
    kiln_gemm_tally gemms;
    int callers_device;
    kiln_error error;
} kiln_work;

/* Takes the GPU's lock and makes it this thread's device. */
void kiln_work_begin(kiln_work *work, kiln_gpu *gpu, kiln_tuning *tuning);

/* Undoes that and releases the scratch memory, without waiting. `err` may be NULL. */
kiln_status kiln_work_end(kiln_work *work, kiln_error *err);

static inline bool kiln_work_ok(const kiln_work *work)
{
    return work->error.status == KILN_OK;
}

/* Records a failure, unless there is one already. Returns false. */
bool kiln_work_fail(kiln_work *work, kiln_status status, const char *format, ...) KILN_PRINTF(3);

/* Records a failure of `action`, such as "copy to the GPU". Returns kiln_work_ok. */
bool kiln_work_check(kiln_work *work, cudaError_t code, const char *action);

/* Device memory, or NULL after a failure. Scratch lasts until the work ends. */
void *kiln_work_scratch(kiln_work *work, size_t size_bytes);
void *kiln_work_allocate(kiln_work *work, size_t size_bytes);
void kiln_work_release(kiln_work *work, void *address);

/* The host's bytes may be reused as soon as an upload returns. Only a download waits. */
void kiln_work_upload(kiln_work *work, void *to, const void *from, size_t size_bytes);
void kiln_work_download(kiln_work *work, void *to, const void *from, size_t size_bytes);
void kiln_work_copy(kiln_work *work, void *to, const void *from, size_t size_bytes);
void kiln_work_clear(kiln_work *work, void *to, size_t size_bytes);

/* A device copy of host bytes: the first lasts until it is released, the second is scratch. */
void *kiln_work_keep(kiln_work *work, const void *from, size_t size_bytes);
void *kiln_work_stage(kiln_work *work, const void *from, size_t size_bytes);

#endif
