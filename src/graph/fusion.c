#include "graph/fusion.h"

#include "graph/known_ops.h"
#include "graph/ops/attention.h"
#include "os/host.h"

_Static_assert(sizeof(attention_settings) <= GGML_MAX_OP_PARAMS, "the settings lie in op_params");

static bool is_float_matrices(const captured_node *node) {
    return node && node->tensor.type == GGML_TYPE_F32 && node->tensor.nb[0] == sizeof(float) && node->tensor.ne[3] == 1;
}

static const captured_node *before_scales(const graph *built, const captured_node *node, float *scale) {
    for (; node->tensor.op == GGML_OP_SCALE && op_is_known(node) && node_parameter(node, 1) == 0;
         node = graph_source(built, node, 0))
        *scale *= node_parameter(node, 0);
    return node;
}

/* Walks back from a softmax over scales and a soft cap, to what should be the product of keys and queries. */
static const captured_node *before_cap(const graph *built, const captured_node *softmax, attention_settings *out) {
    *out = (attention_settings){.scale = node_parameter(softmax, 0), .max_bias = node_parameter(softmax, 1)};
    const captured_node *node = before_scales(built, graph_source(built, softmax, 0), &out->scale);
    if (node->tensor.op != GGML_OP_UNARY || ggml_get_unary_op(&node->tensor) != GGML_UNARY_OP_TANH ||
        !op_is_known(node) || out->scale == 0)
        return node;
    out->cap = out->scale;
    out->scale = 1;
    return before_scales(built, graph_source(built, node, 0), &out->scale);
}

static void fuse(const graph *built, captured_node *node) {
    const captured_node *softmax = node->tensor.op == GGML_OP_MUL_MAT ? graph_source(built, node, 1) : NULL;
    if (!softmax || softmax->tensor.op != GGML_OP_SOFT_MAX || !op_is_known(node) || !op_is_known(softmax))
        return;
    attention_settings settings;
    const captured_node *scores = before_cap(built, softmax, &settings), *mask = graph_source(built, softmax, 1);
    if (scores->tensor.op != GGML_OP_MUL_MAT || !op_is_known(scores) || !is_float_matrices(mask) ||
        mask->tensor.ne[2] != 1)
        return;
    const captured_node *key = graph_source(built, scores, 0), *value = graph_source(built, node, 0);
    if (!is_float_matrices(key) || !is_float_matrices(graph_source(built, scores, 1)) || !is_float_matrices(value) ||
        key->tensor.ne[2] != value->tensor.ne[2])
        return;
    settings.mask = mask->mask;
    int sources[] = {[ATTENTION_QUERY] = scores->sources[1],
                     [ATTENTION_KEY] = scores->sources[0],
                     [ATTENTION_VALUE] = node->sources[0],
                     [ATTENTION_MASK] = mask->kind == NODE_MASK ? -1 : softmax->sources[1],
                     [ATTENTION_SINKS] = softmax->sources[2]};
    memcpy(node->sources, sources, sizeof sources);
    node->tensor.op = OP_ATTENTION;
    memcpy(node->tensor.op_params, &settings, sizeof settings);
}

void graph_fuse_attention(graph *built) {
    for (int i = 0; i < built->count; i++)
        fuse(built, &built->nodes[i].is);
}

bool graph_write_masks(graph *built) {
    for (graph_node *node = built->nodes; node < built->nodes + built->count; node++) {
        if (node->is.kind != NODE_MASK || node->last_touch < 0)
            continue;
        const struct ggml_tensor *tensor = &node->is.tensor;
        float *table = host_require_memory(built->memory.context, "this model's mask", ggml_nbytes(tensor))
                           ? pool_alloc(&built->memory, ggml_nbytes(tensor), 1)
                           : NULL;
        if (!table)
            return false;
        mask_write_table(node->is.mask, tensor->ne[1], tensor->ne[0], table);
        node->is.kind = NODE_CONSTANT;
        node->is.constant = table;
    }
    return true;
}
