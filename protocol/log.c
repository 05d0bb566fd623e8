#include "protocol/log.h"

#include <stdio.h>

#include "common/clock.h"
#include "protocol/message.h"

/* TIME EVENT key=value ..., with each value as in JSON. */
static void append_text(kiln_buffer *line, const char *time, const char *event, json_t *fields)
{
    kiln_buffer_printf(line, "%s %s", time, event);
    const char *key;
    json_t *value;
    json_object_foreach (fields, key, value) {
        char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);
        kiln_buffer_printf(line, " %s=", key);
        kiln_buffer_append_printable(line, text ? text : "null");
        free(text);
    }
}

static void append_json(kiln_buffer *line, const char *time, const char *event, json_t *fields)
{
    json_t *record = json_pack("{ss ss}", "time", time, "event", event);
    json_object_update(record, fields);
    char *text = json_dumps(record, JSON_COMPACT | JSON_ENSURE_ASCII);
    kiln_buffer_printf(line, "%s", text ? text : "{}");
    free(text);
    json_decref(record);
}

kiln_timestamp kiln_log_time(uint64_t unix_ms)
{
    time_t seconds = (time_t)(unix_ms / 1000);
    struct tm utc;
    kiln_timestamp time;
    size_t length = strftime(time.text, sizeof time.text, "%FT%T", gmtime_r(&seconds, &utc));
    snprintf(time.text + length, sizeof time.text - length, ".%03dZ", (int)(unix_ms % 1000));
    return time;
}

void kiln_log(kiln_log_format format, const char *event, json_t *fields)
{
    if (format != KILN_LOG_NONE) {
        kiln_timestamp time = kiln_log_time(kiln_unix_ms());
        kiln_buffer line = {0};
        (format == KILN_LOG_JSON ? append_json : append_text)(&line, time.text, event, fields);
        fprintf(stderr, "%s\n", kiln_buffer_text(&line));
        kiln_buffer_free(&line);
    }
    json_decref(fields);
}
