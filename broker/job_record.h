/* A job's record in the store: a MessagePack map. A field that is zero or empty is left out and one
 * that is unknown is ignored, so adding a field needs no new format. */
#ifndef KILN_BROKER_JOB_RECORD_H
#define KILN_BROKER_JOB_RECORD_H

#include "broker/job.h"

/* The sequence is the record's key, and is not among its fields. */
void kiln_job_record_pack(const kiln_job_record *record, kiln_buffer *bytes);

/* False if it is damaged. */
bool kiln_job_record_unpack(kiln_bytes bytes, kiln_job_record *record);

/* Can the queue take it, and a reply carry its text? */
bool kiln_job_record_is_well_formed(const kiln_job_record *record);

/* Fills in the fields that follow from a spec, which this checks. */
kiln_status kiln_job_record_read_spec(kiln_job_record *record, const json_t *spec, kiln_error *err);

#endif
