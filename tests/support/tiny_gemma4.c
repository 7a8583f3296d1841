/* Gemma 4, with what any of its sizes has: an embedding for each layer, last layers that read earlier layers' caches,
 * experts beside a dense block, and global layers with wider heads, whose keys are also their values. */
#include "tiny_layout.h"

#include "tiny_model.h"

static bool is_local(int layer, int layers) {
    (void)layers;
    return layer % 2 == 0;
}

static bool is_global(int layer, int layers) {
    return !is_local(layer, layers);
}

static int layers_with_caches(int layers) {
    return layers > 2 ? (layers - 1) / 2 * 2 : layers;
}

static bool has_local_cache(int layer, int layers) {
    return is_local(layer, layers) && layer < layers_with_caches(layers);
}

static bool has_global_cache(int layer, int layers) {
    return is_global(layer, layers) && layer < layers_with_caches(layers);
}

/* Its scores are not scaled, so the queries' gains are small. */
static const tiny_tensor LOCAL_QUERY[] = {
    {"attn_q.weight", FILL_MATRIX, {N_WIDTH, N_QUERY}},
    {"attn_q_norm.weight", FILL_BIAS, {N_HEAD}},
    {"attn_output.weight", FILL_MATRIX, {N_QUERY, N_WIDTH}},
    {0},
};

static const tiny_tensor GLOBAL_QUERY[] = {
    {"attn_q.weight", FILL_MATRIX, {N_WIDTH, N_GATED_QUERY}},
    {"attn_q_norm.weight", FILL_BIAS, {N_DOUBLE_HEAD}},
    {"attn_output.weight", FILL_MATRIX, {N_GATED_QUERY, N_WIDTH}},
    {0},
};

static const tiny_tensor LOCAL_CACHE[] = {
    {"attn_k.weight", FILL_MATRIX, {N_WIDTH, N_KEY}},
    {"attn_k_norm.weight", FILL_NORM, {N_HEAD}},
    {"attn_v.weight", FILL_MATRIX, {N_WIDTH, N_KEY}},
    {0},
};

static const tiny_tensor GLOBAL_CACHE[] = {
    {"attn_k.weight", FILL_MATRIX, {N_WIDTH, N_DOUBLE_KEY}},
    {"attn_k_norm.weight", FILL_NORM, {N_DOUBLE_HEAD}},
    {0},
};

static const tiny_tensor EXPERTS[] = {
    {"ffn_gate_inp.weight", FILL_FIXED, {N_WIDTH, N_EXPERTS}},
    {"ffn_gate_inp.scale", FILL_NORM, {N_WIDTH}},
    {"ffn_gate_up_exps.weight", FILL_MATRIX, {N_WIDTH, N_DOUBLE_WIDTH, N_EXPERTS}},
    {"ffn_down_exps.weight", FILL_MATRIX, {N_WIDTH, N_WIDTH, N_EXPERTS}},
    {"ffn_down_exps.scale", FILL_NORM, {N_EXPERTS}},
    {"pre_ffw_norm_2.weight", FILL_NORM, {N_WIDTH}},
    {"post_ffw_norm_1.weight", FILL_NORM, {N_WIDTH}},
    {"post_ffw_norm_2.weight", FILL_NORM, {N_WIDTH}},
    {0},
};

static const tiny_tensor LAYER_END[] = {
    {"post_attention_norm.weight", FILL_NORM, {N_WIDTH}},
    {"post_ffw_norm.weight", FILL_NORM, {N_WIDTH}},
    {"inp_gate.weight", FILL_MATRIX, {N_WIDTH, N_HEAD}},
    {"proj.weight", FILL_MATRIX, {N_HEAD, N_WIDTH}},
    {"post_norm.weight", FILL_NORM, {N_WIDTH}},
    {"layer_output_scale.weight", FILL_NORM, {N_ONE}},
    {0},
};

static const tiny_tensor OUTSIDE[] = {
    {"rope_freqs.weight", FILL_NORM, {N_HEAD}},
    {"per_layer_token_embd.weight", FILL_MATRIX, {N_HEAD_FOR_EACH_LAYER, N_VOCABULARY}},
    {"per_layer_model_proj.weight", FILL_FIXED, {N_WIDTH, N_HEAD_FOR_EACH_LAYER}},
    {"per_layer_proj_norm.weight", FILL_NORM, {N_HEAD}},
    {0},
};

static const tiny_key KEYS[] = {
    {"attention.sliding_window", GGUF_TYPE_UINT32, N_NONE, TINY_SLIDING_WINDOW},
    {"attention.key_length", GGUF_TYPE_UINT32, N_DOUBLE_HEAD, 0},
    {"attention.value_length", GGUF_TYPE_UINT32, N_DOUBLE_HEAD, 0},
    {"rope.dimension_count", GGUF_TYPE_UINT32, N_DOUBLE_HEAD, 0},
    {"attention.key_length_swa", GGUF_TYPE_UINT32, N_HEAD, 0},
    {"attention.value_length_swa", GGUF_TYPE_UINT32, N_HEAD, 0},
    {"rope.dimension_count_swa", GGUF_TYPE_UINT32, N_HEAD, 0},
    {"embedding_length_per_layer_input", GGUF_TYPE_UINT32, N_HEAD, 0},
    {"final_logit_softcapping", GGUF_TYPE_FLOAT32, N_NONE, 30},
    {0},
};

static void add_layer_keys(model_writer *writer, int layers) {
    bool local[TINY_MAX_LAYERS] = {0};
    for (int layer = 0; layer < layers; layer++)
        local[layer] = is_local(layer, layers);
    model_set_array(writer, "gemma4.attention.sliding_window_pattern", GGUF_TYPE_BOOL, local, layers, sizeof *local);
    model_set_u32(writer, "gemma4.attention.shared_kv_layers", layers - layers_with_caches(layers));
}

const tiny_layout TINY_GEMMA4 = {
    .name = "gemma4",
    .keys = {TINY_EXPERT_KEYS, KEYS},
    .add_layer_keys = add_layer_keys,
    .outside = OUTSIDE,
    .feed_forward = {TINY_NORM, TINY_DENSE, EXPERTS, LAYER_END},
    .in_some_layers = {{LOCAL_QUERY, is_local},
                       {GLOBAL_QUERY, is_global},
                       {LOCAL_CACHE, has_local_cache},
                       {GLOBAL_CACHE, has_global_cache}},
};
