/* The types that every part of the store shares. */
#ifndef KILN_STORE_MODE_H
#define KILN_STORE_MODE_H

#include <stdbool.h>

#include "common/memory.h"

typedef enum {
    KILN_STORE_DURABLE,   /* A commit is on disk when it returns. */
    KILN_STORE_TEMPORARY, /* For a store that ends with its process: nothing is synced. */
    KILN_STORE_READ_ONLY, /* Safe beside a broker in another process. */
} kiln_store_mode;

/* Returns false to stop. The bytes are borrowed for the call, and may be unaligned. */
typedef bool (*kiln_entry_visitor)(void *context, kiln_bytes key, kiln_bytes value);

#endif
