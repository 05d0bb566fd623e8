#include "broker/summary.h"

#include <string.h>

#include "report/figures.h"

enum { MAX_REPORT_BYTES = 64 << 20, MAX_TEXT_BYTES = 100 };

json_t *kiln_summary_read_report(kiln_store *store, const json_t *outcome)
{
    const json_t *file = kiln_files_find(outcome, KILN_OUTCOME_REPORT);
    kiln_digest digest = kiln_file_digest(file);
    uint64_t size_bytes = kiln_field_count(file, "size");
    kiln_buffer text = {0};
    kiln_error unreadable;
    for (uint64_t at = 0; at < size_bytes && size_bytes <= MAX_REPORT_BYTES; at += KILN_CHUNK_BYTES)
        if (kiln_blobs_read(store->blobs, &digest, at, &text, &unreadable) != KILN_OK)
            break;
    json_t *report = json_loadb(kiln_buffer_text(&text), text.size_bytes, 0, NULL);
    kiln_buffer_free(&text);
    return report;
}

/* Cut short, since a thousand summaries travel in one frame. */
static void set_text(json_t *summary, const char *key, const char *text)
{
    char *start = kiln_format("%.*s", MAX_TEXT_BYTES, text);
    json_object_set_new(summary, key, *start ? kiln_printable_string(start) : json_null());
    free(start);
}

/* A report of the first release names no target. */
static const char *target_of(const json_t *figures, const json_t *options)
{
    const char *name = kiln_field_text(figures, "target");
    return *name                                                    ? name
           : strcmp(kiln_field_text(options, "format"), "qdq") == 0 ? "tensorrt"
                                                                    : "kiln";
}

void kiln_summary_write(kiln_store *store, const kiln_job *job, const json_t *report)
{
    json_t *spec = kiln_job_store_read(store, KILN_TABLE_SPECS, job);
    const json_t *options = json_object_get(spec, "options");
    const json_t *hashes = json_object_get(report, "hashes");
    json_t *summary = kiln_figures_of(report);
    const char *precision = kiln_field_text(summary, "precision");
    json_object_del(summary, "earlier_verifier"); /* That changes as Kiln does. */
    json_object_set_new(summary, "verdict", json_string(job->record.verdict));
    set_text(summary, "precision", *precision ? precision : job->record.precision);
    set_text(summary, "target", target_of(summary, options));
    set_text(summary, "measure", kiln_field_text(summary, "measure"));
    set_text(summary, "metric", kiln_field_text(options, "metric"));
    set_text(summary, "device", kiln_field_text(json_object_get(report, "hardware"), "kind"));
    set_text(summary, "source_hash", kiln_field_text(hashes, "source"));
    set_text(summary, "graph_hash", kiln_field_text(hashes, "graph"));
    set_text(summary, "result_hash", kiln_field_text(hashes, "result"));
    json_object_set_new(summary, "created_ms", json_integer((json_int_t)job->record.finished_ms));
    kiln_identity_describe(&job->record.submitter, "submitter", summary);
    kiln_job_store_put(store, kiln_job_store_summary_key(job), summary);
    json_decref(summary);
    json_decref(spec);
}

json_t *kiln_summary_read(kiln_store *store, const kiln_job *job)
{
    json_t *summary = kiln_job_store_get(store, kiln_job_store_summary_key(job));
    return summary ? summary : json_object();
}
