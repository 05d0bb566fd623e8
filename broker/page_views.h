/* What the broker's page shows, made from the answers to ordinary requests. */
#ifndef KILN_BROKER_PAGE_VIEWS_H
#define KILN_BROKER_PAGE_VIEWS_H

#include "protocol/connection.h"

/* A URL's last part and its arguments. All of it is a stranger's text. */
typedef struct {
    const char *view, *name, *job;
    json_int_t before; /* A version at which an earlier part of a long list ended, or 0. */
} kiln_page_query;

/* Appends a whole page, whose links are relative. */
kiln_status kiln_page_render(kiln_connection *broker, const kiln_page_query *query,
                             kiln_buffer *html, kiln_error *err);

#endif
