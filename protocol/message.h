/* Messages: MessagePack on the wire and in stores, JSON values in memory. See docs/protocol.md. */
#ifndef KILN_PROTOCOL_MESSAGE_H
#define KILN_PROTOCOL_MESSAGE_H

#include <jansson.h>
#include <stdbool.h>

#include "common/buffer.h"

enum {
    KILN_PROTOCOL_VERSION = 1,
    KILN_MAX_FRAME_BYTES = 2 << 20,
    KILN_MAX_REQUEST_BYTES = 64 << 10, /* Of its first frame. */
    KILN_CHUNK_BYTES = 1 << 20,
    KILN_MAX_PAGE_ROWS = 1000,
    KILN_MAX_LOG_BYTES = 16 << 20,
    KILN_HOLD_MS = 1000, /* The longest that the broker holds a request while it has no news. */
};

void kiln_message_pack(const json_t *value, kiln_buffer *bytes);

/* Takes exactly one map, with text for keys, and no binary or extension values. */
kiln_status kiln_message_unpack(kiln_bytes bytes, json_t **map, kiln_error *err);

/* Is it one such value, which msgpack-c can read without a huge allocation? */
bool kiln_message_is_bounded(kiln_bytes bytes);

/* These give "", 0 or false for a field that is missing or of another type. Counts are never
 * negative. */
const char *kiln_field_text(const json_t *map, const char *key);
uint64_t kiln_field_count(const json_t *map, const char *key);
bool kiln_field_flag(const json_t *map, const char *key);

/* A JSON string of any text: what is not printable UTF-8 is escaped. */
json_t *kiln_printable_string(const char *text);

json_t *kiln_error_to_json(const kiln_error *err);

/* Fills `err` and returns its status, which is never KILN_OK. */
kiln_status kiln_error_from_json(const json_t *error, kiln_error *err);

/* Names a job or a worker: 16 hexadecimal digits. */
typedef struct {
    char text[17];
} kiln_id;

kiln_id kiln_id_random(void);
bool kiln_id_parse(const char *text, kiln_id *id);

#endif
