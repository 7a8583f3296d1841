/* From libllama's graph to snug's. */
#include "graph/graph.h"

#include "base/size.h"
#include "graph/fusion.h"
#include "graph/known_ops.h"

static bool only_views(enum ggml_op op) {
    return op == GGML_OP_NONE || op == GGML_OP_VIEW || op == GGML_OP_RESHAPE || op == GGML_OP_PERMUTE ||
           op == GGML_OP_TRANSPOSE;
}

/* The source whose memory a node shares, or -1. Other ops that libllama runs in place get memory of their own here,
 * because their reverse rules need the input. */
static int aliased_source(const captured_node *node) {
    enum ggml_op op = node->tensor.op;
    if (!node->is_view)
        return -1;
    if (op == GGML_OP_SET_ROWS || op == GGML_OP_CPY)
        return node->sources[op == GGML_OP_CPY ? 1 : 2];
    return only_views(op) || op == GGML_OP_SET || op == GGML_OP_ACC ? node->sources[0] : -1;
}

/* Weights are expanded to floats, so the strides of a weight and of its views must follow. */
static void expand_to_floats(graph_node *node) {
    struct ggml_tensor *tensor = &node->is.tensor;
    size_t block = ggml_blck_size(tensor->type), size = ggml_type_size(tensor->type);
    for (int axis = 0; axis < GGML_MAX_DIMS; axis++)
        tensor->nb[axis] = tensor->nb[axis] == size && (axis == 0 || tensor->ne[0] != (int64_t)block)
                               ? sizeof(float)
                               : tensor->nb[axis] / size * block * sizeof(float);
    node->offset = node->offset / size * block * sizeof(float);
    tensor->type = GGML_TYPE_F32;
}

static void resolve_views(graph *built) {
    for (int i = 0; i < built->count; i++) {
        graph_node *node = &built->nodes[i];
        int aliased = aliased_source(&node->is);
        node->root = aliased < 0 ? i : built->nodes[aliased].root;
        if (aliased >= 0) {
            const captured_node *root = &built->nodes[node->root].is;
            node->offset = node->is.tensor.view_offs - (root->is_view ? root->tensor.view_offs : 0);
        }
        const model_tensor *weight = built->nodes[node->root].is.weight;
        if (weight && tensor_type_is_decodable(weight->type.id))
            expand_to_floats(node);
        if (node->is.weight)
            memcpy(node->is.tensor.ne, node->is.weight->shape, sizeof node->is.tensor.ne);
    }
}

/* Takes in a step that may follow the head's product: a bias, a scale or a soft cap. The last step comes first. */
static bool add_to_head(graph *built, const captured_node *node) {
    const struct ggml_tensor *tensor = &node->tensor;
    const captured_node *second = graph_source(built, node, 1);
    const model_tensor *weight = second ? second->weight : NULL;
    bool may_follow = op_is_known(node) && !built->head_bias;
    if (op_is_known(node) && tensor->op == GGML_OP_MUL && weight && weight->type.id == GGML_TYPE_F32 &&
        model_tensor_weights(weight) == 1 && graph_source(built, node, 0)->tensor.op == GGML_OP_MUL_MAT) {
        built->head_weight_scale = weight;
    } else if (may_follow && tensor->op == GGML_OP_SCALE && node_parameter(node, 1) == 0) {
        built->head_scale *= node_parameter(node, 0);
    } else if (may_follow && tensor->op == GGML_OP_UNARY && ggml_get_unary_op(tensor) == GGML_UNARY_OP_TANH &&
               built->head_softcap == 0) {
        built->head_softcap = built->head_scale;
    } else if (may_follow && tensor->op == GGML_OP_ADD && weight) {
        built->head_bias = weight;
    } else {
        return fail(built->memory.context, "this model's logits end in the op %s, which snug cannot replay there",
                    ggml_op_desc(tensor));
    }
    return true;
}

static bool cut_head(graph *built) {
    const captured_node *node = &built->nodes[built->count - 1].is;
    built->head_scale = 1;
    for (; node && node->tensor.op != GGML_OP_MUL_MAT; node = graph_source(built, node, 0))
        if (!add_to_head(built, node))
            return false;
    const captured_node *weight = node ? graph_source(built, node, 0) : NULL,
                        *hidden = node ? graph_source(built, node, 1) : NULL;
    if (!weight || !weight->weight || !hidden || hidden->tensor.type != GGML_TYPE_F32 ||
        !ggml_is_contiguous(&hidden->tensor) || ggml_nrows(&hidden->tensor) != built->row_length)
        return fail(built->memory.context, "this model has no head that turns each position into logits");
    built->head_weight = weight->weight;
    built->hidden = node->sources[1];
    return true;
}

/* s W h + bias = s (W h + bias / s), which is the one form that heads and stored references have. */
static bool fold_weight_scale(graph *built) {
    snug_context *context = built->memory.context;
    float scale = 1;
    if (built->head_weight_scale && !model_read_rows(context, built->head_weight_scale, 0, 1, &scale))
        return false;
    built->head_scale *= scale;
    if (!built->head_bias || scale == 1)
        return true;
    model_tensor *bias = pool_copy(&built->memory, built->head_bias, sizeof *bias);
    float *values = POOL_ARRAY(&built->memory, float, built->head_bias->shape[0]);
    if (!bias || !values || !model_read_rows(context, bias, 0, 1, values))
        return false;
    for (int64_t i = 0; i < bias->shape[0]; i++)
        values[i] /= scale;
    bias->type = built->head_weight_scale->type;
    bias->bytes = bias->shape[0] * sizeof *values;
    bias->data = (const uint8_t *)values;
    built->head_bias = bias;
    return true;
}

/* A node runs if a later one that runs reads its root. That keeps writes to a cache, which no edge leads from. */
static bool drop_dead_nodes(graph *built) {
    bool *read_later = POOL_ARRAY(&built->memory, bool, built->count);
    if (!read_later)
        return false;
    read_later[built->nodes[built->hidden].root] = true;
    for (int i = built->count - 1; i >= 0; i--) {
        graph_node *node = &built->nodes[i];
        node->runs = read_later[node->root] && !only_views(node->is.tensor.op) && ggml_nelements(&node->is.tensor) > 0;
        node->rule = op_rule_if_known(&node->is);
        for (int slot = 0; node->runs && slot < GGML_MAX_SRC; slot++)
            if (graph_touched_root(built, i, slot) >= 0)
                read_later[graph_touched_root(built, i, slot)] = true;
    }
    return true;
}

bool graph_build(snug_context *context, const model_file *model, int64_t row_length, graph *out) {
    *out = (graph){.memory = {.context = context}, .model = model, .row_length = row_length};
    const captured_node *captured = graph_capture(&out->memory, model, row_length, &out->count);
    out->nodes = captured ? POOL_ARRAY(&out->memory, graph_node, out->count) : NULL;
    if (!out->nodes)
        return false;
    for (int i = 0; i < out->count; i++)
        out->nodes[i].is = captured[i];
    resolve_views(out);
    graph_fuse_attention(out);
    return cut_head(out) && drop_dead_nodes(out) && graph_analyse(out) && fold_weight_scale(out) &&
           graph_write_masks(out);
}

/* Steps of at most an eighth, so that few graphs serve all lengths and little is wasted. */
int64_t graph_padded_length(int64_t length) {
    int64_t step = 32;
    while (16 * step <= length)
        step *= 2;
    return round_up(length, step);
}
