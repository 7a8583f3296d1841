#include "source/checkpoints.h"

#include "base/input_watch.h"
#include "base/noted_file.h"
#include "convert/stock_converter.h"
#include "source/name.h"
#include "source/outline.h"
#include "source/source.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool lists_model(hub_files files) {
    return hub_files_find(files, CHECKPOINT_FILE_NAMES[CHECKPOINT_CONFIG]) &&
           (hub_files_find(files, CHECKPOINT_WEIGHTS) || hub_files_find(files, CHECKPOINT_INDEX));
}

bool checkpoint_is_listed(hub_files files) {
    return lists_model(files) || (hub_files_find(files, CHECKPOINT_FILE_NAMES[CHECKPOINT_ADAPTER_CONFIG]) &&
                                  hub_files_find(files, ADAPTER_WEIGHTS));
}

static bool fetch_if_listed(named_checkpoint *self, const char *name) {
    const hub_file *file = hub_files_find(self->hub->files, name);
    return !file || (hub_fetch_small(self->hub, file) && hub_files_add(self->memory, file, &self->described));
}

static bool list_shards(named_checkpoint *self) {
    hub_files listed = self->hub->files;
    snug_strings names = {(const char *[]){lists_model(listed) ? CHECKPOINT_WEIGHTS : ADAPTER_WEIGHTS}, 1};
    const char *index = pool_format(self->memory, "%s/" CHECKPOINT_INDEX, self->folder);
    if (!hub_files_find(listed, names.items[0]) &&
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

/* An adapter beside a whole model is not fetched, nor is the config.json beside an adapter. */
static bool fetch_description(named_checkpoint *self) {
    checkpoint_file unwanted = lists_model(self->hub->files) ? CHECKPOINT_ADAPTER_CONFIG : CHECKPOINT_CONFIG;
    bool ok = true;
    self->folder = self->hub->folder;
    for (checkpoint_file i = 0; ok && i < CHECKPOINT_FILE_COUNT; i++)
        ok = i == unwanted || fetch_if_listed(self, CHECKPOINT_FILE_NAMES[i]);
    return ok && list_shards(self);
}

static bool open_base_on_hub(named_checkpoint *self, const hub_name *name) {
    hub_repository *hub = self->base->hub = POOL_ARRAY(self->memory, hub_repository, 1);
    return hub && hub_open(self->memory, name, self->work, hub) &&
           ((!name->tag && !name->file && lists_model(hub->files)) ||
            fail(self->memory->context, "it is no checkpoint with config.json and safetensors weights")) &&
           fetch_description(self->base);
}

/* A base that is neither a folder nor a hub name is left for the conversion to refuse. */
static bool open_base(named_checkpoint *self) {
    const char *source = NULL;
    hub_name name;
    if (!checkpoint_name_base(self->memory, self->folder, &source))
        return false;
    bool is_on_hub = source && source_read_hub_name(self->memory, source, &name);
    if (!is_on_hub && !(source && file_is_folder(source)))
        return !self->memory->failed;
    if (!(self->base = POOL_ARRAY(self->memory, named_checkpoint, 1)))
        return false;
    *self->base = (named_checkpoint){self->memory, .folder = source};
    return !is_on_hub || open_base_on_hub(self, &name) ||
           fail_within(self->memory->context, "the adapter's base, %s", source);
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
    for (const uint8_t *at = line ? line + 1 : NULL; at && at < card.bytes + card.size && *at != '\n'; at++)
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
    bool ok = true;
    for (const named_checkpoint *one = self; ok && one; one = one->base)
        ok = one->hub ? hash_listed(one, one->described, &state) && hash_listed(one, one->shards, &state)
                      : hash_folder(one, &state);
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
    return !memory->failed && (!hub || fetch_description(self)) && open_base(self) && hash_state(self);
}

static conversion_input input_of(const named_checkpoint *self) {
    return (conversion_input){self->folder, self->base ? self->base->folder : NULL, self->hub ? self->key.place : NULL};
}

bool named_checkpoint_convert(const named_checkpoint *self, conversion *job) {
    return conversion_open(self->memory->context, input_of(self), self->key.name, job);
}

/* From the small files alone. */
static bool check_family(const named_checkpoint *self, conversion_outlook *out) {
    return !(self->base ? self->base : self)->hub || conversion_is_possible(self->memory->context, input_of(self), out);
}

static bool prepare_stock_converter(named_checkpoint *self) {
    bool ok = conversion_check_converter(self->memory->context, input_of(self));
    for (size_t i = 0; ok && i < STOCK_CONVERTER_FILES.count; i++)
        ok = fetch_if_listed(self, STOCK_CONVERTER_FILES.items[i]);
    return ok;
}

static const char *outline_of(const named_checkpoint *one, const char *parent, const char *name) {
    if (!one->hub)
        return one->folder;
    const char *folder = pool_format(one->memory, "%s/%s", parent, name);
    return folder && outline_write(one->hub, one->described, one->shards, folder) ? folder : NULL;
}

/* Its header is right, but it must not be written out. The slot is locked. */
static bool convert_outline(const named_checkpoint *self, conversion *job) {
    const char *parent = pool_format(self->memory, "%s/outline", self->slot.place), *folder = NULL, *base = NULL;
    if (!parent || !check_family(self, &(conversion_outlook){0}))
        return false;
    folder_remove(parent);
    bool ok = (folder = outline_of(self, parent, "model")) &&
              (!self->base || (base = outline_of(self->base, parent, "base"))) &&
              conversion_open(self->memory->context, (conversion_input){folder, base, input_of(self).hub_name},
                              self->key.name, job);
    folder_remove(parent);
    return ok;
}

static const char *find(named_checkpoint *self, model_extent extent) {
    return conversion_slot_open(self->memory, &self->key, extent, self->work, &self->slot)
               ? conversion_slot_find(&self->slot)
               : NULL;
}

/* Leaves the slot locked unless it finds the GGUF. Revisions and adapters may share shards, so those are locked too. */
static bool find_or_lock(named_checkpoint *self, model_extent extent, const char **path) {
    if ((*path = find(self, extent)) || !self->slot.place)
        return *path;
    for (named_checkpoint *one = self; one && extent == MODEL_WITH_DATA; one = one->base)
        if (one->hub && !hub_lock_weights(one->hub, one->shards, &one->weights_lock))
            return false;
    if (!conversion_slot_lock(&self->slot))
        return false;
    *path = conversion_slot_find(&self->slot);
    return true;
}

static bool is_from_hub(const named_checkpoint *self) {
    return self->hub || (self->base && self->base->hub);
}

static bool fetch_weights(named_checkpoint *self, const char *destination) {
    conversion trial = {0};
    conversion_outlook outlook = {0};
    bool ok = self->base || (check_family(self, &outlook) && (!outlook.is_foreign || prepare_stock_converter(self)));
    /* The shards' headers show whether an adapter fits its base, and how much quantized weights will grow. */
    ok = ok && (!(self->base || outlook.is_quantized) || convert_outline(self, &trial));
    uint64_t made_bytes = trial.bytes ? trial.bytes : hub_files_bytes(self->shards);
    conversion_close(&trial);
    for (named_checkpoint *one = self; ok && one; one = one->base)
        ok = !one->hub || hub_fetch_weights(one->hub, one->shards, destination, made_bytes);
    return ok;
}

bool named_checkpoint_list_files(const named_checkpoint *self, snug_strings *paths) {
    snug_strings own, more = {0};
    if (!checkpoint_list_files(self->memory, self->folder, &own) ||
        (self->base && self->base->hub && !checkpoint_list_files(self->memory, self->base->folder, &more)))
        return false;
    const char **items = POOL_ARRAY(self->memory, const char *, own.count + more.count);
    for (size_t i = 0; items && i < own.count + more.count; i++)
        items[i] = i < own.count ? own.items[i] : more.items[i - own.count];
    *paths = (snug_strings){items, own.count + more.count};
    return items;
}

/* Nothing more is read from the checkpoint's files, so they may change or go. */
static bool release_files(const named_checkpoint *self) {
    snug_strings paths;
    bool ok = checkpoint_list_files(self->memory, self->folder, &paths);
    for (size_t i = 0; ok && i < paths.count; i++)
        ok = input_release(self->memory->context, paths.items[i]);
    return ok;
}

/* A base stays, since the GGUF is no copy of it, and the next adapter will need it. */
static bool discard_download(named_checkpoint *self) {
    if (!release_files(self))
        return false;
    if (self->hub)
        hub_discard(self->hub, self->shards);
    return true;
}

static const char *fill_slot(named_checkpoint *self) {
    const cache_folder *cache = &self->slot.cache;
    bool is_whole = self->slot.extent == MODEL_WITH_DATA;
    if (is_whole && is_from_hub(self) &&
        !(cache_folder_require_room(self->memory->context, cache, 0) && fetch_weights(self, cache->writable)))
        return NULL;
    conversion job = {0};
    bool ok = is_whole ? named_checkpoint_convert(self, &job) : convert_outline(self, &job);
    const char *path = ok ? conversion_slot_fill(&self->slot, &job) : NULL;
    conversion_close(&job);
    return path && (!is_whole || discard_download(self)) ? path : NULL;
}

const char *named_checkpoint_cached(named_checkpoint *self, model_extent extent, bool *is_whole) {
    const char *path = find(self, MODEL_WITH_DATA);
    *is_whole = path || extent == MODEL_WITH_DATA;
    bool ok = (path || find_or_lock(self, extent, &path)) && (path || (path = fill_slot(self))) &&
              (self->hub ? !*is_whole || hub_keep_revision(self->hub) : release_files(self));
    return ok && file_hold(self->memory->context, path) ? path : NULL;
}

bool named_checkpoint_fetch(named_checkpoint *self, const char *destination, const char **converted) {
    *converted = NULL;
    if (!is_from_hub(self))
        return true;
    return find_or_lock(self, MODEL_WITH_DATA, converted) &&
           (*converted ? !self->hub || hub_keep_revision(self->hub) : fetch_weights(self, destination));
}

bool named_checkpoint_replace_with(named_checkpoint *self, const char *gguf) {
    return self->hub ? conversion_slot_point_to(&self->slot, gguf) && discard_download(self)
                     : named_checkpoint_drop_copy(self, gguf);
}

bool named_checkpoint_drop_copy(named_checkpoint *self, const char *gguf) {
    conversion_slot *slot = &self->slot;
    if (!slot->place && !conversion_cache_is_in_use(self->memory))
        return !self->memory->failed;
    if (!slot->place && !conversion_slot_open(self->memory, &self->key, MODEL_WITH_DATA, self->work, slot))
        return false;
    if (!conversion_slot_idle_copy(slot))
        return true;
    if (!slot->lock.held && !conversion_slot_lock(slot))
        return false;
    const char *copy = conversion_slot_idle_copy(slot);
    return !copy || (input_release(self->memory->context, copy) && conversion_slot_point_to(slot, gguf));
}

void named_checkpoint_close(named_checkpoint *self) {
    conversion_slot_close(&self->slot);
    cache_lock_release(&self->weights_lock);
    if (self->base && self->base->hub) {
        cache_lock_release(&self->base->weights_lock);
        hub_close(self->base->hub);
    }
}
