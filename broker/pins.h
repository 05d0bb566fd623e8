/* What keeps clean-up and transfers out of each other's way. A blob in transfer is pinned for a
 * while, since no job names it yet. Clean-up spares every blob that is pinned or claimed while it
 * runs. One that it has doomed counts as missing, although it is yet to be removed. */
#ifndef KILN_BROKER_PINS_H
#define KILN_BROKER_PINS_H

#include <pthread.h>

#include "broker/job_store.h"

/* Starts zeroed. It is the loop's, but for the two functions that say otherwise. */
typedef struct {
    kiln_map by_hash;
    pthread_mutex_t lock;    /* Guards the rest. */
    json_t *spared, *doomed; /* Sets of hashes during a clean-up, and otherwise NULL. */
} kiln_pins;

typedef enum { KILN_PIN_UPLOAD, KILN_PIN_DOWNLOAD, KILN_PIN_KINDS } kiln_pin_kind;

void kiln_pins_free(kiln_pins *pins);

void kiln_pins_add(kiln_pins *pins, const kiln_digest *digest, kiln_pin_kind kind, uint64_t now_ms);
void kiln_pins_expire(kiln_pins *pins, uint64_t now_ms);

/* Lets a job take over the files of its spec or outcome from their pins. KILN_ERR_NOT_FOUND if one
 * is missing. */
kiln_status kiln_pins_claim(kiln_pins *pins, kiln_store *store, const json_t *owner,
                            kiln_error *err);

/* For a job that is being removed: its worker's downloads no longer keep its inputs. */
void kiln_pins_release_inputs(kiln_pins *pins, kiln_store *store, const kiln_job *job);

/* Every claim made before the beginning must be committed by then. */
void kiln_pins_begin_sweep(kiln_pins *pins, uint64_t now_ms);
void kiln_pins_end_sweep(kiln_pins *pins);

/* For clean-up's thread. The first dooms a blob unless it is spared, and says whether it did. The
 * second follows the commit of the removals, and comes before any other write to the blobs. */
bool kiln_pins_doom(kiln_pins *pins, const kiln_digest *digest);
void kiln_pins_forget_doomed(kiln_pins *pins);

#endif
