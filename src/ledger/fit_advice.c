/* Whether `ledger` may send a user to `fit`. */
#include "ledger/ledger.h"

#include "engine/graph_capture.h"
#include "format/protected_tensor.h"
#include "ledger/budget.h"

enum { CAPTURED_TOKENS = 32 };

/* Small, but not the smallest: `fit` needs room for the tensors that it keeps off some types. */
static tensor_type small_type(const model_tensor *tensor) {
    static const int SMALL[] = {GGML_TYPE_IQ2_XXS, GGML_TYPE_Q4_0};
    for (size_t i = 0; i < COUNT_OF(SMALL) && !tensor_protection(tensor); i++) {
        tensor_type type = tensor_type_of(SMALL[i]);
        if (tensor_type_fits(&type, tensor->shape) && tensor_type_bits(&type) < tensor_type_bits(&tensor->type))
            return type;
    }
    return tensor->type;
}

static bool small_file_fits(pool *memory, const machine_budget *budget) {
    const model_file *model = budget->model;
    tensor_type *types = POOL_ARRAY(memory, tensor_type, model->tensor_count);
    for (size_t i = 0; types && i < model->tensor_count; i++)
        types[i] = small_type(&model->tensors[i]);
    return types && budget_holds(budget, types);
}

/* `fit` also needs the weights, in types that it can read, and a model that predicts text. */
static bool fit_would_succeed(snug_context *context, const source_gguf *found, const snug_serving *given) {
    pool memory = {.context = context};
    model_file model = {0};
    machine_budget budget = {0};
    int nodes = 0;
    bool succeeds = model_open(context, found->path, found->is_header ? MODEL_HEADER_ONLY : MODEL_WITH_DATA, &model) &&
                    model.runtime == RUNTIME_LLAMA && budget_plan(context, &model, given, &budget) &&
                    small_file_fits(&memory, &budget) && graph_capture(&memory, &model, CAPTURED_TOKENS, &nodes);
    budget_free(&budget);
    pool_free(&memory);
    model_close(&model);
    context_forget_error(context);
    return succeeds;
}

json_t *fit_advice(snug_context *context, const char *source, const source_gguf *found, const snug_serving *given) {
    if (!fit_would_succeed(context, found, given))
        return context_running(context) ? json_null() : NULL;
    pool memory = {.context = context};
    json_t *command = settings_fit_command(&memory, given, found->is_cached ? source : found->path);
    pool_free(&memory);
    return command;
}
