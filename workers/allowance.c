#include "workers/allowance.h"

#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/buffer.h"
#include "common/memory.h"

typedef struct {
    char text[PATH_MAX];
} line;

/* What follows `label` on the first line that has it, or "". */
static line read_after(const char *folder, const char *name, const char *label)
{
    char *path = kiln_format("%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    const char *found = NULL;
    line whole, rest = {""};
    while (file && !found && fgets(whole.text, sizeof whole.text, file))
        found = strstr(whole.text, label);
    if (found)
        memcpy(rest.text, found + strlen(label), strcspn(found + strlen(label), "\n"));
    if (file)
        fclose(file);
    free(path);
    return rest;
}

/* Infinite if there is none: "max", -1, or no such file. */
static double read_limit(const char *folder, const char *name, const char *label)
{
    line value = read_after(folder, name, label);
    double number = strtod(value.text, NULL);
    return number > 0 ? number : INFINITY;
}

static double memory_limit(const char *folder)
{
    /* Past memory.high the kernel kills nothing, but slows the whole group to a crawl. */
    return fmin(fmin(read_limit(folder, "memory.max", ""), read_limit(folder, "memory.high", "")),
                read_limit(folder, "memory.limit_in_bytes", ""));
}

/* fmin passes over the NaN of a version whose files are missing. */
static double processor_limit(const char *folder)
{
    return fmin(read_limit(folder, "cpu.max", "") / read_limit(folder, "cpu.max", " "),
                read_limit(folder, "cpu.cfs_quota_us", "") /
                    read_limit(folder, "cpu.cfs_period_us", ""));
}

/* Any of the groups above this process's may set the limit. `controllers` is as /proc spells it. */
static double least_limit(const char *root, const char *controllers, double (*limit)(const char *))
{
    char *label = kiln_format(":%s:", controllers);
    line group = read_after(root, "proc/self/cgroup", label);
    double least = INFINITY;
    for (char *end = group.text + strlen(group.text); end; end = strrchr(group.text, '/')) {
        *end = '\0';
        char *folder = kiln_format("%s/sys/fs/cgroup/%s%s", root, controllers, group.text);
        least = fmin(least, limit(folder));
        free(folder);
    }
    free(label);
    return least;
}

kiln_allowance kiln_allowance_read(const char *root)
{
    static const char *const hierarchies[] = {"", "memory", "cpu", "cpu,cpuacct"};
    cpu_set_t allowed;
    double processors = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                            ? CPU_COUNT(&allowed)
                            : (double)sysconf(_SC_NPROCESSORS_ONLN);
    double bytes = fmin(1024 * read_limit(root, "proc/meminfo", "MemAvailable:"),
                        (double)sysconf(_SC_PHYS_PAGES) * getpagesize());
    for (size_t i = 0; i < KILN_COUNT(hierarchies); i++) {
        processors = fmin(processors, least_limit(root, hierarchies[i], processor_limit));
        bytes = fmin(bytes, least_limit(root, hierarchies[i], memory_limit));
    }
    return (kiln_allowance){(int)fmax(processors, 1), (uint64_t)bytes};
}

uint64_t kiln_allowance_job_bytes(void)
{
    return kiln_allowance_read("").memory_bytes / 5 * 4;
}
