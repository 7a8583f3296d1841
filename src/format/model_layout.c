#include "format/model_layout.h"

#include "base/text.h"

#include <stdio.h>
#include <string.h>

const model_tensor *model_embedding(const model_file *model) {
    return model_find_tensor(model, "token_embd.weight");
}

int64_t model_width(const model_file *model) {
    const model_tensor *embedding = model_embedding(model);
    return embedding ? embedding->shape[0] : 0;
}

bool model_is_tied(const model_file *model) {
    return model_embedding(model) && !model_find_tensor(model, "output.weight");
}

bool model_tensor_is_expert_stack(const model_tensor *tensor) {
    return tensor->dimensions == 3 && string_ends_with(tensor->name, "exps.weight");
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
