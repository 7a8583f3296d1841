/* Whole paragraphs in a fingerprint. Behind a system prompt, a row's own words may be too few for any of their n-grams
 * to be sampled, and only this then tells a copy from a new row. Packed documents end where paragraphs do. */
#pragma once

#include "panel/fingerprint_filter.h"
#include "panel/panel.h"

enum { MAX_PARAGRAPH_MARKS = 8 };

/* BOS or -1, then the tokens of a blank line. Without any, each row is one paragraph. */
typedef struct {
    int32_t tokens[MAX_PARAGRAPH_MARKS];
    size_t count;
} paragraph_marks;

/* A panel without a `model_path` gives none. */
bool paragraph_marks_find(snug_context *context, const panel *rows, paragraph_marks *out);
void paragraphs_insert(uint8_t *bits, uint64_t bytes, const paragraph_marks *marks, token_row row);
bool paragraphs_are_all_held(const filter *sketch, const paragraph_marks *marks, token_row row);
