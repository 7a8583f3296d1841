/* From tokenizer.json and its companions to the tokenizer.* keys of a GGUF. */
#pragma once

#include "convert/checkpoint.h"
#include "format/model_writer.h"

/* `size` is the number of the embedding's rows, to which the vocabulary is padded. */
bool vocabulary_convert(const checkpoint *source, int64_t size, model_writer *writer);

/* llama.cpp's name for the way this tokenizer.json cuts text into words. NULL unless it is a byte-level BPE whose every
 * step llama.cpp has. */
const char *pre_tokenizer_name(snug_context *context, const json_t *tokenizer);
/* The first and last token of a text, and the like. `ids` maps each token's text to its id. */
bool special_tokens_convert(const checkpoint *source, const json_t *ids, model_writer *writer);
bool chat_templates_convert(const checkpoint *source, model_writer *writer);
