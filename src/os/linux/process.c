#include "os/process.h"

#include "os/control_groups.h"
#include "os/system.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

descriptor_name descriptor_path(int descriptor) {
    descriptor_name name;
    snprintf(name.text, sizeof name.text, "/proc/self/fd/%d", descriptor);
    return name;
}

void descriptor_path_rewind(const char *path) {
    (void)path;
}

int memory_file_open(const char *label) {
    return memfd_create(label, MFD_CLOEXEC);
}

void file_start_flushing(int descriptor) {
    sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
}

/* In the abstract namespace, where no file can be left behind. */
const char *private_socket_address(pool *memory, const char *name) {
    return pool_format(memory, "@%s", name);
}

int tcp_socket_open(void) {
    return socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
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

bool process_allow_seconds(int process, int seconds) {
    clockid_t clock = 0;
    struct timespec used;
    struct rlimit limit;
    if (clock_getcpuclockid(process, &clock) != 0 || clock_gettime(clock, &used) != 0 ||
        prlimit(process, RLIMIT_CPU, NULL, &limit) != 0)
        return false;
    limit.rlim_cur = MIN((rlim_t)(used.tv_sec + 1 + seconds), limit.rlim_max);
    return prlimit(process, RLIMIT_CPU, &limit, NULL) == 0;
}

bool system_end_with_parent(int parent) {
    (void)parent;
    /* Where a sandbox refuses this, the child still runs. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    return true;
}

void system_execute(const char *const *words, const char *const *environment) {
    execvpe(words[0], (char *const *)words, (char *const *)environment);
}
