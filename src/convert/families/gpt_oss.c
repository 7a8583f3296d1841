/* gpt-oss: attention with sinks, and experts whose gate and up take turns in one tensor. */
#include "convert/architecture.h"

static void require_alternation(config_reader *config, architecture *model) {
    config_refuse_if(config, model->sizes[N_PERIOD] != 2, "layer_types that do not alternate", NULL);
}

/* clang-format off */
static const tensor_rule SINKS_AND_EXPERTS[] = {
    {"attn_sinks.weight", {"self_attn.sinks"}, {N_HEADS}},
    {"ffn_gate_inp.weight", {"mlp.router.weight"}, {N_EXPERTS, N_WIDTH}, AS_F32},
    {"ffn_gate_inp.bias", {"mlp.router.bias"}, {N_EXPERTS}},
    {"ffn_gate_exps.weight", {"mlp.experts.gate_up_proj"}, {N_HIDDEN, N_WIDTH, N_EXPERTS}, EVEN_ROWS | TRANSPOSED},
    {"ffn_gate_exps.bias", {"mlp.experts.gate_up_proj_bias"}, {N_HIDDEN, N_NONE, N_EXPERTS}, EVEN_ROWS},
    {"ffn_up_exps.weight", {"mlp.experts.gate_up_proj"}, {N_HIDDEN, N_WIDTH, N_EXPERTS}, ODD_ROWS | TRANSPOSED},
    {"ffn_up_exps.bias", {"mlp.experts.gate_up_proj_bias"}, {N_HIDDEN, N_NONE, N_EXPERTS}, ODD_ROWS},
    {"ffn_down_exps.weight", {"mlp.experts.down_proj"}, {N_WIDTH, N_HIDDEN, N_EXPERTS}, TRANSPOSED},
    {"ffn_down_exps.bias", {"mlp.experts.down_proj_bias"}, {N_WIDTH, N_NONE, N_EXPERTS}},
    {0}};

const model_family GPT_OSS_FAMILY = {
    .classes = {{"GptOssForCausalLM", "gpt_oss"}},
    .experts_name = "gpt-oss",
    .traits = NEVER_TIED | TAKES_UNTRUNCATED_YARN,
    .defaults = JSON({"num_key_value_heads": 8, "head_dim": 64, "rope_theta": 150000, "rms_norm_eps": 1e-5,
                      "attention_bias": true, "tie_word_embeddings": false, "sliding_window_pattern": 2,
                      "rope_parameters": {"rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 4096}}),
    .allowed = JSON({"attention_bias": [true], "swiglu_limit": [7]}),
    .sizes = {{N_HIDDEN, {"intermediate_size"}, "expert_feed_forward_length"},
              {N_WINDOW, {"sliding_window"}, "attention.sliding_window"},
              {N_EXPERTS, {"num_local_experts", "num_experts"}}, {N_EXPERTS_USED, {"num_experts_per_tok", "experts_per_token"}},
              {IF_QKV_BIAS, {"attention_bias"}}, {IF_OUTPUT_BIAS, {"attention_bias"}}},
    .others = {"sliding_attention", IF_SLIDING, "sliding_window_pattern"},
    .outer = {{FINAL_NORM}},
    .layer = {{INPUT_NORM}, {QUERIES}, {KEYS}, {VALUES}, {ATTENTION_OUTPUT}, {POST_ATTENTION_NORM}, {SINKS_AND_EXPERTS}},
    .adjust_sizes = require_alternation,
};
/* clang-format on */
