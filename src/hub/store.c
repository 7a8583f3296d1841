/* Bringing a commit's files, or their headers, onto the disk. */
#include "hub/hub.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/size.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const uint64_t MAX_SMALL_FILE_BYTES = 64 << 20, MAX_WEIGHTS_FILE_BYTES = UINT64_C(1) << 40;
/* Most headers are small, but a vocabulary takes megabytes. */
static const uint64_t FIRST_HEADER_STEP = 64 << 10, LATER_HEADER_STEP = 2 << 20;

static bool is_whole(const char *path, const hub_file *file) {
    struct stat status;
    return path && stat(path, &status) == 0 && S_ISREG(status.st_mode) && (uint64_t)status.st_size == file->bytes;
}

static const char *in_store(const hub_repository *self, size_t store, const char *kind, const hub_file *file) {
    return pool_format(self->memory, "%s/%s/%s/%s", self->stores[store], kind, self->commit, file->name);
}

static const char *blob_path(const hub_repository *self, size_t store, const hub_file *file) {
    return file->hash ? pool_format(self->memory, "%s/blobs/%s", self->stores[store], file->hash) : NULL;
}

static const char *find(const hub_repository *self, const hub_file *file) {
    for (size_t store = 0; store < self->store_count; store++) {
        const char *paths[] = {blob_path(self, store, file), in_store(self, store, "snapshots", file)};
        for (size_t i = 0; i < COUNT_OF(paths); i++)
            if (is_whole(paths[i], file))
                return paths[i];
    }
    return NULL;
}

bool hub_has(const hub_repository *self, const hub_file *file) {
    return find(self, file);
}

const char *hub_snapshot_with(const hub_repository *self, hub_files files) {
    for (size_t store = 0; store < self->store_count; store++) {
        size_t found = 0;
        while (found < files.count &&
               is_whole(in_store(self, store, "snapshots", &files.items[found]), &files.items[found]))
            found++;
        if (found == files.count)
            return pool_format(self->memory, "%s/snapshots/%s", self->stores[store], self->commit);
    }
    return NULL;
}

static bool take_lock(hub_repository *self, const char *purpose, const hub_file *file, cache_lock *lock) {
    digest name;
    const char *folder = hash_bytes(self->memory->context, file->name, strlen(file->name), &name)
                             ? pool_format(self->memory, "%s/locks/%s-%.16s", self->stores[0], purpose, name.hex)
                             : NULL;
    return folder && cache_lock_take(self->memory, folder, lock);
}

bool hub_lock_weights(hub_repository *self, hub_files files, cache_lock *lock) {
    return take_lock(self, "weights", files.items, lock);
}

static bool may_download(const hub_repository *self, const hub_file *file, uint64_t limit) {
    snug_context *context = self->memory->context;
    if (self->offline_cause)
        return fail(context, "%s is not in the cache, and %s", file->name, self->offline_cause);
    if (!file->hash) {
        const char *what = pool_format(self->memory, "to list a size or hash for %s", file->name);
        return what && hub_refuse_as_gated(&self->client, what);
    }
    return file->bytes <= limit || fail(context, "%s is past the limit of %s", file->name, size_describe(limit).text);
}

static const char *address_of(const hub_repository *self, const hub_file *file) {
    const char *name = hub_escape(self->memory, file->name, true);
    return name ? pool_format(self->memory, "/%s/resolve/%s/%s", self->name.repository, self->commit, name) : NULL;
}

static bool create_parent(pool *memory, const char *path) {
    const char *parent = path ? file_parent(memory, path) : NULL;
    return parent && folder_create(memory->context, parent);
}

/* A link to snug's own blob is relative, so that the cache can be moved. */
static const char *link_target(const hub_repository *self, const hub_file *file, const char *found) {
    const char *blob = blob_path(self, 0, file);
    char resolved[PATH_MAX];
    if (!blob || strcmp(found, blob) != 0)
        return pool_format(self->memory, "%s", realpath(found, resolved) ? resolved : found);
    const char *target = pool_format(self->memory, "../../blobs/%s", file->hash);
    for (const char *at = file->name; target && (at = strchr(at, '/')); at++)
        target = pool_format(self->memory, "../%s", target);
    return target;
}

static bool make_link(const hub_repository *self, const hub_file *file, const char *found, const char *link) {
    const char *target = link_target(self, file, found);
    if (!target || !create_parent(self->memory, link))
        return false;
    unlink(link);
    return symlink(target, link) == 0 || fail(self->memory->context, "cannot write %s: %s", link, strerror(errno));
}

static const char *download(hub_repository *self, const hub_file *file, uint64_t limit, hub_progress progress) {
    const char *blob = blob_path(self, 0, file), *address = address_of(self, file);
    bool ok = may_download(self, file, limit) && address && create_parent(self->memory, blob) &&
              hub_download(&self->client, address, file, blob, progress);
    return ok ? blob : NULL;
}

static bool fetch(hub_repository *self, const hub_file *file, uint64_t limit, hub_progress progress) {
    const char *link = in_store(self, 0, "snapshots", file);
    if (is_whole(link, file))
        return true;
    cache_lock lock = {0};
    bool ok = link && take_lock(self, "file", file, &lock);
    const char *found = ok ? find(self, file) : NULL;
    ok = ok && (found || (found = download(self, file, limit, progress))) &&
         (is_whole(link, file) || make_link(self, file, found, link));
    cache_lock_release(&lock);
    return ok;
}

bool hub_fetch_small(hub_repository *self, const hub_file *file) {
    return fetch(self, file, MAX_SMALL_FILE_BYTES, (hub_progress){0});
}

static bool require_room(const hub_repository *self, uint64_t missing, const char *destination, uint64_t made_bytes) {
    snug_context *context = self->memory->context;
    bool shares_disk = destination && file_shares_disk(self->cache.writable, destination);
    return (!destination || folder_require_space(context, destination, made_bytes + (shares_disk ? missing : 0))) &&
           cache_folder_require_room(context, &self->cache, missing);
}

bool hub_fetch_weights(hub_repository *self, hub_files files, const char *destination, uint64_t made_bytes) {
    hub_progress progress = {.total = hub_files_bytes(files)};
    uint64_t missing = 0;
    for (const hub_file *file = files.items; file < files.items + files.count; file++) {
        if (find(self, file))
            continue;
        const char *blob = blob_path(self, 0, file);
        if (!may_download(self, file, MAX_WEIGHTS_FILE_BYTES) || !blob)
            return false;
        missing += file->bytes - hub_bytes_begun(self->memory, blob, file);
    }
    if (missing && !require_room(self, missing, destination, made_bytes))
        return false;
    if (missing)
        context_note(self->memory->context, "downloading %s of %s into %s", size_describe(missing).text,
                     self->name.repository, self->stores[0]);
    for (size_t i = 0; i < files.count; progress.before += files.items[i++].bytes)
        if (!fetch(self, &files.items[i], MAX_WEIGHTS_FILE_BYTES, progress))
            return false;
    return hub_keep_revision(self);
}

/* A user may have linked snug's store to the client's, to save room. */
static bool is_anothers_blob(const hub_repository *self, const hub_file *file) {
    char own[PATH_MAX], other[PATH_MAX];
    for (size_t store = 1; store < self->store_count; store++) {
        const char *mine = blob_path(self, 0, file), *theirs = blob_path(self, store, file);
        if (mine && theirs && realpath(mine, own) && realpath(theirs, other) && strcmp(own, other) == 0)
            return true;
    }
    return false;
}

void hub_discard(hub_repository *self, hub_files files) {
    for (const hub_file *file = files.items; file < files.items + files.count; file++) {
        const char *blob = blob_path(self, 0, file), *link = in_store(self, 0, "snapshots", file);
        if (blob && link && !is_anothers_blob(self, file) && unlink(blob) == 0)
            unlink(link);
    }
}

static bool extend(hub_repository *self, const hub_file *file, const char *whole, uint64_t end, output_file *output) {
    if (!whole) {
        const char *address = address_of(self, file);
        return may_download(self, file, MAX_WEIGHTS_FILE_BYTES) && address &&
               hub_download_start(&self->client, address, file, end, output);
    }
    mapped_file stored;
    bool ok = file_map(self->memory->context, whole, &stored) &&
              (stored.size == file->bytes || fail(self->memory->context, "%s has changed", whole)) &&
              output_write(output, stored.bytes + output->size, end - output->size);
    file_unmap(&stored);
    return ok;
}

static bool write_header(hub_repository *self, const hub_file *file, hub_header_length *length_of,
                         output_file *output) {
    const char *whole = find(self, file);
    uint64_t length = 1;
    while (output->size < length && length <= file->bytes) {
        uint64_t step = output->size ? MAX(output->size, LATER_HEADER_STEP) : FIRST_HEADER_STEP;
        mapped_file start;
        if (!extend(self, file, whole, MIN(output->size + step, file->bytes), output) ||
            !file_map(self->memory->context, output->partial_path, &start))
            return false;
        bool is_sound = length_of(self->memory->context, start.bytes, start.size, &length);
        file_unmap(&start);
        if (!is_sound)
            return fail_within(self->memory->context, "%s", file->name);
    }
    return output_resize(output, MIN(length, output->size));
}

const char *hub_fetch_header(hub_repository *self, const hub_file *file, hub_header_length *length_of) {
    const char *path = in_store(self, 0, "headers", file);
    if (!path || file_exists(path))
        return path;
    cache_lock lock = {0};
    output_file output = {0};
    bool ok =
        take_lock(self, "header", file, &lock) &&
        (file_exists(path) || (create_parent(self->memory, path) && output_open(self->memory->context, path, &output) &&
                               write_header(self, file, length_of, &output) && output_commit(&output)));
    output_close(&output);
    cache_lock_release(&lock);
    return ok ? path : NULL;
}
