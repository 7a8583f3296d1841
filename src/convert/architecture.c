#include "convert/architecture.h"

#include "convert/checkpoint.h"

#include <string.h>

/* llama.cpp's own limits on layers and experts. */
enum { MAX_LAYERS = 512, MAX_EXPERTS = 512, MAX_WIDTH = 1 << 20, MAX_HEADS = 1 << 12, MAX_VOCABULARY = 1 << 21 };

/* No GGUF of these would help, so their refusal advises none. */
static bool require_text_prediction(config_reader *config, const char *named) {
    static const char *const OTHERS[][2] = {
        {"bert", "an encoder"},
        {"Encoder", "an encoder"},
        {"Bidirectional", "an encoder"},
        {"ForMaskedLM", "an encoder"},
        {"Embedding", "an embedding model"},
        {"Classification", "a classifier"},
        {"Dream", "a diffusion model"},
        {"LLaDA", "a diffusion model"},
        {"RND1", "a diffusion model"},
        {"t5", "a model with an encoder"},
    };
    const char *what = NULL;
    if (config_flag(config, "is_encoder_decoder", false))
        what = "a model with an encoder";
    else if (!config_flag(config, "is_causal", true) ||
             json_is_true(config_value(config, "use_bidirectional_attention")))
        what = "a model whose attention is not causal";
    for (size_t i = 0; !what && i < COUNT_OF(OTHERS); i++)
        what = strcasestr(named, OTHERS[i][0]) ? OTHERS[i][1] : NULL;
    if (what)
        return fail(config->context,
                    "this %.80s is %s, and snug works only on models that predict text from left to right", named,
                    what);
    return !strcasestr(named, "Chameleon") ||
           fail(config->context, "%.80s edits its logits, which snug cannot replay", named);
}

static const model_family *find_family(config_reader *config, const model_class **kind) {
    const char *class_name = json_string_value(json_array_get(config_value(config, "architectures"), 0));
    const char *named = class_name ? class_name : config_string(config, "model_type", NULL);
    if (!named)
        return fail_null(config->context, "config.json names no architecture");
    return require_text_prediction(config, named) ? family_find(config->context, named, class_name, kind) : NULL;
}

static bool is_hybrid(const model_class *kind) {
    return kind->dense_name && kind->experts_name;
}

static void refuse_other_layers(config_reader *config, const model_class *kind) {
    const json_t *types = config_value(config, "layer_types");
    types = types ? types : config_value(config, "layers_block_type");
    config_refuse_if(config, is_hybrid(kind) && !json_array_size(types), "layers of the type", "mamba");
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = json_string_value(json_array_get(types, i));
        config_refuse_if(config, !type || (strcmp(type, "attention") != 0 && strcmp(type, "full_attention") != 0),
                         "layers of the type", type);
    }
    /* Many Qwen configs turn the window on only for layers past the last. */
    int64_t first_windowed = kind->experts_name ? 0 : config_count(config, "max_window_layers", 0, INT32_MAX);
    config_refuse_if(config,
                     !types && config_flag(config, "use_sliding_window", false) &&
                         first_windowed < config_count(config, "num_hidden_layers", CONFIG_REQUIRED, MAX_LAYERS),
                     "layers of the type", "sliding_attention");
}

static void refuse_variants(config_reader *config, const model_class *kind) {
    const json_t *quantization = config_value(config, "quantization_config");
    config_refuse_if(config, quantization, "weights quantized by the method",
                     json_string_value(json_object_get(quantization, "quant_method")));
    const char *activation = config_string(config, "hidden_act", "silu");
    config_refuse_if(config, strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0, "the activation",
                     activation);
    refuse_other_layers(config, kind);
}

static void read_attention(config_reader *config, architecture *model) {
    model->heads = config_count(config, "num_attention_heads", CONFIG_REQUIRED, MAX_HEADS);
    model->key_heads = config_count(config, "num_key_value_heads", model->heads, MAX_HEADS);
    const model_family *family = model->family;
    int64_t usual =
        family->dense_head_width && !model->experts ? family->dense_head_width : model->width / model->heads;
    model->head_width = config_count(config, "head_dim", usual, MAX_HEADS);
    if (model->heads % model->key_heads || model->head_width % 2 || !model->head_width)
        config->ok = fail(config->context, "config.json needs heads of an even width, in whole groups per key head");
    config_refuse_if(config, model->heads * model->head_width > MAX_WIDTH, "heads of over 2^20 values in all", NULL);
    model->attention_bias =
        family->attention_bias == BIAS_ON_QKV_ALWAYS || config_flag(config, "attention_bias", false);
    config_refuse_if(config, family->attention_bias == BIAS_REFUSED && model->attention_bias,
                     "attention_bias in the family", family->name);
    config_refuse_if(config, family->heads_fill_width && model->heads * model->head_width != model->width,
                     "heads that do not add up to hidden_size, in the family", family->name);
}

static void read_feed_forward(config_reader *config, const model_class *kind, architecture *model) {
    bool qwen_experts = kind->experts_name && model->family->experts == EXPERTS_AS_QWEN;
    model->hidden =
        config_count(config, qwen_experts ? "moe_intermediate_size" : "intermediate_size", CONFIG_REQUIRED, MAX_WIDTH);
    if (!kind->experts_name) {
        model->feed_forward_bias = model->family->takes_mlp_bias && config_flag(config, "mlp_bias", false);
        return;
    }
    const char *key = config_value(config, "num_experts") ? "num_experts" : "num_local_experts";
    model->experts = config_count(config, key, is_hybrid(kind) ? 0 : CONFIG_REQUIRED, MAX_EXPERTS);
    model->shared_hidden = config_count(config, "shared_intermediate_size", is_hybrid(kind) ? 1024 : 0, MAX_WIDTH);
    if (model->experts) {
        model->experts_used = config_count(config, "num_experts_per_tok", CONFIG_REQUIRED, model->experts);
    } else {
        model->fused_dense = true;
        model->hidden = model->shared_hidden;
        model->shared_hidden = 0;
    }
    if (qwen_experts) {
        config_refuse_if(config, !config_flag(config, "norm_topk_prob", false), "norm_topk_prob", "off");
        config_refuse_if(config,
                         config_count(config, "decoder_sparse_step", 1, MAX_LAYERS) != 1 ||
                             json_array_size(config_value(config, "mlp_only_layers")),
                         "dense layers among those with experts", NULL);
    }
}

static void set_dimensions(model_writer *writer, const architecture *model) {
    const struct {
        const char *key;
        int64_t value;
    } counts[] = {
        {"block_count", model->layers},
        {"context_length", model->context_length},
        {"embedding_length", model->width},
        {"feed_forward_length", model->hidden},
        {"vocab_size", model->vocabulary},
        {"attention.head_count", model->heads},
        {"attention.head_count_kv", model->key_heads},
        {"attention.key_length", model->head_width},
        {"attention.value_length", model->head_width},
        {"rope.dimension_count", model->head_width},
        {"expert_count", model->experts},
        {"expert_used_count", model->experts_used},
        {"expert_feed_forward_length", model->experts && model->family->experts == EXPERTS_AS_QWEN ? model->hidden : 0},
        {"expert_shared_feed_forward_length", model->shared_hidden},
    };
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        if (counts[i].value)
            architecture_set_count(writer, model, counts[i].key, counts[i].value);
}

static void set_multipliers(config_reader *config, const model_class *kind, model_writer *writer,
                            const architecture *model) {
    static const char *const scales[][2] = {
        {"attention_multiplier", "attention.scale"},
        {"embedding_multiplier", "embedding_scale"},
        {"residual_multiplier", "residual_scale"},
        {"logits_scaling", "logit_scale"},
    };
    for (size_t i = 0; i < COUNT_OF(scales); i++)
        architecture_set_real(writer, model, scales[i][1], config_real(config, scales[i][0], 1));
    /* For Granite, llama.cpp takes this key to mean whether positions are rotated at all. */
    if (is_hybrid(kind))
        model_set_bool(writer, architecture_key(writer, model, "rope.scaling.finetuned"),
                       strcmp(config_string(config, "position_embedding_type", ""), "rope") == 0);
}

bool architecture_read(const json_t *object, model_writer *writer, architecture *model) {
    config_reader *config = &(config_reader){writer->memory.context, object, true};
    const model_class *kind = NULL;
    const model_family *family = find_family(config, &kind);
    if (!family)
        return false;
    refuse_variants(config, kind);
    *model = (architecture){.family = family};
    model->layers = config_count(config, "num_hidden_layers", CONFIG_REQUIRED, MAX_LAYERS);
    model->width = config_count(config, "hidden_size", CONFIG_REQUIRED, MAX_WIDTH);
    model->vocabulary = config_count(config, "vocab_size", CONFIG_REQUIRED, MAX_VOCABULARY);
    model->context_length = config_count(config, "max_position_embeddings", CONFIG_REQUIRED, INT32_MAX);
    model->may_tie = config_flag(config, "tie_word_embeddings", true);
    model->must_tie = config_flag(config, "tie_word_embeddings", false);
    read_feed_forward(config, kind, model);
    read_attention(config, model);
    if (!config->ok)
        return false;
    model->name = model->experts ? kind->experts_name : kind->dense_name;
    model_set_string(writer, "general.architecture", model->name);
    set_dimensions(writer, model);
    architecture_set_real(writer, model, "attention.layer_norm_rms_epsilon", config_real(config, "rms_norm_eps", 1e-6));
    if (family->has_multipliers)
        set_multipliers(config, kind, writer, model);
    rope_read(config, writer, model);
    return config->ok;
}
