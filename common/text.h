/* Text files as editors save them: UTF-8, perhaps after a byte order mark. */
#ifndef KILN_COMMON_TEXT_H
#define KILN_COMMON_TEXT_H

#include "common/error.h"
#include "common/memory.h"

/* What follows the byte order mark, or all of `content` if it has none. */
kiln_bytes kiln_text_skip_mark(kiln_bytes content);

/* The same, but it refuses UTF-16 and UTF-32 with a message that starts "it is". */
kiln_status kiln_text_decode(kiln_bytes content, kiln_bytes *text, kiln_error *err);

/* Reads and decodes a whole file or pipe. Free `text`, which is NULL after a failure. */
kiln_status kiln_text_read(const char *path, char **text, kiln_error *err);

/* Cuts the next line off `*rest`, whether LF, CRLF or CR ends it. NULL after the last. */
char *kiln_text_next_line(char **rest);

#endif
