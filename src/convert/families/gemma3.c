/* Gemma 3: the text model. */
#include "convert/architecture.h"

enum { USUAL_PERIOD = 6, LAYERS_OF_27B = 62 };

/* llama.cpp reads no scale of attention from the file, and tells the one model with another by its layers. */
static void require_known_scale(config_reader *config, architecture *model) {
    const int64_t *sizes = model->sizes;
    int64_t assumed = sizes[N_LAYERS] == LAYERS_OF_27B ? sizes[N_WIDTH] / sizes[N_HEADS] : sizes[N_HEAD_WIDTH];
    config_refuse_if(config, config_real(config, "query_pre_attn_scalar", CONFIG_REQUIRED) != (double)assumed,
                     "an unusual", "query_pre_attn_scalar");
}

static void add_period(config_reader *config, model_writer *writer, const architecture *model) {
    (void)config;
    if (model->sizes[N_PERIOD] != USUAL_PERIOD && model->sizes[N_WINDOW])
        architecture_set_count(writer, model, "attention.sliding_window_pattern", model->sizes[N_PERIOD]);
}

/* clang-format off */
static const tensor_rule FEED_FORWARD_NORM[] = {
    {"ffn_norm.weight", {"pre_feedforward_layernorm.weight"}, {N_WIDTH}}, {0}};

const model_family GEMMA3_FAMILY = {
    .classes = {{"Gemma3ForCausalLM", "gemma3_text"}, {"Gemma3ForConditionalGeneration", "gemma3_text"}},
    .dense_name = "gemma3",
    .traits = SLIDING_LAYERS_HAVE_OWN_ROPE,
    .defaults = JSON({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
                      "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "rope_theta": 1e6,
                      "max_position_embeddings": 131072, "query_pre_attn_scalar": 256, "sliding_window": 4096,
                      "sliding_window_pattern": 6, "tie_word_embeddings": true}),
    .allowed = JSON({"hidden_activation": ["gelu_pytorch_tanh"], "hidden_act": null, "attention_bias": [false],
                     "attn_logit_softcapping": []}),
    .sizes = {{N_HIDDEN, {"intermediate_size"}}, {N_WINDOW, {"sliding_window"}, "attention.sliding_window", SIZE_OPTIONAL}},
    .reals = {{"final_logit_softcapping", "final_logit_softcapping"}},
    .others = {"sliding_attention", IF_SLIDING, "sliding_window_pattern", .needs_period = true},
    .outer = {{FINAL_NORM, PLUS_ONE}},
    .layer = {{INPUT_NORM, PLUS_ONE}, {QUERIES}, {KEYS}, {VALUES}, {HEAD_NORMS, PLUS_ONE}, {ATTENTION_OUTPUT},
              {POST_ATTENTION_NORM, PLUS_ONE}, {FEED_FORWARD_NORM, PLUS_ONE}, {FEED_FORWARD},
              {POST_FEED_FORWARD_NORM, PLUS_ONE}},
    .adjust_sizes = require_known_scale,
    .add_keys = add_period,
};
/* clang-format on */
