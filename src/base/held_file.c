/* Files that a command holds, so that no other run removes them. */
#include "base/noted_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

/* Or -1. */
static int open_locked(const char *path, int lock) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0 || flock(descriptor, lock | LOCK_NB) == 0)
        return descriptor;
    close(descriptor);
    return -1;
}

bool file_hold(snug_context *context, const char *path) {
    int descriptor = open_locked(path, LOCK_SH);
    if (descriptor < 0 || file_note(context, NOTED_HELD, path, &descriptor, sizeof descriptor))
        return true;
    close(descriptor);
    return false;
}

bool file_is_held(const char *path) {
    int descriptor = open_locked(path, LOCK_EX);
    return descriptor < 0 || close(descriptor) != 0;
}
