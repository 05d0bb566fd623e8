#include "broker/blob_thread.h"

#include <pthread.h>
#include <string.h>

enum {
    CHUNKS_A_COMMIT = 16,
    MAX_BACKLOG_BYTES = 96 << 20,
    REQUEST_BYTES = 4096, /* What a request is reckoned to weigh, besides its payload. */
};

struct kiln_blob_thread {
    kiln_blobs *blobs;
    kiln_latch has_answers;
    pthread_t thread;

    pthread_mutex_t lock; /* Guards the rest. */
    pthread_cond_t has_work;
    kiln_requests waiting, answered;
    size_t backlog_bytes;
    bool is_stopping;
};

static size_t weight_bytes(kiln_request *request)
{
    return REQUEST_BYTES + kiln_request_payload(request).size_bytes;
}

static kiln_status serve(kiln_blobs *blobs, kiln_request *request, kiln_error *err)
{
    kiln_blob blob = {.size_bytes = kiln_field_count(request->fields, "size")};
    uint64_t offset = kiln_field_count(request->fields, "offset");
    kiln_digest_from_hex(kiln_field_text(request->fields, "hash"), &blob.digest);
    if (kiln_request_is(request, "get")) {
        request->reply = json_object();
        return kiln_blobs_read(blobs, &blob.digest, offset, &request->reply_payload, err);
    }
    if (kiln_request_is(request, "check")) {
        request->reply =
            json_pack("{sb}", "damaged", kiln_blobs_remove_if_damaged(blobs, &blob.digest));
        return KILN_OK;
    }
    KILN_TRY(kiln_blobs_append(blobs, &blob, offset, kiln_request_payload(request), err));
    request->reply = json_pack("{sI}", "received", (json_int_t)blob.received_bytes);
    return KILN_OK;
}

static void serve_batch(kiln_blobs *blobs, kiln_request **batch, size_t count)
{
    kiln_error err;
    kiln_blobs_lock(blobs);
    for (size_t i = 0; i < count; i++)
        if (serve(blobs, batch[i], &err) != KILN_OK)
            kiln_request_refuse(batch[i], &err);
    if (kiln_blobs_commit(blobs, &err) != KILN_OK)
        for (size_t i = 0; i < count; i++)
            if (!kiln_request_is(batch[i], "get"))
                kiln_request_refuse(batch[i], &err);
    kiln_blobs_unlock(blobs);
}

static size_t take_batch(kiln_requests *waiting, kiln_request **batch)
{
    size_t count = KILN_MIN(waiting->count, CHUNKS_A_COMMIT);
    memcpy(batch, waiting->items, count * sizeof *batch);
    waiting->count -= count;
    memmove(waiting->items, waiting->items + count, waiting->count * sizeof *batch);
    return count;
}

static void *run(void *context)
{
    kiln_blob_thread *blob_thread = context;
    pthread_mutex_lock(&blob_thread->lock);
    while (!blob_thread->is_stopping) {
        if (!blob_thread->waiting.count) {
            pthread_cond_wait(&blob_thread->has_work, &blob_thread->lock);
            continue;
        }
        kiln_request *batch[CHUNKS_A_COMMIT];
        size_t count = take_batch(&blob_thread->waiting, batch);
        pthread_mutex_unlock(&blob_thread->lock);
        serve_batch(blob_thread->blobs, batch, count);
        pthread_mutex_lock(&blob_thread->lock);
        for (size_t i = 0; i < count; i++) {
            blob_thread->backlog_bytes -= weight_bytes(batch[i]);
            KILN_PUSH(blob_thread->answered, batch[i]);
        }
        kiln_latch_raise(blob_thread->has_answers);
    }
    pthread_mutex_unlock(&blob_thread->lock);
    return NULL;
}

kiln_blob_thread *kiln_blob_thread_create(kiln_blobs *blobs, kiln_latch has_answers)
{
    kiln_blob_thread *blob_thread = kiln_alloc(1, sizeof *blob_thread);
    *blob_thread = (kiln_blob_thread){.blobs = blobs,
                                      .has_answers = has_answers,
                                      .lock = PTHREAD_MUTEX_INITIALIZER,
                                      .has_work = PTHREAD_COND_INITIALIZER};
    if (pthread_create(&blob_thread->thread, NULL, run, blob_thread) != 0)
        abort(); /* Out of memory, as in kiln_alloc. */
    return blob_thread;
}

void kiln_blob_thread_destroy(kiln_blob_thread *blob_thread)
{
    if (!blob_thread)
        return;
    pthread_mutex_lock(&blob_thread->lock);
    blob_thread->is_stopping = true;
    pthread_cond_signal(&blob_thread->has_work);
    pthread_mutex_unlock(&blob_thread->lock);
    pthread_join(blob_thread->thread, NULL);

    kiln_blob_thread_collect(blob_thread, &blob_thread->waiting);
    KILN_EACH (request, blob_thread->waiting)
        kiln_request_destroy(*request);
    free(blob_thread->waiting.items);
    free(blob_thread->answered.items);
    free(blob_thread);
}

void kiln_blob_thread_give(kiln_blob_thread *blob_thread, kiln_request *request)
{
    pthread_mutex_lock(&blob_thread->lock);
    blob_thread->backlog_bytes += weight_bytes(request);
    KILN_PUSH(blob_thread->waiting, request);
    pthread_cond_signal(&blob_thread->has_work);
    pthread_mutex_unlock(&blob_thread->lock);
}

bool kiln_blob_thread_is_swamped(kiln_blob_thread *blob_thread)
{
    pthread_mutex_lock(&blob_thread->lock);
    bool is_swamped = blob_thread->backlog_bytes > MAX_BACKLOG_BYTES;
    pthread_mutex_unlock(&blob_thread->lock);
    return is_swamped;
}

void kiln_blob_thread_collect(kiln_blob_thread *blob_thread, kiln_requests *answered)
{
    pthread_mutex_lock(&blob_thread->lock);
    KILN_EACH (request, blob_thread->answered)
        KILN_PUSH(*answered, *request);
    blob_thread->answered.count = 0;
    pthread_mutex_unlock(&blob_thread->lock);
}
