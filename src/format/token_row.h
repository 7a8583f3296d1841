/* A sequence of tokens that a model reads from a fresh state. */
#pragma once

#include <stdint.h>

enum { MAX_ROW_LENGTH = 1 << 16 };

typedef struct {
    const int32_t *tokens;
    int64_t length;
} token_row;
