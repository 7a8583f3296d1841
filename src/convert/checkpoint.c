#include "convert/checkpoint.h"

#include "base/limited_json.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_JSON_BYTES = 64 << 20, MAX_TEXT_BYTES = 4 << 20, MAX_SHARDS = 999, MAX_SHARD_NAME = 200 };

const char *const CHECKPOINT_FILE_NAMES[CHECKPOINT_FILE_COUNT] = {
    [CHECKPOINT_CONFIG] = "config.json",
    [CHECKPOINT_TOKENIZER] = "tokenizer.json",
    [CHECKPOINT_TOKENIZER_CONFIG] = "tokenizer_config.json",
    [CHECKPOINT_SPECIAL_TOKENS] = "special_tokens_map.json",
    [CHECKPOINT_GENERATION_CONFIG] = "generation_config.json",
    [CHECKPOINT_CHAT_TEMPLATE_JSON] = "chat_template.json",
    [CHECKPOINT_CHAT_TEMPLATE] = "chat_template.jinja",
    [CHECKPOINT_TOOL_TEMPLATE] = "additional_chat_templates/tool_use.jinja",
    [CHECKPOINT_CARD] = "README.md",
};

/* The path, if the folder holds that file. A broken link counts, so that its content is missed aloud. */
static const char *find_file(pool *memory, const char *folder, const char *name) {
    const char *path = pool_format(memory, "%s/%s", folder, name);
    struct stat status;
    return path && lstat(path, &status) == 0 ? path : NULL;
}

static bool require_config(pool *memory, const char *folder) {
    if (find_file(memory, folder, CHECKPOINT_FILE_NAMES[CHECKPOINT_CONFIG]))
        return true;
    if (find_file(memory, folder, "adapter_config.json"))
        return fail(memory->context, "%s holds an adapter; merge it into its base model first", folder);
    return fail(memory->context, "the folder %s has no config.json; name a checkpoint's folder or a GGUF file", folder);
}

/* The card gives only the licence, so one in another encoding must not stop a conversion. */
static const char *read_card(pool *memory, const char *path) {
    mapped_file file;
    if (!file_map(memory->context, path, &file))
        return NULL;
    if (file_hides_kind(path))
        context_note(memory->context, "%s is in UTF-16, so the GGUF gets no licence from it.", path);
    const char *card = pool_string(memory, (const char *)file.bytes, MIN(file.size, MAX_TEXT_BYTES));
    file_unmap(&file);
    return card;
}

static bool read_small_file(checkpoint *source, checkpoint_file which) {
    pool *memory = &source->memory;
    const char *path = find_file(memory, source->folder, CHECKPOINT_FILE_NAMES[which]);
    if (!path)
        return !memory->failed;
    if (strstr(CHECKPOINT_FILE_NAMES[which], ".json"))
        return (source->json[which] = limited_json_read(memory->context, path, MAX_JSON_BYTES));
    source->texts[which] =
        which == CHECKPOINT_CARD ? read_card(memory, path) : file_read_text(memory, path, MAX_TEXT_BYTES, NULL);
    return source->texts[which];
}

bool checkpoint_open(snug_context *context, const char *folder, checkpoint *source) {
    *source = (checkpoint){.memory = {.context = context}};
    source->folder = pool_format(&source->memory, "%s", folder);
    bool ok = source->folder && require_config(&source->memory, folder);
    for (int which = 0; ok && which < CHECKPOINT_FILE_COUNT; which++)
        ok = read_small_file(source, which);
    return ok;
}

static bool is_plain_name(const char *name) {
    return name && *name && *name != '.' && strlen(name) <= MAX_SHARD_NAME && !strpbrk(name, "/\\");
}

static bool list_shards(pool *memory, json_t *weight_map, snug_strings *names) {
    const char **items = POOL_ARRAY(memory, const char *, MAX_SHARDS);
    if (!items)
        return false;
    if (json_object_size(weight_map) == 0 || json_object_size(weight_map) > SAFETENSORS_MAX_TENSORS)
        return fail(memory->context, "the weight_map must list 1 to %d tensors", SAFETENSORS_MAX_TENSORS);
    size_t count = 0;
    const char *tensor;
    const json_t *value;
    json_object_foreach(weight_map, tensor, value) {
        const char *name = json_string_value(value);
        if (!is_plain_name(name))
            return fail(memory->context, "the shard of %s is not a plain file name within the folder", tensor);
        size_t known = count;
        while (known && strcmp(items[known - 1], name) != 0)
            known--;
        if (!known && count == MAX_SHARDS)
            return fail(memory->context, "past the limit of %d shards", MAX_SHARDS);
        if (!known && !(items[count++] = pool_format(memory, "%s", name)))
            return false;
    }
    *names = (snug_strings){items, count};
    return true;
}

bool checkpoint_read_index(pool *memory, const char *path, snug_strings *names) {
    json_t *index = limited_json_read(memory->context, path, MAX_JSON_BYTES);
    bool ok = index && (list_shards(memory, json_object_get(index, "weight_map"), names) ||
                        fail_within(memory->context, "%s", path));
    json_decref(index);
    return ok;
}

/* As in transformers, a single file wins over an index. */
static bool name_shards(pool *memory, const char *folder, snug_strings *names) {
    static const char *const single[] = {CHECKPOINT_WEIGHTS};
    *names = (snug_strings){single, 1};
    if (find_file(memory, folder, CHECKPOINT_WEIGHTS))
        return true;
    const char *index = find_file(memory, folder, CHECKPOINT_INDEX);
    return index ? checkpoint_read_index(memory, index, names)
                 : fail(memory->context, "%s has neither " CHECKPOINT_WEIGHTS " nor " CHECKPOINT_INDEX USE_A_GGUF,
                        folder);
}

bool checkpoint_list_files(pool *memory, const char *folder, snug_strings *paths) {
    snug_strings shards;
    if (!require_config(memory, folder) || !name_shards(memory, folder, &shards))
        return false;
    const char **items = POOL_ARRAY(memory, const char *, CHECKPOINT_FILE_COUNT + 1 + shards.count);
    if (!items)
        return false;
    size_t count = 0;
    for (size_t i = 0; i <= CHECKPOINT_FILE_COUNT; i++) {
        items[count] =
            find_file(memory, folder, i < CHECKPOINT_FILE_COUNT ? CHECKPOINT_FILE_NAMES[i] : CHECKPOINT_INDEX);
        count += items[count] != NULL;
    }
    for (size_t i = 0; i < shards.count; i++)
        items[count++] = pool_format(memory, "%s/%s", folder, shards.items[i]);
    *paths = (snug_strings){items, count};
    return !memory->failed;
}

static int compare_tensors(const void *a, const void *b) {
    return strcmp(((const checkpoint_tensor *)a)->tensor->name, ((const checkpoint_tensor *)b)->tensor->name);
}

static bool index_tensors(checkpoint *source, size_t total) {
    checkpoint_tensor *tensors = source->tensors = POOL_ARRAY(&source->memory, checkpoint_tensor, total);
    if (!tensors)
        return false;
    for (size_t shard = 0; shard < source->shard_count; shard++)
        for (size_t i = 0; i < source->shards[shard].tensor_count; i++)
            tensors[source->tensor_count++].tensor = &source->shards[shard].tensors[i];
    qsort(tensors, total, sizeof *tensors, compare_tensors);
    for (size_t i = 1; i < total; i++)
        if (compare_tensors(&tensors[i - 1], &tensors[i]) == 0)
            return fail(source->memory.context, "%s: tensor %s is in two shards", source->folder,
                        tensors[i].tensor->name);
    return true;
}

bool checkpoint_open_weights(checkpoint *source) {
    pool *memory = &source->memory;
    snug_strings names;
    if (!name_shards(memory, source->folder, &names) ||
        !(source->shards = POOL_ARRAY(memory, safetensors_file, names.count)))
        return false;
    size_t total = 0;
    for (size_t i = 0; i < names.count; i++) {
        const char *path = pool_format(memory, "%s/%s", source->folder, names.items[i]);
        if (!path || !safetensors_open(memory->context, path, &source->shards[source->shard_count++]))
            return false;
        if ((total += source->shards[i].tensor_count) > SAFETENSORS_MAX_TENSORS)
            return fail(memory->context, "%s is past the limit of %d tensors", source->folder, SAFETENSORS_MAX_TENSORS);
    }
    return index_tensors(source, total);
}

void checkpoint_close(checkpoint *source) {
    for (size_t i = 0; i < source->shard_count; i++)
        safetensors_close(&source->shards[i]);
    for (int which = 0; which < CHECKPOINT_FILE_COUNT; which++)
        json_decref(source->json[which]);
    pool_free(&source->memory);
    *source = (checkpoint){0};
}

const safetensors_tensor *checkpoint_take(checkpoint *source, const char *name) {
    checkpoint_tensor wanted = {.tensor = &(safetensors_tensor){.name = name}};
    checkpoint_tensor *found = bsearch(&wanted, source->tensors, source->tensor_count, sizeof wanted, compare_tensors);
    if (!found)
        return NULL;
    found->used = true;
    return found->tensor;
}
