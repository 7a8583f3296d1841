/* libllama runs a stand-in, and each node is pointed at the model's own weights just before it is computed. */
#include "engine/logits.h"

#include "engine/stand_in.h"

#include <string.h>

typedef struct {
    snug_context *context;
    const model_file *model;
    bool failed;
} lender;

static const model_tensor *weight_behind(lender *self, const struct ggml_tensor *source) {
    const struct ggml_tensor *root = source && source->view_src ? source->view_src : source;
    if (!root || !root->buffer || ggml_backend_buffer_get_usage(root->buffer) != GGML_BACKEND_BUFFER_USAGE_WEIGHTS)
        return NULL;
    const model_tensor *weight = model_find_tensor(self->model, root->name);
    if (weight && ggml_nbytes(root) <= weight->bytes)
        return weight;
    self->failed = true;
    return fail_null(self->context, "llama.cpp uses a weight %s that the file lacks, or has too few rows of",
                     root->name);
}

/* Asked before a node is computed; if the answer is yes, told again after. */
static bool lend_weights(struct ggml_tensor *node, bool asking, void *user) {
    lender *self = user;
    bool reads_weights = false;
    for (int i = 0; i < GGML_MAX_SRC; i++) {
        const model_tensor *weight = weight_behind(self, node->src[i]);
        if (weight && asking)
            node->src[i]->data = (void *)(weight->data + node->src[i]->view_offs);
        else if (weight)
            file_release_pages(weight->data, weight->bytes);
        reads_weights |= weight != NULL;
    }
    return asking ? reads_weights : context_running(self->context);
}

bool engine_row_logits(snug_context *context, const model_file *model, token_row row, int64_t vocabulary,
                       float *logits) {
    lender weights = {context, model, false};
    struct llama_model *loaded = stand_in_load(context, model, vocabulary);
    struct llama_context *state = loaded ? stand_in_start(context, loaded, row.length, lend_weights, &weights) : NULL;
    bool ok = state && engine_decode(context, state, row.tokens, 0, row.length, true) && !weights.failed;
    if (ok)
        memcpy(logits, llama_get_logits(state), row.length * vocabulary * sizeof *logits);
    llama_free(state);
    llama_model_free(loaded);
    return ok;
}
