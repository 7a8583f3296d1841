#include "tiny_layout.h"

#include "tiny_model.h"

#include <string.h>

static const tiny_tensor ATTENTION[] = {
    {"attn_q.weight", FILL_MATRIX, {N_WIDTH, N_QUERY}},
    {"attn_k.weight", FILL_MATRIX, {N_WIDTH, N_KEY}},
    {"attn_v.weight", FILL_MATRIX, {N_WIDTH, N_KEY}},
    {"attn_output.weight", FILL_MATRIX, {N_QUERY, N_WIDTH}},
    {0},
};

static const tiny_tensor GATED_ATTENTION[] = {
    {"attn_q.weight", FILL_MATRIX, {N_WIDTH, N_GATED_QUERY}},
    {"attn_k.weight", FILL_MATRIX, {N_WIDTH, N_KEY}},
    {"attn_v.weight", FILL_MATRIX, {N_WIDTH, N_KEY}},
    {"attn_output.weight", FILL_MATRIX, {N_QUERY, N_WIDTH}},
    {0},
};

static const tiny_tensor HEAD_NORMS[] = {
    {"attn_q_norm.weight", FILL_NORM, {N_HEAD}},
    {"attn_k_norm.weight", FILL_NORM, {N_HEAD}},
    {0},
};

static const tiny_tensor OLMO_NORMS[] = {
    {"attn_q_norm.weight", FILL_NORM, {N_QUERY}},
    {"attn_k_norm.weight", FILL_NORM, {N_KEY}},
    {"post_attention_norm.weight", FILL_NORM, {N_WIDTH}},
    {"post_ffw_norm.weight", FILL_NORM, {N_WIDTH}},
    {0},
};

static const tiny_tensor SINKS_AND_BIASES[] = {
    {"attn_sinks.weight", FILL_NORM, {N_HEADS}}, {"attn_q.bias", FILL_BIAS, {N_QUERY}},
    {"attn_k.bias", FILL_BIAS, {N_KEY}},         {"attn_v.bias", FILL_BIAS, {N_KEY}},
    {"attn_output.bias", FILL_BIAS, {N_WIDTH}},  {0},
};

/* Both latent ranks are the width, and half of each head turns with the position. */
static const tiny_tensor LATENT_ATTENTION[] = {
    {"attn_q_a.weight", FILL_MATRIX, {N_WIDTH, N_WIDTH}},
    {"attn_q_a_norm.weight", FILL_NORM, {N_WIDTH}},
    {"attn_q_b.weight", FILL_MATRIX, {N_WIDTH, N_QUERY}},
    {"attn_kv_a_mqa.weight", FILL_MATRIX, {N_WIDTH, N_LATENT_KEY}},
    {"attn_kv_a_norm.weight", FILL_NORM, {N_WIDTH}},
    {"attn_k_b.weight", FILL_MATRIX, {N_HALF_HEAD, N_WIDTH, N_HEADS}},
    {"attn_v_b.weight", FILL_MATRIX, {N_WIDTH, N_HEAD, N_HEADS}},
    {"attn_output.weight", FILL_MATRIX, {N_QUERY, N_WIDTH}},
    {0},
};

static const tiny_tensor INDEXER[] = {
    {"indexer.k_norm.weight", FILL_NORM, {N_HEAD}},
    {"indexer.k_norm.bias", FILL_BIAS, {N_HEAD}},
    {"indexer.proj.weight", FILL_MATRIX, {N_WIDTH, N_HEADS}},
    {"indexer.attn_k.weight", FILL_MATRIX, {N_WIDTH, N_HEAD}},
    {"indexer.attn_q_b.weight", FILL_MATRIX, {N_WIDTH, N_QUERY}},
    {0},
};

static const tiny_tensor DELTA_NET[] = {
    {"attn_qkv.weight", FILL_MATRIX, {N_WIDTH, N_CONVOLVED}},
    {"attn_gate.weight", FILL_MATRIX, {N_WIDTH, N_INNER}},
    {"ssm_conv1d.weight", FILL_FIXED, {N_CONVOLUTION, N_CONVOLVED}},
    {"ssm_dt.bias", FILL_BIAS, {N_STATE_HEADS}},
    {"ssm_a", FILL_DECAY, {N_STATE_HEADS}},
    {"ssm_beta.weight", FILL_MATRIX, {N_WIDTH, N_STATE_HEADS}},
    {"ssm_alpha.weight", FILL_MATRIX, {N_WIDTH, N_STATE_HEADS}},
    {"ssm_norm.weight", FILL_NORM, {N_STATE}},
    {"ssm_out.weight", FILL_MATRIX, {N_INNER, N_WIDTH}},
    {0},
};

static const tiny_tensor MAMBA[] = {
    {"ssm_in.weight", FILL_MATRIX, {N_WIDTH, N_MAMBA_INPUT}},
    {"ssm_conv1d.weight", FILL_FIXED, {N_CONVOLUTION, N_CONVOLVED}},
    {"ssm_conv1d.bias", FILL_BIAS, {N_CONVOLVED}},
    {"ssm_dt.bias", FILL_BIAS, {N_STATE_HEADS}},
    {"ssm_a", FILL_DECAY, {N_ONE, N_STATE_HEADS}},
    {"ssm_d", FILL_NORM, {N_ONE, N_STATE_HEADS}},
    {"ssm_norm.weight", FILL_NORM, {N_GROUP_WIDTH, N_GROUPS}},
    {"ssm_out.weight", FILL_MATRIX, {N_INNER, N_WIDTH}},
    {0},
};

const tiny_tensor TINY_NORM[] = {{"ffn_norm.weight", FILL_NORM, {N_WIDTH}}, {0}};
static const tiny_tensor POST_ATTENTION_NORM[] = {{"post_attention_norm.weight", FILL_NORM, {N_WIDTH}}, {0}};
static const tiny_tensor SHARED_GATE[] = {{"ffn_gate_inp_shexp.weight", FILL_FIXED, {N_WIDTH}}, {0}};
static const tiny_tensor POST_NORM[] = {{"post_ffw_norm.weight", FILL_NORM, {N_WIDTH}}, {0}};
const tiny_tensor TINY_ROUTER_BIAS[] = {{"exp_probs_b.bias", FILL_BIAS, {N_EXPERTS}}, {0}};

const tiny_tensor TINY_DENSE[] = {
    {"ffn_gate.weight", FILL_MATRIX, {N_WIDTH, N_DOUBLE_WIDTH}},
    {"ffn_up.weight", FILL_MATRIX, {N_WIDTH, N_DOUBLE_WIDTH}},
    {"ffn_down.weight", FILL_MATRIX, {N_DOUBLE_WIDTH, N_WIDTH}},
    {0},
};

static const tiny_tensor EXPERTS[] = {
    {"ffn_gate_inp.weight", FILL_FIXED, {N_WIDTH, N_EXPERTS}},
    {"ffn_gate_exps.weight", FILL_MATRIX, {N_WIDTH, N_EXPERT_WIDTH, N_EXPERTS}},
    {"ffn_up_exps.weight", FILL_MATRIX, {N_WIDTH, N_EXPERT_WIDTH, N_EXPERTS}},
    {"ffn_down_exps.weight", FILL_MATRIX, {N_EXPERT_WIDTH, N_WIDTH, N_EXPERTS}},
    {0},
};

static const tiny_tensor EXPERT_BIASES[] = {
    {"ffn_gate_inp.bias", FILL_BIAS, {N_EXPERTS}},
    {"ffn_gate_exps.bias", FILL_BIAS, {N_WIDTH, N_EXPERTS}},
    {"ffn_up_exps.bias", FILL_BIAS, {N_WIDTH, N_EXPERTS}},
    {"ffn_down_exps.bias", FILL_BIAS, {N_WIDTH, N_EXPERTS}},
    {0},
};

const tiny_tensor TINY_SHARED_EXPERT[] = {
    {"ffn_gate_shexp.weight", FILL_MATRIX, {N_WIDTH, N_EXPERT_WIDTH}},
    {"ffn_up_shexp.weight", FILL_MATRIX, {N_WIDTH, N_EXPERT_WIDTH}},
    {"ffn_down_shexp.weight", FILL_MATRIX, {N_EXPERT_WIDTH, N_WIDTH}},
    {0},
};

const tiny_key TINY_EXPERT_KEYS[] = {
    {"expert_count", GGUF_TYPE_UINT32, N_EXPERTS, 0},
    {"expert_used_count", GGUF_TYPE_UINT32, N_EXPERTS_USED, 0},
    {"expert_feed_forward_length", GGUF_TYPE_UINT32, N_EXPERT_WIDTH, 0},
    {0},
};

static const tiny_key GRANITE_KEYS[] = {
    {"feed_forward_length", GGUF_TYPE_UINT32, N_WIDTH, 0}, {"logit_scale", GGUF_TYPE_FLOAT32, N_NONE, 1.25f},
    {"residual_scale", GGUF_TYPE_FLOAT32, N_NONE, 0.75f},  {"embedding_scale", GGUF_TYPE_FLOAT32, N_NONE, 4},
    {"attention.scale", GGUF_TYPE_FLOAT32, N_NONE, 0.15f}, {0},
};

static const tiny_key WINDOW_KEYS[] = {
    {"attention.sliding_window", GGUF_TYPE_UINT32, N_NONE, TINY_SLIDING_WINDOW},
    {"attention.sliding_window_pattern", GGUF_TYPE_UINT32, N_NONE, 2},
    {0},
};

static const tiny_key LATENT_KEYS[] = {
    {"attention.head_count_kv", GGUF_TYPE_UINT32, N_ONE, 0},
    {"attention.key_length", GGUF_TYPE_UINT32, N_LATENT_KEY, 0},
    {"attention.value_length", GGUF_TYPE_UINT32, N_WIDTH, 0},
    {"attention.key_length_mla", GGUF_TYPE_UINT32, N_HEAD, 0},
    {"attention.value_length_mla", GGUF_TYPE_UINT32, N_HEAD, 0},
    {"attention.q_lora_rank", GGUF_TYPE_UINT32, N_WIDTH, 0},
    {"attention.kv_lora_rank", GGUF_TYPE_UINT32, N_WIDTH, 0},
    {"rope.dimension_count", GGUF_TYPE_UINT32, N_HALF_HEAD, 0},
    {"leading_dense_block_count", GGUF_TYPE_UINT32, N_ONE, 0},
    {"expert_shared_count", GGUF_TYPE_UINT32, N_ONE, 0},
    {"expert_weights_scale", GGUF_TYPE_FLOAT32, N_NONE, 1.5f},
    {"expert_weights_norm", GGUF_TYPE_BOOL, N_ONE, 0},
    {0},
};

static const tiny_key INDEXER_KEYS[] = {
    {"attention.indexer.head_count", GGUF_TYPE_UINT32, N_HEADS, 0},
    {"attention.indexer.key_length", GGUF_TYPE_UINT32, N_HEAD, 0},
    {"attention.indexer.top_k", GGUF_TYPE_UINT32, N_NONE, 2048},
    {0},
};

static const tiny_key STATE_KEYS[] = {
    {"ssm.conv_kernel", GGUF_TYPE_UINT32, N_CONVOLUTION, 0},
    {"ssm.inner_size", GGUF_TYPE_UINT32, N_INNER, 0},
    {"ssm.state_size", GGUF_TYPE_UINT32, N_STATE, 0},
    {"ssm.time_step_rank", GGUF_TYPE_UINT32, N_STATE_HEADS, 0},
    {"ssm.group_count", GGUF_TYPE_UINT32, N_GROUPS, 0},
    {"expert_shared_feed_forward_length", GGUF_TYPE_UINT32, N_WIDTH, 0},
    {0},
};

static const tiny_tensor TIME_MIX[] = {
    {"time_mix_w1.weight", FILL_FIXED, {N_WIDTH, N_MIXED_HEADS}},
    {"time_mix_w2.weight", FILL_BIAS, {N_HEAD, N_WIDTH, N_MIXES}},
    {"time_mix_lerp_x.weight", FILL_BIAS, {N_WIDTH}},
    {"time_mix_lerp_fused.weight", FILL_BIAS, {N_WIDTH, N_ONE, N_ONE, N_MIXES}},
    {"time_mix_decay.weight", FILL_BIAS, {N_WIDTH}},
    {"time_mix_decay_w1.weight", FILL_FIXED, {N_WIDTH, N_HEAD}},
    {"time_mix_decay_w2.weight", FILL_FIXED, {N_HEAD, N_WIDTH}},
    {"time_mix_key.weight", FILL_MATRIX, {N_WIDTH, N_KEY}},
    {"time_mix_value.weight", FILL_MATRIX, {N_WIDTH, N_KEY}},
    {"time_mix_receptance.weight", FILL_MATRIX, {N_WIDTH, N_WIDTH}},
    {"time_mix_gate.weight", FILL_MATRIX, {N_WIDTH, N_WIDTH}},
    {"time_mix_output.weight", FILL_MATRIX, {N_WIDTH, N_WIDTH}},
    {0},
};

static const tiny_key TIME_MIX_KEYS[] = {
    {"wkv.head_size", GGUF_TYPE_UINT32, N_HEAD, 0},
    {"time_mix_extra_dim", GGUF_TYPE_UINT32, N_HEAD, 0},
    {"time_decay_extra_dim", GGUF_TYPE_UINT32, N_HEAD, 0},
    {"token_shift_count", GGUF_TYPE_UINT32, N_ONE, 0},
    {0},
};

static const tiny_layout LAYOUTS[] = {
    {.name = "rwkv6qwen2",
     .keys = {TIME_MIX_KEYS},
     .attention = {TIME_MIX},
     .feed_forward = {TINY_NORM, TINY_DENSE},
     .always_untied = true},
    {.name = "llama", .attention = {ATTENTION}, .feed_forward = {TINY_NORM, TINY_DENSE}},
    {.name = "qwen3", .attention = {ATTENTION, HEAD_NORMS}, .feed_forward = {TINY_NORM, TINY_DENSE}},
    {.name = "olmo2",
     .attention = {ATTENTION, OLMO_NORMS},
     .feed_forward = {TINY_DENSE},
     .has_no_first_norm = true,
     .always_untied = true},
    {.name = "granitemoe",
     .keys = {TINY_EXPERT_KEYS, GRANITE_KEYS},
     .attention = {ATTENTION},
     .feed_forward = {TINY_NORM, EXPERTS}},
    {.name = "qwen3moe",
     .keys = {TINY_EXPERT_KEYS},
     .attention = {ATTENTION, HEAD_NORMS},
     .feed_forward = {TINY_NORM, EXPERTS}},
    {.name = "qwen35",
     .keys = {STATE_KEYS},
     .attention = {GATED_ATTENTION, HEAD_NORMS},
     .feed_forward = {POST_ATTENTION_NORM, TINY_DENSE},
     .recurrent = DELTA_NET,
     .has_rope_sections = true},
    {.name = "qwen35moe",
     .keys = {STATE_KEYS, TINY_EXPERT_KEYS},
     .attention = {GATED_ATTENTION, HEAD_NORMS},
     .feed_forward = {POST_ATTENTION_NORM, EXPERTS, TINY_SHARED_EXPERT, SHARED_GATE},
     .recurrent = DELTA_NET,
     .has_rope_sections = true},
    {.name = "deepseek2",
     .keys = {TINY_EXPERT_KEYS, LATENT_KEYS},
     .attention = {LATENT_ATTENTION},
     .feed_forward = {TINY_NORM, EXPERTS, TINY_SHARED_EXPERT},
     .has_latent_attention = true},
    {.name = "glm-dsa",
     .keys = {TINY_EXPERT_KEYS, LATENT_KEYS, INDEXER_KEYS},
     .attention = {LATENT_ATTENTION, INDEXER},
     .feed_forward = {TINY_NORM, EXPERTS, TINY_SHARED_EXPERT, TINY_ROUTER_BIAS},
     .has_latent_attention = true,
     .has_wide_heads = true},
    {.name = "gemma3",
     .keys = {WINDOW_KEYS},
     .attention = {ATTENTION, HEAD_NORMS, POST_ATTENTION_NORM},
     .feed_forward = {TINY_NORM, TINY_DENSE, POST_NORM}},
    {.name = "gpt-oss",
     .keys = {TINY_EXPERT_KEYS, WINDOW_KEYS},
     .attention = {ATTENTION, SINKS_AND_BIASES},
     .feed_forward = {POST_ATTENTION_NORM, EXPERTS, EXPERT_BIASES},
     .always_untied = true},
    {.name = "granitehybrid",
     .keys = {TINY_EXPERT_KEYS, GRANITE_KEYS, STATE_KEYS},
     .attention = {ATTENTION},
     .feed_forward = {TINY_NORM, EXPERTS, TINY_SHARED_EXPERT},
     .recurrent = MAMBA},
};

const char *const TINY_ARCHITECTURES[] = {"llama",   "qwen3",  "granitemoe", "qwen3moe",      "qwen35", "deepseek2",
                                          "glm-dsa", "gemma3", "gpt-oss",    "granitehybrid", NULL};

const char *const TINY_LATEST_ARCHITECTURES[] = {"gemma4", "qwen35moe",
#ifdef GGML_HAS_DSV4
                                                 "deepseek4",
#endif
                                                 NULL};

const tiny_layout *tiny_layout_find(const char *architecture) {
    static const tiny_layout *const ELSEWHERE[] = {&TINY_DEEPSEEK4, &TINY_GEMMA4};
    for (size_t i = 0; i < COUNT_OF(ELSEWHERE); i++)
        if (strcmp(ELSEWHERE[i]->name, architecture) == 0)
            return ELSEWHERE[i];
    for (size_t i = 0; i < COUNT_OF(LAYOUTS); i++)
        if (strcmp(LAYOUTS[i].name, architecture) == 0)
            return &LAYOUTS[i];
    return NULL;
}
