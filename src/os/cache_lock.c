#include "os/cache_lock.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { POLL_MICROSECONDS = 50000 };

static bool wait_for(snug_context *context, int descriptor, const char *folder) {
    for (bool told = false; flock(descriptor, LOCK_EX | LOCK_NB) != 0; told = true) {
        if (errno != EWOULDBLOCK && errno != EINTR)
            return fail(context, "cannot lock %s: %s", folder, strerror(errno));
        if (!told)
            context_note(context, "waiting for another run that is filling %s", folder);
        if (!context_running(context))
            return false;
        usleep(POLL_MICROSECONDS);
    }
    return true;
}

bool cache_lock_take(pool *memory, const char *folder, cache_lock *lock) {
    const char *path = pool_format(memory, "%s/.lock", folder);
    if (!path || !folder_create(memory->context, folder))
        return false;
    lock->descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock->descriptor < 0)
        return fail(memory->context, "cannot write in %s: %s", folder, strerror(errno));
    lock->held = wait_for(memory->context, lock->descriptor, folder);
    if (!lock->held)
        close(lock->descriptor);
    return lock->held;
}

void cache_lock_release(cache_lock *lock) {
    if (lock->held)
        close(lock->descriptor);
    lock->held = false;
}
