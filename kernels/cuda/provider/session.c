#include "kernels/cuda/provider/session.h"

#include <string.h>
#include <unistd.h>

#include "kernels/cuda/runtime/gpu.h"
#include "kernels/cuda/runtime/profile.h"
#include "kernels/cuda/runtime/tuning.h"

enum { MAX_REPEATS = 10000 }; /* As for the option of a job. */

/* Each thread's own. A key, unlike a thread-local variable, can free it when the thread ends. */
static pthread_key_t last_run;

__attribute__((constructor)) static void create_key(void)
{
    pthread_key_create(&last_run, free);
}

char *kiln_provider_last_run(void)
{
    const char *text = pthread_getspecific(last_run);
    return text ? strdup(text) : NULL;
}

/* The runtime files provider options under the provider's name in lower case. Free the result. */
#define READ_OPTION(options, name) read_option(options, "ep.kilncudaexecutionprovider." name)

static char *read_option(const OrtSessionOptions *options, const char *key)
{
    size_t size_bytes = 0;
    if (!kiln_ort_ok(kiln_ort->GetSessionConfigEntry(options, key, NULL, &size_bytes)))
        return NULL;
    char *value = kiln_alloc(size_bytes + 1, 1);
    kiln_ort_ok(kiln_ort->GetSessionConfigEntry(options, key, value, &size_bytes));
    return value;
}

static kiln_status read_repeats(const OrtSessionOptions *options, int *repeats, kiln_error *err)
{
    char *text = READ_OPTION(options, KILN_OPTION_AUTOTUNE), *end = NULL;
    long value = text ? strtol(text, &end, 10) : 0;
    kiln_status status = KILN_OK;
    if (text && (end == text || *end || value < 0 || value > MAX_REPEATS))
        status = kiln_fail(err, KILN_ERR_USAGE, "the option %s is '%s', not a number from 0 to %d",
                           KILN_OPTION_AUTOTUNE, text, MAX_REPEATS);
    *repeats = (int)value;
    free(text);
    return status;
}

static kiln_status start(kiln_cuda_session *session, int index, const OrtSessionOptions *options,
                         kiln_error *err)
{
    int repeats;
    KILN_TRY(read_repeats(options, &repeats, err));
    session->tuning = kiln_tuning_create(repeats);
    session->tuning_path = READ_OPTION(options, KILN_OPTION_TUNING);
    if (session->tuning_path && access(session->tuning_path, F_OK) == 0)
        KILN_TRY(kiln_tuning_read(session->tuning, session->tuning_path, err));
    if ((session->profile_path = READ_OPTION(options, KILN_OPTION_PROFILE)))
        session->profile = kiln_profile_create();

    KILN_TRY(kiln_gpu_open(index, &session->gpu, err));
    kiln_work work;
    kiln_work_begin(&work, session->gpu, NULL);
    session->fault = kiln_work_keep(&work, &(int){0}, sizeof(int));
    return kiln_work_end(&work, err);
}

kiln_status kiln_cuda_session_open(int index, const OrtSessionOptions *options, void **opened,
                                   kiln_error *err)
{
    kiln_cuda_session *session = kiln_alloc(1, sizeof *session);
    session->host_ops = json_object();
    kiln_status status = start(session, index, options, err);
    if (status == KILN_OK)
        *opened = session;
    else
        kiln_cuda_session_close(session);
    return status;
}

void kiln_cuda_session_close(void *opened)
{
    kiln_cuda_session *session = opened;
    if (session->gpu) {
        kiln_work work;
        kiln_work_begin(&work, session->gpu, NULL);
        kiln_work_release(&work, session->fault);
        kiln_memory_cache_trim(&session->gpu->memory);
        kiln_work_end(&work, NULL);
        kiln_gpu_close(session->gpu);
    }
    kiln_tuning_destroy(session->tuning);
    json_decref(session->host_ops);
    free((void *)session->run.slow_paths.items);
    free(session->tuning_path);
    kiln_profile_destroy(session->profile);
    free(session->profile_path);
    free(session);
}

void kiln_cuda_node_begin(kiln_cuda_session *session, kiln_work *work)
{
    kiln_work_begin(work, session->gpu, session->tuning);
    work->profile = session->profile;
}

void kiln_cuda_note_slow_path(kiln_cuda_session *session, const kiln_work *work)
{
    bool is_news = work->slow_path;
    KILN_EACH (known, session->run.slow_paths)
        is_news = is_news && *known != work->slow_path;
    if (is_news)
        KILN_PUSH(session->run.slow_paths, work->slow_path);
}

kiln_status kiln_cuda_node_end(kiln_cuda_session *session, kiln_work *work, kiln_error *err)
{
    kiln_cuda_note_slow_path(session, work);
    return kiln_work_end(work, err);
}

/* Makes the tally this thread's last run, and starts a new one. */
static void publish_run(kiln_cuda_session *session)
{
    kiln_run_tally *run = &session->run;
    json_t *slow_paths = json_array();
    KILN_EACH (text, run->slow_paths)
        json_array_append_new(slow_paths, json_string(*text));
    json_t *account =
        json_pack("{sO so s{sI sI sI sI}}", "host_ops", session->host_ops, "slow_paths", slow_paths,
                  "copies", "to_device", (json_int_t)run->to_device.count, "to_device_bytes",
                  (json_int_t)run->to_device.size_bytes, "to_host", (json_int_t)run->to_host.count,
                  "to_host_bytes", (json_int_t)run->to_host.size_bytes);
    free(pthread_getspecific(last_run));
    pthread_setspecific(last_run, json_dumps(account, JSON_SORT_KEYS));
    json_decref(account);
    run->to_device = run->to_host = (kiln_copy_tally){0};
    run->slow_paths.count = 0;
}

/* It waits even if the caller does not ask it to: the stream is not theirs to wait on, and this is
 * where a kernel's fault comes to light. */
static OrtStatus *end_run(OrtEp *ep, const OrtRunOptions *options, bool should_wait)
{
    (void)options, (void)should_wait;
    kiln_cuda_session *session = kiln_provider_session(ep);
    kiln_work work;
    kiln_error err;
    int fault = 0;
    kiln_cuda_node_begin(session, &work);
    kiln_work_download(&work, &fault, session->fault, sizeof fault);
    if (fault) {
        kiln_work_clear(&work, session->fault, sizeof fault);
        kiln_work_fail(&work, KILN_ERR_INPUT, "an index of a Gather is out of range");
    }
    if (kiln_work_ok(&work) && session->tuning_path && kiln_tuning_repeats(session->tuning) > 0)
        kiln_tuning_write(session->tuning, session->tuning_path, &work.error);
    if (kiln_work_ok(&work) && session->profile)
        kiln_profile_write(session->profile, session->profile_path, &work.error);
    publish_run(session);
    return kiln_ort_status(kiln_work_end(&work, &err), &err);
}

/* Runs would share the one stream anyway, and taking turns gives each its own fault and tally. */
static OrtStatus *refuse_concurrent_runs(OrtEp *ep, bool *is_supported)
{
    (void)ep;
    *is_supported = false;
    return NULL;
}

void kiln_cuda_extend_ep(OrtEp *ep)
{
    ep->OnRunEnd = end_run;
    ep->IsConcurrentRunSupported = refuse_concurrent_runs;
}
