/* Gemma 4: the text model. Its sliding and its full layers have heads of different sizes. */
#include "convert/architecture.h"

#include <stdlib.h>

enum { MAX_HEAD_SIZE = 1 << 12 };

/* Later versions of transformers list the layers that differ, by their number. */
static void read_listed_heads(config_reader *config, json_t *listed, architecture *model) {
    const char *number;
    const json_t *changes;
    json_object_foreach(listed, number, changes) {
        config_reader own = {.context = config->context, .object = changes, .ok = true};
        int64_t index = strtoll(number, NULL, 10);
        size_t known = (config_value(&own, "head_dim") != NULL) + (config_value(&own, "num_key_value_heads") != NULL);
        config_refuse_if(config, index < 0 || index >= model->sizes[N_LAYERS] || known != json_object_size(changes),
                         "a per_layer_config that changes more than the heads, in layer", number);
        if (!config->ok)
            return;
        int64_t *layer = model->layers[index];
        layer[N_HEAD_WIDTH] = config_count(&own, "head_dim", layer[N_HEAD_WIDTH], MAX_HEAD_SIZE);
        layer[N_KEY_HEADS] = config_count(&own, "num_key_value_heads", layer[N_KEY_HEADS], MAX_HEAD_SIZE);
        config->ok = own.ok;
    }
}

static void read_heads(config_reader *config, architecture *model) {
    json_t *listed = json_object_get(config->object, "per_layer_config");
    read_listed_heads(config, listed, model);
    for (int64_t i = 0; !json_is_object(listed) && i < model->sizes[N_LAYERS]; i++) {
        int64_t *layer = model->layers[i];
        if (layer[IF_SLIDING])
            continue;
        layer[N_HEAD_WIDTH] = config_count(config, "global_head_dim", 512, MAX_HEAD_SIZE);
        if (layer[IF_KEYS_ARE_VALUES])
            layer[N_KEY_HEADS] = config_count(config, "num_global_key_value_heads", layer[N_KEY_HEADS], MAX_HEAD_SIZE);
    }
}

static void size_layers(config_reader *config, architecture *model) {
    int64_t *sizes = model->sizes, count = sizes[N_LAYERS], first_sharing = count - sizes[N_SHARING_LAYERS];
    /* transformers makes the last layer a full one, whatever layer_types says. */
    model->layers[count - 1][IF_SLIDING] = 0;
    read_heads(config, model);
    /* llama.cpp shares the keys of the last two layers that have any. */
    config_refuse_if(config,
                     first_sharing < count && (first_sharing < 2 || !model->layers[first_sharing - 2][IF_SLIDING] ||
                                               model->layers[first_sharing - 1][IF_SLIDING]),
                     "an unusual", "num_kv_shared_layers");
    if (!config_flag(config, "enable_moe_block", false))
        architecture_set_size(model, N_EXPERTS, 0);
    architecture_set_size(model, N_EXPERT_GATE_AND_UP, 2 * sizes[N_EXPERT_HIDDEN]);
    architecture_set_size(model, N_ALL_LAYER_INPUTS, count * sizes[N_LAYER_INPUT]);
    int64_t sliding_width = sizes[N_HEAD_WIDTH];
    sizes[N_HEAD_WIDTH] = model->layers[count - 1][N_HEAD_WIDTH];
    for (int64_t i = 0; i < count; i++) {
        int64_t *layer = model->layers[i];
        config_refuse_if(config, layer[N_HEAD_WIDTH] != (layer[IF_SLIDING] ? sliding_width : sizes[N_HEAD_WIDTH]),
                         "heads of several widths among layers of one type", NULL);
        layer[IF_SHARED_KEYS] = i >= first_sharing;
        layer[IF_OWN_KEYS] = i < first_sharing;
        layer[IF_OWN_VALUES] = layer[IF_SLIDING] || !layer[IF_KEYS_ARE_VALUES];
        layer[N_HIDDEN] *= layer[IF_SHARED_KEYS] && config_flag(config, "use_double_wide_mlp", false) ? 2 : 1;
    }
}

static void describe_sliding_layers(config_reader *config, model_writer *writer, const architecture *model) {
    static const char *const keys[] = {"attention.key_length_swa", "attention.value_length_swa",
                                       "rope.dimension_count_swa"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        architecture_set_count(writer, model, keys[i], config_count(config, "head_dim", 256, MAX_HEAD_SIZE));
    bool slides[MAX_LAYERS];
    for (int64_t i = 0; i < model->sizes[N_LAYERS]; i++)
        slides[i] = model->layers[i][IF_SLIDING];
    model_set_array(writer, architecture_key(writer, model, "attention.sliding_window_pattern"), GGUF_TYPE_BOOL, slides,
                    model->sizes[N_LAYERS], sizeof *slides);
}

/* clang-format off */
static const tensor_rule LAYER_EMBEDDINGS[] = {
    {"per_layer_token_embd.weight", {"model.embed_tokens_per_layer.weight"}, {N_VOCABULARY, N_ALL_LAYER_INPUTS}},
    {"per_layer_model_proj.weight", {"model.per_layer_model_projection.weight"}, {N_ALL_LAYER_INPUTS, N_WIDTH}},
    {"per_layer_proj_norm.weight", {"model.per_layer_projection_norm.weight"}, {N_LAYER_INPUT}},
    {0}};

/* Some checkpoints hold these for the layers that share keys too, where nothing uses them. */
static const tensor_rule KEYS_AND_VALUES[] = {
    {"attn_k.weight", {"self_attn.k_proj.weight"}, {N_KEYS, N_WIDTH}},
    {"attn_k_norm.weight", {"self_attn.k_norm.weight"}, {N_HEAD_WIDTH}},
    {"attn_v.weight", {"self_attn.v_proj.weight"}, {N_KEYS, N_WIDTH}, .when = IF_OWN_VALUES},
    {0}};

static const tensor_rule NORMS_AND_LAYER_INPUT[] = {
    {"attn_q_norm.weight", {"self_attn.q_norm.weight"}, {N_HEAD_WIDTH}},
    {"post_attention_norm.weight", {"post_attention_layernorm.weight"}, {N_WIDTH}},
    {"ffn_norm.weight", {"pre_feedforward_layernorm.weight"}, {N_WIDTH}},
    {"post_ffw_norm.weight", {"post_feedforward_layernorm.weight"}, {N_WIDTH}},
    {"inp_gate.weight", {"per_layer_input_gate.weight"}, {N_LAYER_INPUT, N_WIDTH}},
    {"proj.weight", {"per_layer_projection.weight"}, {N_WIDTH, N_LAYER_INPUT}},
    {"post_norm.weight", {"post_per_layer_input_norm.weight"}, {N_WIDTH}, .when = N_LAYER_INPUT},
    {"layer_output_scale.weight", {"layer_scalar"}, {N_ONE}, MAY_BE_ABSENT},
    {0}};

static const tensor_rule EXPERTS_BESIDE[] = {
    {"ffn_gate_inp.weight", {"router.proj.weight"}, {N_EXPERTS, N_WIDTH}, AS_F32},
    {"ffn_gate_inp.scale", {"router.scale"}, {N_WIDTH}},
    {"ffn_gate_up_exps.weight", {"experts.gate_up_proj"}, {N_EXPERT_GATE_AND_UP, N_WIDTH, N_EXPERTS}},
    {"ffn_down_exps.weight", {"experts.down_proj"}, {N_WIDTH, N_EXPERT_HIDDEN, N_EXPERTS}},
    {"ffn_down_exps.scale", {"router.per_expert_scale"}, {N_EXPERTS}},
    {"pre_ffw_norm_2.weight", {"pre_feedforward_layernorm_2.weight"}, {N_WIDTH}},
    {"post_ffw_norm_1.weight", {"post_feedforward_layernorm_1.weight"}, {N_WIDTH}},
    {"post_ffw_norm_2.weight", {"post_feedforward_layernorm_2.weight"}, {N_WIDTH}},
    {0}};

const model_family GEMMA4_FAMILY = {
    .classes = {{"Gemma4ForCausalLM", "gemma4_text"}, {"Gemma4ForConditionalGeneration", "gemma4_text"},
                {"Gemma4UnifiedForCausalLM", "gemma4_unified_text"},
                {"Gemma4UnifiedForConditionalGeneration", "gemma4_unified_text"}},
    .dense_name = "gemma4", .experts_name = "gemma4",
    .traits = SLIDING_LAYERS_HAVE_OWN_ROPE | TAKES_ROPE_FACTORS | HAS_GEMMA4_TOKENIZER,
    .defaults = JSON({"num_key_value_heads": 4, "head_dim": 256, "sliding_window_pattern": 6, "tie_word_embeddings": true,
                      "rope_parameters": {"full_attention":
                          {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}}),
    .allowed = JSON({"hidden_activation": ["gelu_pytorch_tanh"], "hidden_act": null, "attention_bias": [false],
                     "use_bidirectional_attention": ["vision", false]}),
    .sizes = {{N_HIDDEN, {"intermediate_size"}}, {N_WINDOW, {"sliding_window"}, "attention.sliding_window"},
              {N_SHARING_LAYERS, {"num_kv_shared_layers"}, "attention.shared_kv_layers", SIZE_WRITTEN_IF_ZERO},
              {N_LAYER_INPUT, {"hidden_size_per_layer_input"}, "embedding_length_per_layer_input", SIZE_WRITTEN_IF_ZERO},
              {N_EXPERTS, {"num_experts"}, .need = SIZE_OPTIONAL}, {N_EXPERTS_USED, {"top_k_experts"}, .need = SIZE_OPTIONAL},
              {N_EXPERT_HIDDEN, {"moe_intermediate_size", "expert_intermediate_size"}, "expert_feed_forward_length", SIZE_OPTIONAL},
              {IF_KEYS_ARE_VALUES, {"attention_k_eq_v"}}},
    .reals = {{"final_logit_softcapping", "final_logit_softcapping"}},
    .others = {"sliding_attention", IF_SLIDING, "sliding_window_pattern"},
    .outer = {{FINAL_NORM}, {LAYER_EMBEDDINGS}},
    .layer = {{INPUT_NORM}, {QUERIES}, {KEYS_AND_VALUES, .when = IF_OWN_KEYS},
              {KEYS_AND_VALUES, MAY_BE_ABSENT, IF_SHARED_KEYS}, {ATTENTION_OUTPUT}, {NORMS_AND_LAYER_INPUT},
              {FEED_FORWARD}, {EXPERTS_BESIDE, .when = N_EXPERTS}},
    .adjust_sizes = size_layers,
    .add_keys = describe_sliding_layers,
};
/* clang-format on */
