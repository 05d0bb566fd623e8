#include "common/buffer.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

void kiln_buffer_free(kiln_buffer *buffer)
{
    free(buffer->data);
    *buffer = (kiln_buffer){0};
}

void *kiln_buffer_extend(kiln_buffer *buffer, size_t size_bytes)
{
    size_t needed = buffer->size_bytes + size_bytes + 1;
    assert(needed > size_bytes);
    if (needed > buffer->capacity_bytes) {
        buffer->capacity_bytes = KILN_MAX(needed, 2 * buffer->capacity_bytes);
        buffer->data = kiln_realloc(buffer->data, buffer->capacity_bytes, 1);
    }
    char *room = buffer->data + buffer->size_bytes;
    buffer->size_bytes += size_bytes;
    room[size_bytes] = '\0';
    return room;
}

void kiln_buffer_append(kiln_buffer *buffer, const void *data, size_t size_bytes)
{
    void *room = kiln_buffer_extend(buffer, size_bytes);
    if (size_bytes)
        memcpy(room, data, size_bytes);
}

void kiln_buffer_vprintf(kiln_buffer *buffer, const char *format, va_list args)
{
    va_list again;
    va_copy(again, args);
    int length = vsnprintf(NULL, 0, format, args);
    assert(length >= 0);
    vsnprintf(kiln_buffer_extend(buffer, (size_t)length), (size_t)length + 1, format, again);
    va_end(again);
}

void kiln_buffer_printf(kiln_buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    kiln_buffer_vprintf(buffer, format, args);
    va_end(args);
}

/* The length of the printable UTF-8 character that starts at `text`, or 0. */
static size_t printable_length(const uint8_t *text)
{
    static const uint32_t least[] = {0, 0x20, 0xA0, 0x800, 0x10000};
    if (text[0] < 0x80)
        return text[0] >= least[1] && text[0] != 0x7F;
    if (text[0] < 0xC0 || text[0] >= 0xF8)
        return 0;

    size_t length = 2 + (text[0] >= 0xE0) + (text[0] >= 0xF0);
    uint32_t code = text[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3F);
    }
    int surrogate = code >= 0xD800 && code <= 0xDFFF;
    /* These break the line, or turn the text after them around. */
    int moves_text = (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
    return code >= least[length] && code <= 0x10FFFF && !surrogate && !moves_text ? length : 0;
}

void kiln_buffer_append_printable(kiln_buffer *buffer, const char *text)
{
    for (const uint8_t *at = (const uint8_t *)text; *at;) {
        size_t length = printable_length(at);
        if (length)
            kiln_buffer_append(buffer, at, length);
        else
            kiln_buffer_printf(buffer, "\\x%02x", *at);
        at += length ? length : 1;
    }
}

void kiln_buffer_append_url_escaped(kiln_buffer *buffer, const char *text, const char *kept)
{
    for (const uint8_t *c = (const uint8_t *)text; *c; c++) {
        int is_letter = (*c | 0x20) >= 'a' && (*c | 0x20) <= 'z';
        int is_plain = is_letter || strchr("0123456789-._", *c) || strchr(kept, *c);
        kiln_buffer_printf(buffer, is_plain ? "%c" : "%%%02X", *c);
    }
}

char *kiln_format(const char *format, ...)
{
    kiln_buffer text = {0};
    va_list args;
    va_start(args, format);
    kiln_buffer_vprintf(&text, format, args);
    va_end(args);
    return text.data;
}
