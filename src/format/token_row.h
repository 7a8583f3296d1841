/* A sequence of tokens that a model reads from a fresh state. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { MAX_ROW_LENGTH = 1 << 16 };
/* Nobody uses what a model predicts from one token. That token is also the sink of attention, with huge activations
 * which the last layers cancel, so its prediction can lose a hundred times as much as the others do. */
enum { FIRST_USEFUL_POSITION = 1 };

typedef struct {
    const int32_t *tokens;
    int64_t length;
} token_row;

static inline int64_t longest_of_rows(const token_row *rows, size_t count) {
    int64_t longest = 0;
    for (size_t i = 0; i < count; i++)
        longest = rows[i].length > longest ? rows[i].length : longest;
    return longest;
}
