/* Brings a store of format 1 up to date. Nothing else knows that format's layout. */
#ifndef KILN_BROKER_MIGRATION_H
#define KILN_BROKER_MIGRATION_H

#include "broker/job_store.h"

/* Whole or not at all, whenever the process dies. A store that is up to date is left alone. */
kiln_status kiln_migration_run(kiln_store *store, kiln_error *err);

/* How to read this store's jobs as they are now, for one that is open for reading only. */
const kiln_job_layout *kiln_migration_find_layout(kiln_store *store);

#endif
