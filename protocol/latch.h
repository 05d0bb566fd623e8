/* A flag that a signal handler or another thread can raise, and that poll can wait for. */
#ifndef KILN_PROTOCOL_LATCH_H
#define KILN_PROTOCOL_LATCH_H

#include <stdbool.h>

typedef struct {
    int fd; /* Readable while the latch is raised. */
} kiln_latch;

kiln_latch kiln_latch_create(void);
void kiln_latch_destroy(kiln_latch latch);
void kiln_latch_raise(kiln_latch latch);
void kiln_latch_lower(kiln_latch latch);

/* Sleeps until the latch is raised, for `timeout_ms` at most, and says whether it is. */
bool kiln_latch_wait(kiln_latch latch, int timeout_ms);

static inline bool kiln_latch_is_raised(kiln_latch latch)
{
    return kiln_latch_wait(latch, 0);
}

/* One that is never raised. */
#define KILN_NO_LATCH ((kiln_latch){-1})

#endif
