/* Reading a GGUF, whole or split. snug has a reader of its own because ggml's refuses ik_llama.cpp's types and a header
 * without its data, and has no limits fit for strangers' files. */
#pragma once

#include "base/file.h"
#include "base/hash.h"
#include "types/runtime.h"
#include "types/tensor_type.h"

#include <gguf.h>

enum {
    MODEL_MAX_TENSORS = 1 << 17,
    MODEL_MAX_ENTRIES = 1 << 14,
    MODEL_MAX_HEADER_BYTES = 1 << 30,
    MODEL_MAX_PARTS = 9999,
};

/* A key and its value. Scalars and strings count as one element. */
typedef struct {
    const char *key;
    bool is_array;
    enum gguf_type type; /* of the elements */
    uint64_t count;
    const uint8_t *elements; /* as stored: a string is a 64-bit length and its bytes */
    uint64_t element_bytes;
} model_entry;

typedef struct {
    const char *name;
    tensor_type type;
    int dimensions;
    int64_t shape[4]; /* columns first; 1 past `dimensions` */
    uint64_t bytes;
    const uint8_t *data; /* NULL when only the header was asked for */
} model_tensor;

/* It marks a GGUF that holds a model's keys, but only its outputs. */
#define MODEL_CAPTURE_KEY "snug.capture"

typedef struct {
    pool memory;
    const char **paths; /* of the parts, in order */
    mapped_file *parts;
    size_t part_count;
    runtime_kind runtime;  /* ik_llama.cpp, if any tensor has one of its types */
    bool is_converted;     /* it lies in the cache, whose path results leave out */
    uint64_t header_bytes; /* of the first part, with its padding */
    uint64_t bytes;        /* of all parts, as their headers describe them */
    uint64_t alignment;
    model_entry *entries; /* of the first part */
    size_t entry_count;
    model_tensor *tensors;
    size_t tensor_count;
    const model_tensor **by_name;
} model_file;

typedef enum {
    MODEL_WITH_DATA,   /* every tensor is present, and of a type that ggml knows or snug decodes */
    MODEL_HEADER_ONLY, /* the data may be missing, or of any of ik_llama.cpp's types */
} model_extent;

/* `path` may be any part of a split model. Call model_close whatever the outcome. */
bool model_open(snug_context *context, const char *path, model_extent extent, model_file *model);
/* One part alone, whatever its name, with its own keys and its data. */
bool model_open_part(snug_context *context, const char *path, model_file *part);
void model_close(model_file *model);
bool model_has_magic(const char *path);
/* The paths of all its parts, by the name alone. */
const char **model_part_paths(pool *memory, const char *path, size_t *part_count);

const model_entry *model_find_entry(const model_file *model, const char *key);
/* The entry "ARCHITECTURE.suffix", or NULL. */
const model_entry *model_architecture_entry(const model_file *model, const char *suffix);
const model_tensor *model_find_tensor(const model_file *model, const char *name);
/* Element `index` of an entry of any numeric type; `absent` if there is none. The entry may be NULL. */
double model_entry_number(const model_entry *entry, uint64_t index, double absent);
int64_t model_integer(const model_file *model, const char *key, int64_t absent);
/* A copy in `memory`, or NULL. */
const char *model_string(const model_file *model, const char *key, pool *memory);
/* The next string of an array. Start `cursor` at entry->elements. Not terminated. */
const char *model_next_string(const uint8_t **cursor, uint64_t *length);

/* Rows of all its matrices. */
/* The type that holds the most weights. F32 if there are no tensors. */
tensor_type commonest_type(const model_tensor *tensors, size_t count);
int64_t model_tensor_rows(const model_tensor *tensor);
int64_t model_tensor_weights(const model_tensor *tensor);
uint64_t model_tensor_bytes_as(const model_tensor *tensor, const tensor_type *type);
uint64_t model_parameters(const model_file *model);
uint64_t model_largest_tensor_bytes(const model_file *model);
/* "blk.3.attn_q.weight" is in layer 3 and of kind "attn_q". Outside the blocks the layer is -1. */
typedef struct {
    int layer;
    char kind[GGML_MAX_NAME];
} tensor_role;
tensor_role model_tensor_role(const char *name);

/* Rows as floats, on all cores. A NaN or infinity is an error that names the tensor. */
bool model_read_rows(snug_context *context, const model_tensor *tensor, int64_t first, int64_t count, float *values);
/* Adds each part to the result's inputs. */
bool model_add_inputs(snug_context *context, const model_file *model, const char *role, snug_result *result);
/* The same, and gives each part's hash. */
const digest *model_hash_inputs(pool *memory, const model_file *model, const char *role, snug_result *result);
/* The same by the hash of its first header alone, in the role "ROLE header": hashing the weights could take an hour. */
bool model_add_header_input(snug_context *context, const model_file *model, const char *role, snug_result *result);
