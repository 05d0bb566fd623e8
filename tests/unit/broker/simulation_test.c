/* Drives the queue with clients and workers over a network that loses, repeats and reorders, while
 * the broker crashes and pauses, workers crash and fall sick, and the clocks step. The argument is
 * the number of seeds. */
#include <stdio.h>
#include <string.h>

#include "broker/queue.h"
#include "common/random.h"
#include "support/test.h"

enum { JOBS = 12, WORKERS = 4, ATTEMPTS = 3, LEASE_MS = 1000 };
enum { STORMY_STEPS = 1500, CALM_STEPS = 20000, NETWORK_SIZE = 64 };

typedef enum { SUBMIT, CANCEL, LEASE, HEARTBEAT, SUCCEED, CRASH, LEAVE, ACK, GRANT, DROP } kind;

typedef struct {
    kind kind;
    int who;         /* A job for a client's message, and a worker otherwise. */
    int incarnation; /* Of the worker. */
    uint64_t lease;
    bool is_sick;
} message;

typedef struct {
    int incarnation;
    uint64_t lease; /* What it believes that it holds, or 0. */
    bool is_sick;
} worker_model;

typedef struct {
    uint64_t seed;
    kiln_random random;
    bool is_stormy;
    uint64_t now_ms;
    kiln_queue *queue;

    kiln_job_record disk[JOBS]; /* A sequence of 0 means absent. */
    uint64_t disk_serial, highest_lease;

    message network[NETWORK_SIZE];
    size_t in_flight;
    worker_model workers[WORKERS];
    bool is_acknowledged[JOBS];
    int results[JOBS]; /* That the broker took and committed. */
} world;

static uint64_t seed_count = 300;
static size_t endings_seen[KILN_ENDING_COUNT];

#define HOLDS(w, condition)                                                                        \
    do {                                                                                           \
        if (!(condition))                                                                          \
            fail_msg("seed %llu: %s", (unsigned long long)(w)->seed, #condition);                  \
    } while (0)

static int pick(world *w, int bound)
{
    return (int)kiln_random_below(&w->random, (uint64_t)bound);
}

static bool mishap(world *w, int percent)
{
    return w->is_stormy && pick(w, 100) < percent;
}

static void post(world *w, message m)
{
    for (int copies = mishap(w, 15) ? 0 : mishap(w, 15) ? 2 : 1; copies > 0; copies--)
        if (w->in_flight < NETWORK_SIZE)
            w->network[w->in_flight++] = m;
}

static int index_of(const kiln_job *job)
{
    return job->record.id.text[0] - 'a';
}

static kiln_job_record request_for(int job)
{
    kiln_job_record record = {.id = {{(char)('a' + job)}},
                              .key = {(char)('a' + job % 8)},
                              .priority = (int16_t)(job % 3),
                              .submitter.key = {{(char)('a' + job % 2)}},
                              .name = {(char)('a' + job % 4)},
                              .precision = "int8"};
    snprintf(record.device, sizeof record.device, "%s", kiln_device_names[job % 8 % 3]);
    return record;
}

static kiln_worker_profile profile_of(message m)
{
    kiln_worker_profile profile = {.device = (kiln_device)(m.who % 2), .precisions = ~0U};
    snprintf(profile.id.text, sizeof profile.id.text, "%hd.%hd", (short)m.who,
             (short)m.incarnation);
    profile.platform.text[0] = (char)('a' + m.who % 3);
    return profile;
}

static int by_sequence(const void *a, const void *b)
{
    return (int)((const kiln_job_record *)a)->sequence -
           (int)((const kiln_job_record *)b)->sequence;
}

static void restart_broker(world *w)
{
    kiln_queue_destroy(w->queue);
    kiln_queue_policy policy = {.lease_ms = LEASE_MS, .max_attempts = ATTEMPTS};
    w->queue = kiln_queue_create(policy, w->disk_serial, w->now_ms);
    kiln_job_record records[JOBS];
    memcpy(records, w->disk, sizeof records);
    qsort(records, JOBS, sizeof *records, by_sequence);
    for (int i = 0; i < JOBS; i++)
        if (records[i].sequence)
            HOLDS(w, kiln_queue_restore(w->queue, &records[i], &test_error) == KILN_OK);
}

/* Returns false if the broker crashed before the changes reached the disk. */
static bool commit(world *w)
{
    if (mishap(w, 2)) {
        restart_broker(w);
        return false;
    }
    KILN_EACH (changed, w->queue->changed) {
        const kiln_job_record *now = &(*changed)->record;
        kiln_job_record *before = &w->disk[index_of(*changed)];
        HOLDS(w, before->state < KILN_JOB_DONE);
        if (now->lease != before->lease) {
            HOLDS(w, now->lease > w->highest_lease);
            w->highest_lease = now->lease;
        }
        *before = *now;
        w->disk_serial = w->queue->serial;
    }
    kiln_queue_mark_saved(w->queue);
    return true;
}

static void serve_client(world *w, message m)
{
    kiln_job_record request = request_for(m.who);
    kiln_job *job = kiln_map_get(&w->queue->jobs_by_id, request.id.text);
    if (m.kind == SUBMIT)
        HOLDS(w, kiln_queue_submit(w->queue, &request, &job, &test_error) == KILN_OK);
    else if (job)
        kiln_queue_cancel(w->queue, job);
    if (commit(w) && m.kind == SUBMIT)
        post(w, (message){.kind = ACK, .who = m.who});
}

static bool has_sound_peer(const world *w, const kiln_queue_worker *worker)
{
    KILN_EACH (other, w->queue->workers)
        if (*other != worker && (*other)->profile.platform.text[0] &&
            (*other)->profile.device == worker->profile.device && !*(*other)->sickness &&
            !(*other)->failures_in_a_row && (*other)->seen_ms + KILN_SILENT_MS > w->now_ms)
            return true;
    return false;
}

static void serve_worker(world *w, message m)
{
    kiln_worker_profile profile = profile_of(m);
    kiln_queue_worker *worker = kiln_queue_greet(w->queue, &profile);
    const kiln_job *held = worker->job;
    int attempts = held ? held->record.attempts : 0;
    if (m.kind == LEASE)
        kiln_queue_set_sickness(w->queue, worker, m.is_sick ? "sick" : "");
    kiln_job *job = m.kind == LEASE ? kiln_queue_lease(w->queue, worker)
                                    : kiln_queue_renew(w->queue, worker, m.lease);
    int index = job ? index_of(job) : 0;
    if (job && m.kind != LEASE)
        HOLDS(w, w->disk[index].state == KILN_JOB_RUNNING && w->disk[index].lease == m.lease);
    if (job && m.kind == LEASE)
        HOLDS(w, strcmp(job->record.device, kiln_device_names[!profile.device]) != 0);
    if (m.is_sick)
        HOLDS(w, !job && (!held || held->record.attempts == attempts - 1));
    if (job && !held && job->record.attempts == ATTEMPTS &&
        strcmp(job->record.failed_worker.text, profile.id.text) == 0)
        HOLDS(w, !has_sound_peer(w, worker));

    if (m.kind == LEAVE)
        kiln_queue_leave(w->queue, worker);
    else if (job && m.kind == SUCCEED)
        kiln_queue_complete(w->queue, worker, "verified", true);
    else if (job && m.kind == CRASH)
        kiln_queue_fail(w->queue, worker, true);
    if (!commit(w))
        return;

    w->results[index] += job && m.kind == SUCCEED;
    if (job && m.kind == LEASE)
        post(w, (message){GRANT, m.who, m.incarnation, job->record.lease, false});
    else if (m.kind != LEASE && (!job || m.kind != HEARTBEAT))
        post(w, (message){DROP, m.who, m.incarnation, m.lease, false});
}

static void deliver(world *w)
{
    int slot = pick(w, (int)w->in_flight);
    message m = w->network[slot];
    w->network[slot] = w->network[--w->in_flight];

    worker_model *worker = &w->workers[m.who % WORKERS];
    if (m.kind <= CANCEL)
        serve_client(w, m);
    else if (m.kind <= LEAVE)
        serve_worker(w, m);
    else if (m.kind == ACK)
        w->is_acknowledged[m.who] = true;
    else if (m.incarnation == worker->incarnation && m.kind == GRANT && !worker->lease)
        worker->lease = m.lease;
    else if (m.incarnation == worker->incarnation && m.kind == DROP && worker->lease == m.lease)
        worker->lease = 0;
}

static void act_as_worker(world *w, int who)
{
    worker_model *worker = &w->workers[who];
    worker->is_sick = mishap(w, worker->is_sick ? 70 : 3);
    worker->lease = worker->is_sick ? 0 : worker->lease;
    message m = {LEASE, who, worker->incarnation, worker->lease, worker->is_sick};
    if (worker->lease)
        m.kind = mishap(w, 15) ? CRASH : pick(w, 4) ? HEARTBEAT : SUCCEED;
    if (mishap(w, 6)) { /* It is preempted; if its last word is lost, it was as good as killed. */
        m.kind = LEAVE;
        m.is_sick = false;
        *worker = (worker_model){worker->incarnation + 1, 0, false};
    }
    post(w, m);
}

static void act_as_client(world *w, int job)
{
    if (!w->is_acknowledged[job])
        post(w, (message){.kind = SUBMIT, .who = job});
    else if (mishap(w, 2))
        post(w, (message){.kind = CANCEL, .who = job});
}

static void advance_clocks(world *w)
{
    w->queue->now_ms = w->now_ms += (uint64_t)pick(w, mishap(w, 15) ? 3 * LEASE_MS : 30);
    w->queue->unix_ms = kiln_random_next(&w->random);
    kiln_queue_expire(w->queue);
    commit(w);
}

/* However long it is, a lease that was renewed in time outlasts it. */
static void pause_broker(world *w)
{
    size_t fresh_leases = 0;
    KILN_EACH (worker, w->queue->workers)
        fresh_leases += (*worker)->job && (*worker)->job->deadline_ms > w->now_ms + LEASE_MS / 2;
    kiln_queue_advance(w->queue, (uint64_t)pick(w, 100 * LEASE_MS));
    w->now_ms = w->queue->now_ms;
    kiln_queue_expire(w->queue);
    HOLDS(w, w->queue->counts[KILN_JOB_RUNNING] >= fresh_leases);
    commit(w);
}

static void check_invariants(world *w)
{
    const kiln_queue *queue = w->queue;
    size_t counts[KILN_JOB_STATE_COUNT] = {0}, busy_count = 0, lined_up = 0;
    KILN_EACH (each, queue->jobs) {
        const kiln_job_record *r = &(*each)->record;
        const kiln_queue_worker *holder = kiln_map_get(&queue->workers_by_id, r->worker.text);
        bool is_reported = r->state == KILN_JOB_DONE && r->ending == KILN_ENDING_REPORTED;
        counts[r->state]++;
        HOLDS(w, memcmp(r, &w->disk[index_of(*each)], sizeof *r) == 0);
        HOLDS(w, (r->state == KILN_JOB_RUNNING) == (holder && holder->job == *each));
        HOLDS(w, r->attempts <= ATTEMPTS - (r->state == KILN_JOB_QUEUED));
        HOLDS(w, r->state != KILN_JOB_FAILED || r->attempts == ATTEMPTS);
        HOLDS(w, w->results[index_of(*each)] == is_reported);
        HOLDS(w, (r->version > 0) == (r->state == KILN_JOB_DONE));
        const kiln_job *original = kiln_registry_find_version((*each)->model, r->version);
        HOLDS(w, !r->version ||
                     (is_reported ? original == *each : strcmp(original->record.key, r->key) == 0));
    }
    KILN_EACH (worker, queue->workers)
        busy_count += (*worker)->job != NULL;
    for (kiln_device device = 0; kiln_device_names[device]; device++)
        lined_up += kiln_lanes_count(&queue->lanes, device);
    HOLDS(w, memcmp(counts, queue->counts, sizeof counts) == 0);
    HOLDS(w, busy_count == counts[KILN_JOB_RUNNING] && lined_up == counts[KILN_JOB_QUEUED]);
    HOLDS(w, queue->jobs.count == queue->jobs_by_id.count);
    for (int job = 0; job < JOBS; job++)
        HOLDS(w, !w->is_acknowledged[job] || w->disk[job].sequence);
}

static void step(world *w)
{
    int choice = pick(w, 100);
    if (choice < 65 && w->in_flight)
        deliver(w);
    else if (choice < 85)
        act_as_worker(w, pick(w, WORKERS));
    else if (choice < 93)
        act_as_client(w, pick(w, JOBS));
    else if (mishap(w, 10))
        restart_broker(w);
    else if (mishap(w, 10))
        pause_broker(w);
    else
        advance_clocks(w);
    check_invariants(w);
}

static bool is_settled(const world *w)
{
    const size_t *counts = w->queue->counts;
    return w->queue->jobs.count == JOBS && counts[KILN_JOB_QUEUED] + counts[KILN_JOB_RUNNING] == 0;
}

TEST(the_queue_keeps_its_promises)
{
    for (uint64_t seed = 1; seed <= seed_count; seed++) {
        world w = {.seed = seed, .random = {seed}, .is_stormy = true};
        restart_broker(&w);
        for (int i = pick(&w, STORMY_STEPS); i > 0; i--)
            step(&w);
        w.is_stormy = false;
        for (int i = 0; i < CALM_STEPS && !is_settled(&w); i++)
            step(&w);
        HOLDS(&w, is_settled(&w));
        for (int job = 0; job < JOBS; job++)
            endings_seen[w.disk[job].ending]++;
        kiln_queue_destroy(w.queue);
    }
    for (int ending = KILN_ENDING_REPORTED; ending <= KILN_ENDING_CANCELLED; ending++)
        assert_true(endings_seen[ending] > 0);
    print_message("%llu seeds\n", (unsigned long long)seed_count);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        seed_count = strtoull(argv[1], NULL, 10);
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_queue_keeps_its_promises)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
