/* Which version a name means by itself: the newest, but only where that is not in doubt. */
#ifndef KILN_BROKER_BARE_NAME_H
#define KILN_BROKER_BARE_NAME_H

#include "broker/job_store.h"

/* `flags` may have `precision`, `target`, `metric` and `max_error`. Doubt is KILN_ERR_USAGE, with
 * the candidates in its message. */
kiln_status kiln_bare_name_resolve(kiln_store *store, const kiln_registered_model *model,
                                   const json_t *flags, kiln_job **holder, kiln_error *err);

/* Fails unless the flags are true of a job that was named in another way. */
kiln_status kiln_bare_name_check_flags(kiln_store *store, const kiln_job *job, const json_t *flags,
                                       kiln_error *err);

#endif
