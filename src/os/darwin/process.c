#include "os/process.h"

#include "os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <libproc.h>
#include <limits.h>
#include <paths.h>
#include <signal.h>
#include <stdio.h>
#include <sys/event.h>
#include <sys/socket.h>

#define DESCRIPTORS "/dev/fd/"

descriptor_name descriptor_path(int descriptor) {
    descriptor_name name;
    snprintf(name.text, sizeof name.text, DESCRIPTORS "%d", descriptor);
    return name;
}

void descriptor_path_rewind(const char *path) {
    if (strncmp(path, DESCRIPTORS, strlen(DESCRIPTORS)) == 0)
        lseek((int)strtol(path + strlen(DESCRIPTORS), NULL, 10), 0, SEEK_SET);
}

/* The user's own, with a slash at its end. */
static bool find_temporary_folder(char path[PATH_MAX]) {
    size_t size = confstr(_CS_DARWIN_USER_TEMP_DIR, path, PATH_MAX);
    return size > 0 && size <= PATH_MAX;
}

/* Shared memory has no path and cannot grow, so this is a file on the disk without a name. */
int memory_file_open(const char *label) {
    char folder[PATH_MAX], path[PATH_MAX];
    if (!find_temporary_folder(folder))
        return -1;
    snprintf(path, sizeof path, "%s%s-XXXXXX", folder, label);
    int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor >= 0)
        unlink(path);
    return descriptor;
}

/* No call starts that without waiting for it. */
void file_start_flushing(int descriptor) {
    (void)descriptor;
}

const char *private_socket_address(pool *memory, const char *name) {
    char folder[PATH_MAX];
    return find_temporary_folder(folder) ? pool_format(memory, "%s%s", folder, name)
                                         : fail_null(memory->context, "the system names no temporary folder");
}

int tcp_socket_open(void) {
    int descriptor = socket(AF_INET, SOCK_STREAM, 0);
    if (descriptor >= 0)
        fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    return descriptor;
}

static struct rusage_info_v4 usage_of(int process) {
    struct rusage_info_v4 usage;
    bool is_running =
        proc_pid_rusage(process, RUSAGE_INFO_V4, (rusage_info_t *)&usage) == 0 && !usage.ri_proc_exit_abstime;
    return is_running ? usage : (struct rusage_info_v4){0};
}

uint64_t process_resident_memory(int process) {
    return usage_of(process).ri_resident_size;
}

/* The system's own peak leaves out mapped files. */
uint64_t process_peak_memory(int process) {
    struct rusage_info_v4 usage = usage_of(process);
    return MAX(usage.ri_resident_size, usage.ri_lifetime_max_phys_footprint);
}

/* Waits until either has ended. It must hold none of the parent's locks, nor hear the parent's Ctrl-C. */
static void kill_if_orphaned(pid_t parent, pid_t child) {
    setpgid(0, 0);
    for (int descriptor = MIN(getdtablesize(), OPEN_MAX); descriptor-- > 0;)
        close(descriptor);
    struct kevent ends[2], end;
    EV_SET(&ends[0], parent, EVFILT_PROC, EV_ADD, NOTE_EXIT, 0, NULL);
    EV_SET(&ends[1], child, EVFILT_PROC, EV_ADD, NOTE_EXIT, 0, NULL);
    int queue = kqueue(), count = 0;
    /* One that has ended already comes back as an event too. */
    while ((count = kevent(queue, ends, 2, &end, 1, NULL)) < 0 && errno == EINTR)
        continue;
    if (count == 1 && end.ident == (uintptr_t)parent && getppid() == child)
        kill(child, SIGKILL);
}

/* The system sends no signal when a parent ends, so a third process watches. */
bool system_end_with_parent(int parent) {
    pid_t child = getpid(), watcher = fork();
    if (watcher != 0)
        return watcher > 0;
    kill_if_orphaned(parent, child);
    _exit(0);
}

void system_execute(const char *const *words, const char *const *environment) {
    const char *places = getenv("PATH");
    environ = (char **)environment;
    execvP(words[0], places ? places : _PATH_DEFPATH, (char *const *)words);
}

bool process_allow_seconds(int process, int seconds) {
    (void)process, (void)seconds;
    return false;
}
