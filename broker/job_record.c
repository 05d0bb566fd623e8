/* Every job is read at each start, so this goes straight between the struct and MessagePack. */
#include "broker/job_record.h"

#include <msgpack.h>
#include <stdio.h>
#include <string.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a number's low bytes come first");

typedef enum { TEXT, COUNT, SHORT, FLAG } field_kind;

typedef struct {
    const char *name;
    size_t name_bytes, offset, size_bytes;
    field_kind kind;
} field;

#define FIELD(name, member, kind)                                                                  \
    {name, sizeof(name) - 1, offsetof(kiln_job_record, member),                                    \
     sizeof(((kiln_job_record *)0)->member), kind}

/* The names are part of the store's format. */
static const field fields[] = {
    FIELD("job", id, TEXT),
    FIELD("name", name, TEXT),
    FIELD("key", key, TEXT),
    FIELD("weights", weights, TEXT),
    FIELD("precision", precision, TEXT),
    FIELD("device", device, TEXT),
    FIELD("target", target, TEXT),
    FIELD("submitted_ms", submitted_ms, COUNT),
    FIELD("submitter", submitter.key, TEXT),
    FIELD("submitter_name", submitter.name, TEXT),
    FIELD("priority", priority, SHORT),
    FIELD("memory_mib", memory_mib, COUNT),
    FIELD("timeout_s", timeout_s, COUNT),
    FIELD("attached", is_attached, FLAG),
    FIELD("no_cache", skips_cache, FLAG),
    FIELD("owner", owner, TEXT),
    FIELD("state", state, COUNT),
    FIELD("attempts", attempts, COUNT),
    FIELD("lease", lease, COUNT),
    FIELD("worker", worker, TEXT),
    FIELD("failed_worker", failed_worker, TEXT),
    FIELD("platform", platform, TEXT),
    FIELD("started_ms", started_ms, COUNT),
    FIELD("log_bytes", log_bytes, COUNT),
    FIELD("lease_log_start", lease_log_start, COUNT),
    FIELD("ending", ending, COUNT),
    FIELD("finished_ms", finished_ms, COUNT),
    FIELD("verdict", verdict, TEXT),
    FIELD("verifier", verifier, COUNT),
    FIELD("cacheable", is_cacheable, FLAG),
    FIELD("version", version, COUNT),
};

static int append_packed(void *bytes, const char *data, size_t size_bytes)
{
    kiln_buffer_append(bytes, data, size_bytes);
    return 0;
}

/* Zero if the field is left out. */
static uint64_t bits_of(const field *f, const kiln_job_record *record)
{
    uint64_t bits = 0;
    memcpy(&bits, (const char *)record + f->offset, f->kind == TEXT ? 1 : f->size_bytes);
    return bits;
}

void kiln_job_record_pack(const kiln_job_record *record, kiln_buffer *bytes)
{
    size_t count = 0;
    for (const field *f = fields; f < fields + KILN_COUNT(fields); f++)
        count += bits_of(f, record) != 0;
    msgpack_packer packer;
    msgpack_packer_init(&packer, bytes, append_packed);
    msgpack_pack_map(&packer, count);
    for (const field *f = fields; f < fields + KILN_COUNT(fields); f++) {
        uint64_t bits = bits_of(f, record);
        const char *text = (const char *)record + f->offset;
        if (!bits)
            continue;
        msgpack_pack_str_with_body(&packer, f->name, f->name_bytes);
        if (f->kind == TEXT)
            msgpack_pack_str_with_body(&packer, text, strlen(text));
        else if (f->kind == COUNT)
            msgpack_pack_uint64(&packer, bits);
        else if (f->kind == SHORT)
            msgpack_pack_int16(&packer, (int16_t)bits);
        else
            msgpack_pack_true(&packer);
    }
}

static bool fits(const field *f, const msgpack_object *value)
{
    bool is_count = value->type == MSGPACK_OBJECT_POSITIVE_INTEGER;
    if (f->kind == TEXT)
        return value->type == MSGPACK_OBJECT_STR && value->via.str.size < f->size_bytes;
    if (f->kind == FLAG)
        return value->type == MSGPACK_OBJECT_BOOLEAN;
    if (f->kind == COUNT)
        return is_count && value->via.u64 <= UINT64_MAX >> (64 - 8 * f->size_bytes);
    return is_count ? value->via.u64 <= INT16_MAX
                    : value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER && value->via.i64 >= INT16_MIN;
}

static bool read_value(const field *f, const msgpack_object *value, kiln_job_record *record)
{
    char *member = (char *)record + f->offset;
    if (!fits(f, value))
        return false;
    if (f->kind == TEXT)
        *(char *)mempcpy(member, value->via.str.ptr, value->via.str.size) = '\0';
    else if (f->kind == FLAG)
        *member = value->via.boolean;
    else
        memcpy(member, &value->via.u64, f->size_bytes);
    return true;
}

/* Fields usually come in the table's order, so the search begins after the last one found. */
static const field *find_field(const msgpack_object_str *name, size_t *next)
{
    for (size_t tried = 0; tried < KILN_COUNT(fields); tried++) {
        const field *f = &fields[(*next)++ % KILN_COUNT(fields)];
        if (f->name_bytes == name->size && memcmp(f->name, name->ptr, name->size) == 0)
            return f;
    }
    return NULL;
}

static bool read_pairs(const msgpack_object_map *pairs, kiln_job_record *record)
{
    size_t next = 0;
    for (uint32_t i = 0; i < pairs->size; i++) {
        const msgpack_object_kv *pair = &pairs->ptr[i];
        if (pair->key.type != MSGPACK_OBJECT_STR)
            return false;
        const field *f = find_field(&pair->key.via.str, &next);
        if (f && !read_value(f, &pair->val, record))
            return false;
    }
    return true;
}

bool kiln_job_record_unpack(kiln_bytes bytes, kiln_job_record *record)
{
    *record = (kiln_job_record){0};
    msgpack_unpacked unpacked;
    msgpack_unpacked_init(&unpacked);
    bool is_whole = kiln_message_is_bounded(bytes) &&
                    msgpack_unpack_next(&unpacked, (const char *)bytes.data, bytes.size_bytes,
                                        NULL) == MSGPACK_UNPACK_SUCCESS &&
                    unpacked.data.type == MSGPACK_OBJECT_MAP &&
                    read_pairs(&unpacked.data.via.map, record);
    msgpack_unpacked_destroy(&unpacked);
    return is_whole;
}

/* Ids and verdicts go into replies as they are, so they must be plain text. */
static bool is_ascii(const char *text, size_t room_bytes)
{
    for (size_t i = 0; i < room_bytes; i++)
        if (text[i] < ' ' || text[i] > '~')
            return !text[i];
    return false;
}

#define IS_TERMINATED(text) (memchr(text, 0, sizeof(text)) != NULL)
#define IS_ASCII(text) is_ascii(text, sizeof(text))

bool kiln_job_record_is_well_formed(const kiln_job_record *r)
{
    return IS_ASCII(r->id.text) && IS_ASCII(r->worker.text) && IS_ASCII(r->owner.text) &&
           IS_ASCII(r->failed_worker.text) && IS_ASCII(r->submitter.key.text) &&
           IS_TERMINATED(r->key) && IS_ASCII(r->platform.text) && IS_TERMINATED(r->precision) &&
           IS_TERMINATED(r->device) && IS_ASCII(r->verdict) && IS_TERMINATED(r->name) &&
           r->state < KILN_JOB_STATE_COUNT && r->ending < KILN_ENDING_COUNT &&
           (!r->is_cacheable || r->state == KILN_JOB_DONE) &&
           (!r->version || kiln_job_record_is_verified(r)) && r->version <= INT32_MAX &&
           kiln_name_index(kiln_precision_names, r->precision) >= 0 &&
           kiln_name_index(kiln_device_names, r->device) >= 0 && IS_TERMINATED(r->target) &&
           (!*r->target || kiln_name_index(kiln_target_names, r->target) >= 0);
}

kiln_status kiln_job_record_read_spec(kiln_job_record *record, const json_t *spec, kiln_error *err)
{
    kiln_job_options options;
    KILN_TRY(kiln_spec_read(spec, &options, err));
    kiln_digest key = kiln_spec_key(spec, &options);
    memcpy(record->key, kiln_digest_to_hex(&key).text, sizeof record->key - 1);
    record->weights = kiln_spec_weights(spec);
    snprintf(record->name, sizeof record->name, "%s", kiln_field_text(spec, "name"));
    snprintf(record->device, sizeof record->device, "%s", kiln_device_names[options.device]);
    if (options.target != KILN_TARGET_KILN)
        snprintf(record->target, sizeof record->target, "%s", kiln_target_names[options.target]);
    snprintf(record->precision, sizeof record->precision, "%s",
             kiln_precision_names[options.precision]);
    return KILN_OK;
}
