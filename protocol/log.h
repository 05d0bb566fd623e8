/* The log of a broker or worker: one line for each event, on stderr. */
#ifndef KILN_PROTOCOL_LOG_H
#define KILN_PROTOCOL_LOG_H

#include <jansson.h>
#include <stdint.h>

typedef enum { KILN_LOG_NONE, KILN_LOG_TEXT, KILN_LOG_JSON } kiln_log_format;

typedef struct {
    char text[40];
} kiln_timestamp;

/* As RFC 3339 has it, in UTC. */
kiln_timestamp kiln_log_time(uint64_t unix_ms);

/* Releases `fields`, a map, which may be NULL. */
void kiln_log(kiln_log_format format, const char *event, json_t *fields);

#endif
