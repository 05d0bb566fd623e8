#include "support/test.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "common/arena.h"
#include "common/files.h"

kiln_error test_error;

void test_check_status(kiln_status got, kiln_status want, const char *text, const char *file,
                       int line)
{
    const char *message = got == KILN_OK ? "" : test_error.message;
    if (got != want || !strstr(message, text))
        fail_msg("%s:%d: got status %d \"%s\", wanted %d \"%s\"", file, line, got, message, want,
                 text);
}

void test_check_near(double got, double want, double tolerance, const char *file, int line)
{
    if (!(fabs(got - want) <= tolerance))
        fail_msg("%s:%d: got %.9g, wanted %.9g within %g", file, line, got, want, tolerance);
}

static char *folder;
static kiln_arena *paths;
static pid_t owner;

static void remove_folder(void)
{
    if (getpid() == owner)
        kiln_folder_remove(folder);
}

const char *test_folder(void)
{
    if (!folder) {
        expect_ok(kiln_folder_create_temporary(NULL, &folder, &test_error));
        paths = kiln_arena_create();
        owner = getpid();
        atexit(remove_folder);
    }
    return folder;
}

const char *test_path(const char *name)
{
    const char *parent = test_folder();
    return kiln_arena_format(paths, "%s/%s", parent, name);
}
