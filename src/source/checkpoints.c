#include "source/checkpoints.h"

#include "base/input_watch.h"
#include "base/noted_file.h"
#include "source/source.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool checkpoint_is_listed(hub_files files) {
    return hub_files_find(files, CHECKPOINT_FILE_NAMES[CHECKPOINT_CONFIG]) &&
           (hub_files_find(files, CHECKPOINT_WEIGHTS) || hub_files_find(files, CHECKPOINT_INDEX));
}

static bool fetch_if_listed(named_checkpoint *self, const char *name) {
    const hub_file *file = hub_files_find(self->hub->files, name);
    return !file || (hub_fetch_small(self->hub, file) && hub_files_add(self->memory, file, &self->described));
}

static bool list_shards(named_checkpoint *self) {
    hub_files listed = self->hub->files;
    snug_strings names = {(const char *[]){CHECKPOINT_WEIGHTS}, 1};
    const char *index = pool_format(self->memory, "%s/" CHECKPOINT_INDEX, self->folder);
    if (!hub_files_find(listed, CHECKPOINT_WEIGHTS) &&
        !(index && fetch_if_listed(self, CHECKPOINT_INDEX) && checkpoint_read_index(self->memory, index, &names)))
        return false;
    for (size_t i = 0; i < names.count; i++) {
        const hub_file *shard = hub_files_find(listed, names.items[i]);
        if (!shard)
            return fail(self->memory->context, "the %s lacks %s", self->hub->offline_cause ? "cache" : "repository",
                        names.items[i]);
        if (!hub_files_add(self->memory, shard, &self->shards))
            return false;
    }
    return true;
}

static bool fetch_description(named_checkpoint *self) {
    bool ok = true;
    self->folder = self->hub->folder;
    for (int i = 0; ok && i < CHECKPOINT_FILE_COUNT; i++)
        ok = fetch_if_listed(self, CHECKPOINT_FILE_NAMES[i]);
    return ok && conversion_is_possible(self->memory->context, self->folder) && list_shards(self);
}

static void hash_string(hasher *state, const char *string) {
    hasher_add(state, string, strlen(string) + 1);
}

/* Most commits change only the card, and must not cost a new download. A conversion takes just its licence. */
static bool hash_licence(const named_checkpoint *self, hasher *state) {
    static const char KEY[] = "\nlicense:";
    const char *path = pool_format(self->memory, "%s/%s", self->folder, CHECKPOINT_FILE_NAMES[CHECKPOINT_CARD]);
    mapped_file card;
    if (!path || !file_map(self->memory->context, path, &card))
        return false;
    const uint8_t *line = card.size ? memmem(card.bytes, card.size, KEY, strlen(KEY)) : NULL;
    for (const uint8_t *at = line; at && ++at < card.bytes + card.size && *at != '\n';)
        hasher_add(state, at, 1);
    file_unmap(&card);
    return true;
}

static bool hash_listed(const named_checkpoint *self, hub_files files, hasher *state) {
    for (const hub_file *file = files.items; file < files.items + files.count; file++) {
        if (strcmp(file->name, CHECKPOINT_FILE_NAMES[CHECKPOINT_CARD]) == 0) {
            if (!hash_licence(self, state))
                return false;
            continue;
        }
        hash_string(state, file->name);
        hash_string(state, file->hash ? file->hash : self->hub->commit);
        hasher_add(state, &file->bytes, sizeof file->bytes);
    }
    return true;
}

/* The time of the last change of status catches a copy that keeps the size and the time of modification. */
static bool hash_folder(const named_checkpoint *self, hasher *state) {
    snug_context *context = self->memory->context;
    snug_strings paths;
    if (!checkpoint_list_files(self->memory, self->folder, &paths))
        return false;
    for (size_t i = 0; i < paths.count; i++) {
        struct stat status;
        /* Commands know only the converted file, and must not write over what it came from. */
        if (!file_note(context, NOTED_INPUT, paths.items[i], NULL, 0))
            return false;
        if (stat(paths.items[i], &status) != 0)
            return fail(context, "cannot read %s: %s", paths.items[i], strerror(errno));
        int64_t facts[] = {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                           status.st_ctim.tv_nsec};
        hash_string(state, file_base_name(paths.items[i]));
        hasher_add(state, facts, sizeof facts);
    }
    return true;
}

static bool hash_state(named_checkpoint *self) {
    hasher state = {0};
    hasher_add(&state, &(int64_t){CONVERSION_VERSION}, sizeof(int64_t));
    bool ok = self->hub ? hash_listed(self, self->described, &state) && hash_listed(self, self->shards, &state)
                        : hash_folder(self, &state);
    return hasher_finish(self->memory->context, &state, &self->key.state) && ok;
}

bool named_checkpoint_open(pool *memory, const char *source, hub_repository *hub, const char *work,
                           named_checkpoint *self) {
    *self = (named_checkpoint){memory, work, hub, .folder = source};
    char resolved[PATH_MAX];
    if (!hub && !realpath(source, resolved))
        return fail(memory->context, "cannot read %s: %s", source, strerror(errno));
    self->key.place = pool_format(memory, "%s", hub ? source : resolved);
    self->key.name = source_short_name(memory, source);
    return !memory->failed && (!hub || fetch_description(self)) && hash_state(self);
}

static bool safetensors_header_length(snug_context *context, const uint8_t *bytes, uint64_t size, uint64_t *length) {
    *length = 0;
    if (size > sizeof *length)
        memcpy(length, bytes, sizeof *length);
    if (!*length || *length > SAFETENSORS_MAX_HEADER_BYTES)
        return fail(context, "not a safetensors file, or its header is past the limit of %d MiB",
                    SAFETENSORS_MAX_HEADER_BYTES >> 20);
    *length += sizeof *length;
    return true;
}

/* With a hole in place of what is left out. */
static bool copy_into(pool *memory, const char *from, const char *folder, const hub_file *file) {
    snug_context *context = memory->context;
    const char *path = pool_format(memory, "%s/%s", folder, file->name),
               *parent = path ? file_parent(memory, path) : NULL;
    mapped_file start = {0};
    output_file copy = {0};
    bool ok = from && parent && folder_create(context, parent) && file_map(context, from, &start) &&
              output_open(context, path, &copy) && output_write(&copy, start.bytes, start.size) &&
              output_resize(&copy, file->bytes) && output_commit(&copy);
    output_close(&copy);
    file_unmap(&start);
    return ok;
}

/* A checkpoint whose shards have their headers and their lengths, but no weights. */
static bool write_outline(named_checkpoint *self, const char *folder) {
    pool *memory = self->memory;
    bool ok = true;
    for (const hub_file *file = self->described.items; ok && file < self->described.items + self->described.count;
         file++)
        ok = copy_into(memory, pool_format(memory, "%s/%s", self->folder, file->name), folder, file);
    for (size_t i = 0; ok && i < self->shards.count; i++) {
        const hub_file *shard = &self->shards.items[i];
        ok = context_progress(memory->context, "reading headers", (double)i / (double)self->shards.count) &&
             copy_into(memory, hub_fetch_header(self->hub, shard, safetensors_header_length), folder, shard);
    }
    return ok;
}

static const char *convert(named_checkpoint *self, const char *folder) {
    conversion job;
    const char *path = conversion_open(self->memory->context, folder, self->key.name, &job)
                           ? conversion_slot_fill(&self->slot, &job)
                           : NULL;
    conversion_close(&job);
    return path;
}

static const char *convert_outline(named_checkpoint *self) {
    const char *folder = pool_format(self->memory, "%s/outline", self->slot.place);
    if (!folder)
        return NULL;
    folder_remove(folder);
    const char *path = write_outline(self, folder) ? convert(self, folder) : NULL;
    folder_remove(folder);
    return path;
}

/* Leaves the slot locked unless it finds the GGUF. Two revisions may share shards, so those are locked too. */
static bool find_or_lock(named_checkpoint *self, model_extent extent, const char **path) {
    if (!conversion_slot_open(self->memory, &self->key, extent, self->work, &self->slot))
        return false;
    if ((*path = conversion_slot_find(&self->slot)))
        return true;
    if ((self->hub && extent == MODEL_WITH_DATA && !hub_lock_weights(self->hub, self->shards, &self->weights_lock)) ||
        !conversion_slot_lock(&self->slot))
        return false;
    *path = conversion_slot_find(&self->slot);
    return true;
}

static const char *find_whole(named_checkpoint *self) {
    return conversion_slot_open(self->memory, &self->key, MODEL_WITH_DATA, self->work, &self->slot)
               ? conversion_slot_find(&self->slot)
               : NULL;
}

/* Nothing more is read from the checkpoint's files, so they may change or go. */
static bool release_files(const named_checkpoint *self) {
    snug_strings paths;
    bool ok = checkpoint_list_files(self->memory, self->folder, &paths);
    for (size_t i = 0; ok && i < paths.count; i++)
        ok = input_release(self->memory->context, paths.items[i]);
    return ok;
}

static bool discard_download(named_checkpoint *self) {
    if (!release_files(self))
        return false;
    hub_discard(self->hub, self->shards);
    return true;
}

static const char *fetch_and_convert(named_checkpoint *self) {
    const cache_folder *cache = &self->slot.cache;
    bool ok = (!cache->is_temporary ||
               cache_folder_require_room(self->memory->context, cache, hub_files_bytes(self->shards))) &&
              hub_fetch_weights(self->hub, self->shards, cache->writable);
    const char *path = ok ? convert(self, self->folder) : NULL;
    return path && discard_download(self) ? path : NULL;
}

const char *named_checkpoint_cached(named_checkpoint *self, model_extent extent, bool *is_whole) {
    const char *path = find_whole(self);
    *is_whole = path || extent == MODEL_WITH_DATA;
    if (!path && !find_or_lock(self, extent, &path))
        return NULL;
    if (!path)
        path = !self->hub ? convert(self, self->folder) : *is_whole ? fetch_and_convert(self) : convert_outline(self);
    bool ok = path && (self->hub ? !*is_whole || hub_keep_revision(self->hub) : release_files(self));
    return ok ? path : NULL;
}

bool named_checkpoint_fetch(named_checkpoint *self, const char *destination, const char **converted) {
    *converted = NULL;
    return !self->hub ||
           (find_or_lock(self, MODEL_WITH_DATA, converted) &&
            (*converted ? hub_keep_revision(self->hub) : hub_fetch_weights(self->hub, self->shards, destination)));
}

bool named_checkpoint_replace_with(named_checkpoint *self, const char *gguf) {
    return !self->hub || (conversion_slot_point_to(&self->slot, gguf) && discard_download(self));
}

void named_checkpoint_close(named_checkpoint *self) {
    conversion_slot_close(&self->slot);
    cache_lock_release(&self->weights_lock);
}
