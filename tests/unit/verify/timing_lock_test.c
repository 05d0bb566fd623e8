#include "verify/timing_lock.h"

#include <dlfcn.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/test.h"

static const kiln_machine card = {.device = KILN_DEVICE_CUDA};

static kiln_timing_lock take_card(char letter, int patience_ms)
{
    char name[17];
    snprintf(name, sizeof name, "test-%c-%d", letter, (int)getpid());
    setenv("FAKE_CARD", name, 1);
    return kiln_timing_lock_take(&card, patience_ms);
}

static void discard(kiln_timing_lock lock)
{
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", lock.fd);
    assert_true(readlink(link, path, sizeof path - 1) > 0);
    unlink(path);
    kiln_timing_lock_release(lock);
}

TEST(two_cards_that_are_both_number_0_have_a_lock_each)
{
    kiln_timing_lock first = take_card('a', 0), other = take_card('b', 0), same = take_card('a', 0);
    assert_true(first.fd >= 0 && !first.is_contended && !other.is_contended && same.is_contended);
    kiln_timing_lock_release(same);
    discard(first);
    discard(other);
}

TEST(a_holder_that_stays_is_waited_for_once)
{
    kiln_timing_lock held = take_card('a', 0), first = take_card('a', 50);
    kiln_timing_lock second = take_card('a', INT_MAX);
    assert_true(first.is_contended && second.is_contended);
    kiln_timing_lock_release(first);
    kiln_timing_lock_release(second);
    discard(held);
}

TEST(a_lock_that_others_could_hold_is_not_used)
{
    kiln_timing_lock held = take_card('a', 0);
    struct stat info;
    assert_true(fstat(held.fd, &info) == 0 && (info.st_mode & 0777) == 0600);
    fchmod(held.fd, 0644);
    kiln_timing_lock lock = take_card('a', INT_MAX);
    assert_true(lock.fd < 0 && !lock.is_contended);
    discard(held);
}

static kiln_timing_lock take_core(int core, int patience_ms)
{
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(core, &only);
    assert_int_equal(sched_setaffinity(0, sizeof only, &only), 0);
    return kiln_timing_lock_take(&(kiln_machine){0}, patience_ms);
}

TEST(processes_take_turns_only_on_the_cores_that_they_share)
{
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    if (!CPU_ISSET(0, &allowed) || !CPU_ISSET(1, &allowed))
        skip();
    discard(take_card('a', 0)); /* So that it is patient again: other tests may be timing. */
    kiln_timing_lock first = take_core(0, INT_MAX), other = take_core(1, 60000);
    kiln_timing_lock same = take_core(0, 0);
    assert_true(!other.is_contended && same.is_contended);
    kiln_timing_lock_release(first);
    kiln_timing_lock_release(other);
    kiln_timing_lock_release(same);
}

static int load_driver(void **state)
{
    return (*state = dlopen(FAKE_DRIVER, RTLD_NOW)) == NULL;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_cards_that_are_both_number_0_have_a_lock_each),
        cmocka_unit_test(a_holder_that_stays_is_waited_for_once),
        cmocka_unit_test(a_lock_that_others_could_hold_is_not_used),
        cmocka_unit_test(processes_take_turns_only_on_the_cores_that_they_share),
    };
    return cmocka_run_group_tests(tests, load_driver, NULL);
}
