/* Rows that hold every token of the vocabulary, for calibration: natural text never reaches most rare tokens, nor the
 * experts that they are routed to. */
#pragma once

#include "format/model_file.h"
#include "format/token_row.h"

/* Replaces `*rows`, which may be none, by a longer list in `memory`: the same rows, then the sweep in rows of exactly
 * `row_length` (0 means 512). The order is shuffled, and always the same. */
bool vocabulary_sweep_append(pool *memory, const model_file *model, int64_t row_length, token_row **rows,
                             size_t *count);
