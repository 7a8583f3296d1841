#include "convert/checkpoint.h"

#include "base/limited_json.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_JSON_BYTES = 64 << 20, MAX_TEXT_BYTES = 4 << 20, MAX_SHARDS = 999, MAX_SHARD_NAME = 200 };
/* The largest Qwen3.5 in FP8 has a tensor and its scales for each matrix of 512 experts in 61 layers. */
enum { CHECKPOINT_MAX_TENSORS = 1 << 19 };

const char *const CHECKPOINT_FILE_NAMES[CHECKPOINT_FILE_COUNT] = {
    [CHECKPOINT_CONFIG] = "config.json",
    [CHECKPOINT_ADAPTER_CONFIG] = "adapter_config.json",
    [CHECKPOINT_TOKENIZER] = "tokenizer.json",
    [CHECKPOINT_SENTENCEPIECE] = "tokenizer.model",
    [CHECKPOINT_ADDED_TOKENS] = "added_tokens.json",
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
    return find_file(memory, folder, CHECKPOINT_FILE_NAMES[CHECKPOINT_CONFIG]) ||
           fail(memory->context, "the folder %s has no config.json; name a checkpoint's folder or a GGUF file", folder);
}

static bool has_weights(pool *memory, const char *folder) {
    return find_file(memory, folder, CHECKPOINT_WEIGHTS) || find_file(memory, folder, CHECKPOINT_INDEX);
}

bool checkpoint_name_base(pool *memory, const char *folder, const char **base) {
    snug_context *context = memory->context;
    const char *path = find_file(memory, folder, CHECKPOINT_FILE_NAMES[CHECKPOINT_ADAPTER_CONFIG]);
    bool is_adapter = find_file(memory, folder, ADAPTER_WEIGHTS), is_model = has_weights(memory, folder);
    *base = NULL;
    if (!path || (!is_adapter && find_file(memory, folder, CHECKPOINT_FILE_NAMES[CHECKPOINT_CONFIG])))
        return !memory->failed;
    if (is_model && is_adapter)
        return fail(context,
                    "%s holds both a model and an adapter, which may be merged into it already; move the "
                    "adapter's files to a folder of their own, and name the one that you mean",
                    folder);
    json_t *config = limited_json_read(context, path, MAX_TEXT_BYTES);
    const char *name = json_string_value(json_object_get(config, "base_model_name_or_path"));
    const char *revision = json_string_value(json_object_get(config, "revision"));
    const char *beside = name && *name && *name != '/' ? pool_format(memory, "%s/../%s", folder, name) : NULL;
    if (!name || !*name)
        context_record_error(context, "%s holds an adapter, and needs base_model_name_or_path in adapter_config.json",
                             folder);
    else if (file_is_folder(name) || !beside || !file_is_folder(beside))
        *base = revision && !file_is_folder(name) ? pool_format(memory, "%s@%s", name, revision)
                                                  : pool_format(memory, "%s", name);
    else
        *base = beside;
    json_decref(config);
    return *base;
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

/* An adapter's own files win, since training may have added tokens or a chat template. */
static const char *find_small_file(checkpoint *source, checkpoint_file which) {
    const char *name = CHECKPOINT_FILE_NAMES[which];
    const json_t *inline_template = json_object_get(source->json[CHECKPOINT_TOKENIZER_CONFIG], "chat_template");
    bool is_replaced = source->adapter && which >= CHECKPOINT_CHAT_TEMPLATE_JSON && which <= CHECKPOINT_TOOL_TEMPLATE &&
                       inline_template && !json_is_null(inline_template) &&
                       find_file(&source->memory, source->adapter, CHECKPOINT_FILE_NAMES[CHECKPOINT_TOKENIZER_CONFIG]);
    const char *own =
        source->adapter && which != CHECKPOINT_CONFIG ? find_file(&source->memory, source->adapter, name) : NULL;
    if (own || which == CHECKPOINT_ADAPTER_CONFIG || is_replaced)
        return own;
    return find_file(&source->memory, source->folder, name);
}

static bool read_small_file(checkpoint *source, checkpoint_file which, const char *path) {
    pool *memory = &source->memory;
    if (!(source->paths[which] = path) || which == CHECKPOINT_SENTENCEPIECE)
        return !memory->failed;
    if (strstr(CHECKPOINT_FILE_NAMES[which], ".json"))
        return (source->json[which] = limited_json_read(memory->context, path, MAX_JSON_BYTES));
    source->texts[which] =
        which == CHECKPOINT_CARD ? read_card(memory, path) : file_read_text(memory, path, MAX_TEXT_BYTES, NULL);
    return source->texts[which];
}

bool checkpoint_open(snug_context *context, const char *folder, const char *base, checkpoint *source) {
    *source = (checkpoint){.memory = {.context = context}};
    pool *memory = &source->memory;
    if (!base && !checkpoint_name_base(memory, folder, &base))
        return false;
    if (base && !file_is_folder(base))
        return fail(context,
                    "%s holds an adapter, and there is no folder of its base, %s; correct "
                    "base_model_name_or_path in adapter_config.json",
                    folder, base);
    source->folder = pool_format(memory, "%s", base ? base : folder);
    source->adapter = base ? pool_format(memory, "%s", folder) : NULL;
    bool ok = !memory->failed && require_config(memory, source->folder);
    for (int which = 0; ok && which < CHECKPOINT_FILE_COUNT; which++)
        ok = read_small_file(source, which, find_small_file(source, which));
    return ok;
}

static bool is_plain_name(const char *name) {
    return name && *name && *name != '.' && strlen(name) <= MAX_SHARD_NAME && !strpbrk(name, "/\\");
}

static bool list_shards(pool *memory, json_t *weight_map, snug_strings *names) {
    const char **items = POOL_ARRAY(memory, const char *, MAX_SHARDS);
    if (!items)
        return false;
    if (json_object_size(weight_map) == 0 || json_object_size(weight_map) > CHECKPOINT_MAX_TENSORS)
        return fail(memory->context, "the weight_map must list 1 to %d tensors", CHECKPOINT_MAX_TENSORS);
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
    return index
               ? checkpoint_read_index(memory, index, names)
               : fail(memory->context,
                      "%s has neither " CHECKPOINT_WEIGHTS " nor " CHECKPOINT_INDEX "; save it as safetensors", folder);
}

/* `items` has room for them. */
static size_t list_present(pool *memory, const char *folder, const char **items) {
    size_t count = 0;
    for (size_t i = 0; i <= CHECKPOINT_FILE_COUNT; i++) {
        items[count] =
            find_file(memory, folder, i < CHECKPOINT_FILE_COUNT ? CHECKPOINT_FILE_NAMES[i] : CHECKPOINT_INDEX);
        count += items[count] != NULL;
    }
    return count;
}

bool checkpoint_list_files(pool *memory, const char *folder, snug_strings *paths) {
    snug_strings shards = {0};
    const char *base = NULL;
    if (!checkpoint_name_base(memory, folder, &base))
        return false;
    const char *model = !base ? folder : file_is_folder(base) ? base : NULL;
    if (model && !(require_config(memory, model) && name_shards(memory, model, &shards)))
        return false;
    const char **items = POOL_ARRAY(memory, const char *, 2 * (CHECKPOINT_FILE_COUNT + 2) + shards.count);
    if (!items)
        return false;
    size_t count = base ? list_present(memory, folder, items) : 0;
    if (base)
        items[count++] = pool_format(memory, "%s/" ADAPTER_WEIGHTS, folder);
    count += model ? list_present(memory, model, items + count) : 0;
    for (size_t i = 0; i < shards.count; i++)
        items[count++] = pool_format(memory, "%s/%s", model, shards.items[i]);
    *paths = (snug_strings){items, count};
    return !memory->failed;
}

/* Models with images put their text model under language_model, in several ways. */
static const char *plain_name(pool *memory, const char *name) {
    static const char *const CHANGES[][2] = {
        {ADAPTER_PREFIX, ""}, {"language_model.", ""}, {"model.mtp.", "mtp."}, {".base_layer.", "."}};
    for (size_t i = 0; i < COUNT_OF(CHANGES); i++)
        for (const char *at;
             name && strlen(name) < 2 * (size_t)CHECKPOINT_MAX_NAME && (at = strstr(name, CHANGES[i][0]));)
            name = pool_format(memory, "%.*s%s%s", (int)(at - name), name, CHANGES[i][1], at + strlen(CHANGES[i][0]));
    return name;
}

static int compare_tensors(const void *a, const void *b) {
    return strcmp(((const checkpoint_tensor *)a)->name, ((const checkpoint_tensor *)b)->name);
}

static checkpoint_tensor *find_tensor(const checkpoint *source, const char *name) {
    checkpoint_tensor wanted = {.name = name};
    return bsearch(&wanted, source->tensors, source->tensor_count, sizeof wanted, compare_tensors);
}

/* Where the base ties them, an adapter that has trained a copy of the embedding leaves the old one as the head. */
static bool keeps_old_head(const checkpoint *source, const safetensors_file *adapter) {
    bool has_head = find_tensor(source, CHECKPOINT_HEAD);
    for (size_t i = 0; i < adapter->tensor_count; i++)
        has_head = has_head || string_ends_with(adapter->tensors[i].name, CHECKPOINT_HEAD) ||
                   string_ends_with(adapter->tensors[i].name, "lm_head.base_layer.weight");
    return !has_head && !json_is_true(json_object_get(source->json[CHECKPOINT_ADAPTER_CONFIG], "ensure_weight_tying"));
}

/* An adapter's tensor replaces the base's of the same name. */
static bool index_tensors(checkpoint *source, const safetensors_file *files, size_t file_count, bool are_adapters) {
    checkpoint_tensor *tensors = source->tensors;
    size_t count = source->tensor_count;
    for (const safetensors_file *file = files; file < files + file_count; file++) {
        for (const safetensors_tensor *tensor = file->tensors; tensor < file->tensors + file->tensor_count; tensor++) {
            checkpoint_tensor added = {plain_name(&source->memory, tensor->name), tensor, false, are_adapters};
            if (!added.name)
                return false;
            checkpoint_tensor *replaced = find_tensor(source, added.name);
            if (replaced && strcmp(added.name, CHECKPOINT_EMBEDDING) == 0 && keeps_old_head(source, file))
                tensors[count++] = (checkpoint_tensor){CHECKPOINT_HEAD, replaced->tensor, false, false};
            *(replaced ? replaced : &tensors[count++]) = added;
        }
    }
    qsort(tensors, source->tensor_count = count, sizeof *tensors, compare_tensors);
    for (size_t i = 1; i < count; i++)
        if (compare_tensors(&tensors[i - 1], &tensors[i]) == 0)
            return fail(source->memory.context, "%s: tensor %s is in two shards", source->folder, tensors[i].name);
    return true;
}

static bool open_shard(checkpoint *source, const char *folder, const char *name, size_t *total) {
    snug_context *context = source->memory.context;
    const char *path = pool_format(&source->memory, "%s/%s", folder, name);
    if (!path || !safetensors_open(context, path, &source->shards[source->shard_count++]))
        return false;
    return (*total += source->shards[source->shard_count - 1].tensor_count) <= CHECKPOINT_MAX_TENSORS ||
           fail(context, "%s is past the limit of %d tensors", folder, CHECKPOINT_MAX_TENSORS);
}

bool checkpoint_open_weights(checkpoint *source) {
    pool *memory = &source->memory;
    snug_strings names;
    if (!name_shards(memory, source->folder, &names) ||
        !(source->shards = POOL_ARRAY(memory, safetensors_file, names.count + 1)))
        return false;
    size_t total = 0;
    for (size_t i = 0; i < names.count; i++)
        if (!open_shard(source, source->folder, names.items[i], &total))
            return false;
    return (!source->adapter || open_shard(source, source->adapter, ADAPTER_WEIGHTS, &total)) &&
           (source->tensors = POOL_ARRAY(memory, checkpoint_tensor, total)) &&
           index_tensors(source, source->shards, names.count, false) &&
           (!source->adapter || index_tensors(source, source->shards + names.count, 1, true));
}

void checkpoint_close(checkpoint *source) {
    for (size_t i = 0; i < source->shard_count; i++)
        safetensors_close(&source->shards[i]);
    for (int which = 0; which < CHECKPOINT_FILE_COUNT; which++)
        json_decref(source->json[which]);
    pool_free(&source->memory);
    *source = (checkpoint){0};
}

const char *checkpoint_class(const checkpoint *source) {
    return json_string_value(json_array_get(json_object_get(source->json[CHECKPOINT_CONFIG], "architectures"), 0));
}

const safetensors_tensor *checkpoint_find(const checkpoint *source, const char *name) {
    const checkpoint_tensor *found = find_tensor(source, name);
    return found ? found->tensor : NULL;
}

const safetensors_tensor *checkpoint_take(checkpoint *source, const char *name) {
    checkpoint_tensor *found = find_tensor(source, name);
    if (!found)
        return NULL;
    found->used = true;
    return found->tensor;
}
