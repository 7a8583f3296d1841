#include "convert/families.h"

#include "base/text.h"
#include "convert/checkpoint.h"

#include <string.h>

static const model_family FAMILIES[] = {
    /* clang-format off */
    {"Llama", {{"LlamaForCausalLM", "llama", "llama", NULL}},
     .interleaves_heads = true, .takes_rope_factors = true, .takes_mlp_bias = true},
    {"Qwen2", {{"Qwen2ForCausalLM", "qwen2", "qwen2", NULL}},
     .attention_bias = BIAS_ON_QKV_ALWAYS, .heads_fill_width = true},
    {"Qwen3", {{"Qwen3ForCausalLM", "qwen3", "qwen3", NULL}, {"Qwen3MoeForCausalLM", "qwen3_moe", NULL, "qwen3moe"}},
     .attention_bias = BIAS_REFUSED, .experts = EXPERTS_AS_QWEN, .dense_head_width = 128, .norms_heads = true},
    {"Granite", {{"GraniteForCausalLM", "granite", "granite", NULL},
                 {"GraniteMoeForCausalLM", "granitemoe", NULL, "granitemoe"},
                 {"GraniteMoeSharedForCausalLM", "granitemoeshared", NULL, "granitemoe"},
                 {"GraniteMoeHybridForCausalLM", "granitemoehybrid", "granite", "granitemoe"}},
     .experts = EXPERTS_AS_GRANITE, .interleaves_heads = true, .takes_rope_factors = true, .takes_mlp_bias = true,
     .has_multipliers = true},
    /* clang-format on */
};

const model_family *family_find(snug_context *context, const char *named, bool is_class_name,
                                const model_class **kind) {
    for (const model_family *family = FAMILIES; family < FAMILIES + COUNT_OF(FAMILIES); family++)
        for (*kind = family->classes; *kind < family->classes + COUNT_OF(family->classes) && (*kind)->class_name;
             ++*kind)
            if (strcmp(named, is_class_name ? (*kind)->class_name : (*kind)->model_type) == 0)
                return family;
    text names = {0};
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++)
        text_printf(&names, "%s%s", i == 0 ? "" : i + 1 < COUNT_OF(FAMILIES) ? ", " : " and ", FAMILIES[i].name);
    context_record_error(context, "the architecture is %.80s, and snug converts only %s" USE_A_GGUF, named,
                         names.bytes ? names.bytes : "others");
    text_free(&names);
    return NULL;
}
