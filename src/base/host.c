#include "base/host.h"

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

int host_cores(void) {
    uint64_t cores = omp_get_num_procs();
    uint64_t quota = read_number("/sys/fs/cgroup/cpu.max", "", 0, 0);
    uint64_t period = read_number("/sys/fs/cgroup/cpu.max", "", 1, 0);
    return (int)(quota && period ? MIN(cores, (quota + period - 1) / period) : cores);
}

/* The tightest limit on this process's control group or on one above it. */
static uint64_t container_limit(void) {
    uint64_t limit = read_number("/sys/fs/cgroup/memory/memory.limit_in_bytes", "", 0, UINT64_MAX);
    char group[1024] = "0::/";
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (file) {
        while (fgets(group, sizeof group, file) && strncmp(group, "0::", 3) != 0)
            continue;
        fclose(file);
    }
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        char path[sizeof group + 64];
        *end = '\0';
        snprintf(path, sizeof path, "/sys/fs/cgroup%s/memory.max", group + 3);
        uint64_t own = read_number(path, "", 0, UINT64_MAX);
        limit = MIN(limit, own);
    }
    return limit;
}

static uint64_t memory_within_limit(const char *label) {
    uint64_t machine = read_number("/proc/meminfo", label, 0, 0) * 1024;
    uint64_t limit = container_limit();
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
