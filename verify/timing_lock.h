/* Lets one user's processes take turns at timing on the cores or the card that they share. Another
 * user can neither hold the lock nor be held up by it. */
#ifndef KILN_VERIFY_TIMING_LOCK_H
#define KILN_VERIFY_TIMING_LOCK_H

#include "verify/session.h"

enum { KILN_TIMING_PATIENCE_MS = 30000 };

typedef struct {
    int fd;            /* -1 if there is no lock to be had. */
    bool is_contended; /* Someone else kept it, so the timing goes on without. */
} kiln_timing_lock;

/* Once a wait has been in vain, this process waits no more until it finds the lock free: a stopped
 * holder costs a job one wait, and not one for each of its timings. */
kiln_timing_lock kiln_timing_lock_take(const kiln_machine *machine, int patience_ms);
void kiln_timing_lock_release(kiln_timing_lock lock);

#endif
