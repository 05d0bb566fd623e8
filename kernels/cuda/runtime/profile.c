#include "kernels/cuda/runtime/profile.h"

#include <jansson.h>
#include <string.h>

#include <cuda_runtime_api.h>

#include "common/buffer.h"
#include "common/files.h"

typedef struct {
    char *name, *path;
    int calls;
    double total_ms;
} profile_row;

struct kiln_profile {
    cudaEvent_t start, stop; /* Made at first use, on the work's card. */
    KILN_VECTOR(profile_row) rows;
};

kiln_profile *kiln_profile_create(void)
{
    return kiln_alloc(1, sizeof(kiln_profile));
}

static void forget_rows(kiln_profile *profile)
{
    KILN_EACH (row, profile->rows) {
        free(row->name);
        free(row->path);
    }
    profile->rows.count = 0;
}

void kiln_profile_destroy(kiln_profile *profile)
{
    if (!profile)
        return;
    if (profile->start)
        cudaEventDestroy(profile->start);
    if (profile->stop)
        cudaEventDestroy(profile->stop);
    forget_rows(profile);
    free(profile->rows.items);
    free(profile);
}

static bool record(kiln_work *work, cudaEvent_t *event)
{
    return kiln_work_ok(work) &&
           (*event || kiln_work_check(work, cudaEventCreate(event), "create an event")) &&
           kiln_work_check(work, cudaEventRecord(*event, work->stream), "record an event");
}

void kiln_profile_start(kiln_work *work)
{
    if (work->profile)
        record(work, &work->profile->start);
}

static profile_row *row_for(kiln_profile *profile, const char *name, const char *path)
{
    KILN_EACH (row, profile->rows)
        if (strcmp(row->name, name) == 0 && strcmp(row->path, path) == 0)
            return row;
    KILN_PUSH(profile->rows, (profile_row){kiln_strdup(name), kiln_strdup(path), 0, 0});
    return &profile->rows.items[profile->rows.count - 1];
}

void kiln_profile_stop(kiln_work *work, const char *name, const char *path)
{
    kiln_profile *profile = work->profile;
    float elapsed_ms = 0;
    if (!profile || !record(work, &profile->stop) ||
        !kiln_work_check(work, cudaEventSynchronize(profile->stop), "time a kernel") ||
        !kiln_work_check(work, cudaEventElapsedTime(&elapsed_ms, profile->start, profile->stop),
                         "read a timer"))
        return;
    profile_row *row = row_for(profile, name, path);
    row->calls++;
    row->total_ms += elapsed_ms;
}

kiln_status kiln_profile_write(kiln_profile *profile, const char *file, kiln_error *err)
{
    json_t *rows = json_array();
    KILN_EACH (row, profile->rows)
        json_array_append_new(rows, json_pack("{ss ss si sf}", "name", row->name, "path", row->path,
                                              "calls", row->calls, "ms", row->total_ms));
    forget_rows(profile);
    char *text = json_dumps(rows, JSON_INDENT(1) | JSON_REAL_PRECISION(5));
    kiln_status status = kiln_file_write(file, (kiln_bytes){(uint8_t *)text, strlen(text)}, err);
    free(text);
    json_decref(rows);
    return status;
}
