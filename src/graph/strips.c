#include "graph/strips.h"

#include "graph/known_ops.h"
#include "graph/ops/ops.h"

/* A row for each token, each within that token's share of the root. */
static bool has_token_rows(const graph *built, int index) {
    const struct ggml_tensor *tensor = &built->nodes[index].is.tensor;
    const graph_node *root = &built->nodes[built->nodes[index].root];
    return node_lives_in_arena(root) && tensor->type == GGML_TYPE_F32 && tensor->nb[0] == sizeof(float) &&
           tensor->ne[1] == built->row_length && ggml_nrows(tensor) == built->row_length &&
           tensor->nb[1] * built->row_length == ggml_nbytes(&root->is.tensor) &&
           built->nodes[index].offset + tensor->ne[0] * sizeof(float) <= tensor->nb[1];
}

static bool treats_tokens_alone(const graph *built, int index) {
    static const bool ROW_BY_ROW[GGML_OP_COUNT] = {
        [GGML_OP_MUL_MAT] = true, [GGML_OP_GLU] = true,      [GGML_OP_UNARY] = true,
        [GGML_OP_SQR] = true,     [GGML_OP_ADD] = true,      [GGML_OP_MUL] = true,
        [GGML_OP_SCALE] = true,   [GGML_OP_RMS_NORM] = true, [GGML_OP_NORM] = true};
    const graph_node *node = &built->nodes[index];
    bool multiplies = node->is.tensor.op == GGML_OP_MUL_MAT;
    if (!ROW_BY_ROW[node->is.tensor.op] || !op_is_known(&node->is) || !has_token_rows(built, index) ||
        (multiplies && !node->use))
        return false;
    for (int slot = multiplies; slot < GGML_MAX_SRC; slot++) {
        int source = node->is.sources[slot];
        if (source < 0 || has_token_rows(built, source))
            continue;
        if (!built->nodes[built->nodes[source].root].is.weight || ggml_nrows(&built->nodes[source].is.tensor) != 1)
            return false;
    }
    return true;
}

static void mark_chain(graph *built, int first, int end) {
    for (graph_node *node = built->nodes + first; node < built->nodes + end; node++) {
        node->chain_first = first;
        node->chain_end = end;
        node->stays_in_chain = node->runs && node->last_touch < end;
    }
}

void graph_find_chains(graph *built) {
    for (int block = 0; built->row_length > STRIP_TOKENS && block < built->block_count; block++) {
        int first = built->blocks[block].first_node, end = built->blocks[block + 1].first_node;
        for (int i = first; i <= end; i++) {
            if (i == end || (built->nodes[i].runs && !treats_tokens_alone(built, i))) {
                mark_chain(built, first, i);
                first = i + 1;
            }
        }
    }
}
