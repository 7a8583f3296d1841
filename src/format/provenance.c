#include "format/provenance.h"

/* Values of general.file_type. */
enum { FILE_F32 = 0, FILE_F16 = 1, FILE_BF16 = 32, FILE_MXFP4_MOE = 38, FILE_GUESSED = 1024 };

bool model_is_quantized(const model_file *model) {
    bool may_be_native = model_entry_number(model_architecture_entry(model, "expert_count"), 0, 0) > 1 &&
                         !model_find_entry(model, "snug.method");
    for (const model_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++)
        if (tensor->type.block > 1 && !(may_be_native && tensor->type.id == GGML_TYPE_MXFP4))
            return true;
    return false;
}

bool model_keys_say_quantized(const model_file *file) {
    int64_t type = model_integer(file, "general.file_type", FILE_F32);
    return model_is_quantized(file) || (type != FILE_F32 && type != FILE_F16 && type != FILE_BF16 &&
                                        type != FILE_MXFP4_MOE && type != FILE_GUESSED);
}
