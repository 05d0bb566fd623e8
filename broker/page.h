/* The read-only page of the queue, the workers and the models, on a port and a thread of its own.
 * It is a client of the broker like any other, so it shares no state with the queue.
 *
 * Access is by links with a secret in their path, which the broker hands to its clients. A cookie
 * would also go to whoever else serves on the same host, since cookies take no heed of ports. */
#ifndef KILN_BROKER_PAGE_H
#define KILN_BROKER_PAGE_H

#include "broker/broker.h"

typedef struct kiln_page kiln_page;

/* The broker's own socket must be bound. */
kiln_status kiln_page_create(const kiln_broker_config *config, kiln_page **page, kiln_error *err);
void kiln_page_destroy(kiln_page *page);

/* A new link, which works for so long or until the page is destroyed. Free it. */
kiln_status kiln_page_grant(kiln_page *page, uint64_t lifetime_ms, char **link, kiln_error *err);

#endif
