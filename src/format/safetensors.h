/* Reading one safetensors file: a 64-bit length, a JSON header, then the tensors' bytes. */
#pragma once

#include "base/file.h"

#include <jansson.h>

enum {
    SAFETENSORS_MAX_HEADER_BYTES = 32 << 20,
    SAFETENSORS_MAX_TENSORS = 1 << 17,
    SAFETENSORS_MAX_DIMENSIONS = 8,
};

typedef enum {
    SAFETENSORS_F32,
    SAFETENSORS_F16,
    SAFETENSORS_BF16,
    SAFETENSORS_F64,
    SAFETENSORS_F8_E4M3,
    SAFETENSORS_F8_E5M2,
    SAFETENSORS_F8_E8M0,
    SAFETENSORS_I8,
    SAFETENSORS_I16,
    SAFETENSORS_I32,
    SAFETENSORS_I64,
    SAFETENSORS_U8,
    SAFETENSORS_U16,
    SAFETENSORS_U32,
    SAFETENSORS_U64,
    SAFETENSORS_BOOL,
    SAFETENSORS_OTHER, /* such as F4: listed, but not readable */
} safetensors_type;

typedef struct {
    const char *name;
    safetensors_type type;
    const char *type_name; /* as the file spells it */
    int dimensions;
    int64_t shape[SAFETENSORS_MAX_DIMENSIONS]; /* outermost first, as in PyTorch; 1 past `dimensions` */
    uint64_t elements, bytes;
    const uint8_t *data; /* mapped, and not aligned */
} safetensors_tensor;

typedef struct {
    pool memory;
    const char *path;
    mapped_file mapped;
    json_t *header;
    safetensors_tensor *tensors; /* sorted by name */
    size_t tensor_count;
} safetensors_file;

/* Call safetensors_close whatever the outcome. */
bool safetensors_open(snug_context *context, const char *path, safetensors_file *file);
void safetensors_close(safetensors_file *file);
bool safetensors_has_magic(const char *path);

const safetensors_tensor *safetensors_find(const safetensors_file *file, const char *name);
/* A string from the header's __metadata__, or NULL. */
const char *safetensors_metadata(const safetensors_file *file, const char *key);
/* ggml's id for F32, F16 and BF16, and -1 for the rest. */
int safetensors_ggml_type(const safetensors_tensor *tensor);

/* Elements [first, first + count) of a tensor of any kind of float. NaNs and infinities pass through. */
bool safetensors_read_floats(snug_context *context, const safetensors_tensor *tensor, uint64_t first, uint64_t count,
                             float *values);
/* The same for elements that lie `spacing` apart. */
bool safetensors_read_spaced(snug_context *context, const safetensors_tensor *tensor, uint64_t first, uint64_t spacing,
                             uint64_t count, float *values);
/* What each of the 256 bytes means in one of the F8 types. */
void safetensors_byte_values(safetensors_type type, float *values);
