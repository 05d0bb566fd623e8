/* The thread that moves blobs, so that a large transfer never holds up the queue. It takes "put",
 * "get" and "check" requests, and answers them in order. */
#ifndef KILN_BROKER_BLOB_THREAD_H
#define KILN_BROKER_BLOB_THREAD_H

#include "broker/request.h"
#include "protocol/latch.h"
#include "store/blobs.h"

typedef struct kiln_blob_thread kiln_blob_thread;

/* It raises `has_answers` whenever there are some to collect. */
kiln_blob_thread *kiln_blob_thread_create(kiln_blobs *blobs, kiln_latch has_answers);
void kiln_blob_thread_destroy(kiln_blob_thread *blob_thread);

/* Takes the request. */
void kiln_blob_thread_give(kiln_blob_thread *blob_thread, kiln_request *request);

/* Has it too much in hand to take another chunk? */
bool kiln_blob_thread_is_swamped(kiln_blob_thread *blob_thread);

/* Appends the requests that it has answered. */
void kiln_blob_thread_collect(kiln_blob_thread *blob_thread, kiln_requests *answered);

#endif
