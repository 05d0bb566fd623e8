/* Numbered records of named tensors, kept in a nameless file so that they take no memory. */
#ifndef KILN_VERIFY_SPOOL_H
#define KILN_VERIFY_SPOOL_H

#include "verify/session.h"

typedef struct kiln_spool kiln_spool;

kiln_status kiln_spool_create(const char *scratch, kiln_spool **spool, kiln_error *err);
void kiln_spool_destroy(kiln_spool *spool);

/* Adds a tensor to a record. One record's tensors must be added together. */
kiln_status kiln_spool_add(kiln_spool *spool, size_t record, const char *name,
                           const kiln_tensor *tensor, kiln_error *err);

/* A record that nothing was added to is empty. Free the feed, even after a failure. */
kiln_status kiln_spool_read(const kiln_spool *spool, size_t record, kiln_feed *feed,
                            kiln_error *err);

/* Opens a new file in `scratch` that goes when it is closed. */
kiln_status kiln_scratch_file_open(const char *scratch, int *fd, kiln_error *err);

#endif
