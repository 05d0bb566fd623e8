#include "common/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static kiln_status record(kiln_error *err, kiln_status status, const char *cause,
                          const char *format, va_list args)
{
    char text[sizeof err->message];
    int length = vsnprintf(text, sizeof text, format, args);
    if (cause && length >= 0 && (size_t)length + 3 < sizeof text) {
        size_t room = sizeof text - (size_t)length;
        snprintf(text + length, room, ": %.*s", (int)room - 3, cause);
    }
    memcpy(err->message, text, strlen(text) + 1);
    err->status = status;
    return status;
}

kiln_status kiln_fail(kiln_error *err, kiln_status status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    record(err, status, NULL, format, args);
    va_end(args);
    return status;
}

kiln_status kiln_fail_errno(kiln_error *err, kiln_status status, const char *format, ...)
{
    int code = errno;
    if (code == ENOSPC || code == EDQUOT)
        status = KILN_ERR_FULL;
    va_list args;
    va_start(args, format);
    record(err, status, strerror(code), format, args);
    va_end(args);
    return status;
}

kiln_status kiln_fail_within(kiln_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    record(err, err->status, err->message, format, args);
    va_end(args);
    return err->status;
}
