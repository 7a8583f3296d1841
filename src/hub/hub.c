#include "hub/hub.h"

#include "base/noted_file.h"
#include "base/size.h"
#include "convert/conversion.h"
#include "hub/client.h"
#include "os/cache_lock.h"

#include <errno.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

/* The hub cuts a listing into pages of this many entries. */
enum { COMMIT_DIGITS = 40, SHA256_DIGITS = 64, LISTING_PAGE = 1000 };
static const uint64_t MAX_SMALL_FILE_BYTES = 64 << 20, MAX_SHARD_BYTES = UINT64_C(1) << 40;

typedef struct {
    pool *memory;
    hub_client client;
    const char *repository, *revision; /* the revision escaped */
    const char *root, *ref;
    hub_snapshot *snapshot;
    json_t *listing;
} fetch;

bool hub_is_name(const char *source) {
    regex_t pattern;
    if (regcomp(
            &pattern,
            "^[A-Za-z0-9][A-Za-z0-9._-]{0,95}/[A-Za-z0-9_][A-Za-z0-9._-]{0,95}(@[A-Za-z0-9_][A-Za-z0-9._/+-]{0,79})?$",
            REG_EXTENDED | REG_NOSUB) != 0)
        return false;
    bool matches = regexec(&pattern, source, 0, NULL, 0) == 0;
    regfree(&pattern);
    return matches;
}

static bool is_hexadecimal(const char *string, size_t digits) {
    return string && strlen(string) == digits && strspn(string, "0123456789abcdef") == digits;
}

/* `suffix` follows the repository and `verb` in the address. */
static json_t *ask(fetch *job, const char *verb, const char *suffix) {
    const char *path = suffix ? pool_format(job->memory, "/api/models/%s/%s/%s", job->repository, verb, suffix) : NULL;
    return path ? hub_get_json(&job->client, path) : NULL;
}

static bool set_commit(fetch *job, const char *commit) {
    job->snapshot->commit = pool_format(job->memory, "%s", commit);
    job->snapshot->folder = pool_format(job->memory, "%s/snapshots/%s", job->root, commit);
    return !job->memory->failed;
}

static bool ask_commit(fetch *job) {
    json_t *model = ask(job, "revision", job->revision);
    const char *commit = json_string_value(json_object_get(model, "sha"));
    bool ok = is_hexadecimal(commit, COMMIT_DIGITS)
                  ? set_commit(job, commit)
                  : fail(job->memory->context, "%s names no commit for it", job->client.host);
    json_decref(model);
    return ok;
}

static const json_t *find_entry(const fetch *job, const char *name) {
    for (size_t i = 0; i < json_array_size(job->listing); i++) {
        const json_t *entry = json_array_get(job->listing, i);
        const char *path = json_string_value(json_object_get(entry, "path"));
        if (path && strcmp(path, name) == 0)
            return entry;
    }
    return NULL;
}

static bool ask_listing(fetch *job) {
    const char *commit = job->snapshot->commit;
    const char *templates = file_parent(job->memory, CHECKPOINT_FILE_NAMES[CHECKPOINT_TOOL_TEMPLATE]);
    if (!templates || !(job->listing = ask(job, "tree", commit)))
        return false;
    if (json_array_size(job->listing) >= LISTING_PAGE)
        return fail(job->memory->context, "past the limit of %d files; download it and name its folder",
                    LISTING_PAGE - 1);
    if (!find_entry(job, templates))
        return true;
    json_t *more = ask(job, "tree", pool_format(job->memory, "%s/%s", commit, templates));
    bool ok = json_array_extend(job->listing, more) == 0 || fail(job->memory->context, "the hub's listing is damaged");
    json_decref(more);
    return ok;
}

/* Names are snug's own or have passed checkpoint_read_index, and a hash is checked here: the listing names no path. */
static bool describe_file(const fetch *job, const char *name, uint64_t limit, hub_file *file) {
    snug_context *context = job->memory->context;
    const json_t *entry = find_entry(job, name), *large = json_object_get(entry, "lfs");
    const json_t *size = json_object_get(entry, "size");
    const char *hash = json_string_value(json_object_get(json_is_object(large) ? large : entry, "oid"));
    if (!entry)
        return fail(context, "the repository lacks %s", name);
    if (!json_is_integer(size) || !is_hexadecimal(hash, json_is_object(large) ? SHA256_DIGITS : COMMIT_DIGITS))
        return fail(context, "the hub lists no size or hash for %s; for a gated model, set HF_TOKEN", name);
    *file = (hub_file){name, json_integer_value(size), hash};
    return file->bytes <= limit || fail(context, "%s is past the limit of %s", name, size_describe(limit).text);
}

static const char *blob_path(const fetch *job, const hub_file *file) {
    return pool_format(job->memory, "%s/blobs/%s", job->root, file->hash);
}

static bool fetch_file(fetch *job, const hub_file *file, bool name_is_foreign, hub_progress progress) {
    pool *memory = job->memory;
    const char *name = name_is_foreign ? hub_escape(&job->client, file->name) : file->name,
               *blob = blob_path(job, file);
    const char *path =
        name ? pool_format(memory, "/%s/resolve/%s/%s", job->repository, job->snapshot->commit, name) : NULL;
    const char *link = pool_format(memory, "%s/%s", job->snapshot->folder, file->name);
    const char *relative = pool_format(memory, "%s../../blobs/%s", strchr(file->name, '/') ? "../" : "", file->hash);
    const char *parent = link ? file_parent(memory, link) : NULL;
    if (!path || !blob || !relative || !parent || !folder_create(memory->context, parent) ||
        !(file_exists(blob) || hub_download(&job->client, path, file, blob, progress)))
        return false;
    return symlink(relative, link) == 0 || errno == EEXIST ||
           fail(memory->context, "cannot write %s: %s", link, strerror(errno));
}

static bool fetch_small_file(fetch *job, const char *name) {
    hub_file file;
    return describe_file(job, name, MAX_SMALL_FILE_BYTES, &file) && fetch_file(job, &file, false, (hub_progress){0});
}

static bool fetch_description(fetch *job) {
    snug_context *context = job->memory->context;
    if (!find_entry(job, CHECKPOINT_FILE_NAMES[CHECKPOINT_CONFIG]) ||
        !(find_entry(job, CHECKPOINT_WEIGHTS) || find_entry(job, CHECKPOINT_INDEX)))
        return fail(context,
                    "the repository holds no config.json with safetensors weights; if it holds a GGUF, download "
                    "that and name the file");
    const char *blobs = pool_format(job->memory, "%s/blobs", job->root);
    bool ok = blobs && folder_create(context, blobs);
    for (int i = 0; ok && i < CHECKPOINT_FILE_COUNT; i++)
        ok = !find_entry(job, CHECKPOINT_FILE_NAMES[i]) || fetch_small_file(job, CHECKPOINT_FILE_NAMES[i]);
    return ok && conversion_is_possible(context, job->snapshot->folder);
}

static bool name_shards(fetch *job, snug_strings *names) {
    static const char *const single[] = {CHECKPOINT_WEIGHTS};
    *names = (snug_strings){single, 1};
    if (find_entry(job, CHECKPOINT_WEIGHTS))
        return true;
    const char *index = pool_format(job->memory, "%s/" CHECKPOINT_INDEX, job->snapshot->folder);
    return index && fetch_small_file(job, CHECKPOINT_INDEX) && checkpoint_read_index(job->memory, index, names);
}

static bool require_space(const fetch *job, const char *destination, uint64_t missing, uint64_t total) {
    bool same_disk = file_shares_disk(job->root, destination);
    return folder_require_space(job->memory->context, job->root, missing + (same_disk ? total : 0)) &&
           folder_require_space(job->memory->context, destination, total);
}

static bool fetch_weights(fetch *job, const char *destination) {
    snug_context *context = job->memory->context;
    snug_strings names;
    hub_file *files = name_shards(job, &names) ? POOL_ARRAY(job->memory, hub_file, names.count) : NULL;
    if (!files)
        return false;
    hub_progress progress = {0};
    uint64_t missing = 0;
    for (size_t i = 0; i < names.count; i++) {
        const char *blob =
            describe_file(job, names.items[i], MAX_SHARD_BYTES, &files[i]) ? blob_path(job, &files[i]) : NULL;
        if (!blob)
            return false;
        progress.total += files[i].bytes;
        missing += files[i].bytes - hub_bytes_present(context, blob, &files[i]);
    }
    if (missing && !require_space(job, destination, missing, progress.total))
        return false;
    if (missing)
        context_note(context, "downloading %s of %s into %s", size_describe(missing).text, job->repository, job->root);
    for (size_t i = 0; i < names.count; progress.before += files[i++].bytes)
        if (!fetch_file(job, &files[i], true, progress))
            return false;
    return true;
}

/* Whole, unless the user has deleted some of it. */
static bool snapshot_is_whole(const fetch *job, const char *commit) {
    snug_context quiet = {0};
    pool memory = {.context = &quiet};
    const char *folder = pool_format(&memory, "%s/snapshots/%s", job->root, commit);
    snug_strings paths;
    bool whole = folder && checkpoint_list_files(&memory, folder, &paths);
    for (size_t i = 0; whole && i < paths.count; i++)
        whole = file_exists(paths.items[i]);
    pool_free(&memory);
    file_forget_notes(&quiet);
    return whole;
}

static const char *cached_commit(const fetch *job) {
    snug_context quiet = {0};
    pool memory = {.context = &quiet};
    const char *commit = is_hexadecimal(job->revision, COMMIT_DIGITS)
                             ? job->revision
                             : file_read_text(&memory, job->ref, COMMIT_DIGITS, NULL);
    commit = is_hexadecimal(commit, COMMIT_DIGITS) && snapshot_is_whole(job, commit)
                 ? pool_format(job->memory, "%s", commit)
                 : NULL;
    pool_free(&memory);
    file_forget_notes(&quiet);
    return commit;
}

static bool download(fetch *job, const char *destination) {
    snug_context *context = job->memory->context;
    const char *refs = file_parent(job->memory, job->ref);
    cache_lock lock = {0};
    bool ok = refs && ask_listing(job) && cache_lock_take(job->memory, job->root, &lock) && fetch_description(job) &&
              fetch_weights(job, destination) && folder_create(context, refs) &&
              output_save(context, job->ref, job->snapshot->commit, COMMIT_DIGITS);
    cache_lock_release(&lock);
    return ok;
}

static bool told_to_stay_offline(void) {
    const char *value = getenv("HF_HUB_OFFLINE");
    return value && (strcmp(value, "1") == 0 || strcasecmp(value, "true") == 0 || strcasecmp(value, "yes") == 0 ||
                     strcasecmp(value, "on") == 0);
}

static bool resolve(fetch *job, const char *destination) {
    snug_context *context = job->memory->context;
    const char *cached = cached_commit(job);
    if (cached && (told_to_stay_offline() || strcmp(cached, job->revision) == 0))
        return set_commit(job, cached);
    if (told_to_stay_offline())
        return fail(context, "it is not in the cache, and HF_HUB_OFFLINE is set");
    if (ask_commit(job)) {
        job->snapshot->named_a_model = true;
        return (cached && strcmp(cached, job->snapshot->commit) == 0) || download(job, destination);
    }
    if (!cached || atomic_load(&context->cancelled))
        return false;
    context_note(context, "using the cached copy of %s, since %s", job->repository, snug_error(context));
    context_forget_error(context);
    return set_commit(job, cached);
}

bool hub_fetch(pool *memory, const char *source, const char *destination, hub_snapshot *snapshot) {
    *snapshot = (hub_snapshot){0};
    fetch job = {.memory = memory, .snapshot = snapshot};
    size_t length = strcspn(source, "@");
    const char *cache = hub_client_open(memory->context, &job.client) ? folder_in_cache(memory, "hub") : NULL;
    job.repository = cache ? pool_string(memory, source, length) : NULL;
    job.revision = job.repository ? hub_escape(&job.client, source[length] ? source + length + 1 : "main") : NULL;
    job.root = job.revision ? pool_format(memory, "%s/%s", cache, job.repository) : NULL;
    job.ref = job.root ? pool_format(memory, "%s/refs/%s", job.root, job.revision) : NULL;
    bool ok = job.ref && resolve(&job, destination);
    json_decref(job.listing);
    hub_client_close(&job.client);
    return ok;
}
