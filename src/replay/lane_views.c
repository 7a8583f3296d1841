/* Where a node's value and gradient lie for a lane. */
#include "replay/lane.h"

static view view_at(const graph_node *node, const void *root_data) {
    view result = {.data = root_data ? (char *)root_data + node->offset : NULL, .type = node->is.tensor.type};
    memcpy(result.ne, node->is.tensor.ne, sizeof result.ne);
    memcpy(result.nb, node->is.tensor.nb, sizeof result.nb);
    return result;
}

view lane_value(const lane *self, int index) {
    const graph_node *node = &self->part->built->nodes[index];
    const captured_node *root = &self->part->built->nodes[node->root].is;
    switch (root->kind) {
    case NODE_WEIGHT:
        return view_at(node, weights_slot(self->weights, root->weight)->expanded.data);
    case NODE_TOKENS:
        return view_at(node, self->tokens);
    case NODE_CONSTANT:
        return view_at(node, root->constant);
    default:
        return view_at(node, self->arena + self->part->value_at[node->root]);
    }
}

view lane_gradient(const lane *self, int index) {
    const graph_node *node = &self->part->built->nodes[index];
    bool exists = self->part->mode == STAGE_REVERSE && self->part->built->nodes[node->root].has_gradient;
    return view_at(node, exists ? self->arena + self->part->gradient_at[node->root] : NULL);
}
