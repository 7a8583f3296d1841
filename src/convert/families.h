/* The families of checkpoint that snug converts. A new one is an entry in families.c. */
#pragma once

#include "base/context.h"

typedef struct {
    const char *class_name, *model_type;   /* in config.json */
    const char *dense_name, *experts_name; /* in llama.cpp; NULL where the class has no such form */
} model_class;

/* How its layers differ from the plainest decoder. */
typedef struct {
    const char *name;
    model_class classes[4];
    enum { BIAS_AS_CONFIGURED, BIAS_ON_QKV_ALWAYS, BIAS_REFUSED } attention_bias;
    enum { EXPERTS_AS_QWEN, EXPERTS_AS_GRANITE } experts; /* their keys and their tensors' names */
    int dense_head_width;   /* without head_dim or experts; 0: an equal share of the width */
    bool heads_fill_width;  /* llama.cpp takes no other width of heads */
    bool norms_heads;       /* of queries and keys */
    bool interleaves_heads; /* llama.cpp rotates neighbours, where transformers pairs a head's halves */
    bool takes_rope_factors, takes_mlp_bias;
    bool has_multipliers; /* of attention, embeddings, branches and logits */
} model_family;

/* By a class's name, or else its model_type. NULL after fail(). */
const model_family *family_find(snug_context *context, const char *named, bool is_class_name, const model_class **kind);
