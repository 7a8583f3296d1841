#include "source/place.h"

#include "format/model_start.h"
#include "format/safetensors.h"
#include "hub/choice.h"
#include "source/name.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>

enum { MAX_NEIGHBOURS = 4096 };

/* " (did you mean models/x.gguf?)", or nothing. */
static const char *suggest_neighbour(pool *memory, const char *path) {
    const char *parent = file_parent(memory, path), *name = file_base_name(path);
    const char **names = POOL_ARRAY(memory, const char *, MAX_NEIGHBOURS);
    DIR *folder = parent && names ? opendir(parent) : NULL;
    if (!folder)
        return "";
    size_t count = 0;
    for (const struct dirent *entry; count < MAX_NEIGHBOURS && (entry = readdir(folder));)
        if (entry->d_name[0] != '.' && (names[count] = pool_format(memory, "%s", entry->d_name)))
            count++;
    closedir(folder);
    const char *nearest = snug_nearest_word(name, (snug_strings){names, count});
    const char *suggestion = nearest && strcmp(nearest, name) != 0
                                 ? pool_format(memory, " (did you mean %.*s%s?)", (int)(name - path), path, nearest)
                                 : NULL;
    return suggestion ? suggestion : "";
}

static bool open_checkpoint(pool *memory, const source_request *request, hub_repository *hub, source_place *place) {
    bool is_whole = true;
    bool ok =
        named_checkpoint_open(memory, request->source, hub, request->work, &place->checkpoint) &&
        (request->destination
             ? named_checkpoint_fetch(&place->checkpoint, request->destination, &place->gguf.path)
             : (place->gguf.path = named_checkpoint_cached(&place->checkpoint, request->extent, &is_whole)) != NULL);
    place->gguf.is_header = !is_whole;
    return ok;
}

static const char *fetch_headers(hub_repository *hub, hub_files parts) {
    const char *first = NULL;
    for (size_t i = 0; i < parts.count; i++) {
        const char *path = hub_fetch_header(hub, &parts.items[i], model_header_length);
        if (!path || !context_progress(hub->memory->context, "reading headers", (double)(i + 1) / (double)parts.count))
            return NULL;
        first = first ? first : path;
    }
    return first;
}

/* Where one store has every part already, they are read where they lie. */
static const char *fetch_parts(const source_request *request, hub_files parts, source_place *place) {
    hub_repository *hub = &place->hub;
    if (request->extent == MODEL_WITH_DATA && !hub_lock_weights(hub, parts, &place->lock))
        return NULL;
    const char *folder = hub_snapshot_with(hub, parts);
    for (size_t i = 0; i < parts.count; i++)
        if (!hub_has(hub, &parts.items[i]))
            place->downloaded = parts;
    place->gguf.is_header = request->extent == MODEL_HEADER_ONLY && place->downloaded.count;
    if (place->gguf.is_header)
        return fetch_headers(hub, parts);
    bool ok =
        folder ? hub_keep_revision(hub) : hub_fetch_weights(hub, parts, request->destination, hub_files_bytes(parts));
    return ok ? pool_format(hub->memory, "%s/%s", folder ? folder : hub->folder, parts.items->name) : NULL;
}

static bool open_commit(pool *memory, const source_request *request, source_place *place) {
    hub_repository *hub = &place->hub;
    const hub_name *name = &hub->name;
    hub_files parts;
    place->gguf = (source_gguf){
        .is_cached = true, .repository = name->repository, .revision = name->revision, .commit = hub->commit};
    place->downloaded = (hub_files){0};
    bool is_bare = !name->tag && !name->file && !request->projector_for;
    if (is_bare && checkpoint_is_listed(hub->files))
        return open_checkpoint(memory, request, hub, place);
    if (is_bare && !hub_has_model(hub->files))
        return fail(memory->context, "the %s holds no GGUF of a model, and no config.json with safetensors weights",
                    hub->offline_cause ? "cached copy" : "repository");
    if (!(request->projector_for ? hub_choose_projector(memory, hub->files, name, request->projector_for, &parts)
                                 : hub_choose_model(memory, hub->files, name, &parts)))
        return false;
    place->gguf.file = parts.items->name;
    if (!name->tag && !name->file)
        context_note(memory->context, "taking %s from %s", place->gguf.file, name->repository);
    return (place->gguf.path = fetch_parts(request, parts, place));
}

static void unlock(source_place *place) {
    named_checkpoint_close(&place->checkpoint);
    cache_lock_release(&place->lock);
}

static bool open_on_hub(pool *memory, const source_request *request, const hub_name *name, source_place *place) {
    const char *source = request->source;
    bool ok = hub_open(memory, name, request->work, &place->hub);
    while (ok && !open_commit(memory, request, place)) {
        unlock(place);
        ok = hub_try_another_commit(&place->hub);
    }
    if (ok)
        return true;
    if (place->hub.commit || name->tag || atomic_load(&memory->context->cancelled))
        return fail_within(memory->context, "%s", source);
    return fail_within(memory->context, "there is no file or folder %s%s, and as a hub name", source,
                       suggest_neighbour(memory, source));
}

bool source_place_open(pool *memory, const source_request *request, source_place *place) {
    snug_context *context = memory->context;
    const char *source = request->source;
    *place = (source_place){.gguf.is_cached = source && file_is_folder(source)};
    hub_name name;
    if (!source || !*source)
        return fail(context, "name a model: a GGUF file, a checkpoint's folder, or OWNER/NAME on the hub");
    if (file_is_folder(source))
        return open_checkpoint(memory, request, NULL, place);
    if (file_exists(source)) {
        place->gguf.path = source;
        return !source_has_file_extension(source) || !safetensors_has_magic(source) ||
               fail(context, "%s holds only weights; name its folder, which has config.json too", source);
    }
    if (errno != ENOENT && errno != ENOTDIR)
        return fail(context, "cannot read %s: %s", source, strerror(errno));
    if (source_read_hub_name(memory, source, &name))
        return open_on_hub(memory, request, &name, place);
    if (strstr(source, "://"))
        return fail(context, "snug takes no address; name a model on the hub as OWNER/NAME");
    return fail(context, "cannot read %s: %s%s%s", source, strerror(ENOENT), suggest_neighbour(memory, source),
                strchr(source, '/') || source_has_file_extension(source) ? "" : "; a hub name reads OWNER/NAME");
}

void source_place_close(source_place *place) {
    unlock(place);
    hub_close(&place->hub);
}
