#include "engine/screening.h"

#include "base/text.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static double number(const model_file *model, const char *suffix, double absent) {
    return model_entry_number(model_architecture_entry(model, suffix), 0, absent);
}

/* ggml multiplies by matrices of any weight type, but takes everything else as F32. Tables of ids are neither. */
static bool screen_tensor(snug_context *context, const model_tensor *tensor) {
    const char *name = tensor->name;
    if (strstr(name, "tid2eid") || strcmp(name, "d2t") == 0)
        return true;
    bool is_matrix = tensor->dimensions > 1 && string_ends_with(name, ".weight") &&
                     !string_ends_with(name, "norm.weight") && !strstr(name, "ssm_conv1d");
    return (is_matrix ? tensor_type_holds_weights(tensor->type.id) : tensor->type.id == GGML_TYPE_F32) ||
           fail(context, "tensor %s is %s, which llama.cpp cannot compute with there", name, tensor->type.name);
}

static bool screen_entry(snug_context *context, const model_entry *entry) {
    bool read_as_words =
        strcmp(entry->key, "tokenizer.ggml.token_type") == 0 || strcmp(entry->key, "tokenizer.ggml.scores") == 0;
    if (read_as_words && (entry->type == GGUF_TYPE_STRING || entry->element_bytes != 4 * entry->count))
        return fail(context, "%s does not hold 32-bit numbers", entry->key);
    return !string_ends_with(entry->key, "_epsilon") || model_entry_number(entry, 0, 0) >= 0 ||
           fail(context, "%s is negative or not a number", entry->key);
}

static bool screen_divisors(snug_context *context, const model_file *model) {
    static const char *const DIVISORS[] = {"full_attention_interval", "ssm.time_step_rank", "ssm.group_count",
                                           "wkv.head_size", "attention.output_group_count"};
    for (size_t i = 0; i < COUNT_OF(DIVISORS); i++) {
        const model_entry *entry = model_architecture_entry(model, DIVISORS[i]);
        /* PLaMo 2 has no groups, and says so with a zero. */
        if (model_entry_number(entry, 0, 1) == 0 && strcmp(entry->key, "plamo2.ssm.group_count") != 0)
            return fail(context, "%s is 0", entry->key);
    }
    return true;
}

static bool architecture_starts_with(const model_file *model, const char *start) {
    const model_entry *any = model_architecture_entry(model, "block_count");
    return any && strncmp(any->key, start, strlen(start)) == 0;
}

/* Qwen always rotates by sections. The others that state them take zeros to mean plain RoPE. */
static bool screen_sections(snug_context *context, const model_file *model, double head) {
    const model_entry *sections = model_architecture_entry(model, "rope.dimension_sections");
    double sum = 0, least = 0, last = 0;
    for (uint64_t i = 0; sections && i < 4; i++) {
        last = model_entry_number(sections, sections->is_array ? i : 0, 0);
        sum += last;
        least = fmin(least, last);
    }
    return !sections || (least >= 0 && sum <= head && (sum > last || !architecture_starts_with(model, "qwen"))) ||
           fail(context, "rope.dimension_sections do not divide up a head's %.0f", head);
}

/* Some hybrids state a size for RoPE but no base, and never use it. */
static bool screen_rope(snug_context *context, const model_file *model) {
    double heads = number(model, "attention.head_count", 0), rotated = number(model, "rope.dimension_count", 0);
    if (heads < 1 ||
        (model_architecture_entry(model, "ssm.state_size") && !model_architecture_entry(model, "rope.freq_base")))
        return true;
    double head = number(model, "attention.key_length", number(model, "embedding_length", 0) / heads);
    if (!(rotated <= head && fmod(rotated, 2) == 0))
        return fail(context, "rope.dimension_count is %.0f, which is odd or more than a head's %.0f", rotated, head);
    return screen_sections(context, model, head);
}

/* libllama takes these tensors of a recurrent block as optional, and then uses them. It also fills a state of the
 * inner size before it holds that against the weights. */
static bool screen_recurrent_block(snug_context *context, const model_file *model, const model_tensor *output) {
    static const char *const NEEDED[][2] = {{"qwen35", "attn_qkv.weight"},
                                            {"qwen35", "attn_gate.weight"},
                                            {"granitehybrid", "ssm_conv1d.bias"},
                                            {"nemotron_h", "ssm_conv1d.bias"},
                                            {"falcon-h1", "ssm_conv1d.bias"}};
    for (size_t i = 0; i < COUNT_OF(NEEDED); i++) {
        char name[GGML_MAX_NAME];
        snprintf(name, sizeof name, "blk.%d.%s", model_tensor_role(output->name).layer, NEEDED[i][1]);
        if (architecture_starts_with(model, NEEDED[i][0]) && !model_find_tensor(model, name))
            return fail(context, "tensor %s is missing", name);
    }
    return number(model, "ssm.inner_size", 0) <= (double)output->shape[0] ||
           fail(context, "ssm.inner_size is more than tensor %s reads", output->name);
}

bool screen_expert_tables(snug_context *context, const model_file *model) {
    double experts = number(model, "expert_count", 0);
    for (const model_tensor *table = model->tensors; table < model->tensors + model->tensor_count; table++) {
        if (!strstr(table->name, "tid2eid"))
            continue;
        if (table->type.id != GGML_TYPE_I32)
            return fail(context, "the model is damaged: tensor %s is %s, not I32", table->name, table->type.name);
        const int32_t *ids = (const int32_t *)table->data;
        for (int64_t i = 0; ids && i < model_tensor_weights(table); i++)
            if (ids[i] < 0 || ids[i] >= experts)
                return fail(context, "the model is damaged: tensor %s names expert %d, and there are %.0f", table->name,
                            ids[i], experts);
    }
    return true;
}

bool screen_model(snug_context *context, const char *path) {
    model_file model;
    bool opened = model_open(context, path, MODEL_HEADER_ONLY, &model);
    bool ok = opened && (!model.tensor_count || (screen_divisors(context, &model) && screen_rope(context, &model)));
    for (size_t i = 0; ok && i < model.entry_count; i++)
        ok = screen_entry(context, &model.entries[i]);
    for (size_t i = 0; ok && i < model.tensor_count; i++)
        ok =
            screen_tensor(context, &model.tensors[i]) && (!string_ends_with(model.tensors[i].name, ".ssm_out.weight") ||
                                                          screen_recurrent_block(context, &model, &model.tensors[i]));
    model_close(&model);
    return ok || (opened && fail_within(context, "the model is damaged"));
}
