/* The built-in questions that files are asked, as tokens. */
#pragma once

#include "engine/generation.h"

enum { MOST_QUESTIONS = 16, USUAL_QUESTIONS = 3 };

typedef struct {
    size_t count;
    const char *texts[MOST_QUESTIONS];
    token_row tokens[MOST_QUESTIONS];
} question_set;

/* The first `count`, in the model's chat template. A model without one gets openings of plain text to continue. */
bool questions_make(pool *memory, const tokenizer *words, size_t count, question_set *out);
