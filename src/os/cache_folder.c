#include "os/cache_folder.h"

#include "base/file.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *usual_folder(pool *memory, const char *name) {
    snug_context quiet = {0};
    pool own = {.context = &quiet};
    const char *path = folder_in_cache(&own, name);
    path = path ? pool_format(memory, "%s", path) : NULL;
    pool_free(&own);
    return path;
}

/* Anyone can make this name first, and would then choose what snug reads. */
static const char *temporary_folder(pool *memory) {
    const char *given = getenv("TMPDIR");
    const char *path = pool_format(memory, "%s/snug-%lu", given && *given ? given : "/tmp", (unsigned long)geteuid());
    struct stat status;
    if (!path)
        return NULL;
    mkdir(path, S_IRWXU);
    if (lstat(path, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
        !(status.st_mode & (S_IWGRP | S_IWOTH)))
        return path;
    return fail_null(memory->context, "cannot write in the cache, nor have %s for itself; set XDG_CACHE_HOME or TMPDIR",
                     path);
}

bool cache_folder_open(pool *memory, const char *name, const char *work, cache_folder *out) {
    const char *usual = usual_folder(memory, name);
    *out = (cache_folder){.writable = usual};
    if (usual && access(usual, W_OK) == 0)
        return true;
    const char *parent = work ? work : temporary_folder(memory);
    *out = (cache_folder){parent ? pool_format(memory, "%s/%s", parent, name) : NULL, usual, !work};
    return out->writable && folder_create(memory->context, out->writable);
}

bool cache_folder_require_room(snug_context *context, const cache_folder *cache, uint64_t bytes) {
    if (cache->is_temporary)
        return fail(context, "snug's cache cannot be written, and the weights must go there; set XDG_CACHE_HOME to "
                             "another folder, or give --work if the command takes it");
    return folder_require_space(context, cache->writable, bytes);
}

const char *cache_scratch_folder(pool *memory) {
    cache_folder cache;
    return cache_folder_open(memory, "scratch", NULL, &cache) ? cache.writable : NULL;
}
