#include "protocol/message.h"

#include <assert.h>
#include <inttypes.h>
#include <msgpack.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

enum { MAX_VALUES = 1 << 18 };

static int append_packed(void *bytes, const char *data, size_t size_bytes)
{
    kiln_buffer_append(bytes, data, size_bytes);
    return 0;
}

static void pack_value(msgpack_packer *packer, json_t *value)
{
    const char *key;
    size_t index;
    json_t *item;
    switch (json_typeof(value)) {
    case JSON_OBJECT:
        msgpack_pack_map(packer, json_object_size(value));
        json_object_foreach (value, key, item) {
            msgpack_pack_str_with_body(packer, key, strlen(key));
            pack_value(packer, item);
        }
        break;
    case JSON_ARRAY:
        msgpack_pack_array(packer, json_array_size(value));
        json_array_foreach (value, index, item)
            pack_value(packer, item);
        break;
    case JSON_STRING:
        msgpack_pack_str_with_body(packer, json_string_value(value), json_string_length(value));
        break;
    case JSON_INTEGER:
        msgpack_pack_int64(packer, json_integer_value(value));
        break;
    case JSON_REAL:
        msgpack_pack_double(packer, json_real_value(value));
        break;
    case JSON_TRUE:
        msgpack_pack_true(packer);
        break;
    case JSON_FALSE:
        msgpack_pack_false(packer);
        break;
    case JSON_NULL:
        msgpack_pack_nil(packer);
        break;
    }
}

void kiln_message_pack(const json_t *value, kiln_buffer *bytes)
{
    msgpack_packer packer;
    msgpack_packer_init(&packer, bytes, append_packed);
    pack_value(&packer, (json_t *)value);
}

/* The bytes that follow each tag from 0xC0 to 0xDF, or -1 for a type that messages do not use. */
static const int8_t following_bytes[32] = {
    0, -1, 0, 0, -1, -1, -1, -1, -1, -1, 4, 8, 1, 2, 4, 8,
    1, 2,  4, 8, -1, -1, -1, -1, -1, 1,  2, 4, 2, 4, 2, 4,
};

/* msgpack-c allocates whatever a header declares, so five bytes could ask for gigabytes. This walks
 * the bytes first and sees that they are one value whose every declared element is really there. */
bool kiln_message_is_bounded(kiln_bytes bytes)
{
    uint64_t at = 0, declared = 1;
    for (uint64_t seen = 0; seen < declared; seen++) {
        if (at >= bytes.size_bytes || declared > MAX_VALUES)
            return false;
        uint8_t tag = bytes.data[at++];
        uint64_t count = tag & (tag >= 0xA0 ? 31 : 15);
        if (tag >= 0xC0 && tag < 0xE0) {
            int width = following_bytes[tag - 0xC0];
            if (width < 0 || at + (uint64_t)width > bytes.size_bytes)
                return false;
            for (count = 0; width > 0; width--)
                count = count << 8 | bytes.data[at++];
        }
        if ((tag & 0xF0) == 0x80 || tag == 0xDE || tag == 0xDF)
            declared += 2 * count;
        else if ((tag & 0xF0) == 0x90 || tag == 0xDC || tag == 0xDD)
            declared += count;
        else if ((tag & 0xE0) == 0xA0 || (tag >= 0xD9 && tag <= 0xDB))
            at += count;
    }
    return at == bytes.size_bytes;
}

static bool is_text(const msgpack_object *object)
{
    return object->type == MSGPACK_OBJECT_STR &&
           (object->via.str.size == 0 || !memchr(object->via.str.ptr, 0, object->via.str.size));
}

static json_t *to_json(const msgpack_object *object);

static json_t *map_to_json(const msgpack_object_map *pairs)
{
    json_t *map = json_object();
    for (uint32_t i = 0; i < pairs->size; i++) {
        const msgpack_object *key = &pairs->ptr[i].key;
        if (!is_text(key) ||
            json_object_setn_new(map, key->via.str.ptr, key->via.str.size,
                                 to_json(&pairs->ptr[i].val)) != 0 ||
            json_object_size(map) != i + 1) {
            json_decref(map);
            return NULL;
        }
    }
    return map;
}

static json_t *array_to_json(const msgpack_object_array *items)
{
    json_t *array = json_array();
    for (uint32_t i = 0; i < items->size; i++) {
        if (json_array_append_new(array, to_json(&items->ptr[i])) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

/* NULL for what JSON cannot hold. msgpack-c bounds the depth. */
static json_t *to_json(const msgpack_object *object)
{
    switch (object->type) {
    case MSGPACK_OBJECT_NIL:
        return json_null();
    case MSGPACK_OBJECT_BOOLEAN:
        return json_boolean(object->via.boolean);
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return object->via.u64 <= INT64_MAX ? json_integer(object->via.i64) : NULL;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return json_integer(object->via.i64);
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return json_real(object->via.f64);
    case MSGPACK_OBJECT_ARRAY:
        return array_to_json(&object->via.array);
    case MSGPACK_OBJECT_MAP:
        return map_to_json(&object->via.map);
    default:
        return is_text(object) ? json_stringn(object->via.str.ptr, object->via.str.size) : NULL;
    }
}

kiln_status kiln_message_unpack(kiln_bytes bytes, json_t **map, kiln_error *err)
{
    *map = NULL;
    msgpack_unpacked unpacked;
    msgpack_unpacked_init(&unpacked);
    if (kiln_message_is_bounded(bytes) &&
        msgpack_unpack_next(&unpacked, (const char *)bytes.data, bytes.size_bytes, NULL) ==
            MSGPACK_UNPACK_SUCCESS &&
        unpacked.data.type == MSGPACK_OBJECT_MAP)
        *map = to_json(&unpacked.data);
    msgpack_unpacked_destroy(&unpacked);
    if (!*map)
        return kiln_fail(err, KILN_ERR_PROTOCOL,
                         "expected one MessagePack map, with distinct keys and UTF-8 text");
    return KILN_OK;
}

const char *kiln_field_text(const json_t *map, const char *key)
{
    const char *text = json_string_value(json_object_get(map, key));
    return text ? text : "";
}

uint64_t kiln_field_count(const json_t *map, const char *key)
{
    json_int_t count = json_integer_value(json_object_get(map, key));
    return count > 0 ? (uint64_t)count : 0;
}

bool kiln_field_flag(const json_t *map, const char *key)
{
    return json_is_true(json_object_get(map, key));
}

json_t *kiln_printable_string(const char *text)
{
    kiln_buffer printable = {0};
    kiln_buffer_append_printable(&printable, text);
    json_t *string = json_string(kiln_buffer_text(&printable));
    kiln_buffer_free(&printable);
    return string;
}

json_t *kiln_error_to_json(const kiln_error *err)
{
    return json_pack("{si so}", "status", err->status, "message",
                     kiln_printable_string(err->message));
}

kiln_status kiln_error_from_json(const json_t *error, kiln_error *err)
{
    uint64_t status = kiln_field_count(error, "status");
    if (status == KILN_OK || status > KILN_ERR_INTERNAL)
        status = KILN_ERR_INTERNAL;
    return kiln_fail(err, (kiln_status)status, "%s", kiln_field_text(error, "message"));
}

kiln_id kiln_id_random(void)
{
    uint64_t bits;
    ssize_t got = getrandom(&bits, sizeof bits, 0);
    assert(got == sizeof bits);
    (void)got;
    kiln_id id;
    snprintf(id.text, sizeof id.text, "%016" PRIx64, bits);
    return id;
}

bool kiln_id_parse(const char *text, kiln_id *id)
{
    size_t length = sizeof id->text - 1;
    if (strspn(text, "0123456789abcdef") != length || text[length])
        return false;
    memcpy(id->text, text, sizeof id->text);
    return true;
}
