#include "replay/weights.h"

#include "graph/expand.h"

bool weights_start(pool *memory, const model_file *model, weight_cache *cache) {
    *cache = (weight_cache){model, .slots = POOL_ARRAY(memory, weight_slot, model->tensor_count)};
    for (size_t i = 0; cache->slots && i < model->tensor_count; i++)
        cache->slots[i] =
            (weight_slot){{.context = memory->context}, &model->tensors[i], .key = device_new_key(memory->context)};
    return cache->slots;
}

static void unload(weight_slot *slot) {
    pool_free(&slot->memory);
    slot->values = NULL;
    slot->is_bf16 = slot->is_streamed = false;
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

static bool wants_bf16(const graph *built, const model_tensor *weight, bool narrow) {
    return narrow && !(built->uses[weight - built->model->tensors] & USE_OTHER);
}

uint64_t weights_bytes(const graph *built, int first, int end, bool narrow) {
    uint64_t bytes = 0;
    for (int i = 0; i < end; i++) {
        const model_tensor *weight = built->nodes[i].is.weight;
        if (is_needed(built, &built->nodes[i], first, end))
            bytes +=
                model_tensor_weights(weight) * (wants_bf16(built, weight, narrow) ? sizeof(uint16_t) : sizeof(float));
    }
    return bytes;
}

static bool may_be_streamed(const graph *built, const graph_node *node) {
    return built->uses[node->is.weight - built->model->tensors] == USE_PRODUCT &&
           node->first_touch == node->last_touch && built->nodes[node->first_touch].is.tensor.op == GGML_OP_MUL_MAT_ID;
}

streaming_bytes weights_streaming_bytes(const graph *built, int first, int end, bool narrow) {
    streaming_bytes bytes = {0};
    for (const graph_node *node = built->nodes; node < built->nodes + end; node++) {
        if (!is_needed(built, node, first, end) || !may_be_streamed(built, node))
            continue;
        const model_tensor *stack = node->is.weight;
        bytes.saved += model_tensor_weights(stack) * (narrow ? sizeof(uint16_t) : sizeof(float));
        bytes.of_lane =
            MAX(bytes.of_lane, (model_tensor_weights(stack) * sizeof(float) + stack->bytes) / stack->shape[2]);
    }
    return bytes;
}

/* A batch of small matrices, one for each head, is quicker on the CPU than in a trip each. */
static uint64_t bytes_on_device(const weight_cache *cache, const graph *built, const graph_node *node,
                                bool approximate) {
    const model_tensor *weight = node->is.weight;
    const weight_slot *slot = weights_slot(cache, weight);
    bool is_batch = weight->shape[2] > 1 && built->nodes[node->first_touch].is.tensor.op != GGML_OP_MUL_MAT_ID;
    if (is_batch || built->uses[weight - built->model->tensors] & USE_OTHER)
        return 0;
    return device_weight_bytes(slot->memory.context, (device_weight){slot->source, slot->key, approximate});
}

uint64_t weights_device_bytes(const weight_cache *cache, const graph *built, int first, int end, bool approximate) {
    uint64_t bytes = 0;
    for (int i = 0; i < end; i++)
        if (is_needed(built, &built->nodes[i], first, end))
            bytes += bytes_on_device(cache, built, &built->nodes[i], approximate);
    return bytes;
}

static bool load(weight_slot *slot, bool on_device, bool approximate, bool as_bf16) {
    const model_tensor *source = slot->source;
    if (!on_device && slot->values && slot->is_bf16 == as_bf16)
        return true;
    if (!on_device || !slot->is_on_device)
        unload(slot);
    slot->is_on_device = on_device;
    slot->is_bf16 = as_bf16 && !on_device;
    if (!tensor_type_is_decodable(source->type.id)) {
        slot->values = source->data;
        return true;
    }
    bool ok = on_device ? device_load(slot->memory.context, (device_weight){source, slot->key, approximate})
                        : (slot->values = expand_tensor(&slot->memory, source, as_bf16, !slot->is_borrowed)) != NULL;
    if (!slot->is_borrowed)
        file_release_pages(source->data, source->bytes);
    return ok;
}

bool weights_load(weight_cache *cache, const graph *built, int first, int end, bool approximate, bool keep_others) {
    bool narrow = approximate && dense_has_bf16(built->memory.context);
    for (int i = 0; !keep_others && i < built->count; i++)
        if (built->nodes[i].is.weight && !is_needed(built, &built->nodes[i], first, end))
            unload(weights_slot(cache, built->nodes[i].is.weight));
    for (int i = 0; i < end; i++) {
        const model_tensor *weight = built->nodes[i].is.weight;
        if (!is_needed(built, &built->nodes[i], first, end))
            continue;
        weight_slot *slot = weights_slot(cache, weight);
        bool on_device = bytes_on_device(cache, built, &built->nodes[i], approximate) > 0;
        if (cache->streams_experts && !on_device && may_be_streamed(built, &built->nodes[i])) {
            unload(slot);
            slot->is_streamed = true;
            slot->is_bf16 = narrow;
        } else if (!load(slot, on_device, approximate, wants_bf16(built, weight, narrow))) {
            return false;
        }
    }
    return true;
}
