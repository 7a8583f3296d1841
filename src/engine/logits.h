/* libllama's own logits for one short row, on the CPU with an F32 cache: what replay is checked against. */
#pragma once

#include "engine/token_row.h"
#include "format/model_file.h"

/* logits[row.length × vocabulary] */
bool engine_row_logits(snug_context *context, const model_file *model, token_row row, int64_t vocabulary,
                       float *logits);
