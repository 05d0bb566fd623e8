#include "broker/pins.h"

static const uint64_t lasts_ms[KILN_PIN_KINDS] = {[KILN_PIN_UPLOAD] = 10 * 60000,
                                                  [KILN_PIN_DOWNLOAD] = 10000};

typedef struct {
    kiln_digest_hex hash;
    uint64_t until_ms[KILN_PIN_KINDS];
} pin;

void kiln_pins_free(kiln_pins *pins)
{
    kiln_pins_expire(pins, UINT64_MAX);
    kiln_map_free(&pins->by_hash);
    kiln_pins_end_sweep(pins);
}

/* Returns false if it is too late. */
static bool spare(kiln_pins *pins, const char *hash)
{
    if (!pins->spared)
        return true;
    pthread_mutex_lock(&pins->lock);
    json_object_set_new(pins->spared, hash, json_true());
    bool is_doomed = json_object_get(pins->doomed, hash);
    pthread_mutex_unlock(&pins->lock);
    return !is_doomed;
}

void kiln_pins_add(kiln_pins *pins, const kiln_digest *digest, kiln_pin_kind kind, uint64_t now_ms)
{
    kiln_digest_hex hash = kiln_digest_to_hex(digest);
    pin *found = kiln_map_get(&pins->by_hash, hash.text);
    if (!found) {
        found = kiln_alloc(1, sizeof *found);
        found->hash = hash;
        kiln_map_put(&pins->by_hash, found->hash.text, found);
    }
    found->until_ms[kind] = now_ms + lasts_ms[kind];
    spare(pins, hash.text);
}

void kiln_pins_expire(kiln_pins *pins, uint64_t now_ms)
{
    kiln_map kept = {0};
    for (size_t i = 0; i < pins->by_hash.capacity; i++) {
        if (!pins->by_hash.slots[i].key)
            continue;
        pin *old = pins->by_hash.slots[i].value;
        if (KILN_MAX(old->until_ms[KILN_PIN_UPLOAD], old->until_ms[KILN_PIN_DOWNLOAD]) > now_ms)
            kiln_map_put(&kept, old->hash.text, old);
        else
            free(old);
    }
    kiln_map_free(&pins->by_hash);
    pins->by_hash = kept;
}

static void release(kiln_pins *pins, const json_t *owner, kiln_pin_kind kind)
{
    json_t *file;
    size_t index;
    json_array_foreach (json_object_get(owner, "files"), index, file) {
        pin *found = kiln_map_get(&pins->by_hash, kiln_field_text(file, "hash"));
        if (found)
            found->until_ms[kind] = 0;
    }
}

kiln_status kiln_pins_claim(kiln_pins *pins, kiln_store *store, const json_t *owner,
                            kiln_error *err)
{
    /* They are spared first, so that what the store is then seen to have will stay. */
    json_t *missing = NULL, *file;
    size_t index;
    json_array_foreach (json_object_get(owner, "files"), index, file)
        if (!spare(pins, kiln_field_text(file, "hash")))
            missing = file;
    if (missing || (missing = kiln_job_store_missing_file(store, owner)))
        return kiln_fail(err, KILN_ERR_NOT_FOUND, "the store does not have %s; upload it first",
                         kiln_field_text(missing, "path"));
    release(pins, owner, KILN_PIN_UPLOAD);
    return KILN_OK;
}

void kiln_pins_release_inputs(kiln_pins *pins, kiln_store *store, const kiln_job *job)
{
    json_t *spec = pins->by_hash.count ? kiln_job_store_read(store, KILN_TABLE_SPECS, job) : NULL;
    release(pins, spec, KILN_PIN_DOWNLOAD);
    json_decref(spec);
}

void kiln_pins_begin_sweep(kiln_pins *pins, uint64_t now_ms)
{
    kiln_pins_expire(pins, now_ms);
    pins->spared = json_object();
    pins->doomed = json_object();
    for (size_t i = 0; i < pins->by_hash.capacity; i++)
        if (pins->by_hash.slots[i].key)
            spare(pins, pins->by_hash.slots[i].key);
}

void kiln_pins_end_sweep(kiln_pins *pins)
{
    json_decref(pins->spared);
    json_decref(pins->doomed);
    pins->spared = pins->doomed = NULL;
}

bool kiln_pins_doom(kiln_pins *pins, const kiln_digest *digest)
{
    kiln_digest_hex hash = kiln_digest_to_hex(digest);
    pthread_mutex_lock(&pins->lock);
    bool is_doomed = !json_object_get(pins->spared, hash.text);
    if (is_doomed)
        json_object_set_new(pins->doomed, hash.text, json_true());
    pthread_mutex_unlock(&pins->lock);
    return is_doomed;
}

void kiln_pins_forget_doomed(kiln_pins *pins)
{
    pthread_mutex_lock(&pins->lock);
    json_object_clear(pins->doomed);
    pthread_mutex_unlock(&pins->lock);
}
