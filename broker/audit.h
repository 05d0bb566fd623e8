/* kiln store check: looks at every record, reference and blob of a store, and changes nothing. */
#ifndef KILN_BROKER_AUDIT_H
#define KILN_BROKER_AUDIT_H

#include "store/store.h"

/* Starts zeroed. The text has a line for each fault. */
typedef struct {
    size_t jobs, blobs, faults;
    kiln_buffer text;
} kiln_audit;

kiln_status kiln_audit_store(kiln_store *store, kiln_audit *audit, kiln_error *err);

#endif
