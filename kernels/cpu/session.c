#include "kernels/cpu/session.h"

#include <stdalign.h>

typedef struct kiln_scratch {
    struct kiln_scratch *next;
    size_t size_bytes;
    alignas(KILN_CACHE_LINE_BYTES) unsigned char data[];
} kiln_scratch;

kiln_cpu_session *kiln_cpu_session_create(const kiln_cpu_isa *isa)
{
    kiln_cpu_session *session = calloc(1, sizeof *session);
    if (session) {
        session->isa = isa;
        pthread_mutex_init(&session->lock, NULL);
    }
    return session;
}

void kiln_cpu_session_destroy(kiln_cpu_session *session)
{
    if (!session)
        return;
    for (kiln_scratch *next, *scratch = session->idle; scratch; scratch = next) {
        next = scratch->next;
        free(scratch);
    }
    kiln_slabs_free(&session->slabs);
    pthread_mutex_destroy(&session->lock);
    free(session);
}

kiln_status kiln_scratch_take(kiln_cpu_session *session, size_t size_bytes, void **block,
                              kiln_error *err)
{
    pthread_mutex_lock(&session->lock);
    kiln_scratch *scratch = session->idle;
    if (scratch)
        session->idle = scratch->next;
    pthread_mutex_unlock(&session->lock);

    if (!scratch || scratch->size_bytes < size_bytes) {
        free(scratch);
        size_t total_bytes = sizeof *scratch + KILN_ROUND_UP(size_bytes, KILN_CACHE_LINE_BYTES);
        scratch =
            size_bytes < PTRDIFF_MAX ? aligned_alloc(KILN_CACHE_LINE_BYTES, total_bytes) : NULL;
        if (!scratch)
            return kiln_fail(err, KILN_ERR_FULL, "no memory for a kernel's %zu bytes", size_bytes);
        scratch->size_bytes = size_bytes;
    }
    *block = scratch->data;
    return KILN_OK;
}

void kiln_scratch_give_back(kiln_cpu_session *session, void *block)
{
    kiln_scratch *scratch = (kiln_scratch *)block - 1;
    pthread_mutex_lock(&session->lock);
    scratch->next = session->idle;
    session->idle = scratch;
    pthread_mutex_unlock(&session->lock);
}

void kiln_serial_for(const kiln_call *call, kiln_task *task, void *context, size_t count)
{
    (void)call;
    for (size_t i = 0; i < count; i++)
        task(context, i);
}
