/* The keys and tensors of each tiny architecture, as tables over named sizes. Private to tiny_model.c. */
#pragma once

#include "format/model_writer.h"

typedef enum {
    N_NONE,
    N_ONE,
    N_WIDTH,
    N_DOUBLE_WIDTH,
    N_VOCABULARY,
    N_HEADS,
    N_HEAD,
    N_HALF_HEAD,
    N_QUERY,
    N_GATED_QUERY,
    N_KEY,
    N_EXPERTS,
    N_EXPERTS_USED,
    N_LATENT_KEY,
    N_CONVOLUTION,
    N_STATE,
    N_INNER,
    N_GROUPS,
    N_GROUP_WIDTH,
    N_STATE_HEADS,
    N_CONVOLVED,
    N_MAMBA_INPUT,
    N_MIXES,
    N_MIXED_HEADS,
    N_COUNT
} tiny_size;

typedef enum {
    FILL_MATRIX,    /* of the chosen type, as is the next */
    FILL_EMBEDDING, /* rows for tokens */
    FILL_FIXED,     /* a matrix that stays F32 */
    FILL_NORM,
    FILL_FINAL_NORM,
    FILL_BIAS,
    FILL_DECAY,
} tiny_fill;

/* Tables end with {0}. */
typedef struct {
    const char *name;
    tiny_fill fill;
    tiny_size shape[4];
} tiny_tensor;

typedef struct {
    const char *name; /* after the architecture's */
    enum gguf_type type;
    tiny_size size; /* N_NONE: `value` */
    float value;
} tiny_key;

typedef struct {
    const char *name;
    const tiny_key *keys[3];
    const tiny_tensor *attention[3];
    const tiny_tensor *feed_forward[4];
    const tiny_tensor *recurrent; /* stands in for `attention` between a hybrid's attention layers */
    bool has_latent_attention;    /* and, as in DeepSeek, a dense first layer */
    bool has_no_first_norm;       /* its norms follow the branches */
    bool has_rope_sections, always_untied;
} tiny_layout;

extern const tiny_tensor TINY_DENSE[];

/* NULL for an unknown name. */
const tiny_layout *tiny_layout_find(const char *architecture);
void tiny_tokenizer_add(model_writer *writer);
