/* A model's folder as transformers saves it: small files that describe the model, and shards that hold its weights. */
#pragma once

#include "format/safetensors.h"

#define CHECKPOINT_WEIGHTS "model.safetensors"
#define CHECKPOINT_INDEX "model.safetensors.index.json"
#define ADAPTER_WEIGHTS "adapter_model.safetensors"
#define ADAPTER_PREFIX "base_model.model."
#define CHECKPOINT_EMBEDDING "model.embed_tokens.weight"
#define CHECKPOINT_HEAD "lm_head.weight"

/* Of the tensors that snug looks for. */
enum { CHECKPOINT_MAX_NAME = 128 };

typedef enum {
    CHECKPOINT_CONFIG,
    CHECKPOINT_ADAPTER_CONFIG,
    CHECKPOINT_TOKENIZER,
    CHECKPOINT_SENTENCEPIECE,
    CHECKPOINT_ADDED_TOKENS,
    CHECKPOINT_TOKENIZER_CONFIG,
    CHECKPOINT_SPECIAL_TOKENS,
    CHECKPOINT_GENERATION_CONFIG,
    CHECKPOINT_CHAT_TEMPLATE_JSON,
    CHECKPOINT_CHAT_TEMPLATE,
    CHECKPOINT_TOOL_TEMPLATE,
    CHECKPOINT_CARD,
    CHECKPOINT_FILE_COUNT,
} checkpoint_file;

extern const char *const CHECKPOINT_FILE_NAMES[CHECKPOINT_FILE_COUNT];

typedef struct {
    const char *name; /* as in a text model of its own, and without an adapter's prefix */
    const safetensors_tensor *tensor;
    bool used, is_adapters;
} checkpoint_tensor;

typedef struct {
    pool memory;
    const char *folder;                       /* with the weights: for an adapter, its base's */
    const char *adapter;                      /* the adapter's folder, or NULL */
    bool is_foreign;                          /* it has failed for something that llama.cpp's converter may have */
    const char *paths[CHECKPOINT_FILE_COUNT]; /* NULL where the file is absent */
    json_t *json[CHECKPOINT_FILE_COUNT];      /* NULL where the file is absent, or is not JSON */
    const char *texts[CHECKPOINT_FILE_COUNT]; /* the others, but for tokenizer.model */
    safetensors_file *shards;
    size_t shard_count;
    checkpoint_tensor *tensors; /* of all shards, sorted by name */
    size_t tensor_count;
} checkpoint;

#define fail_foreign(source, ...) ((source)->is_foreign = true, fail((source)->memory.context, __VA_ARGS__))

/* What an adapter's folder says of its base: a folder if one of that name exists, and else the name as it stands, with
 * @REVISION if it gives one. `*base` is NULL for any other folder. */
bool checkpoint_name_base(pool *memory, const char *folder, const char **base);

/* Reads the small files. For an adapter, `base` is its base's folder; NULL stands for the one that it names. Call
 * checkpoint_close whatever the outcome. */
bool checkpoint_open(snug_context *context, const char *folder, const char *base, checkpoint *source);
bool checkpoint_open_weights(checkpoint *source);
void checkpoint_close(checkpoint *source);

/* The shards that the index at `path` names, each once. All are plain names, so none leads out of the folder. */
bool checkpoint_read_index(pool *memory, const char *path, snug_strings *names);
/* The path of every file that a conversion reads, with those of a base that the folder names by its path. */
bool checkpoint_list_files(pool *memory, const char *folder, snug_strings *paths);

/* The first of config.json's architectures, or NULL. */
const char *checkpoint_class(const checkpoint *source);
/* NULL if there is none. */
const safetensors_tensor *checkpoint_find(const checkpoint *source, const char *name);
/* The same, and marks the tensor as used. */
const safetensors_tensor *checkpoint_take(checkpoint *source, const char *name);
