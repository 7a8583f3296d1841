#include "fit/output.h"

#include "base/size.h"
#include "ledger/modelfile.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* Valid until the next call. */
static output_file *add_file(delivery *self) {
    output_file *files = pool_grow(&self->memory, self->files, self->count, sizeof *files);
    if (!files)
        return NULL;
    self->files = files;
    return &files[self->count++];
}

static bool supersede(delivery *self, const char *path) {
    if (!path || !file_is_ordinary(path))
        return path;
    if (!output_check(self->memory.context, path, self->inputs->paths, 0) ||
        !(self->superseded = pool_grow(&self->memory, (void *)self->superseded, self->superseded_count, sizeof path)))
        return false;
    self->superseded[self->superseded_count++] = path;
    return true;
}

/* `path` will come in `count` parts, or whole for 0. Lists what is there under its name in any other form. */
static bool list_superseded(delivery *self, const char *path, size_t count) {
    bool ok = !count || supersede(self, path);
    for (size_t other = 1; ok && self->inputs->options->split_max_size && other <= FIT_MOST_PARTS; other++) {
        const char *first = fit_part_path(&self->memory, path, 0, other);
        if (!first)
            return false;
        if (other == count || !file_exists(first))
            continue;
        for (size_t part = 0; ok && part < other; part++)
            ok = supersede(self, fit_part_path(&self->memory, path, part, other));
    }
    return ok;
}

/* A part that is there already, byte for byte, stays as it is. */
static bool drop_if_present(delivery *self, const char *path, const digest *hash) {
    digest present;
    if (!file_is_ordinary(path))
        return true;
    if (!hash_file(self->memory.context, path, &present, NULL))
        return false;
    if (strcmp(present.hex, hash->hex) == 0)
        output_close(&self->files[--self->count]);
    return true;
}

static bool add_parts(delivery *self, const model_writer *header, rounded_tensors rounded, const char *path,
                      json_t *into) {
    snug_context *context = self->memory.context;
    uint64_t limit = self->inputs->options->split_max_size, bytes = 0;
    const file_part *parts = fit_split(&self->memory, header, rounded.choices, limit);
    json_t *records = json_array();
    if (!result_set(context, into, "output.parts", records) || !parts || !list_superseded(self, path, parts->count))
        return false;
    digest whole, *hashes = POOL_ARRAY(&self->memory, digest, parts->count);
    for (size_t i = 0; hashes && i < parts->count; i++) {
        output_file *file = add_file(self);
        const char *name = file ? fit_part_path(&self->memory, path, i, parts->count) : NULL;
        if (!name || !output_open(context, name, file) || !fit_write(header, rounded, &parts[i], file) ||
            !salvage_seal_part(self->work, header, rounded, parts[i], file) ||
            !hash_file(context, file->partial_path, &hashes[i], NULL))
            return false;
        bytes += file->size;
        if (file->size > limit)
            context_note(context, "%s takes %s, since tensor %s cannot be divided.", name,
                         size_describe(file->size).text, header->tensors[parts[i].first].name);
        json_t *record = json_pack("{s:o, s:I, s:s}", "path", result_text(name), "bytes", (json_int_t)file->size,
                                   "sha256", hashes[i].hex);
        if (!result_append(context, records, record) || !drop_if_present(self, name, &hashes[i]))
            return false;
    }
    const char *first = fit_part_path(&self->memory, path, 0, parts->count);
    self->first_path = self->first_path ? self->first_path : first;
    return hashes && first && result_join_parts(context, records, hashes, parts->count, &whole) &&
           result_set(context, into, "output.bytes", json_integer((json_int_t)bytes)) &&
           result_set(context, into, "output.path", result_text(first)) &&
           result_set(context, into, "output.sha256", json_string(whole.hex));
}

static bool add_modelfile(delivery *self, const char *model_path) {
    const fit_target *target = &self->inputs->target;
    const char *path = modelfile_path(&self->memory, model_path);
    const char *content =
        modelfile_text(&self->memory, model_path, target->kind == TARGET_MACHINE ? &target->machine : NULL);
    output_file *file = path && content ? add_file(self) : NULL;
    return file && output_open(self->memory.context, path, file) && output_write(file, content, strlen(content));
}

bool delivery_add(delivery *self, const model_writer *header, rounded_tensors rounded, output_file *file,
                  const digest *hash, json_t *into) {
    uint64_t limit = self->inputs->options->split_max_size;
    if (limit && file->size > limit) {
        const char *path = pool_format(&self->memory, "%s", file->path);
        output_close(file);
        return path && add_parts(self, header, rounded, path, into);
    }
    if (self->inputs->options->modelfile && !add_modelfile(self, file->path))
        return false;
    output_file *kept = list_superseded(self, file->path, 0) ? add_file(self) : NULL;
    if (!kept)
        return false;
    *kept = *file;
    *file = (output_file){0};
    self->first_path = self->first_path ? self->first_path : kept->path;
    return result_set(self->memory.context, into, "output.sha256", json_string(hash->hex)) &&
           result_set(self->memory.context, into, "output.bytes", json_integer((json_int_t)kept->size));
}

bool delivery_add_companion(delivery *self, output_file *file, const digest *hash) {
    size_t before = self->count;
    output_file *kept = add_file(self);
    if (!kept)
        return false;
    *kept = *file;
    *file = (output_file){0};
    return drop_if_present(self, kept->path, hash) &&
           (self->count == before || output_check(self->memory.context, kept->path, self->inputs->paths, 0));
}

bool delivery_commit(delivery *self) {
    snug_context *context = self->memory.context;
    for (size_t i = 0; i < self->count; i++)
        if (!output_check(context, self->files[i].path, self->inputs->paths, 0))
            return false;
    bool ok = output_commit_all(self->files, self->count);
    for (size_t i = 0; ok && i < self->superseded_count; i++)
        ok = remove(self->superseded[i]) == 0 || errno == ENOENT ||
             fail(context, "cannot remove the earlier %s: %s", self->superseded[i], strerror(errno));
    return ok;
}

void delivery_close(delivery *self) {
    for (size_t i = 0; i < self->count; i++)
        output_close(&self->files[i]);
    pool_free(&self->memory);
}
