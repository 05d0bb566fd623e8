/* What a client's word for a job means: an id or the start of one, NAME@VERSION, NAME@ALIAS, or a
 * bare name. docs/versions.md has the rules. */
#ifndef KILN_BROKER_REFERENCES_H
#define KILN_BROKER_REFERENCES_H

#include "broker/job_store.h"

/* Reads `job` of a request's fields. A bare name needs `by_name`; `precision`, `target`, `metric`
 * and `max_error` then narrow the choice, and otherwise must be true of what is found. */
kiln_status kiln_reference_resolve(kiln_store *store, const kiln_queue *queue, const json_t *fields,
                                   kiln_job **job, kiln_error *err);

kiln_status kiln_reference_find_model(const kiln_queue *queue, const char *name,
                                      kiln_registered_model **model, kiln_error *err);

/* `tag` is a version's number or an alias. */
kiln_status kiln_reference_find_version(const kiln_registered_model *model, const char *tag,
                                        kiln_job **holder, kiln_error *err);

#endif
