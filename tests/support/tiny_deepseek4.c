/* DeepSeek V4: four residual streams, attention over a window and over compressed keys, and an output projection in
 * groups. With the sizes of V4 Flash, its layers are those of that model. */
#include "tiny_layout.h"

#include "tiny_model.h"

/* Two layers have one of each compression, and a third has none. */
static int compression_of(int layer, int layers) {
    int plain = MIN(2, layers - 2);
    return layer < plain ? 0 : (layer - plain) % 2 ? TINY_LONGEST_COMPRESSION : 4;
}

static int hashed_layers(int layers) {
    return MIN(3, layers / 2);
}

static bool is_indexed(int layer, int layers) {
    return compression_of(layer, layers) == 4;
}

static bool is_heavily_compressed(int layer, int layers) {
    return compression_of(layer, layers) == TINY_LONGEST_COMPRESSION;
}

static bool is_hashed(int layer, int layers) {
    return layer < hashed_layers(layers);
}

static bool is_routed(int layer, int layers) {
    return !is_hashed(layer, layers);
}

static const tiny_tensor ATTENTION[] = {
    {"attn_sinks.weight", FILL_NORM, {N_HEADS}},
    {"attn_q_a.weight", FILL_MATRIX, {N_WIDTH, N_RANK}},
    {"attn_q_a_norm.weight", FILL_NORM, {N_RANK}},
    {"attn_q_b.weight", FILL_MATRIX, {N_RANK, N_QUERY}},
    {"attn_kv.weight", FILL_MATRIX, {N_WIDTH, N_HEAD}},
    {"attn_kv_a_norm.weight", FILL_NORM, {N_HEAD}},
    {"attn_output_a.weight", FILL_MATRIX, {N_GROUP_QUERY, N_RANK, N_GROUPS}},
    {"attn_output_b.weight", FILL_MATRIX, {N_GROUP_RANKS, N_WIDTH}},
    {0},
};

static const tiny_tensor CONNECTIONS[] = {
    {"hc_attn_fn.weight", FILL_FIXED, {N_STREAM_WIDTHS, N_STREAM_LOGITS}},
    {"hc_attn_base.weight", FILL_BIAS, {N_STREAM_LOGITS}},
    {"hc_attn_scale.weight", FILL_NORM, {N_STREAM_SCALES}},
    {"hc_ffn_fn.weight", FILL_FIXED, {N_STREAM_WIDTHS, N_STREAM_LOGITS}},
    {"hc_ffn_base.weight", FILL_BIAS, {N_STREAM_LOGITS}},
    {"hc_ffn_scale.weight", FILL_NORM, {N_STREAM_SCALES}},
    {0},
};

static const tiny_tensor LAST_CONNECTION[] = {
    {"output_hc_fn.weight", FILL_FIXED, {N_STREAM_WIDTHS, N_STREAMS}},
    {"output_hc_base.weight", FILL_BIAS, {N_STREAMS}},
    {"output_hc_scale.weight", FILL_NORM, {N_ONE}},
    {0},
};

static const tiny_tensor INDEXED_COMPRESSOR[] = {
    {"attn_compressor_kv.weight", FILL_MATRIX, {N_WIDTH, N_DOUBLE_HEAD}},
    {"attn_compressor_gate.weight", FILL_MATRIX, {N_WIDTH, N_DOUBLE_HEAD}},
    {"attn_compressor_ape.weight", FILL_BIAS, {N_DOUBLE_HEAD, N_LIGHT_COMPRESSION}},
    {"attn_compressor_norm.weight", FILL_NORM, {N_HEAD}},
    {"indexer.proj.weight", FILL_FIXED, {N_WIDTH, N_INDEX_HEADS}},
    {"indexer.attn_q_b.weight", FILL_MATRIX, {N_RANK, N_INDEX_QUERY}},
    {"indexer_compressor_kv.weight", FILL_MATRIX, {N_WIDTH, N_DOUBLE_INDEX_HEAD}},
    {"indexer_compressor_gate.weight", FILL_MATRIX, {N_WIDTH, N_DOUBLE_INDEX_HEAD}},
    {"indexer_compressor_ape.weight", FILL_BIAS, {N_DOUBLE_INDEX_HEAD, N_LIGHT_COMPRESSION}},
    {"indexer_compressor_norm.weight", FILL_NORM, {N_INDEX_HEAD}},
    {0},
};

static const tiny_tensor HEAVY_COMPRESSOR[] = {
    {"attn_compressor_kv.weight", FILL_MATRIX, {N_WIDTH, N_HEAD}},
    {"attn_compressor_gate.weight", FILL_MATRIX, {N_WIDTH, N_HEAD}},
    {"attn_compressor_ape.weight", FILL_BIAS, {N_HEAD, N_HEAVY_COMPRESSION}},
    {"attn_compressor_norm.weight", FILL_NORM, {N_HEAD}},
    {0},
};

/* The converter leaves its router in BF16. */
static const tiny_tensor EXPERTS[] = {
    {"ffn_gate_inp.weight", FILL_MATRIX, {N_WIDTH, N_EXPERTS}},
    {"ffn_gate_exps.weight", FILL_MATRIX, {N_WIDTH, N_EXPERT_WIDTH, N_EXPERTS}},
    {"ffn_up_exps.weight", FILL_MATRIX, {N_WIDTH, N_EXPERT_WIDTH, N_EXPERTS}},
    {"ffn_down_exps.weight", FILL_MATRIX, {N_EXPERT_WIDTH, N_WIDTH, N_EXPERTS}},
    {0},
};

static const tiny_tensor HASH_TABLE[] = {{"ffn_gate_tid2eid.weight", FILL_ROUTES, {N_EXPERTS_USED, N_VOCABULARY}}, {0}};

static const tiny_key KEYS[] = {
    {"attention.head_count_kv", GGUF_TYPE_UINT32, N_ONE, 0},
    {"attention.q_lora_rank", GGUF_TYPE_UINT32, N_RANK, 0},
    {"attention.sliding_window", GGUF_TYPE_UINT32, N_NONE, TINY_SLIDING_WINDOW},
    {"attention.indexer.head_count", GGUF_TYPE_UINT32, N_INDEX_HEADS, 0},
    {"attention.indexer.key_length", GGUF_TYPE_UINT32, N_INDEX_HEAD, 0},
    {"attention.indexer.top_k", GGUF_TYPE_UINT32, N_INDEXED_KEYS, 0},
    {"attention.output_group_count", GGUF_TYPE_UINT32, N_GROUPS, 0},
    {"attention.output_lora_rank", GGUF_TYPE_UINT32, N_RANK, 0},
    {"attention.compress_rope_freq_base", GGUF_TYPE_FLOAT32, N_NONE, 160000},
    {"rope.dimension_count", GGUF_TYPE_UINT32, N_NONE, 16},
    {"expert_shared_count", GGUF_TYPE_UINT32, N_ONE, 0},
    {"expert_weights_scale", GGUF_TYPE_FLOAT32, N_NONE, 1.5f},
    {"expert_weights_norm", GGUF_TYPE_BOOL, N_ONE, 0},
    {"expert_gating_func", GGUF_TYPE_UINT32, N_NONE, 4}, /* the root of softplus */
    {"swiglu_clamp_exp", GGUF_TYPE_FLOAT32, N_NONE, 2.5f},
    {"hyper_connection.count", GGUF_TYPE_UINT32, N_STREAMS, 0},
    {"hyper_connection.sinkhorn_iterations", GGUF_TYPE_UINT32, N_NONE, 20},
    {"hyper_connection.epsilon", GGUF_TYPE_FLOAT32, N_NONE, 1e-6f},
    {0},
};

static void add_layer_keys(model_writer *writer, int layers) {
    int32_t ratios[TINY_MAX_LAYERS] = {0};
    for (int layer = 0; layer < layers; layer++)
        ratios[layer] = compression_of(layer, layers);
    model_set_array(writer, "deepseek4.attention.compress_ratios", GGUF_TYPE_INT32, ratios, layers, sizeof *ratios);
    model_set_u32(writer, "deepseek4.hash_layer_count", hashed_layers(layers));
    model_set_string(writer, "deepseek4.rope.scaling.type", "yarn");
    model_set_f32(writer, "deepseek4.rope.scaling.factor", 16);
    model_set_u32(writer, "deepseek4.rope.scaling.original_context_length", 256);
}

const tiny_layout TINY_DEEPSEEK4 = {
    .name = "deepseek4",
    .keys = {TINY_EXPERT_KEYS, KEYS},
    .add_layer_keys = add_layer_keys,
    .outside = LAST_CONNECTION,
    .attention = {ATTENTION, CONNECTIONS},
    .feed_forward = {TINY_NORM, EXPERTS, TINY_SHARED_EXPERT},
    .in_some_layers = {{INDEXED_COMPRESSOR, is_indexed},
                       {HEAVY_COMPRESSOR, is_heavily_compressed},
                       {HASH_TABLE, is_hashed},
                       {TINY_ROUTER_BIAS, is_routed}},
    .always_untied = true,
};
