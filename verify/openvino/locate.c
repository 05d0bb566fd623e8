/* Where pip, conda, a distribution's packages and Intel's archive put OpenVINO. */
#include <glob.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "common/buffer.h"
#include "common/files.h"
#include "common/memory.h"
#include "verify/openvino/library.h"

/* Within a folder of libraries or of Python packages, a prefix, or the archive. */
static const char *const layouts[] = {
    ".",   "libs",  "openvino/libs",   "lib*/python3*/*-packages/openvino/libs",
    "lib", "lib64", "lib/*-linux-gnu", "runtime/lib/*",
};

static const struct {
    const char *variable; /* A list of folders, with colons between. */
    const char *below;
} places[] = {
    {"LD_LIBRARY_PATH", ""}, {"INTEL_OPENVINO_DIR", ""}, {"PYTHONPATH", ""}, {"VIRTUAL_ENV", ""},
    {"CONDA_PREFIX", ""},    {"HOME", "/.local"},        {"PATH", "/.."},
};

static char *find_under(const char *folder, size_t length, const char *below)
{
    char *found = NULL;
    kiln_buffer literal = {0};
    for (size_t i = 0; i < length; i++)
        kiln_buffer_printf(&literal, strchr("*?[\\", folder[i]) ? "\\%c" : "%c", folder[i]);
    for (size_t i = 0; i < KILN_COUNT(layouts) && !found; i++) {
        glob_t matches;
        char *pattern =
            kiln_format("%s%s/%s/libopenvino_c.so*", kiln_buffer_text(&literal), below, layouts[i]);
        if (glob(pattern, 0, NULL, &matches) == 0)
            found = kiln_strdup(matches.gl_pathv[0]);
        globfree(&matches);
        free(pattern);
    }
    kiln_buffer_free(&literal);
    return found;
}

/* A relative entry would load code from whichever folder the command is run in. */
static char *find_in_list(const char *list, const char *below)
{
    char *found = NULL;
    for (; list && *list && !found; list += *list == ':') {
        size_t length = strcspn(list, ":");
        if (*list == '/')
            found = find_under(list, length, below);
        list += length;
    }
    return found;
}

/* The program is in a prefix's bin, or in that of a package of the wheel. */
static char *find_beside_program(void)
{
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return NULL;
    size_t length = (size_t)(kiln_path_name(program) - program);
    char *found = find_under(program, length, "..");
    return found || !strstr(program, "-packages/") ? found : find_under(program, length, "../..");
}

char *kiln_ov_locate(void)
{
    const char *named = getenv("KILN_OPENVINO");
    if (named && *named) {
        struct stat info;
        bool is_file = stat(named, &info) == 0 && S_ISREG(info.st_mode);
        return is_file ? realpath(named, NULL) : find_under(named, strlen(named), "");
    }
    char *found = find_beside_program();
    for (size_t i = 0; i < KILN_COUNT(places) && !found; i++)
        found = find_in_list(getenv(places[i].variable), places[i].below);
    return found ? found : find_in_list("/usr/local:/usr", "");
}
