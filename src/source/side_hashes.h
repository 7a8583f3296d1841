/* Hashing files on a thread of its own, so that it adds nothing to the time that a conversion takes. */
#pragma once

#include "base/hash.h"
#include "base/pool.h"

#include <pthread.h>

typedef struct {
    snug_context *context;
    snug_strings paths;
    digest *hashes;
    uint64_t *sizes;
    void *buffer;
    atomic_bool is_growing, is_abandoned;
    pthread_t thread;
    bool has_thread, ok;
} side_hashes;

/* A growing file is followed to its end until side_hashes_finish. With -t 1 all the work waits for that call. */
bool side_hashes_start(pool *memory, snug_strings paths, bool is_growing, side_hashes *self);
/* Always call it. Unless the hashes are `wanted`, it stops at once and is false. */
bool side_hashes_finish(side_hashes *self, bool wanted);
