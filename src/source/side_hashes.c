#include "source/side_hashes.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { STEP_BYTES = 256 << 10, WAIT_MICROSECONDS = 1000 };

static bool hash_one(side_hashes *self, size_t index) {
    const char *path = self->paths.items[index];
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    hasher state = {0};
    bool ok = descriptor >= 0 || fail(self->context, "cannot read %s: %s", path, strerror(errno));
    for (bool has_ended = false; ok && !has_ended;) {
        bool may_grow = atomic_load(&self->is_growing);
        ssize_t length = read(descriptor, self->buffer, STEP_BYTES);
        ok = (length >= 0 || errno == EINTR || fail(self->context, "cannot read %s: %s", path, strerror(errno))) &&
             !atomic_load(&self->is_abandoned) && context_running(self->context);
        hasher_add(&state, self->buffer, MAX(length, 0));
        self->sizes[index] += MAX(length, 0);
        has_ended = !length && !may_grow;
        if (!length && may_grow)
            usleep(WAIT_MICROSECONDS);
    }
    if (descriptor >= 0)
        close(descriptor);
    return hasher_finish(self->context, &state, &self->hashes[index]) && ok;
}

static void *hash_all(void *user) {
    side_hashes *self = user;
    for (size_t i = 0; self->ok && i < self->paths.count; i++)
        self->ok = hash_one(self, i);
    return NULL;
}

bool side_hashes_start(pool *memory, snug_strings paths, bool is_growing, side_hashes *self) {
    *self = (side_hashes){.context = memory->context,
                          .paths = paths,
                          .hashes = POOL_ARRAY(memory, digest, paths.count),
                          .sizes = POOL_ARRAY(memory, uint64_t, paths.count),
                          .buffer = pool_alloc(memory, STEP_BYTES, 1),
                          .is_growing = is_growing};
    self->ok = !memory->failed;
    self->has_thread =
        self->ok && memory->context->threads > 1 && pthread_create(&self->thread, NULL, hash_all, self) == 0;
    return !memory->failed;
}

bool side_hashes_finish(side_hashes *self, bool wanted) {
    atomic_store(&self->is_abandoned, !wanted);
    atomic_store(&self->is_growing, false);
    if (self->has_thread)
        pthread_join(self->thread, NULL);
    else if (wanted)
        hash_all(self);
    return wanted && self->ok;
}
