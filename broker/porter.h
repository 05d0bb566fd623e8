/* The thread that moves blobs, so that a large transfer never holds up the queue. It takes "put",
 * "get" and "gc" requests, and answers them in order. */
#ifndef KILN_BROKER_PORTER_H
#define KILN_BROKER_PORTER_H

#include "broker/request.h"
#include "protocol/latch.h"
#include "store/blobs.h"

typedef struct kiln_porter kiln_porter;

/* It raises `has_answers` whenever there are some to collect. */
kiln_porter *kiln_porter_create(kiln_blobs *blobs, kiln_latch has_answers);
void kiln_porter_destroy(kiln_porter *porter);

/* Takes the request. A "gc" must have been given "doomed", the hashes to remove. */
void kiln_porter_give(kiln_porter *porter, kiln_request *request);

/* Has it too much in hand to take another chunk? */
bool kiln_porter_is_swamped(kiln_porter *porter);

/* Appends the requests that it has answered. */
void kiln_porter_collect(kiln_porter *porter, kiln_requests *answered);

#endif
