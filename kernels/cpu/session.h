/* What the CPU kernels of one session share: kiln_call's `session`. */
#ifndef KILN_KERNELS_CPU_SESSION_H
#define KILN_KERNELS_CPU_SESSION_H

#include <pthread.h>

#include "kernels/cpu/isa.h"
#include "kernels/provider/kernel.h"

typedef struct {
    const kiln_cpu_isa *isa;
    pthread_mutex_t lock; /* Of the rest. */
    kiln_slabs slabs;
    struct kiln_scratch *idle;
} kiln_cpu_session;

/* NULL if memory ran out. */
kiln_cpu_session *kiln_cpu_session_create(const kiln_cpu_isa *isa);
void kiln_cpu_session_destroy(kiln_cpu_session *session);

/* Working memory, aligned to a cache line. Blocks are kept for the next node, so a run allocates
 * only when it needs more than any before it. From any thread. */
kiln_status kiln_scratch_take(kiln_cpu_session *session, size_t size_bytes, void **block,
                              kiln_error *err);
void kiln_scratch_give_back(kiln_cpu_session *session, void *block);

/* A `parallel_for` on the calling thread, for calls that come from no runtime. */
void kiln_serial_for(const kiln_call *call, kiln_task *task, void *context, size_t count);

#endif
