/* What follows from a graph's edges: when each root lives, where gradients flow, the blocks, and the sites. */
#include "base/size.h"
#include "graph/ops/attention.h"
#include "graph/ops/ops.h"
#include "graph/strips.h"

#include <limits.h>

static void find_lifetimes(graph *built) {
    for (int i = 0; i < built->count; i++) {
        built->nodes[i].first_touch = INT_MAX;
        built->nodes[i].last_touch = -1;
    }
    for (int i = 0; i < built->count; i++) {
        for (int slot = 0; built->nodes[i].runs && slot <= GGML_MAX_SRC; slot++) {
            int root = graph_touched_root(built, i, slot);
            if (root >= 0) {
                built->nodes[root].first_touch = MIN(built->nodes[root].first_touch, i);
                built->nodes[root].last_touch = i;
            }
        }
    }
    built->nodes[built->nodes[built->hidden].root].last_touch = built->count;
}

static int use_of_first_source(const graph *built, const captured_node *node) {
    const model_tensor *weight = node->sources[0] < 0 ? NULL : built->nodes[node->sources[0]].is.weight;
    if (!weight || !tensor_type_is_decodable(weight->type.id) || weight->shape[3] > 1 || node->tensor.ne[3] > 1)
        return 0;
    if (node->tensor.op == GGML_OP_GET_ROWS)
        return weight->shape[2] == 1 && node->tensor.ne[2] == 1 ? USE_LOOKUP : 0;
    if (node->tensor.op != GGML_OP_MUL_MAT && node->tensor.op != GGML_OP_MUL_MAT_ID)
        return 0;
    return built->nodes[node->sources[1]].is.tensor.nb[0] == sizeof(float) ? USE_PRODUCT : 0;
}

static void find_uses(graph *built) {
    const model_tensor *tensors = built->model->tensors;
    built->uses[built->head_weight - tensors] = USE_HEAD;
    if (built->head_bias)
        built->uses[built->head_bias - tensors] = USE_OTHER;
    for (int i = 0; i < built->count; i++) {
        graph_node *node = &built->nodes[i];
        node->use = node->runs ? use_of_first_source(built, &node->is) : 0;
        for (int slot = 0; node->runs && slot < GGML_MAX_SRC; slot++) {
            int root = graph_touched_root(built, i, slot);
            if (root >= 0 && built->nodes[root].is.weight)
                built->uses[built->nodes[root].is.weight - tensors] |= slot == 0 && node->use ? node->use : USE_OTHER;
        }
    }
}

static bool has_float_rows(const graph *built, int index) {
    const struct ggml_tensor *tensor = &built->nodes[index].is.tensor;
    return tensor->type == GGML_TYPE_F32 && (tensor->nb[0] == sizeof(float) || tensor->ne[0] == 1);
}

/* Some rules hold only for the usual inputs: masks that do not depend on the text, and products of plain floats. */
static bool rule_applies(const graph *built, int index, const bool *varies) {
    const graph_node *node = &built->nodes[index];
    enum ggml_op op = node->is.tensor.op;
    int mask = op == OP_ATTENTION || op == GGML_OP_SOFT_MAX
                   ? graph_touched_root(built, index, op == OP_ATTENTION ? ATTENTION_MASK : 1)
                   : -1;
    if (op == GGML_OP_MUL_MAT)
        return node->rule.reverse && has_float_rows(built, node->is.sources[0]) &&
               has_float_rows(built, node->is.sources[1]);
    return node->rule.reverse && (mask < 0 || !varies[mask]);
}

static void name_op_without_rule(graph *built, const char **names, const char *name) {
    size_t known = 0;
    while (known < built->ops_without_rules.count && strcmp(names[known], name) != 0)
        known++;
    names[known] = name;
    built->ops_without_rules = (snug_strings){names, MAX(built->ops_without_rules.count, known + 1)};
}

/* A root has a gradient if it depends on a site, and the hidden states depend smoothly on it. */
static bool find_gradients(graph *built) {
    bool *varies = POOL_ARRAY(&built->memory, bool, built->count);
    const char **names = POOL_ARRAY(&built->memory, const char *, built->count);
    if (!varies || !names)
        return false;
    for (int i = 0; i < built->count; i++) {
        const graph_node *node = &built->nodes[i];
        for (int slot = 0; node->runs && !node->rule.is_constant && slot < GGML_MAX_SRC; slot++) {
            int root = graph_touched_root(built, i, slot);
            varies[node->root] |= node->use || (root >= 0 && varies[root]);
        }
    }
    graph_node *last = &built->nodes[built->nodes[built->hidden].root];
    last->has_gradient = last->matters = true;
    for (int i = built->count - 1; i >= 0; i--) {
        graph_node *node = &built->nodes[i];
        if (!node->runs || node->rule.is_constant || !built->nodes[node->root].matters)
            continue;
        for (int slot = 0; slot < GGML_MAX_SRC; slot++) {
            int root = graph_touched_root(built, i, slot);
            if (root < 0 || !varies[root])
                continue;
            built->nodes[root].matters = true;
            if (!rule_applies(built, i, varies))
                name_op_without_rule(built, names, ggml_op_desc(&node->is.tensor));
            else if (built->nodes[node->root].has_gradient)
                node->reverses = built->nodes[root].has_gradient = true;
        }
    }
    return true;
}

static int layer_of(const graph *built, int index) {
    int layer = -1;
    for (int slot = 0; built->nodes[index].runs && slot < GGML_MAX_SRC; slot++) {
        int root = graph_touched_root(built, index, slot);
        if (root >= 0 && built->nodes[root].is.weight)
            layer = MAX(layer, model_tensor_role(built->nodes[root].is.weight->name).layer);
    }
    return layer;
}

static int narrowest_boundary(const graph *built, int first, int last) {
    int best = last;
    uint64_t least = UINT64_MAX;
    for (int boundary = first; boundary <= last; boundary++) {
        uint64_t bytes = graph_carry_bytes(built, boundary);
        if (bytes < least) {
            least = bytes;
            best = boundary;
        }
    }
    return best;
}

/* A block ends between the last use of one layer's weights and the first of the next's, where least is carried. */
static void find_blocks(graph *built) {
    int layer = -1, last_use = 0;
    built->block_count = 1;
    for (int i = 0; i < built->count; i++) {
        int own = layer_of(built, i);
        if (own > layer && layer >= 0)
            built->blocks[built->block_count++] = (graph_block){narrowest_boundary(built, last_use + 1, i), own};
        layer = MAX(layer, own);
        last_use = own >= 0 ? i : last_use;
    }
    built->blocks[built->block_count] = (graph_block){built->count, INT_MAX};
}

static bool shares_input(const graph *built, const graph_site *entry, const graph_site *alone) {
    const captured_node *first = &built->nodes[entry->nodes[0]].is, *node = &built->nodes[alone->nodes[0]].is;
    return alone->site.use == USE_PRODUCT && entry->site.weight_count < SITE_MAX_WEIGHTS &&
           entry->site.matrices == alone->site.matrices && entry->site.has_gradients == alone->site.has_gradients &&
           entry->site.is_cut_off == alone->site.is_cut_off && first->tensor.op == node->tensor.op &&
           first->sources[1] == node->sources[1] && first->sources[2] == node->sources[2];
}

static void add_to_sites(graph *built, int index, int block) {
    const graph_node *node = &built->nodes[index];
    const model_tensor *weight = built->nodes[node->is.sources[0]].is.weight;
    bool shares_inputs =
        node->is.tensor.op == GGML_OP_MUL_MAT_ID && built->nodes[node->is.sources[1]].is.tensor.ne[1] == 1;
    graph_site alone = {{node->use,
                         built->site_count,
                         {weight},
                         1,
                         weight->shape[2],
                         shares_inputs,
                         node->has_gradient,
                         node->matters && !node->has_gradient,
                         node->is.tensor.op == GGML_OP_MUL_MAT_ID ? node->is.tensor.ne[1] : 0},
                        {index},
                        block};
    for (int i = built->site_count - 1; i >= 0 && built->sites[i].block == block; i--) {
        graph_site *entry = &built->sites[i];
        if (shares_input(built, entry, &alone)) {
            entry->site.weights[entry->site.weight_count] = weight;
            entry->nodes[entry->site.weight_count++] = index;
            return;
        }
    }
    built->sites[built->site_count++] = alone;
}

static void find_sites(graph *built) {
    for (int block = 0; block < built->block_count; block++)
        for (int i = built->blocks[block].first_node; i < built->blocks[block + 1].first_node; i++)
            if (built->nodes[i].use)
                add_to_sites(built, i, block);
    tap_site head = {USE_HEAD, built->site_count, {built->head_weight}, 1, 1, true, true, false, 0};
    built->sites[built->site_count++] = (graph_site){head, {built->hidden}, built->block_count - 1};
}

bool graph_analyse(graph *built) {
    built->uses = POOL_ARRAY(&built->memory, int, built->model->tensor_count);
    built->blocks = POOL_ARRAY(&built->memory, graph_block, built->count + 2);
    built->sites = POOL_ARRAY(&built->memory, graph_site, built->count + 1);
    if (!built->uses || !built->blocks || !built->sites)
        return false;
    find_lifetimes(built);
    find_uses(built);
    if (!find_gradients(built))
        return false;
    find_blocks(built);
    find_sites(built);
    graph_find_chains(built);
    return true;
}

uint64_t node_bytes(const graph_node *root) {
    const struct ggml_tensor *tensor = &root->is.tensor;
    return round_up((int64_t)(ggml_nbytes(tensor) + (tensor->op == OP_ATTENTION ? attention_extra_bytes(tensor) : 0)),
                    64);
}

uint64_t graph_constant_bytes(const graph *built) {
    uint64_t bytes = 0;
    for (const graph_node *node = built->nodes; node < built->nodes + built->count; node++)
        bytes += node->is.constant ? ggml_nbytes(&node->is.tensor) : 0;
    return bytes;
}

uint64_t graph_capture_bytes(const graph *built, int64_t row_length) {
    enum { CELL_STEP = 256 };
    uint64_t bytes = 0;
    for (const graph_node *node = built->nodes; node < built->nodes + built->count; node++)
        bytes += node->is.kind == NODE_STATE ? ggml_nbytes(&node->is.tensor) : 0;
    int64_t cells = round_up(MIN(row_length, LONGEST_RECORDED_ROW), CELL_STEP);
    return bytes / round_up(built->row_length, CELL_STEP) * cells + 2 * cells * cells * sizeof(float);
}

uint64_t graph_scratch_bytes(const graph *built, bool reverses, int workers) {
    int64_t general = 0, rotations = 0;
    for (const graph_node *node = built->nodes; node < built->nodes + built->count; node++) {
        const struct ggml_tensor *out = &node->is.tensor;
        const captured_node *second = node->runs ? graph_source(built, &node->is, 1) : NULL;
        for (int backwards = 0; second && out->op == OP_ATTENTION && backwards <= reverses; backwards++)
            general = MAX(general, attention_scratch_floats(out, &second->tensor, backwards, workers));
        if (second && out->op == GGML_OP_ROPE)
            rotations = MAX(rotations, out->ne[0] * out->ne[2]);
        if (second && node->use == USE_PRODUCT)
            general = MAX(general, product_scratch_floats(out, second->tensor.ne[0]));
    }
    return (general + rotations) * sizeof(float);
}

uint64_t graph_carry_bytes(const graph *built, int boundary) {
    uint64_t bytes = 0;
    for (int i = 0; i < boundary; i++)
        bytes += node_crosses(&built->nodes[i], boundary) ? node_bytes(&built->nodes[i]) : 0;
    return bytes;
}
