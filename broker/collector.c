#include "broker/collector.h"

#include <stdatomic.h>

enum { BLOBS_A_COMMIT = 64, WAIT_FOR_READERS_MS = 100 };

typedef struct {
    uint64_t blobs, bytes;
} tally;

struct kiln_collector {
    kiln_store *store;
    kiln_pins *pins;
    kiln_latch has_answers, stop;
    kiln_requests served, waiting; /* A run is under way if it serves any. */
    pthread_t thread;
    atomic_bool has_ended;

    /* A request that came during a run may be a repeat, so it is told of that run's work too. */
    tally earlier, freed;
    kiln_error failure;
};

typedef struct {
    json_t *hashes;
    bool found_damage;
} marking;

static bool mark_files(void *context, kiln_record_key key, kiln_bytes value)
{
    marking *m = context;
    json_t *owner = NULL, *file;
    kiln_error damage;
    if (key.part == 0 && kiln_message_unpack(value, &owner, &damage) != KILN_OK)
        m->found_damage = true;
    size_t index;
    json_array_foreach (json_object_get(owner, "files"), index, file)
        json_object_set_new(m->hashes, kiln_field_text(file, "hash"), json_true());
    json_decref(owner);
    return !m->found_damage;
}

/* A cache hit claims nothing, but copies an outcome that either is in this snapshot or was claimed
 * since the run began. */
static kiln_status mark(kiln_records *records, json_t *hashes, kiln_error *err)
{
    marking m = {.hashes = hashes};
    KILN_TRY(kiln_records_scan_committed(records, KILN_TABLE_SPECS, mark_files, &m, err));
    KILN_TRY(kiln_records_scan_committed(records, KILN_TABLE_OUTCOMES, mark_files, &m, err));
    if (m.found_damage)
        return kiln_fail(err, KILN_ERR_STORE,
                         "a job cannot be read; find it with 'kiln store check', and remove it");
    return KILN_OK;
}

static kiln_status remove_some(kiln_collector *c, const kiln_blob *blobs, size_t count,
                               kiln_error *err)
{
    tally freed = c->freed;
    kiln_blobs_lock(c->store->blobs);
    for (size_t i = 0; i < count; i++)
        if (kiln_pins_doom(c->pins, &blobs[i].digest)) {
            freed.blobs++;
            freed.bytes += kiln_blobs_remove(c->store->blobs, &blobs[i].digest);
        }
    kiln_status status = kiln_blobs_commit(c->store->blobs, err);
    kiln_pins_forget_doomed(c->pins);
    kiln_blobs_unlock(c->store->blobs);
    if (status == KILN_OK)
        c->freed = freed;
    return status;
}

static kiln_status sweep(kiln_collector *c, const json_t *named, kiln_error *err)
{
    kiln_blob_list blobs;
    kiln_status status = kiln_blobs_list(c->store->blobs, &blobs, err);
    size_t unnamed = 0;
    KILN_EACH (blob, blobs)
        if (!json_object_get(named, kiln_digest_to_hex(&blob->digest).text))
            blobs.items[unnamed++] = *blob;

    /* Deleting needs free pages too, so it starts small in case the disk is full. */
    for (size_t at = 0, count; status == KILN_OK && at < unnamed; at += count) {
        count = at ? KILN_MIN(unnamed - at, BLOBS_A_COMMIT) : 1;
        status = remove_some(c, blobs.items + at, count, err);
        if (status != KILN_OK && kiln_store_drop_ballast(c->store))
            status = remove_some(c, blobs.items + at, count, err);
        if (kiln_latch_wait(c->stop, 1)) /* The pause is the uploads' turn. */
            status = KILN_ERR_CANCELLED;
    }
    free(blobs.items);
    return status;
}

static kiln_status collect(kiln_collector *c, kiln_error *err)
{
    while (!kiln_store_keep_readers_out(c->store))
        if (kiln_latch_wait(c->stop, WAIT_FOR_READERS_MS))
            return KILN_ERR_CANCELLED;
    json_t *named = json_object();
    kiln_status status = mark(c->store->records, named, err);
    if (status == KILN_OK)
        status = sweep(c, named, err);
    json_decref(named);
    if (status == KILN_OK)
        status = kiln_store_erase_deleted(c->store, err);
    kiln_store_let_readers_in(c->store);
    return status;
}

static void *run(void *context)
{
    kiln_collector *c = context;
    c->failure.status = collect(c, &c->failure);
    c->has_ended = true;
    kiln_latch_raise(c->has_answers);
    return NULL;
}

kiln_collector *kiln_collector_create(kiln_store *store, kiln_pins *pins, kiln_latch has_answers)
{
    kiln_collector *c = kiln_alloc(1, sizeof *c);
    c->store = store;
    c->pins = pins;
    c->has_answers = has_answers;
    c->stop = kiln_latch_create();
    return c;
}

static void drop_all(kiln_requests *requests)
{
    KILN_EACH (request, *requests)
        kiln_request_destroy(*request);
    free(requests->items);
}

void kiln_collector_destroy(kiln_collector *c)
{
    if (!c)
        return;
    kiln_latch_raise(c->stop);
    if (c->served.count)
        pthread_join(c->thread, NULL);
    drop_all(&c->served);
    drop_all(&c->waiting);
    kiln_latch_destroy(c->stop);
    free(c);
}

void kiln_collector_give(kiln_collector *c, kiln_request *request)
{
    KILN_PUSH(c->waiting, request);
}

static void end_run(kiln_collector *c, kiln_requests *answered)
{
    kiln_pins_end_sweep(c->pins);
    tally told = {c->earlier.blobs + c->freed.blobs, c->earlier.bytes + c->freed.bytes};
    KILN_EACH (request, c->served) {
        (*request)->reply =
            json_pack("{sI sI}", "blobs", (json_int_t)told.blobs, "bytes", (json_int_t)told.bytes);
        if (c->failure.status != KILN_OK)
            kiln_request_refuse(*request, &c->failure);
        KILN_PUSH(*answered, *request);
    }
    c->served.count = 0;
    c->earlier = c->waiting.count ? c->freed : (tally){0};
    c->freed = (tally){0};
}

void kiln_collector_step(kiln_collector *c, uint64_t now_ms, kiln_requests *answered)
{
    if (c->served.count && c->has_ended) {
        pthread_join(c->thread, NULL);
        end_run(c, answered);
    }
    if (c->served.count || !c->waiting.count)
        return;
    kiln_requests none = c->served;
    c->served = c->waiting;
    c->waiting = none;
    c->has_ended = false;
    kiln_pins_begin_sweep(c->pins, now_ms);
    if (pthread_create(&c->thread, NULL, run, c) != 0) {
        kiln_fail(&c->failure, KILN_ERR_IO, "cannot start the thread for a clean-up");
        end_run(c, answered);
    }
}
