/* libllama's own logits for one short row, on the CPU with an F32 cache and float activations: what replay is checked
 * against. */
#pragma once

#include "format/model_file.h"
#include "format/token_row.h"

/* logits[row.length × vocabulary], for the first `vocabulary` tokens, among which the row's must be. One tensor of the
 * model is resident at a time. */
bool engine_row_logits(snug_context *context, const model_file *model, token_row row, int64_t vocabulary,
                       float *logits);
