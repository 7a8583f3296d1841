/* Tiny seeded random GGUFs that stock llama.cpp loads and runs. Activations stay near 1, and logits spread by about
 * 2.5. The tokenizer is byte-level BPE with a ChatML template, and adds BOS. */
#pragma once

#include "support.h"

enum {
    TINY_VOCABULARY = 384,
    TINY_BOS = 0,                   /* <s> */
    TINY_END_OF_TEXT = 1,           /* <|endoftext|> */
    TINY_TURN_START = 2,            /* <|im_start|> */
    TINY_EOS = 3,                   /* <|im_end|> */
    TINY_FIRST_BYTE = 4,            /* byte b is token TINY_FIRST_BYTE + b; merged pairs follow */
    TINY_SLIDING_WINDOW = 16,       /* of gemma3, gemma4 and gpt-oss in even layers, and of deepseek4 */
    TINY_LONGEST_COMPRESSION = 128, /* the tokens that deepseek4 makes one key of */
};

/* Zero means the default. */
typedef struct {
    const char *architecture; /* one of the lists below, or rwkv6qwen2 or olmo2; "llama" */
    uint64_t seed;
    int layers;  /* 2 */
    int width;   /* 256, which K types fit; any multiple of 32 */
    bool untied; /* gpt-oss, olmo2 and deepseek4 always are */
    int type;    /* an enum ggml_type for the matrices; F32. Rows that do not fit its block are F16. */

    int context_length; /* 4096 */
    int experts;        /* 4 */
    int experts_used;   /* 2 */
    int kv_heads, head_size;
    int state_size, inner_size, groups; /* of recurrent layers; deepseek4 has groups of heads */
    int attention_interval;             /* a hybrid has attention in every Nth layer; 2 */
    bool header_only;                   /* the file ends where its tensors' data would start */
    int heads, rank, expert_width;      /* of deepseek4 */
    int indexed_keys;                   /* that its indexer chooses; 24 */
    int vocabulary;                     /* for a header, since the tokenizer stays as it is */
    bool predicts_ahead; /* of qwen35: the last layer, which must have attention, is for multi-token prediction */
} tiny_model_options;

/* llama, qwen3, granitemoe, qwen3moe, qwen35, deepseek2, glm-dsa, gemma3, gpt-oss, granitehybrid, then NULL. */
extern const char *const TINY_ARCHITECTURES[];

/* gemma4, qwen35moe and, if the linked llama.cpp has it, deepseek4; then NULL. Three layers have all their parts. */
extern const char *const TINY_LATEST_ARCHITECTURES[];
/* Says so and skips the test, if the linked llama.cpp lacks deepseek4. */
void require_deepseek4(void);

/* Replaces any file at `path`. */
void tiny_model_write(fixture *test, const char *path, tiny_model_options options);
