/* Kiln's client library: submit conversions to a broker, wait for them, and fetch the results.
 *
 * Link with -lkiln. One thread uses a client at a time. */
#ifndef KILN_H
#define KILN_H

#ifdef __cplusplus
extern "C" {
#endif

#define KILN_API __attribute__((visibility("default")))

/* The same numbers as the kiln command's exit statuses. */
typedef enum {
    KILN_SUCCESS = 0,
    KILN_REJECTED = 1, /* Or unproven. */
    KILN_BAD_INPUT = 2,
    KILN_FAILURE = 3,
} kiln_result;

typedef struct kiln_client kiln_client;

/* The key files are for CURVE: both or neither. It always sets `*client`, so that the error can be
 * read; close it either way. The broker is first spoken to by the next call. */
KILN_API kiln_result kiln_client_open(const char *endpoint, const char *key_path,
                                      const char *broker_key_path, kiln_client **client);
KILN_API void kiln_client_close(kiln_client *client);

/* Why the last call did not succeed. The text lasts until the next call. */
KILN_API const char *kiln_client_error(const kiln_client *client);

typedef struct {
    char text[17];
} kiln_job_id;

/* Uploads a model and returns once its job is durable.
 *
 * `settings` are pairs of name and value, ending with NULL. The names are the job options of the
 * kiln command, without dashes, and "samples", "recipe", "name", "priority" and "external-data".
 * Give the last once for each of the model's external files, relative to its folder.
 * Without "samples" a job is refused, unless "allow-unproven" is "true". */
KILN_API kiln_result kiln_client_submit(kiln_client *client, const char *model_path,
                                        const char *const *settings, kiln_job_id *job);

/* Has this client take the job's model even if it is unproven. That holds from the start for the
 * jobs that it submitted with "allow-unproven". */
KILN_API kiln_result kiln_client_allow_unproven(kiln_client *client, const char *job);

/* Waits until the job ends, through restarts of the broker. KILN_SUCCESS means that its model is
 * verified, or unproven and allowed. */
KILN_API kiln_result kiln_client_wait(kiln_client *client, const char *job);

/* Writes a finished job's model, with any weights beside it, and its JSON report. Either path may
 * be NULL, and neither may hold an input of the job. With KILN_REJECTED only the report is written,
 * and then an earlier model at `model_path` is renamed, to end in ".previous". */
KILN_API kiln_result kiln_client_fetch(kiln_client *client, const char *job, const char *model_path,
                                       const char *report_path);

KILN_API kiln_result kiln_client_cancel(kiln_client *client, const char *job);

/* Finds the job of NAME@VERSION, NAME@ALIAS, a name that is not in doubt, or a job's id. `version`
 * becomes its number, or 0 if it is not verified. */
KILN_API kiln_result kiln_client_find(kiln_client *client, const char *reference, kiln_job_id *job,
                                      unsigned *version);

/* Points a model's alias at one of its versions. A version of 0 is refused, like any it lacks. */
KILN_API kiln_result kiln_client_alias(kiln_client *client, const char *name, const char *alias,
                                       unsigned version);

#ifdef __cplusplus
}
#endif

#endif
