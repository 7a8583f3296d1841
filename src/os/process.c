#include "os/process.h"

#include "base/file.h"
#include "base/size.h"
#include "os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

void file_release_pages(const void *bytes, uint64_t size) {
    uint64_t into_span = (uintptr_t)bytes % MAPPING_SPAN;
    if (size)
        madvise((char *)bytes - into_span, round_up((int64_t)(size + into_span), MAPPING_SPAN), MADV_DONTNEED);
}

int process_start(const child_process *child) {
    pid_t parent = getpid(), process = fork();
    if (process != 0)
        return process;
    /* A parent that was killed before that call sends no signal. */
    if (!system_end_with_parent(parent) || getppid() != parent)
        _exit(PROCESS_CANNOT_RUN);
    /* Ctrl-C is for the parent, which then stops this one. */
    setpgid(0, 0);
    dup2(child->output ? child->output : child->log, STDOUT_FILENO);
    dup2(child->log, STDERR_FILENO);
    if (child->shared) {
        fcntl(child->shared, F_SETFD, 0);
        lseek(child->shared, 0, SEEK_SET); /* as descriptor_path_rewind would */
    }
    if (child->memory) {
        setrlimit(RLIMIT_DATA, &(struct rlimit){child->memory, child->memory});
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    }
    system_execute(child->words, child->environment);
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
