/* LFM2: short gated convolutions between layers of attention. */
#include "convert/architecture.h"

enum { MAX_MULTIPLE = 1 << 20, GATING_BY_SIGMOID = 2 };

/* Early configs list the layers with attention. llama.cpp knows the others by their lack of key heads. */
static void mark_convolutions(config_reader *config, architecture *model) {
    const json_t *listed = config_value(config, "layer_types") ? NULL : config_value(config, "full_attn_idxs");
    for (int64_t i = 0; i < model->sizes[N_LAYERS]; i++) {
        int64_t *layer = model->layers[i];
        bool attends = !listed && !layer[IF_RECURRENT];
        for (size_t at = 0; at < json_array_size(listed); at++)
            attends = attends || json_number_value(json_array_get(listed, at)) == (double)i;
        layer[IF_RECURRENT] = !attends;
        layer[N_KEY_HEADS] *= attends;
        layer[N_EXPERTS] *= i >= model->sizes[N_DENSE_LAYERS];
    }
}

/* config.json gives the size that a network without a gate would have. */
static void size_dense(config_reader *config, architecture *model) {
    mark_convolutions(config, model);
    if (!config_flag(config, "block_auto_adjust_ff_dim", true))
        return;
    int64_t hidden = 2 * model->sizes[N_HIDDEN] / 3;
    if (config_value(config, "block_ffn_dim_multiplier")) {
        int64_t multiple = config_count(config, "block_multiple_of", 256, MAX_MULTIPLE);
        hidden = (int64_t)fmin(config_real(config, "block_ffn_dim_multiplier", 1) * (double)hidden, INT32_MAX);
        hidden = (hidden + multiple - 1) / multiple * multiple;
    }
    architecture_set_size(model, N_HIDDEN, MAX(hidden, 1));
}

static void add_gating(config_reader *config, model_writer *writer, const architecture *model) {
    (void)config;
    architecture_set_count(writer, model, "expert_gating_func", GATING_BY_SIGMOID);
}

/* clang-format off */
static const tensor_rule LAST_NORM[] = {{"token_embd_norm.weight", {"model.embedding_norm.weight"}, {N_WIDTH}}, {0}};

static const tensor_rule NORMS_AND_CONVOLUTION[] = {
    {"attn_norm.weight", {"operator_norm.weight"}, {N_WIDTH}},
    {"shortconv.in_proj.weight", {"conv.in_proj.weight"}, {N_TRIPLE_WIDTH, N_WIDTH}, .when = IF_RECURRENT},
    {"shortconv.conv.weight", {"conv.conv.weight"}, {N_WIDTH, N_KERNEL}, AS_F32, IF_RECURRENT},
    {"shortconv.out_proj.weight", {"conv.out_proj.weight"}, {N_WIDTH, N_WIDTH}, .when = IF_RECURRENT},
    {"ffn_norm.weight", {"ffn_norm.weight"}, {N_WIDTH}},
    {0}};

static const tensor_rule NUMBERED_FEED_FORWARD[] = {
    {"ffn_gate.weight", {"feed_forward.w1.weight"}, {N_HIDDEN, N_WIDTH}},
    {"ffn_up.weight", {"feed_forward.w3.weight"}, {N_HIDDEN, N_WIDTH}},
    {"ffn_down.weight", {"feed_forward.w2.weight"}, {N_WIDTH, N_HIDDEN}},
    {0}};

static const tensor_rule NUMBERED_EXPERTS[] = {
    {"ffn_gate_inp.weight", {"feed_forward.gate.weight"}, {N_EXPERTS, N_WIDTH}, AS_F32},
    {"exp_probs_b.bias", {"feed_forward.expert_bias"}, {N_EXPERTS}},
    {"ffn_gate_exps.weight", {"feed_forward.experts.#.w1.weight", "feed_forward.experts.gate_up_proj"},
     {N_EXPERT_HIDDEN, N_WIDTH, N_EXPERTS}, FIRST_HALF},
    {"ffn_up_exps.weight", {"feed_forward.experts.#.w3.weight", "feed_forward.experts.gate_up_proj"},
     {N_EXPERT_HIDDEN, N_WIDTH, N_EXPERTS}, SECOND_HALF},
    {"ffn_down_exps.weight", {"feed_forward.experts.#.w2.weight", "feed_forward.experts.down_proj"},
     {N_WIDTH, N_EXPERT_HIDDEN, N_EXPERTS}},
    {0}};

#define COMMON \
    .traits = HEADS_FILL_WIDTH, \
    .defaults = JSON({"num_key_value_heads": 8, "rope_theta": 1e6, "norm_eps": 1e-5, "conv_L_cache": 3, \
                      "block_ffn_dim_multiplier": 1, "tie_word_embeddings": true}), \
    .allowed = JSON({"conv_bias": [false], "use_expert_bias": [true], "norm_topk_prob": [true], "routed_scaling_factor": [1]}), \
    .reals = {{"norm_eps", "attention.layer_norm_rms_epsilon"}}, \
    .others = {"conv", IF_RECURRENT}, \
    .outer = {{LAST_NORM}}, \
    .layer = {{NORMS_AND_CONVOLUTION}, {QUERIES}, {KEYS}, {VALUES}, {HEAD_NORMS}, {ATTENTION_OUTPUT}, \
              {NUMBERED_FEED_FORWARD, .when = IF_DENSE}, {NUMBERED_EXPERTS}}
#define KERNEL {N_KERNEL, {"conv_L_cache"}, "shortconv.l_cache"}

const model_family LFM2_FAMILY = {
    .classes = {{"Lfm2ForCausalLM", "lfm2"}, {"LFM2ForCausalLM", "lfm2"}, {"Lfm2VlForConditionalGeneration", "lfm2"}},
    .dense_name = "lfm2",
    .sizes = {KERNEL, {N_HIDDEN, {"block_ff_dim", "intermediate_size"}}},
    .adjust_sizes = size_dense,
    COMMON,
};

const model_family LFM2_EXPERTS_FAMILY = {
    .classes = {{"Lfm2MoeForCausalLM", "lfm2_moe"}},
    .experts_name = "lfm2moe",
    .sizes = {KERNEL, {N_HIDDEN, {"intermediate_size"}}, {N_EXPERTS, {"num_experts"}}, {N_EXPERTS_USED, {"num_experts_per_tok"}},
              {N_EXPERT_HIDDEN, {"moe_intermediate_size"}, "expert_feed_forward_length"},
              {N_DENSE_LAYERS, {"num_dense_layers"}, "leading_dense_block_count", SIZE_WRITTEN_IF_ZERO}},
    .adjust_sizes = mark_convolutions,
    .add_keys = add_gating,
    COMMON,
};
/* clang-format on */
