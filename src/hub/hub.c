/* Finding a name's commit and its files: at the hub, or else in a store. */
#include "hub/hub.h"

#include "base/file.h"

#include <stdlib.h>
#include <string.h>

static bool list_stores(hub_repository *self, const char *work) {
    pool *memory = self->memory;
    const char *repository = self->name.repository, *slash = strchr(repository, '/');
    const char *clients = hub_client_cache(memory);
    if (!cache_folder_open(memory, "hub", work, &self->cache))
        return false;
    self->stores[self->store_count++] = pool_format(memory, "%s/%s", self->cache.writable, repository);
    if (self->cache.read_only)
        self->stores[self->store_count++] = pool_format(memory, "%s/%s", self->cache.read_only, repository);
    if (clients)
        self->stores[self->store_count++] =
            pool_format(memory, "%s/models--%.*s--%s", clients, (int)(slash - repository), repository, slash + 1);
    return !memory->failed;
}

/* The hub's client makes folders of a revision's slashes, and snug escapes them. */
static const char *pointer_path(const hub_repository *self, size_t store, const char *kind) {
    bool is_snugs = store == 0 || (store == 1 && self->cache.read_only);
    const char *revision = is_snugs ? hub_escape(self->memory, self->name.revision, false) : self->name.revision;
    return revision ? pool_format(self->memory, "%s/%s/%s", self->stores[store], kind, revision) : NULL;
}

/* Two runs may save the same thing at once. */
static bool save(hub_repository *self, const char *path, const char *content) {
    const char *folder = path ? file_parent(self->memory, path) : NULL;
    cache_lock lock = {0};
    bool ok = folder && cache_lock_take(self->memory, folder, &lock) &&
              output_save(self->memory->context, path, content, strlen(content));
    cache_lock_release(&lock);
    return ok;
}

static bool point_to_commit(hub_repository *self, const char *kind) {
    const char *path = pointer_path(self, 0, kind), *known = hub_read_note(self->memory, path);
    return (known && strcmp(known, self->commit) == 0) || save(self, path, self->commit);
}

bool hub_keep_revision(hub_repository *self) {
    return self->offline_cause || point_to_commit(self, "refs");
}

static bool set_commit(hub_repository *self, const char *commit) {
    self->commit = pool_format(self->memory, "%s", commit);
    self->folder = pool_format(self->memory, "%s/snapshots/%s", self->stores[0], commit);
    self->files = (hub_files){0};
    return !self->memory->failed;
}

static const char *listing_path(const hub_repository *self, size_t store) {
    return pool_format(self->memory, "%s/trees/%s.json", self->stores[store], self->commit);
}

/* False, with no error, if no store has a sound one. */
static bool read_saved_listing(hub_repository *self) {
    for (size_t store = 0; store < self->store_count && !self->files.count; store++) {
        const char *path = listing_path(self, store);
        json_t *entries = path && file_is_ordinary(path) ? json_load_file(path, 0, NULL) : NULL;
        hub_files_add_entries(self->memory, entries, &self->files);
        json_decref(entries);
    }
    return self->files.count && !self->memory->failed;
}

/* A gated model's hashes are hidden until the user logs in, so such a listing is not kept. */
static bool save_listing(hub_repository *self, const json_t *entries) {
    for (size_t i = 0; i < self->files.count; i++)
        if (!self->files.items[i].hash)
            return true;
    char *content = json_dumps(entries, JSON_COMPACT);
    bool ok = content ? save(self, listing_path(self, 0), content) : fail_out_of_memory(self->memory->context);
    free(content);
    return ok;
}

static bool ask_listing(hub_repository *self) {
    const char *path = pool_format(self->memory, "/api/models/%s/tree/%s", self->name.repository, self->commit);
    json_t *entries = path ? hub_get_list(&self->client, path, "?recursive=true") : NULL;
    bool ok = entries && hub_files_add_entries(self->memory, entries, &self->files) && save_listing(self, entries);
    json_decref(entries);
    return ok;
}

static bool ask_commit(hub_repository *self) {
    const char *revision = hub_escape(self->memory, self->name.revision, false);
    const char *path =
        revision ? pool_format(self->memory, "/api/models/%s/revision/%s", self->name.repository, revision) : NULL;
    json_t *model = path ? hub_get_json(&self->client, path) : NULL;
    const char *commit = json_string_value(json_object_get(model, "sha"));
    bool ok = hub_is_commit(commit) ? set_commit(self, commit)
                                    : fail(self->memory->context, "%s names no commit for it", self->client.host);
    json_decref(model);
    return ok;
}

static void add_cached_commit(hub_repository *self, const char *commit) {
    bool is_new = hub_is_commit(commit);
    for (size_t i = 0; is_new && i < self->cached_count; i++)
        is_new = strcmp(self->cached_commits[i], commit) != 0;
    if (is_new)
        self->cached_commits[self->cached_count++] = commit;
}

static void list_cached_commits(hub_repository *self) {
    static const char *const KINDS[] = {"refs", "seen"};
    add_cached_commit(self, self->name.revision);
    for (size_t i = 0; !hub_is_commit(self->name.revision) && i < COUNT_OF(KINDS); i++)
        for (size_t store = 0; store < self->store_count; store++)
            add_cached_commit(self, hub_read_note(self->memory, pointer_path(self, store, KINDS[i])));
}

/* Without the hub's listing, the repository is what the snapshots hold. */
static bool list_from_stores(hub_repository *self, const char *commit) {
    if (!set_commit(self, commit) || read_saved_listing(self))
        return !self->memory->failed;
    for (size_t store = 0; store < self->store_count; store++) {
        const char *folder = pool_format(self->memory, "%s/snapshots/%s", self->stores[store], commit);
        if (!folder || !hub_files_add_folder(self->memory, folder, &self->files))
            return false;
    }
    return self->files.count;
}

bool hub_try_another_commit(hub_repository *self) {
    snug_context *context = self->memory->context;
    while (self->cached_tried < self->cached_count && !atomic_load(&context->cancelled))
        if (list_from_stores(self, self->cached_commits[self->cached_tried++])) {
            context_forget_error(context);
            return true;
        }
    return false;
}

static bool open_offline(hub_repository *self, const char *cause) {
    self->offline_cause = cause;
    list_cached_commits(self);
    if (cause && hub_try_another_commit(self))
        return true;
    self->commit = NULL;
    return fail(self->memory->context, "it is not in the cache, and %s", cause ? cause : "");
}

bool hub_open(pool *memory, const hub_name *name, const char *work, hub_repository *self) {
    snug_context *context = memory->context;
    *self = (hub_repository){.memory = memory, .name = *name};
    if (!list_stores(self, work))
        return false;
    if (hub_offline_setting())
        return open_offline(self, pool_format(memory, "%s is set", hub_offline_setting()));
    if (!hub_client_open(context, &self->client))
        return false;
    /* A commit never changes. */
    if (hub_is_commit(name->revision) && set_commit(self, name->revision) && read_saved_listing(self))
        return true;
    if (ask_commit(self))
        return (read_saved_listing(self) || ask_listing(self)) && point_to_commit(self, "seen");
    if (!open_offline(self, pool_format(memory, "%s", snug_error(context))))
        return false;
    context_note(context, "using the cached copy of %s, since %s", name->repository, self->offline_cause);
    return true;
}

void hub_close(hub_repository *self) {
    hub_client_close(&self->client);
}
