#include "broker/pins.h"

typedef struct {
    kiln_digest_hex hash;
    uint64_t until_ms;
} pin;

void kiln_pins_free(kiln_pins *pins)
{
    kiln_pins_expire(pins, UINT64_MAX);
    kiln_map_free(&pins->by_hash);
    kiln_pins_end_sweep(pins);
}

void kiln_pins_add(kiln_pins *pins, const kiln_digest *digest, uint64_t until_ms)
{
    kiln_digest_hex hash = kiln_digest_to_hex(digest);
    pin *found = kiln_map_get(&pins->by_hash, hash.text);
    if (!found) {
        found = kiln_alloc(1, sizeof *found);
        found->hash = hash;
        kiln_map_put(&pins->by_hash, found->hash.text, found);
    }
    found->until_ms = KILN_MAX(found->until_ms, until_ms);
}

void kiln_pins_expire(kiln_pins *pins, uint64_t now_ms)
{
    kiln_map kept = {0};
    for (size_t i = 0; i < pins->by_hash.capacity; i++) {
        if (!pins->by_hash.slots[i].key)
            continue;
        pin *old = pins->by_hash.slots[i].value;
        if (old->until_ms > now_ms)
            kiln_map_put(&kept, old->hash.text, old);
        else
            free(old);
    }
    kiln_map_free(&pins->by_hash);
    pins->by_hash = kept;
}

kiln_status kiln_pins_claim(kiln_pins *pins, kiln_store *store, const json_t *owner,
                            kiln_error *err)
{
    json_t *files = json_object_get(owner, "files"), *file;
    json_t *missing = kiln_job_store_missing_file(store, owner);
    size_t index;
    json_array_foreach (files, index, file)
        if (json_object_get(pins->doomed, kiln_field_text(file, "hash")))
            missing = file;
    if (missing)
        return kiln_fail(err, KILN_ERR_NOT_FOUND, "the store does not have %s; upload it first",
                         kiln_field_text(missing, "path"));

    json_array_foreach (files, index, file) {
        pin *found = kiln_map_get(&pins->by_hash, kiln_field_text(file, "hash"));
        if (found)
            found->until_ms = 0;
    }
    return KILN_OK;
}

/* False if the document cannot be read. */
static bool spare_files(json_t *doomed, kiln_store *store, kiln_table table, const kiln_job *job)
{
    json_t *owner = kiln_job_store_read(store, table, job), *file;
    bool is_readable = owner != NULL;
    size_t index;
    json_array_foreach (json_object_get(owner, "files"), index, file)
        json_object_del(doomed, kiln_field_text(file, "hash"));
    json_decref(owner);
    return is_readable;
}

kiln_status kiln_pins_begin_sweep(kiln_pins *pins, kiln_store *store, const kiln_queue *queue,
                                  json_t **hashes, kiln_error *err)
{
    kiln_pins_expire(pins, queue->now_ms);
    pins->doomed = json_object();
    kiln_blob_list blobs;
    kiln_status status = kiln_blobs_list(store->blobs, &blobs, err);
    KILN_EACH (blob, blobs) {
        kiln_digest_hex hash = kiln_digest_to_hex(&blob->digest);
        if (!kiln_map_get(&pins->by_hash, hash.text))
            json_object_set_new(pins->doomed, hash.text, json_true());
    }
    free(blobs.items);

    KILN_EACH (job, queue->jobs)
        if (!spare_files(pins->doomed, store, KILN_TABLE_SPECS, *job) ||
            ((*job)->record.state == KILN_JOB_DONE &&
             !spare_files(pins->doomed, store, KILN_TABLE_OUTCOMES, *job)))
            status = kiln_fail(err, KILN_ERR_STORE, "job %s cannot be read; remove it first",
                               (*job)->record.id.text);
    if (status != KILN_OK) {
        kiln_pins_end_sweep(pins);
        return status;
    }

    *hashes = json_array();
    for (void *at = json_object_iter(pins->doomed); at;
         at = json_object_iter_next(pins->doomed, at))
        json_array_append_new(*hashes, json_string(json_object_iter_key(at)));
    return KILN_OK;
}

void kiln_pins_end_sweep(kiln_pins *pins)
{
    json_decref(pins->doomed);
    pins->doomed = NULL;
}
