/* Writing a GGUF: set keys and declare tensors, write the header, then each tensor's bytes in order. Start with
 * `model_writer writer = {.memory = {.context = context}}`. A failed addition shows in model_write_header. */
#pragma once

#include "base/output.h"
#include "format/model_file.h"

typedef struct {
    pool memory;
    model_entry *entries;
    size_t entry_count;
    model_tensor *tensors; /* a type may change until the header is written: see model_retype_tensor */
    size_t tensor_count;
} model_writer;

/* Each replaces a key of the same name, and copies the value. */
void model_set_string(model_writer *writer, const char *key, const char *value);
void model_set_u32(model_writer *writer, const char *key, uint32_t value);
void model_set_f32(model_writer *writer, const char *key, float value);
void model_set_bool(model_writer *writer, const char *key, bool value);
void model_set_array(model_writer *writer, const char *key, enum gguf_type type, const void *elements, uint64_t count,
                     uint64_t element_size);
void model_set_strings(model_writer *writer, const char *key, snug_strings values);
/* Borrows the entry's bytes. */
void model_set_entry(model_writer *writer, const model_entry *entry);
void model_remove_keys(model_writer *writer, const char *prefix);
/* Every key of `model`, borrowed, but for those of its split and its alignment, which describe that file alone. */
void model_copy_keys(model_writer *writer, const model_file *model);

void model_add_tensor(model_writer *writer, const char *name, int type, int dimensions, const int64_t *shape);
void model_retype_tensor(model_writer *writer, size_t index, int type);

/* With padding: the offset of the first tensor. */
uint64_t model_writer_header_bytes(const model_writer *writer);
uint64_t model_writer_file_bytes(const model_writer *writer);
/* What a tensor of this many bytes takes in the file. */
uint64_t model_padded_bytes(uint64_t bytes);

bool model_write_header(const model_writer *writer, output_file *file);
/* Call after a tensor's last byte. */
bool model_write_padding(output_file *file);
void model_writer_free(model_writer *writer);
