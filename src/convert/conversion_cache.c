#include "convert/conversion_cache.h"

#include "base/hash.h"
#include "base/input_watch.h"
#include "base/noted_file.h"
#include "convert/conversion.h"
#include "os/cache_lock.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { KEY_DIGITS = 16 };

static bool hash_place(snug_context *context, const char *folder, const char *hub_name, digest *out) {
    if (hub_name)
        return hash_bytes(context, hub_name, strlen(hub_name), out);
    char resolved[PATH_MAX];
    return realpath(folder, resolved) ? hash_bytes(context, resolved, strlen(resolved), out)
                                      : fail(context, "cannot read %s: %s", folder, strerror(errno));
}

/* The time of the last change of status catches a copy that keeps the size and the time of modification. */
static bool hash_state(pool *memory, snug_strings paths, digest *out) {
    hasher state = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < paths.count; i++) {
        struct stat status = {0};
        /* Commands know only the converted file, and must not write over what it came from. */
        ok = file_note(memory->context, NOTED_INPUT, paths.items[i], NULL, 0) &&
             (stat(paths.items[i], &status) == 0 ||
              fail(memory->context, "cannot read %s: %s", paths.items[i], strerror(errno)));
        int64_t facts[] = {CONVERSION_VERSION,     status.st_size,        status.st_mtim.tv_sec,
                           status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
        const char *name = file_base_name(paths.items[i]);
        hasher_add(&state, name, strlen(name) + 1);
        hasher_add(&state, facts, sizeof facts);
    }
    return hasher_finish(memory->context, &state, out) && ok;
}

static void remove_other_states(pool *memory, const char *place, const char *kept) {
    DIR *folder = opendir(place);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const char *path = pool_format(memory, "%s/%s", place, entry->d_name);
        if (path && strlen(entry->d_name) == KEY_DIGITS && strcmp(path, kept) != 0)
            folder_remove(path);
    }
    closedir(folder);
}

static bool convert(pool *memory, const char *folder, const char *name, const char *place, const char *path) {
    snug_context *context = memory->context;
    const char *parent = file_parent(memory, path);
    conversion job;
    bool ok = conversion_open(context, folder, name, &job) && parent;
    if (ok) {
        remove_other_states(memory, place, parent);
        ok = folder_create(context, parent) &&
             folder_require_space(context, parent, model_writer_file_bytes(&job.writer)) &&
             conversion_write(&job, path);
    }
    conversion_close(&job);
    return ok;
}

const char *conversion_cached(pool *memory, const char *folder, const char *hub_name, const char *name) {
    digest place_key, state_key;
    snug_strings sources;
    const char *cache = folder_in_cache(memory, "converted");
    if (!cache || !hash_place(memory->context, folder, hub_name, &place_key) ||
        !checkpoint_list_files(memory, folder, &sources) || !hash_state(memory, sources, &state_key))
        return NULL;
    const char *place = pool_format(memory, "%s/%.*s", cache, KEY_DIGITS, place_key.hex);
    const char *path = place ? pool_format(memory, "%s/%.*s/%s.gguf", place, KEY_DIGITS, state_key.hex, name) : NULL;
    cache_lock lock = {0};
    bool ok = path && (file_exists(path) || (cache_lock_take(memory, place, &lock) &&
                                             (file_exists(path) || convert(memory, folder, name, place, path))));
    cache_lock_release(&lock);
    for (size_t i = 0; ok && i < sources.count; i++)
        ok = input_release(memory->context, sources.items[i]);
    return ok ? path : NULL;
}
