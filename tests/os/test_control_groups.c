/* The limits of a container or a Slurm job, in both versions of Linux's control groups. */
#include "os/control_groups.h"
#include "support/support.h"

static void put(fixture *test, const char *path, const char *content) {
    run_ok(test, "mkdir -p \"$(dirname %s)\"", path);
    write_string(path, content);
}

static void assert_limits(uint64_t bytes, uint64_t cores) {
    assert_int_equal(control_group_memory("."), bytes);
    assert_int_equal(control_group_cores("."), cores);
}

static void a_parent_limits_a_unified_group(void **state) {
    fixture *test = *state;
    assert_limits(UINT64_MAX, UINT64_MAX);
    put(test, "proc/self/cgroup", "0::/job/step\n");
    put(test, "sys/fs/cgroup/job/step/memory.max", "max\n");
    put(test, "sys/fs/cgroup/job/step/cpu.max", "max 100000\n");
    assert_limits(UINT64_MAX, UINT64_MAX);
    put(test, "sys/fs/cgroup/job/memory.max", "8589934592\n");
    put(test, "sys/fs/cgroup/job/cpu.max", "250000 100000\n");
    put(test, "sys/fs/cgroup/memory.max", "17179869184\n");
    put(test, "sys/fs/cgroup/other/memory.max", "1\n");
    assert_limits(8589934592, 3);
}

static void each_controller_of_version_1_has_its_own_group(void **state) {
    fixture *test = *state;
    put(test, "proc/self/cgroup", "5:pids:/other\n4:memory:/job\n3:cpu,cpuacct:/batch\n");
    put(test, "sys/fs/cgroup/memory/job/memory.limit_in_bytes", "4294967296\n");
    put(test, "sys/fs/cgroup/memory/other/memory.limit_in_bytes", "1\n");
    put(test, "sys/fs/cgroup/cpu/batch/cpu.cfs_quota_us", "-1\n");
    put(test, "sys/fs/cgroup/cpu/batch/cpu.cfs_period_us", "100000\n");
    assert_limits(4294967296, UINT64_MAX);
    put(test, "sys/fs/cgroup/cpu/batch/cpu.cfs_quota_us", "200000\n");
    assert_limits(4294967296, 2);
}

/* It is told its path on the host, but sees its own group at the top. */
static void a_container_finds_its_group_at_the_top(void **state) {
    fixture *test = *state;
    put(test, "proc/self/cgroup", "4:memory:/docker/1f3a\n");
    put(test, "sys/fs/cgroup/memory/memory.limit_in_bytes", "536870912\n");
    assert_limits(536870912, UINT64_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_parent_limits_a_unified_group),
        TEST(each_controller_of_version_1_has_its_own_group),
        TEST(a_container_finds_its_group_at_the_top),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
