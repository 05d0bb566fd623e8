/* What keeps clean-up and transfers out of each other's way. A blob in transfer is pinned for a
 * while, since no job names it yet. One that clean-up has chosen is doomed, and counts as missing
 * from then on, although the blob thread is yet to remove it. */
#ifndef KILN_BROKER_PINS_H
#define KILN_BROKER_PINS_H

#include "broker/job_store.h"

/* Starts zeroed. */
typedef struct {
    kiln_map by_hash;
    json_t *doomed; /* A set of hashes while a sweep is under way, and otherwise NULL. */
} kiln_pins;

void kiln_pins_free(kiln_pins *pins);

void kiln_pins_add(kiln_pins *pins, const kiln_digest *digest, uint64_t until_ms);
void kiln_pins_expire(kiln_pins *pins, uint64_t now_ms);

/* Lets a job take over the files of its spec or outcome from their pins. KILN_ERR_NOT_FOUND if one
 * is missing. */
kiln_status kiln_pins_claim(kiln_pins *pins, kiln_store *store, const json_t *owner,
                            kiln_error *err);

/* Dooms the blobs that are neither pinned nor named by a job, and lists their hashes. */
kiln_status kiln_pins_begin_sweep(kiln_pins *pins, kiln_store *store, const kiln_queue *queue,
                                  json_t **hashes, kiln_error *err);
void kiln_pins_end_sweep(kiln_pins *pins);

#endif
