#include "source/source.h"

#include "source/place.h"

#include <string.h>

static bool find(pool *memory, const source_request *request, source_gguf *found) {
    source_place place;
    bool ok = source_place_open(memory, request, &place);
    *found = place.gguf;
    source_place_close(&place);
    return ok;
}

bool source_find(pool *memory, const char *source, model_extent extent, const char *work, source_gguf *found) {
    return find(memory, &(source_request){source, extent, .work = work}, found);
}

bool source_open_found(snug_context *context, const source_gguf *found, model_extent extent, model_file *model) {
    bool ok = model_open(context, found->path, extent, model);
    model->is_converted = found->is_cached;
    return ok;
}

static bool find_and_open(snug_context *context, const source_request *request, model_file *model) {
    *model = (model_file){0};
    pool memory = {.context = context};
    source_gguf found;
    bool ok = find(&memory, request, &found) && source_open_found(context, &found, request->extent, model);
    pool_free(&memory);
    return ok;
}

bool source_open_or_capture(snug_context *context, const char *source, model_extent extent, model_file *model) {
    return find_and_open(context, &(source_request){source, .extent = extent}, model);
}

bool source_refuse_capture(snug_context *context, const char *source, const model_file *model) {
    return !model_find_entry(model, MODEL_CAPTURE_KEY) || fail(context, "%s is a capture, not a model", source);
}

bool source_open(snug_context *context, const char *source, model_extent extent, model_file *model) {
    return source_open_or_capture(context, source, extent, model) && source_refuse_capture(context, source, model);
}

bool source_open_with_work(snug_context *context, const char *source, const char *work, model_file *model) {
    return find_and_open(context, &(source_request){source, MODEL_WITH_DATA, .work = work}, model) &&
           source_refuse_capture(context, source, model);
}

static bool name_own_projector(pool *memory, const char *model, source_request *request) {
    source_gguf beside;
    if (!source_repository(memory, model))
        return fail(memory->context, "--mmproj auto needs a model on the hub; for %s, name the projector", model);
    if (!source_find(memory, model, MODEL_HEADER_ONLY, request->work, &beside))
        return false;
    request->projector_for = beside.file ? beside.file : "";
    return (request->source = pool_format(memory, "%s@%s", beside.repository, beside.revision));
}

static bool fetch_companion(pool *memory, const source_request *request, const char **path) {
    source_gguf found;
    if (!request->source || !source_repository(memory, request->source))
        return !memory->failed;
    bool ok = find(memory, request, &found);
    *path = found.path;
    return ok;
}

bool source_fetch_companions(pool *memory, const char *model, const char *work, snug_serving *serving) {
    source_request projector = {serving->projector, MODEL_WITH_DATA, work, .projector_for = ""};
    bool is_auto = serving->projector && strcmp(serving->projector, "auto") == 0 && !file_exists("auto");
    return (!is_auto || name_own_projector(memory, model, &projector)) &&
           fetch_companion(memory, &projector, &serving->projector) &&
           fetch_companion(memory, &(source_request){serving->draft, MODEL_WITH_DATA, .work = work}, &serving->draft);
}
