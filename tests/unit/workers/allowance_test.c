/* Control groups, as the kernel lays them out, under a folder of the test's own. */
#include <string.h>

#include "common/buffer.h"
#include "common/files.h"
#include "support/test.h"
#include "workers/allowance.h"

enum { MIB = 1 << 20 };

static void put(const char *root, const char *name, const char *text)
{
    char *path = kiln_format("%s/%s", root, name), *folder = kiln_path_parent(path);
    expect_ok(kiln_folder_create(folder, 0700, &test_error));
    expect_ok(kiln_file_write(path, (kiln_bytes){(const void *)text, strlen(text)}, &test_error));
    free(folder);
    free(path);
}

static const char *machine(const char *name, const char *groups)
{
    const char *root = test_path(name);
    put(root, "proc/meminfo", "MemTotal: 999999 kB\nMemAvailable:   65536 kB\n");
    put(root, "proc/self/cgroup", groups);
    return root;
}

static void expect_allowance(const char *root, int processors, uint64_t memory_bytes)
{
    kiln_allowance allowance = kiln_allowance_read(root);
    assert_int_equal(allowance.processors, processors);
    assert_int_equal(allowance.memory_bytes, memory_bytes);
}

TEST(version_2_limits_count_from_any_group_above)
{
    const char *root = machine("two", "0::/pods/worker\n");
    int all = kiln_allowance_read(root).processors;
    put(root, "sys/fs/cgroup/pods/worker/memory.max", "max\n");
    put(root, "sys/fs/cgroup/pods/worker/cpu.max", "max 100000\n");
    put(root, "sys/fs/cgroup/other/memory.max", "1048576\n");
    expect_allowance(root, all, 64 * MIB);
    put(root, "sys/fs/cgroup/pods/memory.max", "8388608\n");
    put(root, "sys/fs/cgroup/pods/cpu.max", "150000 100000\n");
    expect_allowance(root, 1, 8 * MIB);
    put(root, "sys/fs/cgroup/pods/worker/memory.high", "6291456\n");
    expect_allowance(root, 1, 6 * MIB);
}

TEST(version_1_has_a_tree_for_each_controller)
{
    const char *root = machine("one", "5:cpuset:/\n4:memory:/slurm/7\n3:cpu,cpuacct:/job\n0::/\n");
    int all = kiln_allowance_read(root).processors;
    put(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    put(root, "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
    put(root, "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "-1\n");
    expect_allowance(root, all, 64 * MIB);
    put(root, "sys/fs/cgroup/memory/slurm/7/memory.limit_in_bytes", "4194304\n");
    put(root, "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "50000\n");
    expect_allowance(root, 1, 4 * MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_2_limits_count_from_any_group_above),
        cmocka_unit_test(version_1_has_a_tree_for_each_controller),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
