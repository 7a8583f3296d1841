#include "convert/architecture.h"

#include <stdlib.h>
#include <string.h>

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

/* A model with images or sound keeps its text model's settings apart, and they win. Only the tie is the whole's. */
static json_t *text_settings(json_t *whole) {
    json_t *settings = json_copy(whole), *tie = json_object_get(whole, "tie_word_embeddings");
    json_object_update(settings, json_object_get(whole, "text_config"));
    if (json_is_boolean(tie))
        json_object_set(settings, "tie_word_embeddings", tie);
    return settings;
}

static const model_family *find_family(config_reader *config, const checkpoint *source) {
    const char *class_name = checkpoint_class(source), *type = config_string(config, "model_type", NULL);
    const char *named = class_name ? class_name : type;
    if (!named)
        return fail_null(config->context, "config.json names no architecture");
    if (!require_text_prediction(config, named))
        return NULL;
    bool is_wrapped = json_object_get(config_value(config, "text_config"), "model_type");
    const model_family *family = family_find(class_name, class_name && !is_wrapped ? NULL : type);
    config_defer_if(config, !family, "the architecture is", named);
    return family;
}

/* A family may lift the common rule for a key with a null. */
static void require_allowed_values(config_reader *config, const model_family *family) {
    json_t *allowed = json_loads(JSON({"hidden_act" : [ "silu", "swish" ]}), 0, NULL), *values;
    json_object_update_new(allowed, json_loads(family->allowed, JSON_DECODE_INT_AS_REAL, NULL));
    const char *key;
    json_object_foreach(allowed, key, values) {
        const json_t *value = config_value(config, key);
        bool is_allowed = !value || json_is_null(values);
        for (size_t i = 0; i < json_array_size(values); i++)
            is_allowed = is_allowed || json_equal(value, json_array_get(values, i));
        char *shown = is_allowed ? NULL : json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
        config_refuse_if(config, !is_allowed, key, shown);
        free(shown);
    }
    json_decref(allowed);
}

/* The tensors show how each is stored. The config must only rule out what they do not show, and give FP8's blocks. */
static void read_quantization(config_reader *config, architecture *model) {
    static const char *const KNOWN[][2] = {
        {"fp8", NULL},
        {"fbgemm_fp8", NULL},
        {"mxfp4", NULL},
        {"modelopt", "FP8"},
        {"compressed-tensors", "float-quantized"},
        {"compressed-tensors", "mxfp4-pack-quantized"},
    };
    config_reader scheme = {config->context, config_value(config, "quantization_config"), true};
    if (!scheme.object)
        return;
    const char *method = config_string(&scheme, "quant_method", "unnamed");
    const char *form = config_string(&scheme, "format", config_string(&scheme, "quant_algo", ""));
    bool known = false;
    for (size_t i = 0; i < COUNT_OF(KNOWN); i++)
        known = known || (strcmp(method, KNOWN[i][0]) == 0 && (!KNOWN[i][1] || strcmp(form, KNOWN[i][1]) == 0));
    config_refuse_if(config, json_object_size(config_value(&scheme, "transform_config")), "rotated weights", NULL);
    config_defer_if(config, !known, "the weights are quantized by the method", method);
    const json_t *block = config_value(&scheme, "weight_block_size");
    const json_t *group = json_object_iter_value(json_object_iter(json_object_get(scheme.object, "config_groups")));
    block = block ? block : json_object_get(json_object_get(group, "weights"), "block_structure");
    model->block_rows = (int64_t)fmin(fmax(json_number_value(json_array_get(block, 0)), 0), INT32_MAX);
    model->block_columns = (int64_t)fmin(fmax(json_number_value(json_array_get(block, 1)), 0), INT32_MAX);
    config->ok = config->ok && scheme.ok;
}

/* One number, or a list where the layers differ. */
static void set_by_layer(model_writer *writer, const architecture *model, const char *key, size_name size) {
    int32_t values[MAX_LAYERS];
    bool differ = false;
    for (int64_t i = 0; i < model->sizes[N_LAYERS]; i++) {
        values[i] = (int32_t)model->layers[i][size];
        differ = differ || values[i] != model->sizes[size];
    }
    if (differ)
        model_set_array(writer, architecture_key(writer, model, key), GGUF_TYPE_INT32, values, model->sizes[N_LAYERS],
                        sizeof *values);
}

static void set_sizes(model_writer *writer, const architecture *model, const size_rule *rules, size_t count) {
    for (const size_rule *rule = rules; rule < rules + count; rule++) {
        if (!rule->gguf_key || (!model->sizes[rule->size] && rule->need != SIZE_WRITTEN_IF_ZERO))
            continue;
        architecture_set_count(writer, model, rule->gguf_key, model->sizes[rule->size]);
        if (rule->size == N_HIDDEN || rule->size == N_KEY_HEADS)
            set_by_layer(writer, model, rule->gguf_key, rule->size);
    }
}

static void set_keys(config_reader *config, model_writer *writer, architecture *model) {
    static const size_rule COMMON[] = {
        {N_LAYERS, .gguf_key = "block_count"},
        {N_CONTEXT, .gguf_key = "context_length"},
        {N_WIDTH, .gguf_key = "embedding_length"},
        {N_HIDDEN, .gguf_key = "feed_forward_length"},
        {N_VOCABULARY, .gguf_key = "vocab_size"},
        {N_HEADS, .gguf_key = "attention.head_count"},
        {N_KEY_HEADS, .gguf_key = "attention.head_count_kv"},
        {N_HEAD_WIDTH, .gguf_key = "attention.key_length"},
        {N_HEAD_WIDTH, .gguf_key = "attention.value_length"},
        {N_ROTATED, .gguf_key = "rope.dimension_count"},
        {N_EXPERTS, .gguf_key = "expert_count"},
        {N_EXPERTS_USED, .gguf_key = "expert_used_count"},
    };
    const model_family *family = model->family;
    model->name = model->sizes[N_EXPERTS] ? family->experts_name : family->dense_name;
    model_set_string(writer, "general.architecture", model->name);
    set_sizes(writer, model, COMMON, COUNT_OF(COMMON));
    set_sizes(writer, model, family->sizes, COUNT_OF(family->sizes));
    architecture_set_real(writer, model, "attention.layer_norm_rms_epsilon", config_real(config, "rms_norm_eps", 1e-6));
    for (const real_rule *rule = family->reals; rule < family->reals + COUNT_OF(family->reals); rule++)
        if (rule->config_key && config_value(config, rule->config_key))
            architecture_set_real(writer, model, rule->gguf_key, config_real(config, rule->config_key, 1));
    if (family->add_keys)
        family->add_keys(config, writer, model);
    rope_read(config, writer, model);
}

bool architecture_read(checkpoint *source, model_writer *writer, architecture *model) {
    snug_context *context = source->memory.context;
    *model = (architecture){.memory = {.context = context}};
    json_t *settings = text_settings(source->json[CHECKPOINT_CONFIG]);
    config_reader *config = &(config_reader){context, settings, settings || fail_out_of_memory(context)};
    model->family = config->ok ? find_family(config, source) : NULL;
    if (model->family) {
        json_object_update_missing_new(settings, json_loads(model->family->defaults, JSON_DECODE_INT_AS_REAL, NULL));
        require_allowed_values(config, model->family);
        read_quantization(config, model);
        model->may_tie = config_flag(config, "tie_word_embeddings", true);
        model->must_tie = config_flag(config, "tie_word_embeddings", false);
        sizes_read(config, model);
    }
    if (model->family && config->ok)
        set_keys(config, writer, model);
    source->is_foreign = config->is_foreign;
    json_decref(settings);
    return model->family && config->ok;
}
