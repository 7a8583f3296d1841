/* A part of snug's cache, and where to write when that is read-only. */
#pragma once

#include "base/pool.h"

typedef struct {
    const char *writable;
    const char *read_only; /* the usual folder, if it exists and is not `writable` */
    bool is_temporary;     /* `writable` may lie in RAM, so it is no place for weights */
} cache_folder;

/* The folder `name` in the cache; failing that in `work`, which may be NULL; failing that under TMPDIR. */
bool cache_folder_open(pool *memory, const char *name, const char *work, cache_folder *out);
/* Call before writing weights. */
bool cache_folder_require_room(snug_context *context, const cache_folder *cache, uint64_t bytes);
/* For files that have no name. */
const char *cache_scratch_folder(pool *memory);
