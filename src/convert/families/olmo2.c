/* OLMo 2: its norms follow each branch, and span all heads of the queries and of the keys. */
#include "convert/families/family.h"

/* clang-format off */
static const tensor_rule WHOLE_NORMS[] = {
    {"attn_q_norm.weight", {"self_attn.q_norm.weight"}, {N_QUERIES}},
    {"attn_k_norm.weight", {"self_attn.k_norm.weight"}, {N_KEYS}},
    {0}};

const model_family OLMO2_FAMILY = {
    .classes = {{"Olmo2ForCausalLM", "olmo2"}},
    .dense_name = "olmo2",
    .traits = HEADS_FILL_WIDTH | NEVER_TIED,
    .defaults = JSON({"rms_norm_eps": 1e-5, "tie_word_embeddings": false}),
    .allowed = JSON({"attention_bias": [false]}),
    .sizes = {{N_HIDDEN, {"intermediate_size"}}},
    .outer = {{FINAL_NORM}},
    .layer = {{QUERIES}, {KEYS}, {VALUES}, {WHOLE_NORMS}, {ATTENTION_OUTPUT}, {POST_ATTENTION_NORM}, {FEED_FORWARD},
              {POST_FEED_FORWARD_NORM}},
};
/* clang-format on */
