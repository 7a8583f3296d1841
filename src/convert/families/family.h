/* A family of checkpoints as a table: which keys of config.json give its sizes, and which tensors those sizes shape.
 * A new one is a file in this folder, and a line in families.c. */
#pragma once

#include "convert/config.h"
#include "format/model_writer.h"

/* A rule leaves out the fields that it does not need. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

/* The model has a value for each, and so has every layer. */
typedef enum {
    N_NONE,
    N_LAYERS,
    N_CONTEXT,
    N_VOCABULARY,
    N_WINDOW,
    N_PERIOD, /* every Nth layer has full attention; 0 if they follow no such rule */
    N_ONE,
    N_WIDTH,
    N_DOUBLE_WIDTH,
    N_TRIPLE_WIDTH,
    N_HEADS,
    N_KEY_HEADS,
    N_HEAD_WIDTH,
    N_ROTATED, /* of a head's values */
    N_QUERIES,
    N_GATED_QUERIES,
    N_KEYS,
    N_HIDDEN,
    N_EXPERTS,
    N_EXPERTS_USED,
    N_EXPERT_HIDDEN,
    N_EXPERT_GATE_AND_UP,
    N_SHARED_HIDDEN,
    N_DENSE_LAYERS, /* before the first with experts */
    N_KERNEL,       /* of a convolution */
    N_STATE,        /* the width of a recurrent head */
    N_STATE_KEY_HEADS,
    N_STATE_HEADS,
    N_STATE_VALUES,
    N_CONVOLVED,
    N_LAYER_INPUT, /* the width of a layer's own embedding */
    N_ALL_LAYER_INPUTS,
    N_SHARING_LAYERS, /* the last ones, which use the keys and values of earlier layers */
    /* The rest are 0 or 1. */
    IF_ATTENTION,
    IF_SLIDING,
    IF_RECURRENT,
    IF_DENSE,
    IF_QKV_BIAS,
    IF_OUTPUT_BIAS,
    IF_MLP_BIAS,
    IF_KEYS_ARE_VALUES,
    IF_OWN_KEYS,
    IF_SHARED_KEYS,
    IF_OWN_VALUES,
    SIZE_COUNT
} size_name;

typedef int64_t size_set[SIZE_COUNT];

typedef struct {
    size_name size;
    const char *config_keys[2]; /* the first that is there */
    const char *gguf_key;       /* under the architecture's name, or NULL */
    enum { SIZE_REQUIRED, SIZE_OPTIONAL, SIZE_WRITTEN_IF_ZERO } need;
} size_rule;

/* Left out of the GGUF where config.json and the family's defaults have none. */
typedef struct {
    const char *config_key, *gguf_key;
} real_rule;

typedef enum {
    AS_F32 = 1 << 0, /* as llama.cpp wants of routers and convolutions. Vectors always are. */
    MAY_BE_ABSENT = 1 << 1,
    /* Gate and up in one tensor. */
    FIRST_HALF = 1 << 2,
    SECOND_HALF = 1 << 3,
    EVEN_ROWS = 1 << 4,
    ODD_ROWS = 1 << 5,
    TRANSPOSED = 1 << 6, /* unless it is packed in 4 bits */
    ROTATED = 1 << 7,    /* see INTERLEAVES_HEADS */
    /* transformers groups recurrent value heads by their key head, and llama.cpp takes the key heads in turn. */
    TILED_ROWS = 1 << 8,
    TILED_COLUMNS = 1 << 9,
    PLUS_ONE = 1 << 10, /* a norm whose gain is stored as its distance from 1 */
    MINUS_EXP = 1 << 11,
} tensor_trait;

/* A layer lacks the tensor if any size that the rule names is 0 there. Tables end with {0}. */
typedef struct {
    const char *target;
    /* The first that is there. A # stands for each expert's number, and such a tensor holds no other's rows. */
    const char *sources[4];
    size_name shape[3]; /* rows, columns and experts; a vector has no columns */
    unsigned traits;
    size_name when;
} tensor_rule;

/* Its traits and its condition hold for all its rules. */
typedef struct {
    const tensor_rule *rules;
    unsigned traits;
    size_name when;
} tensor_group;

typedef enum {
    INTERLEAVES_HEADS = 1 << 0, /* llama.cpp rotates neighbours, where transformers pairs a head's halves */
    HEADS_FILL_WIDTH = 1 << 1,  /* llama.cpp takes no other width of heads */
    NEVER_TIED = 1 << 2,        /* llama.cpp wants a head even if it is a copy of the embedding */
    TAKES_ROPE_FACTORS = 1 << 3,
    TAKES_YARN_MULTIPLIER = 1 << 4,
    TAKES_UNTRUNCATED_YARN = 1 << 5,
    ROTATES_PART = 1 << 6,
    SLIDING_LAYERS_HAVE_OWN_ROPE = 1 << 7,
    HAS_GEMMA4_TOKENIZER = 1 << 8,
} family_trait;

typedef struct {
    const char *class_name, *model_type; /* in config.json. With a text_config, the type is the one in there. */
} model_class;

/* The layers that lack full attention. */
typedef struct {
    const char *type;       /* in layer_types */
    size_name condition;    /* IF_SLIDING or IF_RECURRENT */
    const char *period_key; /* stands in for layer_types */
    bool needs_period;      /* llama.cpp takes no list of them */
} other_layers;

typedef struct architecture architecture;

typedef struct {
    model_class classes[6];
    const char *dense_name, *experts_name; /* in llama.cpp */
    unsigned traits;
    /* Two JSON objects: what transformers assumes where config.json is silent, and for some keys a list of the only
     * values with which llama.cpp computes what transformers does. */
    const char *defaults, *allowed;
    size_rule sizes[10]; /* besides those that all families have */
    real_rule reals[4];
    other_layers others;
    tensor_group outer[2], layer[10];
    const tensor_rule *prediction; /* what the layers under mtp. have besides; these sources are whole names */
    /* For what no table says. Both may be NULL. */
    void (*adjust_sizes)(config_reader *config, architecture *model);
    void (*add_keys)(config_reader *config, model_writer *writer, const architecture *model);
} model_family;

#define JSON(...) #__VA_ARGS__

/* Either may be NULL. NULL if snug has no such family. */
const model_family *family_find(const char *class_name, const char *model_type);

extern const model_family LLAMA_FAMILY, MISTRAL_FAMILY, MIXTRAL_FAMILY, MISTRAL3_FAMILY, SMOLLM3_FAMILY, QWEN2_FAMILY,
    QWEN3_FAMILY, QWEN3_EXPERTS_FAMILY, QWEN35_FAMILY, QWEN35_EXPERTS_FAMILY, GRANITE_FAMILY, GRANITE_EXPERTS_FAMILY,
    GRANITE_HYBRID_FAMILY, GEMMA3_FAMILY, GEMMA4_FAMILY, OLMO2_FAMILY, GPT_OSS_FAMILY, LFM2_FAMILY, LFM2_EXPERTS_FAMILY;

/* The parts that families share, in parts.c. */
extern const tensor_rule FINAL_NORM[], INPUT_NORM[], QUERIES[], KEYS[], VALUES[], HEAD_NORMS[], ATTENTION_OUTPUT[],
    MIDDLE_NORM[], POST_ATTENTION_NORM[], POST_FEED_FORWARD_NORM[], FEED_FORWARD[], EXPERTS[];
