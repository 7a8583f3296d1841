#include "format/model_writer.h"

#include "base/size.h"
#include "base/text.h"
#include "format/model_layout.h"

#include <string.h>

void model_set_entry(model_writer *writer, const model_entry *entry) {
    size_t index = 0;
    while (index < writer->entry_count && strcmp(writer->entries[index].key, entry->key) != 0)
        index++;
    const char *key = pool_string(&writer->memory, entry->key, strlen(entry->key));
    model_entry *entries = writer->entries;
    if (index == writer->entry_count)
        entries = pool_grow(&writer->memory, entries, index, sizeof *entries);
    if (!key || !entries || !entry->elements)
        return;
    entries[index] = *entry;
    entries[index].key = key;
    writer->entries = entries;
    writer->entry_count = MAX(writer->entry_count, index + 1);
}

static void set_copy(model_writer *writer, model_entry entry, const void *elements, uint64_t bytes) {
    entry.elements = pool_copy(&writer->memory, elements, bytes);
    entry.element_bytes = bytes;
    model_set_entry(writer, &entry);
}

void model_set_u32(model_writer *writer, const char *key, uint32_t value) {
    set_copy(writer, (model_entry){.key = key, .type = GGUF_TYPE_UINT32, .count = 1}, &value, sizeof value);
}

void model_set_f32(model_writer *writer, const char *key, float value) {
    set_copy(writer, (model_entry){.key = key, .type = GGUF_TYPE_FLOAT32, .count = 1}, &value, sizeof value);
}

void model_set_bool(model_writer *writer, const char *key, bool value) {
    set_copy(writer, (model_entry){.key = key, .type = GGUF_TYPE_BOOL, .count = 1}, &(uint8_t){value}, 1);
}

void model_set_array(model_writer *writer, const char *key, enum gguf_type type, const void *elements, uint64_t count,
                     uint64_t element_size) {
    model_entry entry = {.key = key, .is_array = true, .type = type, .count = count};
    set_copy(writer, entry, elements, count * element_size);
}

static void add_integer(text *out, uint64_t value, size_t size) {
    text_add(out, &value, size);
}

static void add_string(text *out, const char *string) {
    add_integer(out, strlen(string), 8);
    text_add(out, string, strlen(string));
}

static void set_strings(model_writer *writer, const char *key, snug_strings values, bool is_array) {
    text stored = {0};
    for (size_t i = 0; i < values.count; i++)
        add_string(&stored, values.items[i]);
    model_entry entry = {.key = key, .is_array = is_array, .type = GGUF_TYPE_STRING, .count = values.count};
    set_copy(writer, entry, stored.bytes, stored.length);
    writer->memory.failed |= stored.failed;
    text_free(&stored);
}

void model_set_string(model_writer *writer, const char *key, const char *value) {
    set_strings(writer, key, (snug_strings){&value, 1}, false);
}

void model_set_strings(model_writer *writer, const char *key, snug_strings values) {
    set_strings(writer, key, values, true);
}

void model_remove_keys(model_writer *writer, const char *prefix) {
    size_t kept = 0;
    for (size_t i = 0; i < writer->entry_count; i++)
        if (strncmp(writer->entries[i].key, prefix, strlen(prefix)) != 0)
            writer->entries[kept++] = writer->entries[i];
    writer->entry_count = kept;
}

void model_copy_keys(model_writer *writer, const model_file *model) {
    for (size_t i = 0; i < model->entry_count; i++)
        model_set_entry(writer, &model->entries[i]);
    model_remove_keys(writer, "split.");
    model_remove_keys(writer, GGUF_KEY_GENERAL_ALIGNMENT);
}

void model_add_tensor(model_writer *writer, const char *name, int type, int dimensions, const int64_t *shape) {
    model_tensor *tensors = pool_grow(&writer->memory, writer->tensors, writer->tensor_count, sizeof *tensors);
    const char *copy = pool_string(&writer->memory, name, strlen(name));
    if (!tensors || !copy)
        return;
    model_tensor *tensor = &tensors[writer->tensor_count];
    *tensor = (model_tensor){.name = copy, .dimensions = dimensions, .shape = {1, 1, 1, 1}};
    memcpy(tensor->shape, shape, dimensions * sizeof *shape);
    *tensor = model_tensor_as_stored(tensor);
    writer->tensors = tensors;
    model_retype_tensor(writer, writer->tensor_count++, type);
}

void model_retype_tensor(model_writer *writer, size_t index, int type) {
    model_tensor *tensor = &writer->tensors[index];
    tensor->type = tensor_type_of(type);
    tensor->bytes = model_tensor_bytes_as(tensor, &tensor->type);
}

uint64_t model_padded_bytes(uint64_t bytes) {
    return round_up((int64_t)bytes, GGUF_DEFAULT_ALIGNMENT);
}

uint64_t model_writer_header_bytes(const model_writer *writer) {
    uint64_t bytes = 4 + 4 + 8 + 8;
    for (size_t i = 0; i < writer->entry_count; i++) {
        const model_entry *entry = &writer->entries[i];
        bytes += 8 + strlen(entry->key) + 4 + (entry->is_array ? 4 + 8 : 0) + entry->element_bytes;
    }
    for (size_t i = 0; i < writer->tensor_count; i++)
        bytes += 8 + strlen(writer->tensors[i].name) + 4 + 8 * writer->tensors[i].dimensions + 4 + 8;
    return model_padded_bytes(bytes);
}

uint64_t model_writer_file_bytes(const model_writer *writer) {
    uint64_t bytes = model_writer_header_bytes(writer);
    for (size_t i = 0; i < writer->tensor_count; i++)
        bytes += model_padded_bytes(writer->tensors[i].bytes);
    return bytes;
}

static void add_entry(text *out, const model_entry *entry) {
    add_string(out, entry->key);
    if (entry->is_array)
        add_integer(out, GGUF_TYPE_ARRAY, 4);
    add_integer(out, entry->type, 4);
    if (entry->is_array)
        add_integer(out, entry->count, 8);
    text_add(out, entry->elements, entry->element_bytes);
}

bool model_write_header(const model_writer *writer, output_file *file) {
    text out = {0};
    text_add(&out, GGUF_MAGIC, 4);
    add_integer(&out, GGUF_VERSION, 4);
    add_integer(&out, writer->tensor_count, 8);
    add_integer(&out, writer->entry_count, 8);
    for (size_t i = 0; i < writer->entry_count; i++)
        add_entry(&out, &writer->entries[i]);
    uint64_t offset = 0;
    for (size_t i = 0; i < writer->tensor_count; i++) {
        const model_tensor *tensor = &writer->tensors[i];
        add_string(&out, tensor->name);
        add_integer(&out, tensor->dimensions, 4);
        text_add(&out, tensor->shape, 8 * tensor->dimensions);
        add_integer(&out, tensor->type.id, 4);
        add_integer(&out, offset, 8);
        offset += model_padded_bytes(tensor->bytes);
    }
    bool ok = (!out.failed && !writer->memory.failed) || fail_out_of_memory(writer->memory.context);
    ok = ok && output_write(file, out.bytes, out.length) && model_write_padding(file);
    text_free(&out);
    return ok;
}

bool model_write_padding(output_file *file) {
    static const uint8_t zeros[GGUF_DEFAULT_ALIGNMENT] = {0};
    return output_write(file, zeros, model_padded_bytes(file->size) - file->size);
}

void model_writer_free(model_writer *writer) {
    pool_free(&writer->memory);
    *writer = (model_writer){.memory = writer->memory};
}
