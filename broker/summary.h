/* A version's summary: the few figures of its report that listings and bare names go by. It is
 * stored beside the outcome, so that neither has to read reports. docs/protocol.md has its fields.
 */
#ifndef KILN_BROKER_SUMMARY_H
#define KILN_BROKER_SUMMARY_H

#include "broker/job_store.h"

/* The outcome's report, or NULL if it cannot be read. */
json_t *kiln_summary_read_report(kiln_store *store, const json_t *outcome);

/* For a job that has just been given a version. `report` may be NULL. */
void kiln_summary_write(kiln_store *store, const kiln_job *job, const json_t *report);

/* Never NULL: a lost one is empty. */
json_t *kiln_summary_read(kiln_store *store, const kiln_job *job);

#endif
