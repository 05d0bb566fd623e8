/* The queue's database: small records under numbered keys. One thread uses it. */
#ifndef KILN_STORE_RECORDS_H
#define KILN_STORE_RECORDS_H

#include "common/buffer.h"
#include "store/mode.h"

typedef enum {
    KILN_TABLE_JOBS,
    KILN_TABLE_SPECS,
    KILN_TABLE_OUTCOMES,
    KILN_TABLE_LOGS,
    KILN_TABLE_SHARED, /* What belongs to no job: counters, models and the tuning cache. */
} kiln_table;

/* Records sort by owner, then by part. Most owners have only part 0. */
typedef struct {
    kiln_table table;
    uint64_t owner, part;
} kiln_record_key;

typedef struct kiln_records kiln_records;

kiln_status kiln_records_open(const char *folder, kiln_store_mode mode, kiln_records **records,
                              kiln_error *err);
void kiln_records_destroy(kiln_records *records);

/* Writes gather until the commit, which keeps all of them or none. Reads see them at once. */
void kiln_records_put(kiln_records *records, kiln_record_key key, kiln_bytes value);
void kiln_records_delete_owner(kiln_records *records, kiln_table table, uint64_t owner);
kiln_status kiln_records_commit(kiln_records *records, kiln_error *err);

/* Appends the record, and says whether there is one. */
bool kiln_records_get(kiln_records *records, kiln_record_key key, kiln_buffer *value);

/* Returns false to stop. It may read records, but not write them. */
typedef bool (*kiln_record_visitor)(void *context, kiln_record_key key, kiln_bytes value);

kiln_status kiln_records_scan(kiln_records *records, kiln_record_key first,
                              kiln_record_visitor visit, void *context, kiln_error *err);

/* Visits a table as it was at one commit. Any thread may call this, and `visit` may use no other
 * function of this header. */
kiln_status kiln_records_scan_committed(kiln_records *records, kiln_table table,
                                        kiln_record_visitor visit, void *context, kiln_error *err);

kiln_status kiln_records_copy(kiln_records *records, const char *folder, kiln_error *err);

struct kiln_environment *kiln_records_environment(kiln_records *records);

#endif
