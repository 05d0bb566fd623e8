/* A growing run of bytes or text. */
#ifndef KILN_COMMON_BUFFER_H
#define KILN_COMMON_BUFFER_H

#include <stdarg.h>

#include "common/error.h"
#include "common/memory.h"

/* Starts zeroed. Once anything is appended, a NUL follows the content. */
typedef struct {
    char *data;
    size_t size_bytes, capacity_bytes;
} kiln_buffer;

void kiln_buffer_free(kiln_buffer *buffer);

/* Adds `size_bytes` to the end and returns them, for the caller to fill. */
void *kiln_buffer_extend(kiln_buffer *buffer, size_t size_bytes);
void kiln_buffer_append(kiln_buffer *buffer, const void *data, size_t size_bytes);
void kiln_buffer_printf(kiln_buffer *buffer, const char *format, ...) KILN_PRINTF(2);
void kiln_buffer_vprintf(kiln_buffer *buffer, const char *format, va_list args);

/* Appends someone else's text for a terminal or a log: control characters and bytes that are not
 * UTF-8 become \xNN. */
void kiln_buffer_append_printable(kiln_buffer *buffer, const char *text);

/* Percent-encodes all but letters, digits, "-._" and the characters of `kept`. */
void kiln_buffer_append_url_escaped(kiln_buffer *buffer, const char *text, const char *kept);

static inline const char *kiln_buffer_text(const kiln_buffer *buffer)
{
    return buffer->data ? buffer->data : "";
}

static inline kiln_bytes kiln_buffer_bytes(const kiln_buffer *buffer)
{
    kiln_bytes bytes = {(const uint8_t *)kiln_buffer_text(buffer), buffer->size_bytes};
    return bytes;
}

/* Returns a new string. Release it with free. */
char *kiln_format(const char *format, ...) KILN_PRINTF(1);

#endif
