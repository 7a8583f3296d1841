/* Qwen2, which serves Qwen2.5 too, and Qwen3. */
#include "convert/architecture.h"

static void add_biases(config_reader *config, architecture *model) {
    (void)config;
    architecture_set_size(model, IF_QKV_BIAS, 1);
}

/* clang-format off */
#define ATTENTION {INPUT_NORM}, {QUERIES}, {KEYS}, {VALUES}, {HEAD_NORMS}, {ATTENTION_OUTPUT}, {MIDDLE_NORM}

const model_family QWEN2_FAMILY = {
    .classes = {{"Qwen2ForCausalLM", "qwen2"}},
    .dense_name = "qwen2",
    .traits = HEADS_FILL_WIDTH,
    .sizes = {{N_HIDDEN, {"intermediate_size"}}},
    .outer = {{FINAL_NORM}},
    .layer = {{INPUT_NORM}, {QUERIES}, {KEYS}, {VALUES}, {ATTENTION_OUTPUT}, {MIDDLE_NORM}, {FEED_FORWARD}},
    .adjust_sizes = add_biases,
};

const model_family QWEN3_FAMILY = {
    .classes = {{"Qwen3ForCausalLM", "qwen3"}},
    .dense_name = "qwen3",
    .defaults = JSON({"head_dim": 128}),
    .allowed = JSON({"attention_bias": [false]}),
    .sizes = {{N_HIDDEN, {"intermediate_size"}}},
    .outer = {{FINAL_NORM}},
    .layer = {ATTENTION, {FEED_FORWARD}},
};

const model_family QWEN3_EXPERTS_FAMILY = {
    .classes = {{"Qwen3MoeForCausalLM", "qwen3_moe"}},
    .experts_name = "qwen3moe",
    .defaults = JSON({"norm_topk_prob": false}),
    .allowed = JSON({"attention_bias": [false], "norm_topk_prob": [true], "decoder_sparse_step": [1],
                     "mlp_only_layers": [[]], "use_sliding_window": [false]}),
    .sizes = {{N_HIDDEN, {"moe_intermediate_size"}}, {N_EXPERTS, {"num_experts", "num_local_experts"}},
              {N_EXPERTS_USED, {"num_experts_per_tok"}},
              {N_EXPERT_HIDDEN, {"moe_intermediate_size"}, "expert_feed_forward_length"}},
    .outer = {{FINAL_NORM}},
    .layer = {ATTENTION, {EXPERTS}},
};
/* clang-format on */
