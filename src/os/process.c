#include "os/process.h"

#include "base/file.h"
#include "os/control_groups.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

descriptor_name descriptor_path(int descriptor) {
    descriptor_name name;
    snprintf(name.text, sizeof name.text, "/proc/self/fd/%d", descriptor);
    return name;
}

int memory_file_open(const char *label) {
    return memfd_create(label, MFD_CLOEXEC);
}

void file_release_pages(const void *bytes, uint64_t size) {
    uint64_t into_page = (uintptr_t)bytes % sysconf(_SC_PAGESIZE);
    madvise((char *)bytes - into_page, size + into_page, MADV_DONTNEED);
}

static uint64_t status_bytes(int process, const char *label) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/status", process);
    return system_number(path, label, 0, 0) * 1024;
}

uint64_t process_resident_memory(int process) {
    return status_bytes(process, "VmRSS:");
}

uint64_t process_peak_memory(int process) {
    return status_bytes(process, "VmHWM:");
}

void process_end_with_parent(void) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}
