/* A type's code book, learnt by having its decoder read blocks that hold every entry. */
#pragma once

#include "base/pool.h"
#include "types/encoders/encoder.h"

typedef struct {
    code_book book;
    uint8_t digits[256];                        /* of each level as stored, sign or shift included, at level + 128 */
    uint16_t entries[MOST_HALVES][MOST_HALVES]; /* by head and tail; ggml's number plus one, or zero */
} indexed_book;

const indexed_book *book_read(pool *memory, int type, const block_encoder *encoder);
/* From the block's levels. */
void book_find_entries(const indexed_book *index, rounded_block *block);
