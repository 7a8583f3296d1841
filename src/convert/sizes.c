/* The sizes of a model and of each layer. */
#include "convert/architecture.h"

#include <string.h>

/* The limit on experts is llama.cpp's own. */
enum { MAX_EXPERTS = 512, MAX_WIDTH = 1 << 20, MAX_HEADS = 1 << 12 };

static const size_rule COMMON_SIZES[] = {
    {N_LAYERS, {"num_hidden_layers"}},        {N_WIDTH, {"hidden_size"}},         {N_VOCABULARY, {"vocab_size"}},
    {N_CONTEXT, {"max_position_embeddings"}}, {N_HEADS, {"num_attention_heads"}},
};

static int64_t limit_of(size_name size) {
    static const int64_t LIMITS[SIZE_COUNT] = {
        [N_LAYERS] = MAX_LAYERS, [N_CONTEXT] = INT32_MAX, [N_VOCABULARY] = MAX_VOCABULARY, [N_WINDOW] = INT32_MAX,
        [N_PERIOD] = INT32_MAX,  [N_HEADS] = MAX_HEADS,   [N_EXPERTS] = MAX_EXPERTS};
    return LIMITS[size] ? LIMITS[size] : MAX_WIDTH;
}

static void read_size(config_reader *config, const size_rule *rule, int64_t *sizes) {
    const char *key = rule->config_keys[0], *other = rule->config_keys[1];
    key = other && !config_value(config, key) && config_value(config, other) ? other : key;
    if (rule->size >= IF_ATTENTION) {
        sizes[rule->size] = config_flag(config, key, false);
    } else if (rule->size != N_EXPERTS_USED) {
        sizes[rule->size] =
            config_count(config, key, rule->need == SIZE_REQUIRED ? CONFIG_REQUIRED : 0, limit_of(rule->size));
    } else if (sizes[N_EXPERTS]) {
        sizes[rule->size] = config_count(config, key, CONFIG_REQUIRED, sizes[N_EXPERTS]);
    }
}

static bool is_other_layer(config_reader *config, const other_layers *others, const json_t *named) {
    const char *type = json_string_value(named);
    if (type && (strcmp(type, "attention") == 0 || strcmp(type, "full_attention") == 0))
        return false;
    /* transformers 5 has renamed it. */
    const char *renamed = type && strcmp(type, "mamba") == 0 ? "linear_attention" : type;
    config_refuse_if(config, !renamed || !others->type || strcmp(renamed, others->type) != 0, "layers of the type",
                     type);
    return true;
}

/* Many Qwen configs turn the window on only for layers past the last. */
static void refuse_unlisted_window(config_reader *config, const architecture *model) {
    config_refuse_if(config,
                     config_flag(config, "use_sliding_window", false) &&
                         config_count(config, "max_window_layers", 0, INT32_MAX) < model->sizes[N_LAYERS],
                     "layers of the type", "sliding_attention");
}

static void read_layer_types(config_reader *config, architecture *model) {
    const other_layers *others = &model->family->others;
    const json_t *types = config_value(config, "layer_types");
    types = types ? types : config_value(config, "layers_block_type");
    int64_t count = model->sizes[N_LAYERS], period = count + 1;
    int64_t given = !types && others->period_key ? config_count(config, others->period_key, 1, INT32_MAX) : 1;
    if (!types)
        refuse_unlisted_window(config, model);
    else if (others->type && (int64_t)json_array_size(types) != count)
        config->ok = fail(config->context, "config.json needs an item in layer_types for each layer");
    for (int64_t i = 0; config->ok && i < count; i++) {
        const json_t *type = json_array_get(types, i);
        bool is_other = type ? is_other_layer(config, others, type) : (i + 1) % given != 0;
        model->layers[i][others->condition] = is_other;
        if (!is_other && period > count)
            period = i + 1;
        if (period && is_other != ((i + 1) % period != 0))
            period = 0;
    }
    model->sizes[N_PERIOD] = period;
    config_refuse_if(config, others->needs_period && !period, "layer_types that follow no period", NULL);
}

static void derive(config_reader *config, const model_family *family, int64_t *sizes) {
    bool attends = !sizes[IF_RECURRENT];
    if (attends && (sizes[N_HEADS] % sizes[N_KEY_HEADS] || sizes[N_HEAD_WIDTH] % 2 || !sizes[N_HEAD_WIDTH]))
        config->ok = fail(config->context, "config.json needs heads of an even width, in whole groups per key head");
    if (sizes[IF_SLIDING] && !sizes[N_WINDOW])
        config->ok = fail(config->context, "config.json needs sliding_window, since it has sliding layers");
    sizes[IF_ATTENTION] = attends;
    sizes[N_ONE] = 1;
    sizes[N_DOUBLE_WIDTH] = 2 * sizes[N_WIDTH];
    sizes[N_TRIPLE_WIDTH] = 3 * sizes[N_WIDTH];
    sizes[N_ROTATED] = sizes[N_HEAD_WIDTH];
    sizes[N_QUERIES] = attends ? sizes[N_HEADS] * sizes[N_HEAD_WIDTH] : 0;
    sizes[N_GATED_QUERIES] = 2 * sizes[N_QUERIES];
    sizes[N_KEYS] = attends ? sizes[N_KEY_HEADS] * sizes[N_HEAD_WIDTH] : 0;
    sizes[IF_DENSE] = !sizes[N_EXPERTS];
    sizes[N_EXPERTS_USED] *= !sizes[IF_DENSE];
    for (size_name size = N_ONE; size < SIZE_COUNT; size++)
        config_refuse_if(config, sizes[size] > MAX_WIDTH, "rows or heads of over 2^20 values in all", NULL);
    config_refuse_if(config, family->traits & HEADS_FILL_WIDTH && attends && sizes[N_QUERIES] != sizes[N_WIDTH],
                     "heads that do not add up to hidden_size", NULL);
}

void sizes_read(config_reader *config, architecture *model) {
    const model_family *family = model->family;
    int64_t *sizes = model->sizes;
    for (size_t i = 0; i < COUNT_OF(COMMON_SIZES); i++)
        read_size(config, &COMMON_SIZES[i], sizes);
    for (size_t i = 0; i < COUNT_OF(family->sizes) && family->sizes[i].size; i++)
        read_size(config, &family->sizes[i], sizes);
    sizes[N_KEY_HEADS] = config_count(config, "num_key_value_heads", sizes[N_HEADS], MAX_HEADS);
    sizes[N_HEAD_WIDTH] = config_count(config, "head_dim", sizes[N_WIDTH] / sizes[N_HEADS], MAX_HEADS);
    if (!(model->layers = POOL_ARRAY(&model->memory, size_set, sizes[N_LAYERS])))
        config->ok = false;
    for (int64_t i = 0; config->ok && i < sizes[N_LAYERS]; i++)
        memcpy(model->layers[i], sizes, sizeof(size_set));
    if (config->ok)
        read_layer_types(config, model);
    if (config->ok && family->adjust_sizes)
        family->adjust_sizes(config, model);
    for (int64_t i = 0; config->ok && i <= sizes[N_LAYERS]; i++)
        derive(config, family, i < sizes[N_LAYERS] ? model->layers[i] : sizes);
}
