#include "os/host.h"

#include "os/control_groups.h"
#include "os/system.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LARGE_PAGE_BYTES = 2 << 20 };

uint64_t system_allowed_cores(void) {
    return control_group_cores("");
}

static uint64_t memory_within_limit(const char *label) {
    uint64_t machine = system_number("/proc/meminfo", label, 0, 0) * 1024;
    uint64_t limit = control_group_memory("");
    return MIN(machine, limit);
}

uint64_t host_total_memory(void) {
    return memory_within_limit("MemTotal:");
}

uint64_t host_free_memory(void) {
    return memory_within_limit("MemAvailable:");
}

uint64_t host_resident_memory(void) {
    return system_number("/proc/self/status", "VmRSS:", 0, 0) * 1024;
}

uint64_t host_peak_memory(void) {
    return system_number("/proc/self/status", "VmHWM:", 0, 0) * 1024;
}

void host_limit_heap_slack(void) {
    mallopt(M_MMAP_THRESHOLD, HOST_HEAP_SLACK);
    mallopt(M_TRIM_THRESHOLD, HOST_HEAP_SLACK);
}

void host_prefer_large_pages(void *bytes, uint64_t size) {
    uint64_t skipped = -(uintptr_t)bytes % LARGE_PAGE_BYTES;
    if (size >= skipped + LARGE_PAGE_BYTES)
        madvise((char *)bytes + skipped, (size - skipped) / LARGE_PAGE_BYTES * LARGE_PAGE_BYTES, MADV_HUGEPAGE);
}

void host_trim_memory(void) {
    malloc_trim(0);
}

void host_processor_seconds(double *busy, double *idle) {
    enum { IDLE = 3, WAITING = 4, FIELDS = 8 };
    *busy = *idle = 0;
    for (int field = 0; field < FIELDS; field++)
        *(field == IDLE || field == WAITING ? idle : busy) +=
            (double)system_number("/proc/stat", "cpu ", field, 0) / (double)sysconf(_SC_CLK_TCK);
}
