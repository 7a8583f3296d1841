#include "replay/weights.h"

bool weights_start(pool *memory, const model_file *model, weight_cache *cache) {
    *cache = (weight_cache){model, .slots = POOL_ARRAY(memory, weight_slot, model->tensor_count)};
    for (size_t i = 0; cache->slots && i < model->tensor_count; i++)
        cache->slots[i] =
            (weight_slot){{.context = memory->context}, &model->tensors[i], .key = device_new_key(memory->context)};
    return cache->slots;
}

static void unload(weight_slot *slot) {
    pool_free(&slot->memory);
    slot->expanded = (expanded_weight){0};
    slot->is_streamed = false;
    if (slot->is_on_device)
        device_forget(slot->memory.context, slot->key);
    slot->is_on_device = false;
}

void weights_free(weight_cache *cache) {
    for (size_t i = 0; cache->slots && i < cache->model->tensor_count; i++)
        unload(&cache->slots[i]);
}

void weights_substitute(weight_cache *cache, const model_tensor *tensor, const model_tensor *replacement) {
    weight_slot *slot = weights_slot(cache, tensor);
    if (replacement || slot->source != tensor) {
        unload(slot);
        slot->key = device_new_key(slot->memory.context);
    }
    slot->source = replacement ? replacement : tensor;
    slot->is_borrowed = replacement != NULL;
}

/* Tables that are only looked up are read from the file a row at a time. */
static bool is_needed(const graph *built, const graph_node *node, int first, int end) {
    return node_is_weight_of(node, first, end) &&
           built->uses[node->is.weight - built->model->tensors] & (USE_PRODUCT | USE_OTHER);
}

static expanded_weight shape_of(const graph *built, const graph_node *node, const model_tensor *source,
                                product_needs needs) {
    int64_t rows = node->is.tensor.ne[1];
    return built->uses[node->is.weight - built->model->tensors] & USE_OTHER
               ? weight_as_floats(source, model_tensor_rows(source))
               : weight_for_products(built->memory.context, source, rows, needs);
}

/* A tensor of another type may come to stand in, so no saving by 8-bit activations is counted. */
static uint64_t planned_bytes(const graph *built, const graph_node *node, product_needs needs) {
    needs.activations = ACTIVATIONS_FLOAT;
    expanded_weight shape = shape_of(built, node, node->is.weight, needs);
    return expanded_bytes(&shape);
}

uint64_t weights_bytes(const graph *built, int first, int end, product_needs needs) {
    uint64_t bytes = 0;
    for (const graph_node *node = built->nodes; node < built->nodes + end; node++)
        bytes += is_needed(built, node, first, end) ? planned_bytes(built, node, needs) : 0;
    return bytes;
}

static bool may_be_streamed(const graph *built, const graph_node *node) {
    return built->uses[node->is.weight - built->model->tensors] == USE_PRODUCT &&
           node->first_touch == node->last_touch && built->nodes[node->first_touch].is.tensor.op == GGML_OP_MUL_MAT_ID;
}

streaming_bytes weights_streaming_bytes(const graph *built, int first, int end, product_needs needs) {
    streaming_bytes bytes = {0};
    for (const graph_node *node = built->nodes; node < built->nodes + end; node++) {
        if (!is_needed(built, node, first, end) || !may_be_streamed(built, node))
            continue;
        const model_tensor *stack = node->is.weight;
        bytes.saved += planned_bytes(built, node, needs);
        bytes.of_lane =
            MAX(bytes.of_lane, (model_tensor_weights(stack) * sizeof(float) + stack->bytes) / stack->shape[2]);
    }
    return bytes;
}

/* A batch of small matrices, one for each head, is a plain constant there. */
static uint64_t bytes_on_device(const weight_cache *cache, const graph *built, const graph_node *node,
                                product_needs needs) {
    const model_tensor *weight = node->is.weight;
    const weight_slot *slot = weights_slot(cache, weight);
    bool is_batch = weight->shape[2] > 1 && built->nodes[node->first_touch].is.tensor.op != GGML_OP_MUL_MAT_ID;
    if (is_batch || built->uses[weight - built->model->tensors] & USE_OTHER)
        return 0;
    return device_weight_bytes(slot->memory.context,
                               (device_weight){slot->source, slot->key, needs.precision != PRECISION_FULL});
}

uint64_t weights_device_bytes(const weight_cache *cache, const graph *built, int first, int end, product_needs needs) {
    uint64_t bytes = 0;
    for (int i = 0; i < end; i++)
        if (is_needed(built, &built->nodes[i], first, end))
            bytes += bytes_on_device(cache, built, &built->nodes[i], needs);
    return bytes;
}

static bool serves(const expanded_weight *held, const expanded_weight *wanted) {
    integer_form a = held->integers.right, b = wanted->integers.right;
    return held->data && a.block == b.block && a.levels == b.levels &&
           (!a.block || held->backwards >= wanted->backwards);
}

static bool load(weight_slot *slot, bool on_device, bool approximate, expanded_weight shape) {
    const model_tensor *source = slot->source;
    if (!on_device && serves(&slot->expanded, &shape))
        return true;
    if (!on_device || !slot->is_on_device)
        unload(slot);
    slot->is_on_device = on_device;
    slot->expanded = shape;
    if (!tensor_type_is_decodable(source->type.id)) {
        slot->expanded.data = (char *)source->data;
        return true;
    }
    bool ok = on_device ? device_load(slot->memory.context, (device_weight){source, slot->key, approximate})
                        : expand_tensor(&slot->memory, source, !slot->is_borrowed, &slot->expanded);
    if (!slot->is_borrowed)
        file_release_pages(source->data, source->bytes);
    return ok;
}

bool weights_load(weight_cache *cache, const graph *built, int first, int end, product_needs needs, bool keep_others) {
    for (int i = 0; !keep_others && i < built->count; i++)
        if (built->nodes[i].is.weight && !is_needed(built, &built->nodes[i], first, end))
            unload(weights_slot(cache, built->nodes[i].is.weight));
    for (int i = 0; i < end; i++) {
        const model_tensor *weight = built->nodes[i].is.weight;
        if (!is_needed(built, &built->nodes[i], first, end))
            continue;
        weight_slot *slot = weights_slot(cache, weight);
        bool on_device = cache->serves_a_card && bytes_on_device(cache, built, &built->nodes[i], needs) > 0;
        expanded_weight shape = shape_of(built, &built->nodes[i], slot->source, needs);
        if (cache->streams_experts && !on_device && may_be_streamed(built, &built->nodes[i])) {
            unload(slot);
            slot->is_streamed = true;
            slot->expanded = shape;
        } else if (!load(slot, on_device, needs.precision != PRECISION_FULL, shape)) {
            return false;
        }
    }
    return true;
}
