#include "support/damage.h"

#include "format/model_writer.h"

#include <string.h>

static void set_key(model_writer *writer, damage change) {
    uint32_t *counts = POOL_ARRAY(&writer->memory, uint32_t, change.length);
    for (int i = 0; i < change.length; i++)
        counts[i] = (uint32_t)change.value;
    if (change.kind == SET_COUNT)
        model_set_u32(writer, change.name, (uint32_t)change.value);
    else if (change.kind == SET_REAL)
        model_set_f32(writer, change.name, (float)change.value);
    else if (change.kind == SET_WORD)
        model_set_string(writer, change.name, change.word);
    else if (change.kind == SET_LIST)
        model_set_array(writer, change.name, GGUF_TYPE_INT32, counts, change.length, sizeof *counts);
    else if (change.kind == SET_BYTES)
        model_set_array(writer, change.name, GGUF_TYPE_UINT8, counts, change.length, 1);
}

static void add_tensor(model_writer *writer, model_tensor tensor, damage change) {
    bool is_named = strcmp(tensor.name, change.name) == 0;
    if (is_named && change.kind == SET_EXTENT) {
        tensor.shape[change.length] = (int64_t)change.value;
        tensor.dimensions = MAX(tensor.dimensions, change.length + 1);
    }
    if (!is_named || change.kind != REMOVE)
        model_add_tensor(writer, tensor.name, is_named && change.kind == SET_TYPE ? (int)change.value : tensor.type.id,
                         tensor.dimensions, tensor.shape);
}

static const void *weights_of(pool *memory, const model_file *model, const model_tensor *tensor, damage change) {
    if (strcmp(tensor->name, change.name) != 0)
        return model_find_tensor(model, tensor->name)->data;
    float *values = pool_alloc(memory, tensor->bytes, 1);
    for (size_t i = 0; change.kind == SET_WEIGHTS && i < tensor->bytes / sizeof *values; i++)
        values[i] = (float)change.value;
    return values;
}

void damage_model(fixture *test, const char *whole, const char *path, damage change) {
    model_file model;
    model_writer writer = {.memory = {.context = test->context}};
    output_file file;
    assert_ok(test, model_open(test->context, whole, MODEL_WITH_DATA, &model));
    for (size_t i = 0; i < model.entry_count; i++)
        if (strcmp(model.entries[i].key, change.name) != 0)
            model_set_entry(&writer, &model.entries[i]);
    set_key(&writer, change);
    for (size_t i = 0; i < model.tensor_count; i++)
        add_tensor(&writer, model.tensors[i], change);
    assert_ok(test, output_open(test->context, path, &file) && model_write_header(&writer, &file));
    for (const model_tensor *tensor = writer.tensors; tensor < writer.tensors + writer.tensor_count; tensor++)
        assert_ok(test, output_write(&file, weights_of(&writer.memory, &model, tensor, change), tensor->bytes) &&
                            model_write_padding(&file));
    assert_ok(test, output_commit(&file));
    output_close(&file);
    model_writer_free(&writer);
    model_close(&model);
}
