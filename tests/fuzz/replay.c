/* Runs a target on files, without libFuzzer. A file named good-* must be accepted, and one named
 * bad-* refused with a reason. Any other need only do no harm.
 *
 * usage: NAME_replay FILE|FOLDER... */
#include <ftw.h>
#include <string.h>

#include "common/files.h"
#include "fuzz/target.h"

static KILN_VECTOR(struct CMUnitTest) tests;

static void replay(void **state)
{
    const char *path = *state, *name = kiln_path_name(path);
    kiln_bytes input;
    expect_ok(kiln_file_map(path, &input, &test_error));
    test_error = (kiln_error){0};
    kiln_status status = fuzz_try(input);
    kiln_file_unmap(&input);
    if (strncmp(name, "good-", 5) == 0)
        expect_ok(status);
    if (strncmp(name, "bad-", 4) == 0)
        assert_true(status != KILN_OK && status != KILN_ERR_INTERNAL && test_error.message[0]);
}

static int add_test(const char *path, const struct stat *info, int kind)
{
    (void)info;
    if (kind == FTW_F) {
        char *copy = kiln_strdup(path);
        KILN_PUSH(tests,
                  (struct CMUnitTest){.name = copy, .test_func = replay, .initial_state = copy});
    }
    return 0;
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        assert_int_equal(ftw(argv[i], add_test, 8), 0);
    assert_true(tests.count > 0);
    return _cmocka_run_group_tests(argv[0], tests.items, tests.count, NULL, NULL) != 0;
}
