/* Temporary folders that do not pile up when their owners are killed. */
#ifndef KILN_WORKERS_SCRATCH_H
#define KILN_WORKERS_SCRATCH_H

#include "common/error.h"

/* Starts zeroed. */
typedef struct {
    char *path; /* Absolute. */
    int lock;
} kiln_scratch;

/* Creates one under `parent`, or under $TMPDIR if that is NULL, and removes this user's others
 * there whose owners are dead. */
kiln_status kiln_scratch_create(const char *parent, kiln_scratch *scratch, kiln_error *err);
void kiln_scratch_remove(kiln_scratch *scratch);

#endif
