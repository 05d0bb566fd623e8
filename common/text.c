#include "common/text.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "common/buffer.h"

kiln_bytes kiln_text_skip_mark(kiln_bytes content)
{
    if (content.size_bytes < 3 || memcmp(content.data, "\xEF\xBB\xBF", 3) != 0)
        return content;
    return (kiln_bytes){content.data + 3, content.size_bytes - 3};
}

static kiln_status refuse_encoding(kiln_error *err)
{
    return kiln_fail(err, KILN_ERR_INPUT, "it is not UTF-8 text (UTF-16?); save it as UTF-8");
}

kiln_status kiln_text_decode(kiln_bytes content, kiln_bytes *text, kiln_error *err)
{
    *text = kiln_text_skip_mark(content);
    bool has_zero = memchr(text->data, 0, KILN_MIN(text->size_bytes, 4));
    return has_zero ? refuse_encoding(err) : KILN_OK;
}

kiln_status kiln_text_read(const char *path, char **text, kiln_error *err)
{
    *text = NULL;
    FILE *file = fopen(path, "re");
    if (!file)
        return kiln_fail_errno(err, KILN_ERR_INPUT, "cannot open %s", path);

    char *content = NULL;
    size_t capacity = 0;
    ssize_t length = getdelim(&content, &capacity, '\0', file);
    kiln_status status = KILN_OK;
    if (ferror(file)) {
        status = kiln_fail_errno(err, KILN_ERR_INPUT, "cannot read %s", path);
    } else if (!feof(file)) {
        refuse_encoding(err);
        status = kiln_fail_within(err, "cannot read %s", path);
    } else {
        kiln_bytes all = {(const uint8_t *)(length > 0 ? content : ""), length > 0 ? length : 0};
        *text = kiln_format("%s", (const char *)kiln_text_skip_mark(all).data);
    }
    free(content);
    fclose(file);
    return status;
}

char *kiln_text_next_line(char **rest)
{
    char *line = *rest;
    if (!*line)
        return NULL;
    char *end = line + strcspn(line, "\r\n");
    *rest = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
    *end = '\0';
    return line;
}
