#include "engine/graph_recorder.h"

#include <string.h>

typedef struct {
    pool *memory;
    const model_file *model;
    const int32_t *tokens;
    int64_t row_length;
    captured_node *nodes;
    int count;
    struct ggml_tensor **weights; /* which outlast the context, and so must forget their places */
    int weight_count;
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
    bool is_mask = leaf->type == GGML_TYPE_F32 && leaf->ne[1] == out->row_length && ggml_is_matrix(leaf) &&
                   mask_recognise(leaf->data, leaf->ne[1], leaf->ne[0], &node->mask);
    node->kind = is_mask ? NODE_MASK : holds_tokens(out, leaf) ? NODE_TOKENS : NODE_CONSTANT;
    return node->kind != NODE_CONSTANT || (node->constant = pool_copy(out->memory, leaf->data, ggml_nbytes(leaf)));
}

/* A tensor's spare bytes remember its place. */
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
    if (node.weight && (out->weights = pool_grow(out->memory, out->weights, out->weight_count, sizeof(void *))))
        out->weights[out->weight_count++] = tensor;
    out->failed = out->memory->failed;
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

static struct llama_context *start(recorder *out, struct llama_model *loaded, struct llama_context_params parameters) {
    snug_context *context = out->memory->context;
    static const char REFUSAL[] = "snug works on models that predict text from left to right, and this is not one";
    if (llama_model_has_encoder(loaded) || !llama_model_has_decoder(loaded) || llama_model_is_diffusion(loaded))
        return fail_null(context, "%s", REFUSAL);
    struct llama_context *state = engine_new_context(context, loaded, parameters);
    /* Embedding models keep no memory of earlier tokens. */
    if (!state || llama_get_memory(state))
        return state;
    llama_free(state);
    return fail_null(context, "%s", REFUSAL);
}

static bool listen_to_row(recorder *out, struct llama_context *state, const stand_in_row *from, int64_t first,
                          recording *heard) {
    snug_context *context = out->memory->context;
    out->tokens = from->tokens + first;
    out->listening = true;
    bool ok = engine_decode(context, state, from->tokens, first, out->row_length, true) && !out->failed;
    for (int i = 0; ok && i < out->weight_count; i++)
        memset(out->weights[i]->padding, 0, sizeof(int));
    *heard = (recording){out->nodes, out->count};
    return ok && (out->count > 0 || fail(context, "llama.cpp built no graph for this model"));
}

bool record_row(pool *memory, const stand_in_row *from, int64_t first, int64_t length, recording *out) {
    recorder tape = {.memory = memory, .model = from->model, .row_length = length};
    struct llama_context *state = start(&tape, from->loaded, stand_in_parameters(length, hear_node, &tape));
    bool ok = state && listen_to_row(&tape, state, from, first, out);
    llama_free(state);
    return ok;
}

/* A sequence may have no gaps as it is decoded, but it may start anywhere, and two can be joined. */
static bool decode_with_gap(snug_context *context, struct llama_context *state, const int32_t *tokens, int64_t last) {
    llama_memory_t cache = llama_get_memory(state);
    if (!engine_decode(context, state, tokens, 0, 1, true))
        return false;
    llama_memory_seq_cp(cache, 0, 1, -1, -1);
    llama_memory_seq_rm(cache, 0, -1, -1);
    if (!engine_decode(context, state, tokens, last, 1, true))
        return false;
    /* Both ways, so that a recurrent layer keeps its later state. */
    llama_memory_seq_cp(cache, 0, 1, -1, -1);
    llama_memory_seq_cp(cache, 1, 0, -1, -1);
    return true;
}

bool record_far_tokens(pool *memory, const stand_in_row *from, int64_t position, recording *out) {
    enum { CELLS = 32 };
    recorder tape = {.memory = memory, .model = from->model, .row_length = 2};
    struct llama_context_params parameters = stand_in_parameters(CELLS, hear_node, &tape);
    parameters.n_seq_max = 2;
    parameters.kv_unified = true;
    struct llama_context *state = start(&tape, from->loaded, parameters);
    bool ok = state && decode_with_gap(memory->context, state, from->tokens, position - 1) &&
              listen_to_row(&tape, state, from, position, out);
    llama_free(state);
    return ok;
}
