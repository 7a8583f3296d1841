/* One run at a time in a folder of the cache. The lock ends with its process, so a killed run leaves none behind. */
#pragma once

#include "base/pool.h"

/* Start with `cache_lock lock = {0}`. */
typedef struct {
    int descriptor;
    bool held;
} cache_lock;

/* Creates the folder. Waits for its holder, with a note, until the user cancels. */
bool cache_lock_take(pool *memory, const char *folder, cache_lock *lock);
void cache_lock_release(cache_lock *lock);
