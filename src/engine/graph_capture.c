#include "engine/graph_capture.h"

#include "engine/stand_in.h"

#include <string.h>

enum { STAND_IN_VOCABULARY = 32 };

typedef struct {
    pool *memory;
    const model_file *model;
    const int32_t *tokens;
    int64_t row_length;
    captured_node *nodes;
    int count;
    bool listening, failed;
} recorder;

static bool holds_tokens(const recorder *out, const struct ggml_tensor *leaf) {
    return leaf->type == GGML_TYPE_I32 && ggml_nelements(leaf) == out->row_length &&
           memcmp(leaf->data, out->tokens, ggml_nbytes(leaf)) == 0;
}

static bool classify_leaf(recorder *out, const struct ggml_tensor *leaf, captured_node *node) {
    enum ggml_backend_buffer_usage usage =
        leaf->buffer ? ggml_backend_buffer_get_usage(leaf->buffer) : GGML_BACKEND_BUFFER_USAGE_ANY;
    if (usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS) {
        node->kind = NODE_WEIGHT;
        node->weight = model_find_tensor(out->model, leaf->name);
        return node->weight || fail(out->memory->context, "llama.cpp uses a weight %s that the file lacks", leaf->name);
    }
    if (usage != GGML_BACKEND_BUFFER_USAGE_COMPUTE) {
        node->kind = NODE_STATE;
        return true;
    }
    node->kind = holds_tokens(out, leaf) ? NODE_TOKENS : NODE_CONSTANT;
    node->constant = pool_copy(out->memory, leaf->data, ggml_nbytes(leaf));
    return node->constant;
}

/* The model and its context are thrown away afterwards, so a tensor's spare bytes can remember its place. */
static int recorded_place(const struct ggml_tensor *tensor) {
    int place_from_one = 0;
    memcpy(&place_from_one, tensor->padding, sizeof place_from_one);
    return place_from_one - 1;
}

static int record(recorder *out, struct ggml_tensor *tensor) {
    if (recorded_place(tensor) >= 0)
        return recorded_place(tensor);
    captured_node node = {.tensor = *tensor, .is_view = tensor->view_src};
    for (int i = 0; i < GGML_MAX_SRC; i++) {
        /* A cast names itself as its destination. */
        node.sources[i] = tensor->src[i] && tensor->src[i] != tensor ? record(out, tensor->src[i]) : -1;
        node.tensor.src[i] = NULL;
    }
    node.tensor.buffer = NULL;
    node.tensor.view_src = node.tensor.data = node.tensor.extra = NULL;
    if (tensor->op == GGML_OP_NONE && tensor->view_src)
        node.sources[0] = record(out, tensor->view_src);
    else if (tensor->op == GGML_OP_NONE && !classify_leaf(out, tensor, &node))
        out->failed = true;
    captured_node *nodes = out->failed ? NULL : pool_grow(out->memory, out->nodes, out->count, sizeof node);
    if (!nodes) {
        out->failed = true;
        return -1;
    }
    out->nodes = nodes;
    nodes[out->count++] = node;
    memcpy(tensor->padding, &out->count, sizeof out->count);
    return out->count - 1;
}

/* libllama has no call that gives its graph. But it asks about every node, and skips one whose flag is cleared. */
static bool hear_node(struct ggml_tensor *tensor, bool asking, void *user) {
    recorder *out = user;
    if (asking && out->listening && !out->failed && tensor->flags & GGML_TENSOR_FLAG_COMPUTE)
        record(out, tensor);
    tensor->flags &= ~GGML_TENSOR_FLAG_COMPUTE;
    return false;
}

static bool decode_stand_in(recorder *out, struct llama_model *loaded) {
    snug_context *context = out->memory->context;
    static const char REFUSAL[] = "snug works on models that predict text from left to right, and this is not one";
    if (llama_model_has_encoder(loaded) || !llama_model_has_decoder(loaded) || llama_model_is_diffusion(loaded))
        return fail(context, "%s", REFUSAL);
    struct llama_context *state = stand_in_start(context, loaded, out->row_length, hear_node, out);
    out->listening = true;
    /* Embedding models keep no memory of earlier tokens. */
    bool ok = state && (llama_get_memory(state) || fail(context, "%s", REFUSAL)) &&
              engine_decode(context, state, out->tokens, 0, out->row_length, true);
    llama_free(state);
    return ok && !out->failed && (out->count > 0 || fail(context, "llama.cpp built no graph for this model"));
}

captured_node *graph_capture(pool *memory, const model_file *model, int64_t row_length, int *count) {
    /* A pattern that no other input holds, by which the tokens are known. */
    int32_t *tokens = POOL_ARRAY(memory, int32_t, row_length);
    if (!tokens)
        return NULL;
    for (int64_t i = 0; i < row_length; i++)
        tokens[i] = (int32_t)((7 * i + 3) % STAND_IN_VOCABULARY);
    recorder out = {.memory = memory, .model = model, .tokens = tokens, .row_length = row_length};
    struct llama_model *loaded = stand_in_load(memory->context, model, STAND_IN_VOCABULARY);
    bool ok = loaded && decode_stand_in(&out, loaded);
    llama_model_free(loaded);
    *count = out.count;
    return ok ? out.nodes : NULL;
}
