/* Clean-up, in a thread of its own: removes the blobs that no job names, and overwrites all that
 * the store has deleted. It waits for any check or backup to end. */
#ifndef KILN_BROKER_COLLECTOR_H
#define KILN_BROKER_COLLECTOR_H

#include "broker/pins.h"
#include "broker/request.h"
#include "protocol/latch.h"

typedef struct kiln_collector kiln_collector;

/* It raises `has_answers` when a run ends. */
kiln_collector *kiln_collector_create(kiln_store *store, kiln_pins *pins, kiln_latch has_answers);
void kiln_collector_destroy(kiln_collector *collector);

/* Takes a "gc" request. It is answered by a run that begins after it came. */
void kiln_collector_give(kiln_collector *collector, kiln_request *request);

/* Appends the requests of a run that has ended, and begins the next if any wait. Call it between
 * turns, when every claim is committed. */
void kiln_collector_step(kiln_collector *collector, uint64_t now_ms, kiln_requests *answered);

#endif
