#include "convert/adapter.h"

#include "base/text.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* The right factor is held as floats. */
enum { MAX_FACTOR_VALUES = 1 << 25 };

static bool is_set(const json_t *value) {
    return json_is_true(value) || json_object_size(value) || json_array_size(value);
}

/* PEFT takes regular expressions, but what it writes itself are the ends of modules' names. */
static bool is_plain_pattern(const char *pattern) {
    static const char LETTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.";
    return strspn(pattern, LETTERS) == strlen(pattern);
}

bool adapter_check(const checkpoint *source) {
    static const char *const OPTIONS[] = {"fan_in_fan_out",
                                          "lora_bias",
                                          "layer_replication",
                                          "trainable_token_indices",
                                          "alora_invocation_tokens",
                                          "use_qalora",
                                          "arrow_config",
                                          "target_parameters",
                                          "use_bdlora",
                                          "kasa_config"};
    static const char *const HARMLESS_STARTS[] = {"gaussian", "eva", "orthogonal"};
    snug_context *context = source->memory.context;
    const json_t *config = source->json[CHECKPOINT_ADAPTER_CONFIG], *value;
    const char *kind = json_string_value(json_object_get(config, "peft_type")), *refused = NULL, *pattern;
    const char *start = json_string_value(json_object_get(config, "init_lora_weights"));
    for (size_t i = 0; i < COUNT_OF(OPTIONS); i++)
        refused = is_set(json_object_get(config, OPTIONS[i])) ? OPTIONS[i] : refused;
    /* The others, such as PiSSA, change the base too. */
    for (size_t i = 0; start && i < COUNT_OF(HARMLESS_STARTS); i++)
        start = strcmp(start, HARMLESS_STARTS[i]) == 0 ? NULL : start;
    json_object_foreach(json_object_get(config, "alpha_pattern"), pattern, value) {
        refused =
            is_plain_pattern(pattern) && json_is_number(value) ? refused : "a regular expression in alpha_pattern";
    }
    refused = !kind ? "no peft_type" : strcmp(kind, "LORA") != 0 ? kind : start ? start : refused;
    if (refused)
        return fail(context,
                    "snug merges only plain LoRA, rsLoRA and DoRA, and this adapter has %.60s; merge it with PEFT's "
                    "merge_and_unload()",
                    refused);
    return json_is_number(json_object_get(config, "lora_alpha")) ||
           fail(context, "adapter_config.json needs lora_alpha, a number");
}

typedef struct {
    char text[2 * CHECKPOINT_MAX_NAME];
} part_name;

static part_name name_part(const char *name, const char *part) {
    part_name whole;
    snprintf(whole.text, sizeof whole.text, "%.*s%s", (int)string_stem_length(name, ".weight"), name, part);
    return whole;
}

bool adapter_updates(const checkpoint *source, const char *name) {
    return checkpoint_find(source, name_part(name, ".lora_A.weight").text) ||
           checkpoint_find(source, name_part(name, ".lora_embedding_A").text);
}

static double alpha_of(const json_t *config, const char *module) {
    const char *pattern;
    const json_t *value;
    json_object_foreach(json_object_get(config, "alpha_pattern"), pattern, value) {
        size_t before = strlen(module) - MIN(strlen(pattern), strlen(module));
        if (strcmp(module + before, pattern) == 0 && (!before || module[before - 1] == '.'))
            return json_number_value(value);
    }
    return json_number_value(json_object_get(config, "lora_alpha"));
}

static bool has_shape(const safetensors_tensor *tensor, int64_t rows, int64_t columns, bool transposed) {
    return tensor && safetensors_ggml_type(tensor) >= 0 && tensor->elements == (uint64_t)(rows * columns) &&
           tensor->shape[transposed] == rows;
}

bool adapter_take_update(checkpoint *source, const char *name, int64_t rows, int64_t columns, low_rank_update *update) {
    snug_context *context = source->memory.context;
    const json_t *config = source->json[CHECKPOINT_ADAPTER_CONFIG];
    *update = (low_rank_update){0};
    if (!config)
        return true;
    const safetensors_tensor *a = checkpoint_take(source, name_part(name, ".lora_A.weight").text);
    bool transposed = !a && (a = checkpoint_take(source, name_part(name, ".lora_embedding_A").text));
    if (!a)
        return true;
    const safetensors_tensor *b =
        checkpoint_take(source, name_part(name, transposed ? ".lora_embedding_B" : ".lora_B.weight").text);
    int64_t rank = a->shape[0];
    if (rank < 1 || rank > MAX_FACTOR_VALUES / columns)
        return fail(context, "the rank of the adapter's tensor %s is 0 or past snug's limit", a->name);
    *update = (low_rank_update){transposed ? a : b, transposed ? b : a, NULL, rank, 0, transposed};
    if (!has_shape(update->left, rows, rank, transposed) || !has_shape(update->right, rank, columns, transposed))
        return fail(context, "the adapter's tensor %s and its partner do not fit the base model's", a->name);
    if (json_is_true(json_object_get(config, "use_dora"))) {
        update->magnitudes = checkpoint_take(source, name_part(name, ".lora_magnitude_vector").text);
        if (transposed || !has_shape(update->magnitudes, rows, 1, false))
            return fail(context, "the adapter has no DoRA magnitude for each row of %s", name);
    }
    /* Patterns go by the name that the adapter has for the module. */
    const char *stored =
        a->name + (strncmp(a->name, ADAPTER_PREFIX, strlen(ADAPTER_PREFIX)) ? 0 : strlen(ADAPTER_PREFIX));
    const char *module = pool_string(&source->memory, stored, strstr(stored, "lora_") - stored - 1);
    double divisor = json_is_true(json_object_get(config, "use_rslora")) ? sqrt((double)rank) : (double)rank;
    update->scale = module ? (float)fmax(-1e30, fmin(1e30, alpha_of(config, module) / divisor)) : 0;
    return module;
}
