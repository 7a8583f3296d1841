/* From config.json to the model's dimensions and their GGUF keys. Whatever llama.cpp would compute differently from
 * transformers is refused by name. */
#pragma once

#include "convert/config.h"
#include "convert/families.h"
#include "format/model_writer.h"

typedef struct {
    const char *name; /* llama.cpp's */
    const model_family *family;
    int64_t layers, width, vocabulary, context_length;
    int64_t heads, key_heads, head_width;
    int64_t hidden; /* of the feed-forward network, or of one expert */
    int64_t experts, experts_used, shared_hidden;
    bool fused_dense; /* Granite 4.0 keeps a dense network as a shared expert, gate and up in one tensor */
    bool attention_bias, feed_forward_bias;
    bool may_tie, must_tie;    /* what tie_word_embeddings says; old configs leave it out when it is true */
    const float *rope_factors; /* head_width / 2 of them, or NULL */
} architecture;

bool architecture_read(const json_t *config, model_writer *writer, architecture *model);

/* Keys under the architecture's name. */
static inline const char *architecture_key(model_writer *writer, const architecture *model, const char *key) {
    const char *whole = pool_format(&writer->memory, "%s.%s", model->name, key);
    return whole ? whole : key; /* the writer has then failed, and writes nothing */
}

static inline void architecture_set_count(model_writer *writer, const architecture *model, const char *key,
                                          int64_t value) {
    model_set_u32(writer, architecture_key(writer, model, key), (uint32_t)value);
}

static inline void architecture_set_real(model_writer *writer, const architecture *model, const char *key,
                                         double value) {
    model_set_f32(writer, architecture_key(writer, model, key), (float)value);
}

/* The part of architecture_read that covers positions. */
void rope_read(config_reader *config, model_writer *writer, architecture *model);
