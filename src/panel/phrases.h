/* The stock phrases of a corpus. Two documents of one corpus seldom share a passage, but they do share these. */
#pragma once

#include "base/random.h"
#include "panel/panel.h"

enum { MAX_PHRASES = 512 };

/* Part of the fingerprint's stored format: it never changes within a version. */
static inline uint64_t ngram_hash(const int32_t *tokens, int length) {
    uint64_t hash = 0;
    for (int i = 0; i < length; i++) {
        uint64_t state = hash ^ (uint32_t)tokens[i];
        hash = random_next(&state);
    }
    return hash;
}

/* The hashes of the n-grams that most rows use, but that the built-in calibration text lacks. A panel without a
 * `model_path` gives none. */
bool phrases_find(snug_context *context, const panel *rows, int length, uint64_t hashes[MAX_PHRASES], int *count);
