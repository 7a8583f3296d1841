#include "recipe/stand_ins.h"

#include <ctype.h>
#include <string.h>

enum { LAYERS = 100, MOST_TENSORS = 160 * LAYERS };

static const char *const OUTSIDE_LAYERS[] = {"token_embd.weight", "output.weight", "output_norm.weight"};
static const char *const IN_LAYERS[] = {
    "attn_norm.weight",     "attn_q.weight",         "attn_k.weight",        "attn_v.weight",
    "attn_qkv.weight",      "attn_gate.weight",      "attn_output.weight",   "attn_q_a.weight",
    "attn_q_b.weight",      "attn_kv_a_mqa.weight",  "attn_kv_b.weight",     "attn_k_b.weight",
    "attn_v_b.weight",      "ffn_norm.weight",       "ffn_gate.weight",      "ffn_up.weight",
    "ffn_down.weight",      "ffn_gate_inp.weight",   "ffn_gate_exps.weight", "ffn_up_exps.weight",
    "ffn_down_exps.weight", "ffn_gate_shexp.weight", "ffn_up_shexp.weight",  "ffn_down_shexp.weight",
    "ssm_in.weight",        "ssm_conv1d.weight",     "ssm_out.weight",
};

typedef struct {
    pool *memory;
    model_tensor *tensors;
    size_t count;
} stand_ins;

void recipe_literal_tail(const char *pattern, char tail[GGML_MAX_NAME]) {
    size_t length = 0;
    for (const char *at = pattern; *at && strcmp(at, "$") != 0; at++) {
        bool escaped = at[0] == '\\' && at[1];
        at += escaped;
        if (*at == '.' ? length > 0 : !escaped && (isalnum((unsigned char)*at) || *at == '_')) {
            if (length < GGML_MAX_NAME - 1)
                tail[length++] = (char)tolower((unsigned char)*at);
        } else {
            length = 0;
        }
    }
    tail[length] = '\0';
}

static void add(stand_ins *list, const char *name) {
    if (name && list->count < MOST_TENSORS)
        list->tensors[list->count++] =
            (model_tensor){name, tensor_type_of(GGML_TYPE_F32), 2, {256, 256, 1, 1}, 0, NULL};
}

static void add_to_every_layer(stand_ins *list, const char *tail) {
    for (int layer = 0; layer < LAYERS && list->count < MOST_TENSORS; layer++)
        add(list, pool_format(list->memory, "blk.%d.%s", layer, tail));
}

static bool add_named_kind(stand_ins *list, const recipe *rules, const recipe_rule *rule) {
    char tail[GGML_MAX_NAME];
    recipe_literal_tail(rule->pattern, tail);
    const char *kind = tail;
    if (model_tensor_role(tail).layer >= 0)
        kind = strchr(tail + 4, '.') + 1;
    if (!isalpha((unsigned char)*kind) || strncmp(kind, "blk", 3) == 0 || strcmp(kind, "weight") == 0)
        return true;
    bool matches = false;
    for (size_t i = 0; i < list->count && !matches; i++)
        if (!recipe_rule_matches(rules, rule, list->tensors[i].name, &matches))
            return false;
    for (size_t i = 0; i < list->count && !matches; i++)
        matches = strncmp(list->tensors[i].name, "blk.0.", 6) == 0 && strcmp(list->tensors[i].name + 6, kind) == 0;
    if (matches)
        return true;
    if (!strchr(kind, '.'))
        kind = pool_format(list->memory, "%s.weight", kind);
    if (kind && strstr(rule->pattern, "blk"))
        add_to_every_layer(list, kind);
    else if (kind)
        add(list, pool_string(list->memory, kind, strlen(kind)));
    return context_running(list->memory->context);
}

model_tensor *recipe_stand_ins(pool *memory, const recipe *recipes, size_t recipe_count, size_t *count) {
    stand_ins list = {memory, POOL_ARRAY(memory, model_tensor, MOST_TENSORS), 0};
    if (!list.tensors)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(OUTSIDE_LAYERS); i++)
        add(&list, OUTSIDE_LAYERS[i]);
    for (size_t i = 0; i < COUNT_OF(IN_LAYERS); i++)
        add_to_every_layer(&list, IN_LAYERS[i]);
    for (const recipe *rules = recipes; rules < recipes + recipe_count; rules++)
        for (size_t i = 0; i < rules->count; i++)
            if (!add_named_kind(&list, rules, &rules->rules[i]))
                return NULL;
    *count = list.count;
    return memory->failed ? NULL : list.tensors;
}
