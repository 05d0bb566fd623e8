/* Submitting, awaiting and fetching jobs: what the command and the C library share.
 *
 * A job's *view* is the broker's description of it. That of a job that is done has its "outcome".
 */
#ifndef KILN_CLIENTS_JOBS_H
#define KILN_CLIENTS_JOBS_H

#include "protocol/connection.h"
#include "protocol/spec.h"

typedef struct {
    uint64_t device, inode;
} kiln_file_id;

/* A job's files, and where each is on this machine. Starts zeroed. */
typedef struct {
    json_t *spec;
    KILN_VECTOR(char *) local_paths;  /* In the order of the spec's files. */
    KILN_VECTOR(kiln_file_id) spared; /* Inputs that are not sent. */
} kiln_parcel;

void kiln_parcel_free(kiln_parcel *parcel);

/* The model comes first. Without a name, it is named after its file, or after its folder if the
 * file is just model.onnx. */
kiln_status kiln_parcel_add_model(kiln_parcel *parcel, const char *path, const char *name,
                                  kiln_error *err);

/* The encoder of a decoder, from the same folder; and the settings of a model that generates. */
kiln_status kiln_parcel_add_encoder(kiln_parcel *parcel, const char *path, kiln_error *err);
kiln_status kiln_parcel_add_generation(kiln_parcel *parcel, const char *path, kiln_error *err);

/* `path` is relative to the model's folder. */
kiln_status kiln_parcel_add_external_file(kiln_parcel *parcel, const char *path, kiln_error *err);

/* A file or a folder. */
kiln_status kiln_parcel_add_samples(kiln_parcel *parcel, const char *path, kiln_error *err);
kiln_status kiln_parcel_add_recipe(kiln_parcel *parcel, const char *path, kiln_error *err);

/* `place` is its path in the result's folder. */
kiln_status kiln_parcel_add_companion(kiln_parcel *parcel, const char *path, const char *place,
                                      kiln_error *err);

/* A JSON file with the report's "source", "task" and "raw_samples". */
kiln_status kiln_parcel_add_about(kiln_parcel *parcel, const char *path, kiln_error *err);

/* Adds an input that is not sent, only so that it is not written over. */
void kiln_parcel_spare(kiln_parcel *parcel, const char *path);

/* The same for a file or a folder of samples. */
void kiln_parcel_spare_samples(kiln_parcel *parcel, const char *path);

/* Is `path` one of its files, under any name? */
bool kiln_parcel_holds(const kiln_parcel *parcel, const char *path);

/* Do both exist, as one file or folder? Links are followed. */
bool kiln_paths_are_one_file(const char *a, const char *b);

/* The model's hash as a report gives it: its file's, or the hash of all its files' hashes. */
kiln_digest_hex kiln_parcel_source_hash(const kiln_parcel *parcel);

/* A job cannot tell an option that was given its default value from one that was left out, so a
 * client holds those against the recipe. `given` maps the names of options to text. This sets the
 * recipe's precision, and leaves a faulty recipe for the job to name. */
kiln_status kiln_job_options_follow_recipe(kiln_job_options *options, const json_t *given,
                                           const char *recipe_path, kiln_error *err);

/* Refuses a job that could only end as unproven, unless that is allowed. */
kiln_status kiln_job_check_provable(const kiln_job_options *options, bool has_samples,
                                    kiln_error *err);

/* Uploads what the store lacks, and returns once the job is durable. `fields` are those of a submit
 * request, and may be NULL; without an id, the job gets a random one. */
kiln_status kiln_job_submit(kiln_connection *connection, kiln_parcel *parcel,
                            const kiln_job_options *options, const json_t *fields, json_t **view,
                            kiln_error *err);

/* `fields`, which this releases, are those of a job request. */
kiln_status kiln_job_look_up(kiln_connection *connection, json_t *fields, json_t **view,
                             kiln_error *err);

/* Called with each view of an unfinished job, once a second at least. May be NULL. */
typedef void (*kiln_job_watcher)(void *context, const json_t *view);

/* Waits until the job is finished, in whatever way. `is_attached` is for whoever submitted it as an
 * attached job, and may release it. */
kiln_status kiln_job_wait(kiln_connection *connection, const char *job, bool is_attached,
                          kiln_job_watcher watch, void *context, json_t **view, kiln_error *err);

/* KILN_OK if the job has a verdict, and otherwise the reason why not. */
kiln_status kiln_job_check_done(const json_t *view, kiln_error *err);

/* Has it a model that may be handed out? */
bool kiln_job_is_fit(const json_t *view, bool allows_unproven);

/* What would get a model out of an unproven job, as sentences. */
const char *kiln_job_unproven_remedy(const json_t *view);

/* Appends the report or the recipe. */
kiln_status kiln_job_fetch_bytes(kiln_connection *connection, const json_t *view, const char *name,
                                 kiln_buffer *content, kiln_error *err);

/* Reads a report's text. Release the report even if this fails. */
kiln_status kiln_report_parse(kiln_bytes text, json_t **report, kiln_error *err);

#endif
