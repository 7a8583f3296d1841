#include "base/host.h"

#include <limits.h>
#include <malloc.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* The `field`th number after `label` at the start of a line; `absent` for no such file, line or number ("max"). */
static uint64_t read_number(const char *path, const char *label, int field, uint64_t absent) {
    FILE *file = fopen(path, "re");
    if (!file)
        return absent;
    uint64_t value = absent;
    char line[256];
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, label, strlen(label)) != 0)
            continue;
        char *end = line + strlen(label);
        for (int i = 0; i <= field; i++) {
            char *start = end;
            value = strtoull(start, &end, 10);
            value = end == start ? absent : value;
        }
        break;
    }
    fclose(file);
    return value;
}

/* A limit as the files of one control group state it. */
typedef uint64_t group_limit(const char *group, bool is_unified);

static uint64_t read_in_group(const char *hierarchy, const char *group, const char *name, int field, uint64_t absent) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/sys/fs/cgroup%s%s/%s", hierarchy, group, name);
    return read_number(path, "", field, absent);
}

static uint64_t memory_of_group(const char *group, bool is_unified) {
    return is_unified ? read_in_group("", group, "memory.max", 0, UINT64_MAX)
                      : read_in_group("/memory", group, "memory.limit_in_bytes", 0, UINT64_MAX);
}

/* No quota reads "max" or -1. */
static uint64_t cores_of_group(const char *group, bool is_unified) {
    uint64_t quota =
        is_unified ? read_in_group("", group, "cpu.max", 0, 0) : read_in_group("/cpu", group, "cpu.cfs_quota_us", 0, 0);
    uint64_t period = is_unified ? read_in_group("", group, "cpu.max", 1, 0)
                                 : read_in_group("/cpu", group, "cpu.cfs_period_us", 0, 0);
    return quota && period ? (quota - 1) / period + 1 : UINT64_MAX;
}

/* The tightest on this process's control group or on one above it. Version 1 has a hierarchy for each controller. */
static uint64_t tightest_limit(const char *controller, group_limit *limit_of) {
    uint64_t limit = UINT64_MAX;
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return limit;
    for (char line[1024]; fgets(line, sizeof line, file);) {
        char *group = strchr(line, '/');
        bool is_unified = strncmp(line, "0::", 3) == 0;
        if (!group || !(is_unified || memmem(line, group - line, controller, strlen(controller))))
            continue;
        for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
            *end = '\0';
            uint64_t own = limit_of(group, is_unified);
            limit = MIN(limit, own);
        }
    }
    fclose(file);
    return limit;
}

int host_cores(void) {
    uint64_t cores = omp_get_num_procs(), allowed = tightest_limit("cpu", cores_of_group);
    return (int)MIN(cores, allowed);
}

static uint64_t memory_within_limit(const char *label) {
    uint64_t machine = read_number("/proc/meminfo", label, 0, 0) * 1024;
    uint64_t limit = tightest_limit("memory", memory_of_group);
    return MIN(machine, limit);
}

uint64_t host_total_memory(void) {
    return memory_within_limit("MemTotal:");
}

uint64_t host_free_memory(void) {
    return memory_within_limit("MemAvailable:");
}

uint64_t host_resident_memory(void) {
    return read_number("/proc/self/status", "VmRSS:", 0, 0) * 1024;
}

uint64_t host_peak_memory(void) {
    return read_number("/proc/self/status", "VmHWM:", 0, 0) * 1024;
}

void host_limit_heap_slack(void) {
    mallopt(M_MMAP_THRESHOLD, HOST_HEAP_SLACK);
    mallopt(M_TRIM_THRESHOLD, HOST_HEAP_SLACK);
}

void host_trim_memory(void) {
    malloc_trim(0);
}

uint64_t host_memory_left(const snug_context *context) {
    if (!context->settings.memory)
        return context->memory;
    host_trim_memory();
    uint64_t held = host_resident_memory();
    return context->memory - MIN(held, context->memory);
}

bool host_runs(cpu_level level) {
#if defined(__x86_64__)
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (level == CPU_AVX2)
        return avx2;
    if (level == CPU_AVX512)
        return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#elif defined(__aarch64__)
    if (level == CPU_NEON)
        return true;
#endif
    return level == CPU_SCALAR;
}

const char *cpu_level_name(cpu_level level) {
    static const char *const names[CPU_LEVEL_COUNT] = {"scalar", "avx2", "avx512", "neon"};
    return names[level];
}

double host_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
