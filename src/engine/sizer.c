/* Opening a model for sizing. libllama reads a stand-in of the full vocabulary and the types in question. It lives in
 * memory, so that no disk need hold a file of the model's length. */
#include "engine/sizes_weights.h"

#include "engine/stand_in.h"
#include "os/process.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int sizes_standard_type(const model_tensor *tensor) {
    return tensor->type.standard ? tensor->type.id : tensor->shape[0] % 32 ? GGML_TYPE_F16 : GGML_TYPE_Q4_0;
}

static int64_t count_in(const model_file *model, const char *suffix) {
    double value = model_entry_number(model_architecture_entry(model, suffix), 0, 0);
    return value >= 0 && value <= INT32_MAX ? (int64_t)value : -1;
}

/* libllama aborts on some values, where it should refuse them. */
static bool read_shape(engine_sizer *sizer) {
    enum { MAX_EXPERTS = 512, MAX_VOCABULARY = 1 << 24 };
    const model_file *model = sizer->model;
    const model_entry *tokens = model_find_entry(model, "tokenizer.ggml.tokens");
    sizer->layers = count_in(model, "block_count");
    sizer->width = count_in(model, "embedding_length");
    sizer->training_context = count_in(model, "context_length");
    sizer->experts = count_in(model, "expert_count");
    sizer->experts_used = count_in(model, "expert_used_count");
    sizer->vocabulary = tokens ? (int64_t)tokens->count : count_in(model, "vocab_size");
    if (sizer->layers < 1 || sizer->width < 1 || sizer->vocabulary < 1 || sizer->training_context < 1)
        return fail(sizer->memory.context,
                    "%s is not a language model: it lacks a block count, width, context length or vocabulary",
                    model->paths[0]);
    if (sizer->layers > MAX_LAYERS || sizer->vocabulary > MAX_VOCABULARY || sizer->experts > MAX_EXPERTS ||
        sizer->experts_used < (sizer->experts > 0) || sizer->experts_used > sizer->experts)
        return fail(sizer->memory.context, "%s: its numbers of layers, tokens or experts are beyond llama.cpp",
                    model->paths[0]);
    return true;
}

static bool describe(const engine_sizer *sizer, model_writer *writer) {
    const model_file *model = sizer->model;
    for (size_t i = 0; i < model->tensor_count; i++) {
        const model_tensor *tensor = &sizer->tensors[i];
        model_add_tensor(writer, tensor->name, sizes_standard_type(tensor), tensor->dimensions, tensor->shape);
    }
    return stand_in_set_keys(writer, model, sizer->vocabulary);
}

static bool write_stand_in(engine_sizer *sizer) {
    snug_context *context = sizer->memory.context;
    int descriptor = memory_file_open("snug-stand-in");
    if (descriptor < 0)
        return fail(context, "cannot make a file in memory: %s", strerror(errno));
    sizer->descriptor = descriptor;
    snprintf(sizer->path, sizeof sizer->path, "%s", descriptor_path(descriptor).text);
    output_file file = {.memory = {.context = context}, .path = "a file in memory", .descriptor = descriptor};
    model_writer writer = {.memory = {.context = context}};
    bool ok = describe(sizer, &writer) && model_write_header(&writer, &file) &&
              output_resize(&file, model_writer_file_bytes(&writer));
    model_writer_free(&writer);
    return ok;
}

bool engine_sizer_open(snug_context *context, const model_file *model, const tensor_type *types, engine_sizer *sizer) {
    *sizer = (engine_sizer){.memory = {.context = context}, .model = model};
    sizer->tensors = POOL_ARRAY(&sizer->memory, model_tensor, model->tensor_count);
    if (!sizer->tensors || !read_shape(sizer))
        return false;
    for (size_t i = 0; i < model->tensor_count; i++) {
        model_tensor *tensor = &sizer->tensors[i];
        *tensor = model->tensors[i];
        if (types) {
            tensor->bytes = model_tensor_bytes_as(tensor, &types[i]);
            tensor->type = types[i];
        }
        sizer->has_foreign_types |= !tensor->type.standard;
    }
    return write_stand_in(sizer);
}

void engine_sizer_close(engine_sizer *sizer) {
    if (sizer->path[0])
        close(sizer->descriptor);
    pool_free(&sizer->memory);
    *sizer = (engine_sizer){0};
}
