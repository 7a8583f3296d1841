/* Telling a candidate's NaN, which is a verdict, from an error. */
#include "measure/gate_run.h"

bool gate_tensor_is_damaged(snug_context *context, const model_tensor *tensor) {
    if (context_error_kind(context) != ERROR_ORDINARY || !tensor_type_is_decodable(tensor->type.id))
        return false;
    pool memory = {.context = context};
    int64_t width = tensor->shape[0];
    float *values = POOL_ARRAY(&memory, float, width);
    bool damaged = false;
    for (int64_t row = 0; values && !damaged && row < model_tensor_rows(tensor); row++) {
        tensor_type_decode(tensor->type.id, tensor->data + row * tensor_type_row_bytes(&tensor->type, width), values,
                           width);
        damaged = !tensor_type_all_finite(GGML_TYPE_F32, values, width);
    }
    pool_free(&memory);
    return damaged;
}

bool gate_error_is_nan(snug_context *context, const char *candidate, const model_file *model) {
    if (!context_error_lies_in(context, candidate))
        return false;
    for (size_t i = 0; model && i < model->tensor_count; i++)
        if (gate_tensor_is_damaged(context, &model->tensors[i]))
            return true;
    return context_error_kind(context) == ERROR_NOT_FINITE;
}
