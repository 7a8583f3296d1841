#include "source/overview.h"

#include "format/model_layout.h"

static json_t *count_or_null(const model_file *model, const char *name) {
    double value = model_entry_number(model_architecture_entry(model, name), 0, -1);
    return value >= 0 && value <= UINT32_MAX ? json_integer((json_int_t)value) : json_null();
}

bool overview_add(snug_context *context, const model_file *model, json_t *result) {
    pool memory = {.context = context};
    const model_entry *tokens = model_find_entry(model, "tokenizer.ggml.tokens");
    uint64_t weights = model_parameters(model), tensor_bytes = 0;
    for (size_t i = 0; i < model->tensor_count; i++)
        tensor_bytes += model->tensors[i].bytes;
    tensor_type commonest = commonest_type(model->tensors, model->tensor_count);
    const struct {
        const char *path;
        json_t *value;
    } facts[] = {
        {"model.name", result_text(model_string(model, "general.name", &memory))},
        {"model.architecture", result_text(model_string(model, "general.architecture", &memory))},
        {"model.layers", count_or_null(model, "block_count")},
        {"model.experts", count_or_null(model, "expert_count")},
        {"model.context_length", count_or_null(model, "context_length")},
        {"model.vocabulary", tokens ? json_integer((json_int_t)tokens->count) : json_null()},
        {"model.pre_tokenizer", result_text(model_string(model, "tokenizer.ggml.pre", &memory))},
        {"model.chat_template", json_boolean(model_find_entry(model, "tokenizer.chat_template"))},
        {"model.tied", json_boolean(model_is_tied(model))},
        {"model.type", json_string(commonest.name)},
        {"model.tensors", json_integer((json_int_t)model->tensor_count)},
        {"model.weights", json_integer((json_int_t)weights)},
        {"model.bytes", json_integer((json_int_t)model->bytes)},
        {"model.tensor_bytes", json_integer((json_int_t)tensor_bytes)},
        {"model.bits_per_weight", result_real(8.0 * (double)tensor_bytes / (double)weights)},
        {"model.file_bits_per_weight", result_real(8.0 * (double)model->bytes / (double)weights)},
    };
    bool ok = !memory.failed;
    for (size_t i = 0; i < COUNT_OF(facts); i++)
        ok = result_set(context, result, facts[i].path, facts[i].value) && ok;
    pool_free(&memory);
    return ok;
}
