/* Reading SentencePiece's tokenizer.model, which is one Protocol Buffers message. */
#pragma once

#include "base/pool.h"

typedef struct {
    const char *text;
    float score;
    int32_t type; /* numbered as in tokenizer.ggml.token_type */
} sentencepiece_piece;

typedef struct {
    sentencepiece_piece *pieces;
    size_t count;
    bool is_bpe, falls_back_to_bytes, normalizes, adds_space;
} sentencepiece_model;

bool sentencepiece_parse(pool *memory, const uint8_t *bytes, uint64_t size, sentencepiece_model *model);
