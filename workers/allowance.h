/* How much of the machine this process may use, under control groups of either version. */
#ifndef KILN_WORKERS_ALLOWANCE_H
#define KILN_WORKERS_ALLOWANCE_H

#include <stdint.h>

typedef struct {
    int processors;        /* A quota of 2.5 counts as 2: more threads would be throttled. */
    uint64_t memory_bytes; /* Available now. */
} kiln_allowance;

/* `root` holds proc/ and sys/, and is "" but in tests. */
kiln_allowance kiln_allowance_read(const char *root);

/* What a job may use by default: 80% of the memory that is available. */
uint64_t kiln_allowance_job_bytes(void);

#endif
