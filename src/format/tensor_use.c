#include "format/tensor_use.h"

#include "format/model_layout.h"
#include "format/protected_tensor.h"

#include <math.h>
#include <string.h>

bool tensor_is_lookup(const model_tensor *tensor) {
    static const char *const KINDS[] = {"token_embd", "position_embd", "token_types", "per_layer_token_embd"};
    tensor_role role = model_tensor_role(tensor->name);
    for (size_t i = 0; role.layer < 0 && i < COUNT_OF(KINDS); i++)
        if (strcmp(role.kind, KINDS[i]) == 0)
            return true;
    return false;
}

bool model_tensor_takes(const model_tensor *tensor, const tensor_type *type) {
    return tensor_type_fits(type, tensor->shape) && (type->row_group == 1 || !tensor_is_lookup(tensor));
}

double tensor_matrices_met(const model_file *model, const model_tensor *tensor) {
    const model_entry *used = model_architecture_entry(model, "expert_used_count");
    return model_entry_number(model_tensor_is_expert_stack(tensor) ? used : NULL, 0, (double)tensor->shape[2]);
}

int model_layers_that_run(const model_file *model) {
    double end = model_entry_number(model_architecture_entry(model, "block_count"), 0, INFINITY) -
                 model_entry_number(model_architecture_entry(model, "nextn_predict_layers"), 0, 0);
    for (const model_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++) {
        int layer = model_tensor_role(tensor->name).layer;
        if (layer >= 0 && strstr(tensor->name, ".nextn."))
            end = fmin(end, layer);
    }
    int layers = 0;
    for (const model_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++) {
        int layer = model_tensor_role(tensor->name).layer;
        if (layer < end && !tensor_protection(tensor))
            layers = MAX(layers, layer + 1);
    }
    return layers;
}
