#include "broker/queue.h"

#include <stdio.h>
#include <string.h>

#include "broker/job_record.h"

const char *const kiln_job_state_names[] = {"queued", "running",   "done",
                                            "failed", "cancelled", NULL};

kiln_queue *kiln_queue_create(kiln_queue_policy policy, uint64_t serial, uint64_t now_ms)
{
    kiln_queue *queue = kiln_alloc(1, sizeof *queue);
    *queue = (kiln_queue){.policy = policy, .serial = serial, .now_ms = now_ms};
    return queue;
}

void kiln_queue_destroy(kiln_queue *queue)
{
    if (!queue)
        return;
    KILN_EACH (job, queue->jobs)
        free(*job);
    KILN_EACH (worker, queue->workers)
        free(*worker);
    free(queue->jobs.items);
    free(queue->changed.items);
    free(queue->attached.items);
    free(queue->workers.items);
    kiln_map_free(&queue->jobs_by_id);
    kiln_map_free(&queue->workers_by_id);
    kiln_map_free(&queue->results_by_key);
    kiln_lanes_free(&queue->lanes);
    kiln_registry_free(&queue->registry);
    free(queue);
}

void kiln_queue_touch(kiln_queue *queue, kiln_job *job, bool needs_saving)
{
    job->revision = ++queue->revision;
    if (needs_saving && !job->is_changed) {
        job->is_changed = true;
        KILN_PUSH(queue->changed, job);
    }
}

void kiln_queue_mark_saved(kiln_queue *queue)
{
    KILN_EACH (job, queue->changed) {
        (*job)->is_changed = false;
        (*job)->saved_state = (*job)->record.state;
        (*job)->source = NULL;
    }
    queue->changed.count = 0;
    kiln_registry_mark_saved(&queue->registry);
}

static kiln_queue_worker *find_or_add_worker(kiln_queue *queue, kiln_id id)
{
    kiln_queue_worker *worker = kiln_map_get(&queue->workers_by_id, id.text);
    if (!worker) {
        worker = kiln_alloc(1, sizeof *worker);
        *worker = (kiln_queue_worker){.profile.id = id, .seen_ms = queue->now_ms};
        KILN_PUSH(queue->workers, worker);
        kiln_map_put(&queue->workers_by_id, worker->profile.id.text, worker);
    }
    return worker;
}

/* The map borrows its key from the first result, so a new first result needs a new entry. */
static void set_first_result(kiln_queue *queue, const char *key, kiln_job *first)
{
    kiln_map_remove(&queue->results_by_key, key);
    if (first)
        kiln_map_put(&queue->results_by_key, first->record.key, first);
}

/* Puts a job into the indexes that its state calls for. */
static void enter_state(kiln_queue *queue, kiln_job *job)
{
    queue->counts[job->record.state]++;
    if (job->record.state == KILN_JOB_QUEUED) {
        kiln_lanes_add(&queue->lanes, job);
        job->deadline_ms = queue->now_ms + queue->policy.lease_ms;
    } else if (job->record.state == KILN_JOB_RUNNING) {
        find_or_add_worker(queue, job->record.worker)->job = job;
        job->deadline_ms = queue->now_ms + queue->policy.lease_ms;
    } else if (job->record.is_cacheable) {
        job->next_cached = kiln_map_get(&queue->results_by_key, job->record.key);
        set_first_result(queue, job->record.key, job);
    }
}

static void leave_state(kiln_queue *queue, kiln_job *job)
{
    queue->counts[job->record.state]--;
    if (job->record.state == KILN_JOB_QUEUED) {
        kiln_lanes_remove(&queue->lanes, job);
    } else if (job->record.state == KILN_JOB_RUNNING) {
        find_or_add_worker(queue, job->record.worker)->job = NULL;
    } else if (job->record.is_cacheable) {
        kiln_job *first = kiln_map_get(&queue->results_by_key, job->record.key), **link = &first;
        while (*link != job)
            link = &(*link)->next_cached;
        *link = job->next_cached;
        set_first_result(queue, job->record.key, first);
    }
}

static void move(kiln_queue *queue, kiln_job *job, kiln_job_state state, kiln_job_ending ending)
{
    assert(!kiln_job_is_finished(job));
    leave_state(queue, job);
    job->record.state = (uint8_t)state;
    job->record.ending = (uint8_t)ending;
    job->record.finished_ms = kiln_job_is_finished(job) ? queue->unix_ms : 0;
    job->stage[0] = '\0';
    job->fraction = 0;
    enter_state(queue, job);
    kiln_queue_touch(queue, job, true);
}

static kiln_job *add_job(kiln_queue *queue, const kiln_job_record *record)
{
    kiln_job *job = kiln_alloc(1, sizeof *job);
    job->record = *record;
    job->saved_state = record->state;
    KILN_PUSH(queue->jobs, job);
    kiln_map_put(&queue->jobs_by_id, job->record.id.text, job);
    kiln_registry_add_job(&queue->registry, job);
    kiln_lanes_note_lease(&queue->lanes, job);
    if (record->is_attached && !kiln_job_is_finished(job))
        KILN_PUSH(queue->attached, job);
    kiln_queue_await(queue, job, true);
    enter_state(queue, job);
    kiln_queue_touch(queue, job, false);
    return job;
}

kiln_status kiln_queue_restore(kiln_queue *queue, const kiln_job_record *record, kiln_error *err)
{
    if (!kiln_job_record_is_well_formed(record) || record->sequence > queue->serial ||
        record->lease > queue->serial || kiln_map_get(&queue->jobs_by_id, record->id.text) ||
        (record->state == KILN_JOB_RUNNING && find_or_add_worker(queue, record->worker)->job))
        return kiln_fail(err, KILN_ERR_STORE, "job record %llu is damaged; restore a backup",
                         (unsigned long long)record->sequence);
    kiln_queue_await(queue, add_job(queue, record), false); /* Who waited was not saved. */
    return KILN_OK;
}

/* The result that this worker would arrive at for the job, or NULL. */
static const kiln_job *find_result(const kiln_queue *queue, const kiln_job *job,
                                   const kiln_worker_profile *worker)
{
    const kiln_queue_policy *policy = &queue->policy;
    const kiln_job *result = kiln_map_get(&queue->results_by_key, job->record.key);
    while (result && strcmp(result->record.platform.text, worker->platform.text) != 0)
        result = result->next_cached;
    if (!result || job->record.skips_cache)
        return NULL;
    if (result->source) /* A cache hit itself, whose outcome is yet to be copied. */
        result = result->source;
    bool is_intact = !policy->result_is_intact || policy->result_is_intact(policy->context, result);
    return is_intact ? result : NULL;
}

/* The copy is cacheable too, so that the work keeps its version when the original is removed. */
static void take_result(kiln_queue *queue, kiln_job *job, const kiln_job *result)
{
    job->source = result;
    job->record.platform = result->record.platform;
    job->record.verifier = result->record.verifier;
    job->record.is_cacheable = true;
    memcpy(job->record.verdict, result->record.verdict, sizeof job->record.verdict);
    move(queue, job, KILN_JOB_DONE, KILN_ENDING_CACHED);
    if (result->record.version)
        kiln_registry_set_version(&queue->registry, job, result->record.version);
}

static bool finish_from_cache(kiln_queue *queue, kiln_job *job, const kiln_worker_profile *worker)
{
    const kiln_job *result = find_result(queue, job, worker);
    if (result)
        take_result(queue, job, result);
    return result != NULL;
}

kiln_status kiln_queue_submit(kiln_queue *queue, const kiln_job_record *request, kiln_job **job,
                              kiln_error *err)
{
    if ((*job = kiln_map_get(&queue->jobs_by_id, request->id.text)))
        return strcmp((*job)->record.key, request->key) == 0
                   ? KILN_OK
                   : kiln_fail(err, KILN_ERR_USAGE, "another job has the id %s", request->id.text);
    if (queue->counts[KILN_JOB_QUEUED] + queue->counts[KILN_JOB_RUNNING] >=
        KILN_MAX_UNFINISHED_JOBS)
        return kiln_fail(err, KILN_ERR_FULL, "the queue is full at %d jobs; wait, or cancel some",
                         KILN_MAX_UNFINISHED_JOBS);

    kiln_job_record record = *request;
    record.sequence = ++queue->serial;
    record.submitted_ms = queue->unix_ms;
    *job = add_job(queue, &record);
    (*job)->saved_state = KILN_JOB_STATE_COUNT;
    kiln_queue_touch(queue, *job, true);

    /* A repeat need not wait for a busy worker to come free. */
    if (kiln_map_get(&queue->results_by_key, record.key))
        KILN_EACH (worker, queue->workers)
            if (kiln_lanes_fits(*job, &(*worker)->profile) &&
                finish_from_cache(queue, *job, &(*worker)->profile))
                break;
    return KILN_OK;
}

void kiln_queue_await(kiln_queue *queue, kiln_job *job, bool is_submitter)
{
    uint64_t *until_ms = is_submitter ? &job->submitter_until_ms : &job->others_until_ms;
    *until_ms = queue->now_ms + KILN_ABANDON_MS;
}

static void abandon_if_unwanted(kiln_queue *queue, kiln_job *job)
{
    if (job->record.is_attached && !kiln_job_is_finished(job) &&
        KILN_MAX(job->submitter_until_ms, job->others_until_ms) <= queue->now_ms)
        move(queue, job, KILN_JOB_CANCELLED, KILN_ENDING_ABANDONED);
}

void kiln_queue_release(kiln_queue *queue, kiln_job *job)
{
    job->submitter_until_ms = 0;
    abandon_if_unwanted(queue, job);
}

bool kiln_queue_end_search(const kiln_queue *queue, kiln_job *job)
{
    job->ends_search |=
        job->record.state == KILN_JOB_RUNNING && job->others_until_ms <= queue->now_ms;
    return job->ends_search;
}

void kiln_queue_cancel(kiln_queue *queue, kiln_job *job)
{
    if (!kiln_job_is_finished(job))
        move(queue, job, KILN_JOB_CANCELLED, KILN_ENDING_CANCELLED);
}

void kiln_queue_forget(kiln_queue *queue, kiln_job *job)
{
    assert(kiln_job_is_finished(job) && !queue->changed.count);
    leave_state(queue, job);
    kiln_map_remove(&queue->jobs_by_id, job->record.id.text);
    kiln_registry_remove_job(&queue->registry, job);
    kiln_jobs_remove(&queue->jobs, job);
    kiln_jobs_remove(&queue->attached, job);
    free(job);
}

static bool could_run(const kiln_queue *queue, const kiln_queue_worker *worker, const kiln_job *job)
{
    return worker->seen_ms + KILN_SILENT_MS > queue->now_ms && !*worker->sickness &&
           kiln_lanes_fits(job, &worker->profile);
}

size_t kiln_queue_count_fitting(const kiln_queue *queue, const kiln_job *job)
{
    size_t count = 0;
    KILN_EACH (worker, queue->workers)
        count += could_run(queue, *worker, job);
    return count;
}

kiln_queue_worker *kiln_queue_greet(kiln_queue *queue, const kiln_worker_profile *profile)
{
    kiln_queue_worker *worker = find_or_add_worker(queue, profile->id);
    worker->profile = *profile;
    worker->seen_ms = queue->now_ms;
    return worker;
}

static void hand_back(kiln_queue *queue, kiln_queue_worker *worker)
{
    if (worker->job) {
        worker->job->record.attempts--;
        move(queue, worker->job, KILN_JOB_QUEUED, KILN_ENDING_NONE);
    }
}

void kiln_queue_set_sickness(kiln_queue *queue, kiln_queue_worker *worker, const char *cause)
{
    snprintf(worker->sickness, sizeof worker->sickness, "%s", cause);
    if (*cause)
        hand_back(queue, worker);
}

void kiln_queue_leave(kiln_queue *queue, kiln_queue_worker *worker)
{
    hand_back(queue, worker);
    kiln_map_remove(&queue->workers_by_id, worker->profile.id.text);
    size_t i = 0;
    while (queue->workers.items[i] != worker)
        i++;
    queue->workers.items[i] = queue->workers.items[--queue->workers.count];
    free(worker);
}

static bool is_suspect(const kiln_queue_worker *worker, const kiln_job *retry)
{
    return worker->failures_in_a_row >= KILN_SUSPECT_FAILURES ||
           strcmp(worker->profile.id.text, retry->record.failed_worker.text) == 0;
}

typedef struct {
    const kiln_queue *queue;
    const kiln_queue_worker *worker;
} asking;

static bool is_left_for_another(const void *context, const kiln_job *job)
{
    const kiln_queue *queue = ((const asking *)context)->queue;
    bool is_last_attempt = job->record.attempts + 1 >= queue->policy.max_attempts;
    if (!*job->record.failed_worker.text || !is_suspect(((const asking *)context)->worker, job) ||
        (job->deadline_ms <= queue->now_ms && !is_last_attempt))
        return false;
    KILN_EACH (other, queue->workers)
        if (!is_suspect(*other, job) && could_run(queue, *other, job))
            return true;
    return false;
}

kiln_job *kiln_queue_lease(kiln_queue *queue, kiln_queue_worker *worker)
{
    if (worker->job)
        return kiln_queue_renew(queue, worker, worker->job->record.lease);
    if (*worker->sickness)
        return NULL;

    kiln_job *job;
    asking asker = {queue, worker};
    while ((job = kiln_lanes_best(&queue->lanes, &worker->profile, is_left_for_another, &asker)) &&
           finish_from_cache(queue, job, &worker->profile))
        continue;
    if (!job)
        return NULL;

    /* The attempt counts from now, so a job that takes the whole machine down cannot loop. */
    job->record.attempts++;
    worker->step[0] = '\0';
    job->record.lease = ++queue->serial;
    job->record.lease_log_start = job->record.log_bytes;
    job->record.worker = worker->profile.id;
    job->record.platform = worker->profile.platform;
    job->record.started_ms = queue->unix_ms;
    kiln_lanes_note_lease(&queue->lanes, job);
    move(queue, job, KILN_JOB_RUNNING, KILN_ENDING_NONE);
    return job;
}

kiln_job *kiln_queue_renew(kiln_queue *queue, kiln_queue_worker *worker, uint64_t lease)
{
    if (!worker->job || worker->job->record.lease != lease)
        return NULL;
    worker->job->deadline_ms = queue->now_ms + queue->policy.lease_ms;
    return worker->job;
}

bool kiln_queue_share_version(kiln_queue *queue, kiln_queue_worker *worker)
{
    const kiln_job *result = find_result(queue, worker->job, &worker->profile);
    if (!result || !result->record.version)
        return false;
    take_result(queue, worker->job, result);
    return true;
}

void kiln_queue_complete(kiln_queue *queue, kiln_queue_worker *worker, const char *verdict,
                         bool is_cacheable)
{
    kiln_job *job = worker->job;
    worker->failures_in_a_row = 0;
    snprintf(job->record.verdict, sizeof job->record.verdict, "%s", verdict);
    job->record.is_cacheable = is_cacheable;
    move(queue, job, KILN_JOB_DONE, KILN_ENDING_REPORTED);
    if (kiln_job_record_is_verified(&job->record))
        kiln_registry_set_version(&queue->registry, job, 0);
}

static void end_attempt(kiln_queue *queue, kiln_job *job, bool may_retry, kiln_job_ending ending)
{
    job->record.failed_worker = job->record.worker;
    if (may_retry && job->record.attempts < queue->policy.max_attempts)
        move(queue, job, KILN_JOB_QUEUED, KILN_ENDING_NONE);
    else
        move(queue, job, KILN_JOB_FAILED, ending);
}

void kiln_queue_fail(kiln_queue *queue, kiln_queue_worker *worker, bool may_retry)
{
    worker->failures_in_a_row += may_retry;
    end_attempt(queue, worker->job, may_retry, KILN_ENDING_REPORTED);
}

void kiln_queue_advance(kiln_queue *queue, uint64_t elapsed_ms)
{
    queue->now_ms += KILN_MIN(elapsed_ms, KILN_LONGEST_TURN_MS);
}

void kiln_queue_expire(kiln_queue *queue)
{
    for (size_t i = queue->workers.count; i-- > 0;) {
        kiln_queue_worker *worker = queue->workers.items[i];
        if (worker->job && worker->job->deadline_ms <= queue->now_ms)
            end_attempt(queue, worker->job, true, KILN_ENDING_LOST);
        if (!worker->job && worker->seen_ms + queue->policy.lease_ms <= queue->now_ms)
            kiln_queue_leave(queue, worker);
    }
    for (size_t i = queue->attached.count; i-- > 0;) {
        kiln_job *job = queue->attached.items[i];
        abandon_if_unwanted(queue, job);
        if (kiln_job_is_finished(job))
            queue->attached.items[i] = queue->attached.items[--queue->attached.count];
    }
}
