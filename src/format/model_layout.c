#include "format/model_layout.h"

#include "base/text.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

const model_tensor *model_embedding(const model_file *model) {
    return model_find_tensor(model, "token_embd.weight");
}

int64_t model_width(const model_file *model) {
    const model_tensor *embedding = model_embedding(model);
    return embedding ? embedding->shape[0] : 0;
}

int64_t model_vocabulary_rows(const model_file *model) {
    const model_tensor *embedding = model_embedding(model);
    return embedding ? embedding->shape[1] : 0;
}

bool model_is_tied(const model_file *model) {
    return model_embedding(model) && !model_find_tensor(model, "output.weight");
}

bool model_tensor_is_expert_stack(const model_tensor *tensor) {
    return tensor->dimensions == 3 && string_ends_with(tensor->name, "exps.weight");
}

static bool is_grouped(const model_tensor *tensor) {
    return string_ends_with(tensor->name, ".attn_output_a.weight");
}

void model_part_grouped_tensors(model_file *model) {
    double groups = model_entry_number(model_architecture_entry(model, "attention.output_group_count"), 0, 1);
    for (size_t i = 0; groups >= 2 && i < model->tensor_count; i++) {
        model_tensor *tensor = &model->tensors[i];
        if (!is_grouped(tensor) || tensor->dimensions != 2 || fmod((double)tensor->shape[1], floor(groups)) != 0)
            continue;
        tensor->dimensions = 3;
        tensor->shape[2] = (int64_t)groups;
        tensor->shape[1] /= tensor->shape[2];
    }
}

model_tensor model_tensor_as_stored(const model_tensor *tensor) {
    model_tensor stored = *tensor;
    if (tensor->dimensions == 3 && is_grouped(tensor)) {
        stored.dimensions = 2;
        stored.shape[1] *= stored.shape[2];
        stored.shape[2] = 1;
    }
    return stored;
}

int64_t model_longest_compression(const model_file *model) {
    enum { LIMIT = 4096 }; /* libllama takes only 4 and 128 */
    const model_entry *ratios = model_architecture_entry(model, "attention.compress_ratios");
    double longest = 0;
    for (uint64_t i = 0; ratios && i < ratios->count; i++)
        longest = fmax(longest, model_entry_number(ratios, i, 0));
    return (int64_t)fmin(longest, LIMIT);
}

const model_tensor *model_gate_of(const model_file *model, const model_tensor *up) {
    const char *kind = strstr(up->name, ".ffn_up");
    if (!kind)
        return NULL;
    char name[GGML_MAX_NAME + 8];
    snprintf(name, sizeof name, "%.*s.ffn_gate%s", (int)(kind - up->name), up->name, kind + strlen(".ffn_up"));
    return model_find_tensor(model, name);
}

bool model_has_quantized_weights(const model_file *model) {
    for (size_t i = 0; i < model->tensor_count; i++)
        if (model->tensors[i].type.block > 1)
            return true;
    return false;
}

runtime_kind tensors_runtime(const model_tensor *tensors, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!tensors[i].type.standard)
            return RUNTIME_IK;
    return RUNTIME_LLAMA;
}
