#include "convert/conversion_cache.h"

#include "base/noted_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { KEY_DIGITS = 16 };
/* Beside a link to a GGUF, with that file's status. */
static const char STAMP_ENDING[] = ".stamp";
static const char CONVERTED[] = "converted";

typedef struct {
    int64_t facts[4];
} file_stamp;

bool conversion_cache_is_in_use(pool *memory) {
    const char *folder = path_in_cache(memory, CONVERTED);
    return folder && file_is_folder(folder);
}

bool conversion_slot_open(pool *memory, const conversion_key *key, model_extent extent, const char *work,
                          conversion_slot *slot) {
    *slot = (conversion_slot){memory, .extent = extent};
    digest place;
    if (!hash_bytes(memory->context, key->place, strlen(key->place), &place) ||
        !cache_folder_open(memory, extent == MODEL_WITH_DATA ? CONVERTED : "headers", work, &slot->cache))
        return false;
    slot->place = pool_format(memory, "%s/%.*s", slot->cache.writable, KEY_DIGITS, place.hex);
    slot->ending = pool_format(memory, "%.*s/%s.gguf", KEY_DIGITS, key->state.hex, key->name);
    return !memory->failed;
}

/* The time of the last change of status catches a write whose time of modification was put back. */
static bool stamp_of(const char *path, file_stamp *stamp) {
    struct stat status;
    if (stat(path, &status) != 0)
        return false;
    *stamp = (file_stamp){{status.st_size, (int64_t)status.st_ino, status.st_ctim.tv_sec, status.st_ctim.tv_nsec}};
    return true;
}

static bool is_current(pool *memory, const char *path) {
    struct stat status;
    if (!path || lstat(path, &status) != 0)
        return false;
    if (!S_ISLNK(status.st_mode))
        return true;
    const char *stamp_path = pool_format(memory, "%s%s", path, STAMP_ENDING);
    file_stamp then, now;
    return stamp_path && file_peek(stamp_path, &then, sizeof then) == sizeof then && stamp_of(path, &now) &&
           memcmp(&then, &now, sizeof now) == 0;
}

const char *conversion_slot_find(const conversion_slot *slot) {
    const char *roots[] = {slot->cache.writable, slot->cache.read_only};
    for (size_t root = 0; root < COUNT_OF(roots) && roots[root]; root++) {
        snug_strings places = list_entries(slot->memory, roots[root], "");
        for (size_t i = 0; i < places.count; i++) {
            const char *path = pool_format(slot->memory, "%s/%s", places.items[i], slot->ending);
            if (is_current(slot->memory, path))
                return path;
        }
    }
    return NULL;
}

bool conversion_slot_lock(conversion_slot *slot) {
    return cache_lock_take(slot->memory, slot->place, &slot->lock);
}

/* Gives the path to fill. */
static const char *clear_place(const conversion_slot *slot) {
    const char *path = pool_format(slot->memory, "%s/%s", slot->place, slot->ending);
    const char *parent = path ? file_parent(slot->memory, path) : NULL;
    snug_strings states = list_entries(slot->memory, slot->place, "");
    for (size_t i = 0; i < states.count; i++)
        if (strlen(file_base_name(states.items[i])) == KEY_DIGITS)
            folder_remove(states.items[i]);
    return parent && folder_create(slot->memory->context, parent) ? path : NULL;
}

static bool write_header(const model_writer *writer, const char *path) {
    output_file file;
    bool ok =
        output_open(writer->memory.context, path, &file) && model_write_header(writer, &file) && output_commit(&file);
    output_close(&file);
    return ok;
}

const char *conversion_slot_fill(conversion_slot *slot, const conversion *job) {
    if (job->foreign_cause && slot->extent == MODEL_HEADER_ONLY)
        return fail_null(slot->memory->context,
                         "%s. So its GGUF cannot be told from its headers: run snug import, and name that file",
                         job->foreign_cause);
    const char *path = clear_place(slot);
    if (path && slot->extent == MODEL_HEADER_ONLY)
        return write_header(&job->writer, path) ? path : NULL;
    bool ok = path && cache_folder_require_room(slot->memory->context, &slot->cache, job->bytes) &&
              conversion_write(job, path);
    return ok ? path : NULL;
}

const char *conversion_slot_idle_copy(const conversion_slot *slot) {
    const char *path = pool_format(slot->memory, "%s/%s", slot->place, slot->ending);
    struct stat status;
    return path && lstat(path, &status) == 0 && S_ISREG(status.st_mode) && !file_is_held(path) ? path : NULL;
}

bool conversion_slot_point_to(conversion_slot *slot, const char *gguf) {
    snug_context *context = slot->memory->context;
    const char *path = clear_place(slot);
    const char *stamp_path = path ? pool_format(slot->memory, "%s%s", path, STAMP_ENDING) : NULL;
    char resolved[PATH_MAX];
    file_stamp stamp;
    if (!stamp_path)
        return false;
    if (!realpath(gguf, resolved) || !stamp_of(gguf, &stamp) || symlink(resolved, path) != 0)
        return fail(context, "cannot link %s to %s: %s", path, gguf, strerror(errno));
    return output_save(context, stamp_path, &stamp, sizeof stamp);
}

void conversion_slot_close(conversion_slot *slot) {
    cache_lock_release(&slot->lock);
}
