#include "engine/logits.h"

#include "engine/backend.h"

#include <string.h>

bool engine_row_logits(snug_context *context, const model_file *model, token_row row, int64_t vocabulary,
                       float *logits) {
    struct llama_context_params parameters = llama_context_default_params();
    parameters.n_ctx = parameters.n_batch = parameters.n_ubatch = (uint32_t)row.length;
    parameters.type_k = parameters.type_v = GGML_TYPE_F32;
    parameters.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct llama_model *loaded = engine_load_model(context, model->paths[0], engine_cpu_model_parameters());
    struct llama_context *state = loaded ? engine_new_context(context, loaded, parameters) : NULL;
    bool ok = state && (llama_vocab_n_tokens(llama_model_get_vocab(loaded)) == vocabulary ||
                        fail(context, "the tokenizer and the head differ in their number of tokens"));
    ok = ok && engine_decode(context, state, row.tokens, 0, row.length, true);
    if (ok)
        memcpy(logits, llama_get_logits(state), row.length * vocabulary * sizeof *logits);
    llama_free(state);
    llama_model_free(loaded);
    return ok;
}
