#include "hub/listing.h"

#include "base/file.h"
#include "hub/name.h"

#include <fts.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SHA256_DIGITS = 64 };
/* Past any limit on one file, and safe to sum. */
static const uint64_t MOST_BYTES = UINT64_C(1) << 44;

static bool is_hexadecimal(const char *string, size_t digits) {
    return string && strlen(string) == digits && strspn(string, "0123456789abcdef") == digits;
}

bool hub_is_commit(const char *string) {
    return is_hexadecimal(string, HUB_COMMIT_DIGITS);
}

bool hub_files_add(pool *memory, const hub_file *file, hub_files *files) {
    hub_file *items = pool_grow(memory, files->items, files->count, sizeof *items);
    if (items) {
        items[files->count++] = *file;
        files->items = items;
    }
    return items;
}

static bool add_copy(pool *memory, const char *name, uint64_t bytes, const char *hash, hub_files *files) {
    hub_file file = {pool_format(memory, "%s", name), MIN(bytes, MOST_BYTES),
                     hash ? pool_format(memory, "%s", hash) : NULL};
    return !memory->failed && hub_files_add(memory, &file, files);
}

bool hub_files_add_entries(pool *memory, const json_t *entries, hub_files *files) {
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i), *large = json_object_get(entry, "lfs");
        const json_t *size = json_object_get(entry, "size");
        const char *name = json_string_value(json_object_get(entry, "path"));
        const char *type = json_string_value(json_object_get(entry, "type"));
        const char *hash = json_string_value(json_object_get(json_is_object(large) ? large : entry, "oid"));
        bool is_sound =
            json_is_integer(size) && is_hexadecimal(hash, json_is_object(large) ? SHA256_DIGITS : HUB_COMMIT_DIGITS);
        if (name && hub_path_is_plain(name) && (!type || strcmp(type, "file") == 0) &&
            !add_copy(memory, name, json_integer_value(size), is_sound ? hash : NULL, files))
            return false;
    }
    return true;
}

/* A snapshot's file is a link to a blob that is named for its hash, unless the disk has no links. */
static bool add_stored(pool *memory, const char *path, const char *name, hub_files *files) {
    struct stat status;
    char target[PATH_MAX] = "";
    if (!hub_path_is_plain(name) || hub_files_find(*files, name) || stat(path, &status) != 0 ||
        !S_ISREG(status.st_mode))
        return true;
    const char *hash = readlink(path, target, sizeof target - 1) > 0 ? file_base_name(target) : NULL;
    return add_copy(memory, name, status.st_size,
                    hub_is_commit(hash) || is_hexadecimal(hash, SHA256_DIGITS) ? hash : NULL, files);
}

static int by_name(const FTSENT **a, const FTSENT **b) {
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

bool hub_files_add_folder(pool *memory, const char *folder, hub_files *files) {
    FTS *walk = fts_open((char *[]){(char *)folder, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, by_name);
    if (!walk)
        return fail_out_of_memory(memory->context);
    bool ok = true;
    for (const FTSENT *entry; ok && (entry = fts_read(walk));)
        if (entry->fts_level > 0)
            ok = add_stored(memory, entry->fts_path, entry->fts_path + strlen(folder) + 1, files);
    fts_close(walk);
    return ok;
}

const hub_file *hub_files_find(hub_files files, const char *name) {
    for (size_t i = 0; i < files.count; i++)
        if (strcmp(files.items[i].name, name) == 0)
            return &files.items[i];
    return NULL;
}

uint64_t hub_files_bytes(hub_files files) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < files.count; i++)
        bytes += files.items[i].bytes;
    return bytes;
}
