#include "broker/queue.h"

#include <stdio.h>

#include "support/test.h"

enum { LEASE_MS = 1000 };

static kiln_queue *queue;

static int set_up(void **state)
{
    (void)state;
    queue = kiln_queue_create((kiln_queue_policy){.lease_ms = LEASE_MS, .max_attempts = 3}, 0, 0);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    kiln_queue_destroy(queue);
    return 0;
}

static kiln_job *submit(kiln_job_record record)
{
    snprintf(record.id.text, sizeof record.id.text, "%d", (int)queue->serial);
    if (!record.key[0])
        snprintf(record.key, sizeof record.key, "%s", record.id.text);
    if (!record.precision[0])
        snprintf(record.precision, sizeof record.precision, "int8");
    if (!record.device[0])
        snprintf(record.device, sizeof record.device, "any");
    kiln_job *job;
    expect_ok(kiln_queue_submit(queue, &record, &job, &test_error));
    return job;
}

#define SUBMIT(...) submit((kiln_job_record){.sequence = 0, __VA_ARGS__})
#define WORKER(name, ...)                                                                          \
    kiln_queue_greet(queue, &(kiln_worker_profile){.id = {name}, .precisions = ~0U, __VA_ARGS__})

static void pass(uint64_t ms)
{
    queue->now_ms += ms;
    kiln_queue_expire(queue);
}

TEST(priority_goes_first_and_then_age)
{
    kiln_job *old = SUBMIT(), *low = SUBMIT(.priority = -1), *young = SUBMIT(.device = "cpu");
    kiln_job *expected[] = {SUBMIT(.priority = 5), old, young, low, NULL};
    for (size_t i = 0; i < KILN_COUNT(expected); i++) {
        assert_ptr_equal(kiln_queue_lease(queue, WORKER("w")), expected[i]);
        if (expected[i])
            kiln_queue_complete(queue, WORKER("w"), "verified", true);
    }
}

TEST(jobs_go_only_to_workers_that_fit)
{
    kiln_job *gpu = SUBMIT(.device = "cuda"), *large = SUBMIT(.memory_mib = 900);
    kiln_job *owned = SUBMIT(.owner = {"mine"});
    assert_null(kiln_queue_lease(queue, WORKER("small", .memory_mib = 100)));
    assert_null(kiln_queue_lease(queue, WORKER("theirs", .memory_mib = 900, .is_private = true)));
    kiln_queue_worker *narrow = WORKER("narrow", .memory_mib = 900);
    narrow->profile.precisions = 1U << KILN_PRECISION_FP8;
    assert_null(kiln_queue_lease(queue, narrow));
    assert_int_equal(kiln_queue_count_fitting(queue, large), 0);

    assert_ptr_equal(kiln_queue_lease(queue, WORKER("big", .memory_mib = 900)), large);
    assert_ptr_equal(kiln_queue_lease(queue, WORKER("card", .device = KILN_DEVICE_CUDA)), gpu);
    assert_ptr_equal(kiln_queue_lease(queue, WORKER("mine", .is_private = true)), owned);
}

TEST(the_third_lost_lease_fails_the_job_and_old_leases_are_fenced)
{
    kiln_job *job = SUBMIT();
    uint64_t old_lease = 0;
    for (int attempt = 1; attempt <= 3; attempt++) {
        assert_ptr_equal(kiln_queue_lease(queue, WORKER("w")), job);
        assert_null(kiln_queue_renew(queue, WORKER("w"), old_lease));
        old_lease = job->record.lease;
        pass(LEASE_MS - 1);
        assert_ptr_equal(kiln_queue_renew(queue, WORKER("w"), old_lease), job);
        pass(LEASE_MS - 1);
        assert_int_equal(job->record.state, KILN_JOB_RUNNING);
        pass(1);
    }
    assert_int_equal(job->record.state, KILN_JOB_FAILED);
}

TEST(preemption_costs_no_attempt_and_no_place)
{
    kiln_job *first = SUBMIT();
    SUBMIT();
    for (int i = 0; i < 5; i++) {
        assert_ptr_equal(kiln_queue_lease(queue, WORKER("w")), first);
        kiln_queue_leave(queue, WORKER("w"));
    }
    assert_int_equal(first->record.attempts, 0);
}

TEST(a_result_serves_only_its_own_platform_and_only_while_it_is_kept)
{
    kiln_job *first = SUBMIT(.key = "k");
    kiln_queue_lease(queue, WORKER("a", .platform = {"avx2"}));
    kiln_queue_complete(queue, WORKER("a", .platform = {"avx2"}), "rejected", true);
    kiln_job *repeat = SUBMIT(.key = "k");
    assert_int_equal(repeat->record.ending, KILN_ENDING_CACHED);
    assert_string_equal(repeat->record.verdict, "rejected");

    kiln_queue_leave(queue, WORKER("a"));
    kiln_job *elsewhere = SUBMIT(.key = "k");
    assert_ptr_equal(kiln_queue_lease(queue, WORKER("b", .platform = {"neon"})), elsewhere);

    kiln_queue_mark_saved(queue);
    kiln_queue_forget(queue, first);
    kiln_queue_forget(queue, repeat);
    kiln_job *later = SUBMIT(.key = "k");
    assert_ptr_equal(kiln_queue_lease(queue, WORKER("a", .platform = {"avx2"})), later);
}

static kiln_job *run_next(const char *verdict)
{
    kiln_job *job = kiln_queue_lease(queue, WORKER("w"));
    kiln_queue_complete(queue, WORKER("w"), verdict, true);
    return job;
}

static void forget(kiln_job *job)
{
    kiln_queue_mark_saved(queue);
    kiln_queue_forget(queue, job);
}

#define BY(who) .submitter = {.key = {who}}

TEST(submitters_take_turns_within_a_priority)
{
    kiln_job *zoo[4];
    for (size_t i = 0; i < KILN_COUNT(zoo); i++)
        zoo[i] = SUBMIT(BY("ann"), .device = "cpu");
    assert_ptr_equal(run_next("verified"), zoo[0]);
    kiln_job *low = SUBMIT(BY("cy"), .priority = -1), *one = SUBMIT(BY("bo"));
    kiln_job *two = SUBMIT(BY("bo")), *urgent = SUBMIT(BY("ann"), .priority = 1);
    kiln_job *expected[] = {urgent, one, zoo[1], two, zoo[2], zoo[3], low};
    for (size_t i = 0; i < KILN_COUNT(expected); i++)
        assert_ptr_equal(run_next("verified"), expected[i]);
}

TEST(only_verified_results_are_numbered_and_no_number_comes_twice)
{
    static const char *const verdicts[] = {"verified", "rejected", "unproven", "verified"};
    static const uint32_t versions[] = {1, 0, 0, 2};
    kiln_job *jobs[KILN_COUNT(verdicts)];
    for (size_t i = 0; i < KILN_COUNT(jobs); i++) {
        SUBMIT(.name = "net");
        jobs[i] = run_next(verdicts[i]);
        assert_int_equal(jobs[i]->record.version, versions[i]);
    }
    for (size_t i = 0; i < KILN_COUNT(jobs); i++)
        forget(jobs[i]);
    assert_int_equal(queue->registry.version_count, 0);
    SUBMIT(.name = "net");
    SUBMIT(.name = "other");
    assert_int_equal(run_next("verified")->record.version, 3);
    assert_int_equal(run_next("verified")->record.version, 1);
}

TEST(the_same_work_has_one_version_while_any_of_its_jobs_is_kept)
{
    kiln_job *first = SUBMIT(.key = "k"), *beside = SUBMIT(.key = "k");
    kiln_queue_lease(queue, WORKER("a"));
    kiln_queue_lease(queue, WORKER("b"));
    assert_false(kiln_queue_share_version(queue, WORKER("a")));
    kiln_queue_complete(queue, WORKER("a"), "verified", true);
    assert_true(kiln_queue_share_version(queue, WORKER("b")));
    assert_int_equal(beside->record.version, 1);

    const kiln_registered_model *model = first->model;
    assert_ptr_equal(kiln_registry_find_version(model, 1), first);
    forget(first);
    assert_ptr_equal(kiln_registry_find_version(model, 1), beside);
    assert_int_equal(SUBMIT(.key = "k")->record.version, 1);
    SUBMIT(.key = "k", .skips_cache = true);
    assert_int_equal(run_next("verified")->record.version, 2);
}

TEST(an_attached_job_lasts_while_anyone_waits)
{
    kiln_job *shared = SUBMIT(.is_attached = true), *alone = SUBMIT(.is_attached = true);
    kiln_job *detached = SUBMIT();
    kiln_job *orphan = SUBMIT(.is_attached = true);
    pass(KILN_ABANDON_MS - 1);
    kiln_queue_await(queue, shared, false);
    kiln_queue_await(queue, alone, true);
    kiln_queue_release(queue, shared);
    kiln_queue_release(queue, alone);
    kiln_queue_release(queue, detached);
    assert_int_equal(alone->record.ending, KILN_ENDING_ABANDONED);
    assert_int_equal(orphan->record.state, KILN_JOB_QUEUED);
    pass(KILN_ABANDON_MS - 1);
    assert_int_equal(orphan->record.ending, KILN_ENDING_ABANDONED);
    assert_int_equal(shared->record.state, KILN_JOB_QUEUED);
    pass(1);
    assert_int_equal(shared->record.state, KILN_JOB_CANCELLED);
    assert_int_equal(detached->record.state, KILN_JOB_QUEUED);
}

TEST(a_silent_worker_is_not_counted_on_while_its_lease_runs_out)
{
    queue->policy.lease_ms = 10 * KILN_SILENT_MS;
    kiln_job *job = SUBMIT();
    WORKER("w");
    pass(KILN_SILENT_MS - 1);
    assert_int_equal(kiln_queue_count_fitting(queue, job), 1);
    pass(1);
    assert_int_equal(kiln_queue_count_fitting(queue, job), 0);
}

/* The count stands in for a million jobs. */
TEST(a_full_queue_says_so)
{
    kiln_job *job;
    queue->counts[KILN_JOB_RUNNING] = KILN_MAX_UNFINISHED_JOBS - 1;
    SUBMIT();
    kiln_job_record record = {.id = {"last"}, .key = "last", .precision = "int8", .device = "any"};
    assert_int_equal(kiln_queue_submit(queue, &record, &job, &test_error), KILN_ERR_FULL);
    assert_string_equal(test_error.message,
                        "the queue is full at 1000000 jobs; wait, or cancel some");
}

TEST(a_sick_worker_hands_its_job_back_and_gets_none_until_it_is_well)
{
    kiln_job *job = SUBMIT();
    assert_ptr_equal(kiln_queue_lease(queue, WORKER("w")), job);
    kiln_queue_set_sickness(queue, WORKER("w"), "its disk is full");
    assert_null(kiln_queue_lease(queue, WORKER("w")));
    assert_int_equal(job->record.state, KILN_JOB_QUEUED);
    assert_int_equal(job->record.attempts, 0);
    assert_int_equal(kiln_queue_count_fitting(queue, job), 0);
    kiln_queue_set_sickness(queue, WORKER("w"), "");
    assert_ptr_equal(kiln_queue_lease(queue, WORKER("w")), job);
}

static void fail_on(kiln_queue_worker *worker, const kiln_job *expected)
{
    assert_ptr_equal(kiln_queue_lease(queue, worker), expected);
    kiln_queue_fail(queue, worker, true);
}

TEST(a_retry_waits_for_another_worker_and_the_last_one_for_as_long_as_it_takes)
{
    kiln_job *job = SUBMIT(), *next = SUBMIT();
    WORKER("good");
    fail_on(WORKER("bad"), job);
    assert_ptr_equal(kiln_queue_lease(queue, WORKER("bad")), next);
    kiln_queue_complete(queue, WORKER("bad"), "rejected", false);
    assert_null(kiln_queue_lease(queue, WORKER("bad")));

    queue->now_ms += LEASE_MS;
    WORKER("good");
    fail_on(WORKER("bad"), job);
    queue->now_ms += 100 * LEASE_MS;
    WORKER("good");
    assert_null(kiln_queue_lease(queue, WORKER("bad")));
    kiln_queue_leave(queue, WORKER("good"));
    assert_ptr_equal(kiln_queue_lease(queue, WORKER("bad")), job);
}

TEST(two_workers_that_fail_everything_do_not_pass_a_job_between_them)
{
    kiln_job *first = SUBMIT(), *second = SUBMIT(), *third = SUBMIT();
    WORKER("good");
    fail_on(WORKER("a"), first);
    fail_on(WORKER("a"), second);
    fail_on(WORKER("b"), first);
    fail_on(WORKER("b"), second);
    fail_on(WORKER("a"), third);
    assert_null(kiln_queue_lease(queue, WORKER("a")));
    assert_null(kiln_queue_lease(queue, WORKER("b")));
    assert_ptr_equal(kiln_queue_lease(queue, WORKER("good")), first);
}

TEST(a_pause_of_the_broker_ends_no_lease_and_abandons_no_job)
{
    kiln_job *job = SUBMIT(.is_attached = true);
    kiln_queue_lease(queue, WORKER("w"));
    kiln_queue_advance(queue, 3600000);
    kiln_queue_expire(queue);
    assert_int_equal(job->record.state, KILN_JOB_RUNNING);
    for (int turn = 0; turn < LEASE_MS / 100; turn++)
        kiln_queue_advance(queue, 100);
    kiln_queue_expire(queue);
    assert_int_equal(job->record.state, KILN_JOB_QUEUED);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(priority_goes_first_and_then_age),
        CASE(jobs_go_only_to_workers_that_fit),
        CASE(the_third_lost_lease_fails_the_job_and_old_leases_are_fenced),
        CASE(a_sick_worker_hands_its_job_back_and_gets_none_until_it_is_well),
        CASE(a_retry_waits_for_another_worker_and_the_last_one_for_as_long_as_it_takes),
        CASE(two_workers_that_fail_everything_do_not_pass_a_job_between_them),
        CASE(a_pause_of_the_broker_ends_no_lease_and_abandons_no_job),
        CASE(a_full_queue_says_so),
        CASE(preemption_costs_no_attempt_and_no_place),
        CASE(a_result_serves_only_its_own_platform_and_only_while_it_is_kept),
        CASE(submitters_take_turns_within_a_priority),
        CASE(only_verified_results_are_numbered_and_no_number_comes_twice),
        CASE(the_same_work_has_one_version_while_any_of_its_jobs_is_kept),
        CASE(an_attached_job_lasts_while_anyone_waits),
        CASE(a_silent_worker_is_not_counted_on_while_its_lease_runs_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
