/* From config.json to the model's sizes and their GGUF keys, by the family's table. Whatever llama.cpp would compute
 * differently from transformers is refused by name. */
#pragma once

#include "convert/checkpoint.h"
#include "convert/families/family.h"

/* The first is llama.cpp's own limit. */
enum { MAX_LAYERS = 512, MAX_VOCABULARY = 1 << 21 };

struct architecture {
    pool memory;
    const char *name; /* llama.cpp's */
    const model_family *family;
    size_set sizes; /* of a layer with full attention, where layers differ */
    size_set *layers;
    bool may_tie, must_tie;            /* what tie_word_embeddings says; old configs leave it out when it is true */
    const float *rope_factors;         /* for half of a head, or NULL */
    int64_t block_rows, block_columns; /* of the FP8 weights that share a scale, or 0 */
    const char *remark;                /* for the user, or NULL */
};

/* Free model->memory whatever the outcome. */
bool architecture_read(checkpoint *source, model_writer *writer, architecture *model);

/* In the model and in every layer. */
static inline void architecture_set_size(architecture *model, size_name size, int64_t value) {
    model->sizes[size] = value;
    for (int64_t i = 0; i < model->sizes[N_LAYERS]; i++)
        model->layers[i][size] = value;
}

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

/* The parts of architecture_read. */
void sizes_read(config_reader *config, architecture *model);
void rope_read(config_reader *config, model_writer *writer, architecture *model);
