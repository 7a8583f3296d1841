#include "engine/lender.h"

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
bool lend_weights(struct ggml_tensor *node, bool asking, void *user) {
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
