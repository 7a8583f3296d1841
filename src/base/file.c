#include "base/file.h"

#include "base/input_watch.h"
#include "base/poison.h"
#include "base/size.h"
#include "base/text.h"
#include "os/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

static uint64_t rest_of_page(const mapped_file *file) {
    return -file->size % (uint64_t)sysconf(_SC_PAGESIZE);
}

/* At the start of a span. What the last span has left over stays reserved. */
static void *map_whole_spans(int descriptor, int64_t size) {
    uint64_t owned = round_up(size, MAPPING_SPAN);
    char *room = mmap(NULL, owned + MAPPING_SPAN, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return MAP_FAILED;
    uint64_t before = -(uintptr_t)room % MAPPING_SPAN;
    if (before)
        munmap(room, before);
    munmap(room + before + owned, MAPPING_SPAN - before);
    void *bytes = mmap(room + before, size, PROT_READ, MAP_SHARED | MAP_FIXED, descriptor, 0);
    if (bytes == MAP_FAILED)
        munmap(room + before, owned);
    return bytes;
}

bool file_map(snug_context *context, const char *path, mapped_file *file) {
    *file = (mapped_file){0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return fail(context, "cannot read %s: %s", path, strerror(errno));
    struct stat status;
    bool ok = (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) ||
              fail(context, "%s is not an ordinary file", path);
    ok = ok && input_note_reading(context, path, descriptor);
    if (ok && status.st_size > 0) {
        void *bytes = map_whole_spans(descriptor, status.st_size);
        ok = bytes != MAP_FAILED || fail_as(context, errno == ENOMEM ? ERROR_OUT_OF_MEMORY : ERROR_ORDINARY,
                                            "cannot map %s: %s", path, strerror(errno));
        if (ok)
            *file = (mapped_file){bytes, status.st_size};
    }
    close(descriptor);
    if (file->bytes)
        POISON(file->bytes + file->size, rest_of_page(file));
    return ok;
}

void file_unmap(mapped_file *file) {
    if (file->bytes) {
        UNPOISON(file->bytes + file->size, rest_of_page(file));
        munmap((void *)file->bytes, round_up((int64_t)file->size, MAPPING_SPAN));
    }
    *file = (mapped_file){0};
}

size_t file_peek(const char *path, void *bytes, size_t capacity) {
    descriptor_path_rewind(path);
    FILE *file = file_is_ordinary(path) ? fopen(path, "rbe") : NULL;
    if (!file)
        return 0;
    size_t length = fread(bytes, 1, capacity, file);
    fclose(file);
    return length;
}

bool file_hides_kind(const char *path) {
    char mark[3] = "";
    file_peek(path, mark, 2);
    return file_is_ordinary(path)
               ? strcmp(mark, "\xff\xfe") == 0 || strcmp(mark, "\xfe\xff") == 0 || strcmp(mark, "\x1f\x8b") == 0
               : file_exists(path) && !file_is_folder(path);
}

bool file_is_ordinary(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool file_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool file_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool file_is_open_as(const char *path, int descriptor) {
    struct stat named, open_file;
    return stat(path, &named) == 0 && fstat(descriptor, &open_file) == 0 && named.st_dev == open_file.st_dev &&
           named.st_ino == open_file.st_ino;
}

bool file_shares_disk(const char *path, const char *other) {
    struct stat first, second;
    return stat(path, &first) == 0 && stat(other, &second) == 0 && first.st_dev == second.st_dev;
}

const char *file_last_name(const char *path) {
    size_t end = strlen(path);
    while (end > 1 && path[end - 1] == '/')
        end--;
    const char *slash = memrchr(path, '/', end);
    return slash ? slash + 1 : path;
}

const char *file_base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *file_parent(pool *memory, const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? pool_string(memory, path, MAX(slash - path, 1)) : pool_string(memory, ".", 1);
}

const char *file_named_by_plan(pool *memory, const char *plan, const char *named) {
    static const char *const ABOVE[] = {"", "../", "../../", "../../../"};
    if (named[0] == '/' && file_exists(named))
        return pool_format(memory, "%s", named);
    const char *folder = file_parent(memory, plan);
    for (size_t i = 0; folder && i <= COUNT_OF(ABOVE); i++) {
        const char *path = i < COUNT_OF(ABOVE) ? pool_format(memory, "%s/%s%s", folder, ABOVE[i], named)
                                               : pool_format(memory, "%s/%s", folder, file_base_name(named));
        if (!path || file_exists(path))
            return path;
    }
    return NULL;
}

snug_strings list_entries(pool *memory, const char *folder, const char *prefix) {
    const char **paths = NULL;
    size_t count = 0;
    DIR *listing = opendir(folder);
    if (!listing)
        return (snug_strings){0};
    for (const struct dirent *entry; (entry = readdir(listing));) {
        const char *name = entry->d_name;
        if (strncmp(name, prefix, strlen(prefix)) != 0 || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
            continue;
        if (!(paths = pool_grow(memory, paths, count, sizeof *paths)))
            break;
        paths[count++] = pool_format(memory, "%s/%s", folder, name);
    }
    closedir(listing);
    return (snug_strings){paths, memory->failed ? 0 : count};
}

bool folder_create(snug_context *context, const char *path) {
    if (file_is_folder(path))
        return true;
    pool memory = {.context = context};
    const char *parent = file_parent(&memory, path);
    bool ok = parent && (strcmp(parent, path) == 0 || folder_create(context, parent));
    pool_free(&memory);
    if (!ok || mkdir(path, 0777) == 0)
        return ok;
    int cause = errno;
    return file_is_folder(path) || fail(context, "cannot create the folder %s: %s", path, strerror(cause));
}

/* Not by nftw, which gives up where another process has just removed a subfolder. */
void folder_remove(const char *path) {
    FTS *walk = fts_open((char *[]){(char *)path, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    if (!walk)
        return;
    for (const FTSENT *entry; (entry = fts_read(walk));)
        if (entry->fts_info != FTS_D)
            remove(entry->fts_path);
    fts_close(walk);
}

char *path_in_cache(pool *memory, const char *name) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && *cache)
        return pool_format(memory, "%s/snug/%s", cache, name);
    return home && *home ? pool_format(memory, "%s/.cache/snug/%s", home, name) : NULL;
}

char *folder_in_cache(pool *memory, const char *name) {
    char *path = path_in_cache(memory, name);
    if (!path && !memory->failed)
        return fail_null(memory->context, "no folder for the cache: set HOME or XDG_CACHE_HOME");
    return path && folder_create(memory->context, path) ? path : NULL;
}

bool folder_require_space(snug_context *context, const char *folder, uint64_t bytes) {
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0)
        return fail(context, "cannot use the folder %s: %s", folder, strerror(errno));
    uint64_t free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
    return bytes <= free_bytes || fail(context, "not enough disk space in %s: %s is needed and %s is free", folder,
                                       size_describe(bytes).text, size_describe(free_bytes).text);
}
