#include "os/process.h"

#include "base/file.h"
#include "os/control_groups.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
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

void file_start_flushing(int descriptor) {
    sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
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

int process_start(const child_process *child) {
    pid_t parent = getpid(), process = fork();
    if (process != 0)
        return process;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* A parent that was killed before that call sends no signal. */
    if (getppid() != parent)
        _exit(PROCESS_CANNOT_RUN);
    /* Ctrl-C is for the parent, which then stops this one. */
    setpgid(0, 0);
    dup2(child->output ? child->output : child->log, STDOUT_FILENO);
    dup2(child->log, STDERR_FILENO);
    if (child->shared)
        fcntl(child->shared, F_SETFD, 0);
    if (child->memory) {
        setrlimit(RLIMIT_DATA, &(struct rlimit){child->memory, child->memory});
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    }
    execvpe(child->words[0], (char *const *)child->words, (char *const *)child->environment);
    _exit(PROCESS_CANNOT_RUN);
}

bool process_has_ended(int process) {
    siginfo_t end = {0};
    return waitid(P_PID, process, &end, WEXITED | WNOHANG | WNOWAIT) != 0 || end.si_pid != 0;
}

int process_stop(int process) {
    int status = SIGKILL;
    if (!process_has_ended(process))
        kill(process, SIGKILL);
    while (waitpid(process, &status, 0) < 0 && errno == EINTR)
        continue;
    return WIFEXITED(status) ? WEXITSTATUS(status) : PROCESS_KILLED;
}

char *process_read_log(pool *memory, int log, int64_t most) {
    off_t size = lseek(log, 0, SEEK_END), length = MIN(MAX(size, 0), most);
    char *kept = pool_alloc(memory, length + 1, 1);
    if (kept && pread(log, kept, length, size - length) < 0)
        *kept = '\0';
    return kept;
}

const char *process_last_line(char *log) {
    char *last = log + strlen(log);
    while (last > log && (unsigned char)last[-1] <= ' ')
        *--last = '\0';
    while (last > log && last[-1] != '\n' && last[-1] != '\r')
        last--;
    return last;
}
