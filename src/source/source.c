#include "source/source.h"

#include "convert/conversion_cache.h"
#include "format/safetensors.h"
#include "hub/hub.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <strings.h>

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

static bool has_file_extension(const char *source) {
    const char *dot = strrchr(source, '.');
    return dot && (strcasecmp(dot, ".gguf") == 0 || strcasecmp(dot, ".safetensors") == 0);
}

static bool find_on_hub(pool *memory, const char *source, const char *destination, source_place *place) {
    hub_snapshot snapshot = {0};
    if (!destination && !(destination = folder_in_cache(memory, "converted")))
        return false;
    if (hub_fetch(memory, source, destination, &snapshot)) {
        *place = (source_place){snapshot.folder, snapshot.commit};
        return true;
    }
    if (snapshot.named_a_model || atomic_load(&memory->context->cancelled))
        return fail_within(memory->context, "%s", source);
    return fail_within(memory->context, "there is no file or folder %s%s, and as a hub name", source,
                       suggest_neighbour(memory, source));
}

bool source_find(pool *memory, const char *source, const char *destination, source_place *place) {
    snug_context *context = memory->context;
    *place = (source_place){0};
    if (!source || !*source)
        return fail(context, "name a model: a GGUF file, a checkpoint's folder, or OWNER/NAME on the hub");
    if (file_is_folder(source)) {
        place->folder = source;
        return true;
    }
    if (file_exists(source))
        return !has_file_extension(source) || !safetensors_has_magic(source) ||
               fail(context, "%s holds only weights; name its folder, which has config.json too", source);
    if (errno != ENOENT && errno != ENOTDIR)
        return fail(context, "cannot read %s: %s", source, strerror(errno));
    if (hub_is_name(source) && !has_file_extension(source))
        return find_on_hub(memory, source, destination, place);
    if (strstr(source, "://"))
        return fail(context, "snug takes no address; name a model on the hub as OWNER/NAME");
    return fail(context, "cannot read %s: %s%s%s", source, strerror(ENOENT), suggest_neighbour(memory, source),
                strchr(source, '/') || has_file_extension(source) ? "" : "; a hub name reads OWNER/NAME");
}

bool source_open_or_capture(snug_context *context, const char *source, model_extent extent, model_file *model) {
    *model = (model_file){0};
    pool memory = {.context = context};
    source_place place;
    const char *path = source_find(&memory, source, NULL, &place) ? source : NULL;
    if (path && place.folder) {
        const char *name = source_short_name(&memory, source);
        path = name ? conversion_cached(&memory, place.folder, place.commit ? source : NULL, name) : NULL;
    }
    bool ok = path && model_open(context, path, extent, model);
    model->is_converted = place.folder != NULL;
    pool_free(&memory);
    return ok;
}

static bool refuse_capture(snug_context *context, const char *path, const model_file *model) {
    return !model_find_entry(model, MODEL_CAPTURE_KEY) || fail(context, "%s is a capture, not a model", path);
}

bool source_open(snug_context *context, const char *source, model_extent extent, model_file *model) {
    return source_open_or_capture(context, source, extent, model) && refuse_capture(context, source, model);
}

bool source_open_gguf(snug_context *context, const char *path, model_extent extent, model_file *model) {
    *model = (model_file){0};
    if (file_is_folder(path) || (!file_exists(path) && hub_is_name(path) && !has_file_extension(path)))
        return fail(context, "%s is no GGUF file, and llama-server needs one; make it with snug import or snug fit",
                    path);
    return model_open(context, path, extent, model) && refuse_capture(context, path, model);
}
