/* A model's folder as transformers saves it: small files that describe the model, and shards that hold its weights. */
#pragma once

#include "format/safetensors.h"

/* The end of every refusal of a model that snug cannot convert. */
#define USE_A_GGUF "; if it predicts text from left to right, try a GGUF of it from llama.cpp's converter"
#define CHECKPOINT_WEIGHTS "model.safetensors"
#define CHECKPOINT_INDEX "model.safetensors.index.json"

typedef enum {
    CHECKPOINT_CONFIG,
    CHECKPOINT_TOKENIZER,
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
    const safetensors_tensor *tensor;
    bool used;
} checkpoint_tensor;

typedef struct {
    pool memory;
    const char *folder;
    json_t *json[CHECKPOINT_FILE_COUNT];      /* NULL where the file is absent, or is not JSON */
    const char *texts[CHECKPOINT_FILE_COUNT]; /* the others */
    safetensors_file *shards;
    size_t shard_count;
    checkpoint_tensor *tensors; /* of all shards, sorted by name */
    size_t tensor_count;
} checkpoint;

/* Reads the small files. Call checkpoint_close whatever the outcome. */
bool checkpoint_open(snug_context *context, const char *folder, checkpoint *source);
bool checkpoint_open_weights(checkpoint *source);
void checkpoint_close(checkpoint *source);

/* The shards that the index at `path` names, each once. All are plain names, so none leads out of the folder. */
bool checkpoint_read_index(pool *memory, const char *path, snug_strings *names);
/* The path of every file that a conversion reads. */
bool checkpoint_list_files(pool *memory, const char *folder, snug_strings *paths);

/* Marks the tensor as used. NULL if there is none. */
const safetensors_tensor *checkpoint_take(checkpoint *source, const char *name);
