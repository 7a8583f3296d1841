/* Llama, and the families that share its tensors: Mistral and SmolLM3. */
#include "convert/architecture.h"

#include <inttypes.h>

/* llama.cpp has no window for Mistral, so it agrees with transformers only on texts that the window holds. */
static void keep_within_window(config_reader *config, architecture *model) {
    int64_t window = model->sizes[N_WINDOW];
    if (!window || window >= model->sizes[N_CONTEXT])
        return;
    architecture_set_size(model, N_CONTEXT, window);
    model->remark = pool_format(&model->memory,
                                "llama.cpp has no sliding window for Mistral, so the GGUF's context length is the "
                                "window's %" PRId64 " tokens.",
                                window);
    config->ok = config->ok && model->remark;
}

static void add_temperature(config_reader *config, model_writer *writer, const architecture *model) {
    double scale = json_number_value(json_object_get(config_value(config, "rope_parameters"), "llama_4_scaling_beta"));
    if (scale != 0 && fabs(scale) < 1e6)
        architecture_set_real(writer, model, "attention.temperature_scale", scale);
}

static void require_every_fourth_layer_unrotated(config_reader *config, architecture *model) {
    const json_t *rotated = config_value(config, "no_rope_layers");
    int64_t interval = config_count(config, "no_rope_layer_interval", 4, INT32_MAX);
    for (int64_t i = 0; i < model->sizes[N_LAYERS]; i++) {
        bool rotates = rotated ? json_number_value(json_array_get(rotated, i)) != 0 : (i + 1) % interval != 0;
        config_refuse_if(config, rotates != ((i + 1) % 4 != 0), "no_rope_layers other than every fourth", NULL);
    }
}

/* clang-format off */
#define ATTENTION {INPUT_NORM}, {QUERIES}, {KEYS}, {VALUES}, {ATTENTION_OUTPUT}, {MIDDLE_NORM}
#define HIDDEN {N_HIDDEN, {"intermediate_size"}}
#define WINDOW {N_WINDOW, {"sliding_window"}, .need = SIZE_OPTIONAL}

const model_family LLAMA_FAMILY = {
    .classes = {{"LlamaForCausalLM", "llama"}},
    .dense_name = "llama",
    .traits = INTERLEAVES_HEADS | TAKES_ROPE_FACTORS,
    .sizes = {HIDDEN, {IF_QKV_BIAS, {"attention_bias"}}, {IF_OUTPUT_BIAS, {"attention_bias"}}, {IF_MLP_BIAS, {"mlp_bias"}}},
    .outer = {{FINAL_NORM}},
    .layer = {ATTENTION, {FEED_FORWARD}},
};

const model_family MISTRAL_FAMILY = {
    .classes = {{"MistralForCausalLM", "mistral"}},
    .dense_name = "llama",
    .traits = INTERLEAVES_HEADS | TAKES_ROPE_FACTORS,
    .defaults = JSON({"num_key_value_heads": 8, "sliding_window": 4096}),
    .sizes = {HIDDEN, WINDOW},
    .outer = {{FINAL_NORM}},
    .layer = {ATTENTION, {FEED_FORWARD}},
    .adjust_sizes = keep_within_window,
};

const model_family MIXTRAL_FAMILY = {
    .classes = {{"MixtralForCausalLM", "mixtral"}},
    .experts_name = "llama",
    .traits = INTERLEAVES_HEADS | TAKES_ROPE_FACTORS,
    .defaults = JSON({"num_key_value_heads": 8, "rope_theta": 1e6, "rms_norm_eps": 1e-5}),
    .sizes = {HIDDEN, WINDOW, {N_EXPERT_HIDDEN, {"intermediate_size"}}, {N_EXPERTS, {"num_local_experts", "num_experts"}},
              {N_EXPERTS_USED, {"num_experts_per_tok"}}},
    .outer = {{FINAL_NORM}},
    .layer = {ATTENTION, {EXPERTS}},
    .adjust_sizes = keep_within_window,
};

const model_family MISTRAL3_FAMILY = {
    .classes = {{"Ministral3ForCausalLM", "ministral3"}, {"Mistral3ForConditionalGeneration", "ministral3"},
                {"Mistral3ForConditionalGeneration", "mistral"}},
    .dense_name = "mistral3",
    .traits = INTERLEAVES_HEADS | TAKES_ROPE_FACTORS | TAKES_YARN_MULTIPLIER,
    .defaults = JSON({"num_key_value_heads": 8, "head_dim": 128}),
    .sizes = {HIDDEN, WINDOW},
    .outer = {{FINAL_NORM}},
    .layer = {ATTENTION, {FEED_FORWARD}},
    .adjust_sizes = keep_within_window,
    .add_keys = add_temperature,
};

const model_family SMOLLM3_FAMILY = {
    .classes = {{"SmolLM3ForCausalLM", "smollm3"}},
    .dense_name = "smollm3",
    .traits = INTERLEAVES_HEADS,
    .defaults = JSON({"num_key_value_heads": 4, "rope_theta": 2e6, "tie_word_embeddings": true}),
    .allowed = JSON({"attention_bias": [false], "mlp_bias": [false]}),
    .sizes = {HIDDEN},
    .outer = {{FINAL_NORM}},
    .layer = {ATTENTION, {FEED_FORWARD}},
    .adjust_sizes = require_every_fourth_layer_unrotated,
};
/* clang-format on */
