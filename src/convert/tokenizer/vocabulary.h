/* From tokenizer.json, tokenizer.model and their companions to the tokenizer.* keys of a GGUF. */
#pragma once

#include "convert/architecture.h"

/* The vocabulary is padded to the number of the embedding's rows. */
bool vocabulary_convert(checkpoint *source, const architecture *model, model_writer *writer);

/* How tokenizer.json cuts a text into words. */
typedef struct {
    const char *name; /* llama.cpp's, for a byte-level BPE; NULL for one in SentencePiece's style */
    bool adds_space;  /* before the text */
} pre_tokenizer;

/* False unless it is a BPE whose every step llama.cpp has. */
bool pre_tokenizer_find(checkpoint *source, pre_tokenizer *found);
/* The first and last token of a text, and the like. `ids` maps each token's text to its id. `starts_texts` holds where
 * no file says whether the first is added. */
bool special_tokens_convert(checkpoint *source, const json_t *ids, bool starts_texts, model_writer *writer);
bool chat_templates_convert(const checkpoint *source, model_writer *writer);
