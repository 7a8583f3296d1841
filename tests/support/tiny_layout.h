/* The keys and tensors of each tiny architecture, as tables over named sizes. Private to tiny_*.c. */
#pragma once

#include "format/model_writer.h"

enum { TINY_MAX_LAYERS = 128 };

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
    N_EXPERT_WIDTH,
    N_DOUBLE_HEAD,
    N_DOUBLE_KEY,
    N_HEAD_FOR_EACH_LAYER,
    N_RANK,
    N_GROUP_QUERY,
    N_GROUP_RANKS,
    N_STREAMS,
    N_STREAM_WIDTHS,
    N_STREAM_LOGITS,
    N_STREAM_SCALES,
    N_LIGHT_COMPRESSION,
    N_HEAVY_COMPRESSION,
    N_INDEX_HEADS,
    N_INDEX_HEAD,
    N_DOUBLE_INDEX_HEAD,
    N_INDEX_QUERY,
    N_INDEXED_KEYS,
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
    FILL_ROUTES, /* the experts of each token, as integers */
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
    const tiny_tensor *tensors;
    bool (*is_in)(int layer, int layers);
} tiny_part;

typedef struct {
    const char *name;
    const tiny_key *keys[3];
    void (*add_layer_keys)(model_writer *writer, int layers); /* those that no table can give */
    const tiny_tensor *outside;                               /* of the layers */
    const tiny_tensor *attention[3];
    const tiny_tensor *feed_forward[4];
    tiny_part in_some_layers[4];
    const tiny_tensor *recurrent; /* stands in for `attention` between a hybrid's attention layers */
    bool has_latent_attention;    /* and, as in DeepSeek, a dense first layer */
    bool has_no_first_norm;       /* its norms follow the branches */
    bool has_wide_heads;          /* two or more, of 64: the least that an indexer's Hadamard rotation takes */
    bool has_rope_sections, always_untied;
} tiny_layout;

extern const tiny_tensor TINY_NORM[], TINY_DENSE[], TINY_SHARED_EXPERT[], TINY_ROUTER_BIAS[];
extern const tiny_key TINY_EXPERT_KEYS[];
extern const tiny_layout TINY_DEEPSEEK4, TINY_GEMMA4;

/* NULL for an unknown name. */
const tiny_layout *tiny_layout_find(const char *architecture);
void tiny_tokenizer_add(model_writer *writer);
